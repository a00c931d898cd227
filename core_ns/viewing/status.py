"""The viewer's panel of progress, with the buttons that pause and resume."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Literal

from viser import Icon, ViserServer

from core_ns.training.progress import Report

State = Literal["training", "paused", "finished", "unfinished", "saved"]
"""The last is for a scene of which it is not known how far it was trained."""

_SECONDS_PER_UPDATE = 1.0
_WORDS = {"paused": "paused and saved", "finished": "finished", "unfinished": "not finished"}


class StatusPanel:
    """Shows how far a run is. Pause is only a request, which the trainer answers between two steps."""

    def __init__(self, server: ViserServer, report: Report, state: State, on_resume: Callable[[], None]) -> None:
        self._report, self._state, self._on_resume = report, state, on_resume
        self.steps_done = report.steps_done
        self.wants_pause = state == "paused"
        self._resolution = "0x0"
        self._next_update = 0.0
        self._lock = threading.Lock()
        self._text = server.gui.add_markdown("")
        self._bar = server.gui.add_progress_bar(0, visible=state != "saved")
        self._pause = server.gui.add_button(
            "Pause Training", icon=Icon.PLAYER_PAUSE_FILLED, hint="Also saves, so that commands use what you see."
        )
        self._resume = server.gui.add_button("Resume Training", icon=Icon.PLAYER_PLAY_FILLED)
        self._pause.on_click(lambda _: self._request_pause(True))
        self._resume.on_click(lambda _: self._request_pause(False))
        self._show()

    @property
    def is_training(self) -> bool:
        """Whether the trainer wants the model."""
        return self._state == "training"

    @property
    def seconds_trained(self) -> float:
        """By this process, roughly."""
        return self._report.seconds

    def checkpoint_note(self) -> str:
        """What to know about a command that opens the run now."""
        if not self.steps_done:
            return "It needs a checkpoint, which the first step of training saves."
        return "It uses the last checkpoint. Pause Training saves a new one." if self.is_training else ""

    def count_step(self, steps_done: int, report: Callable[[], Report]) -> None:
        """The report is asked for only when the panel is due, since that waits for a GPU."""
        self.steps_done = steps_done
        if not self.is_training or time.monotonic() >= self._next_update:
            self.show("training", report())

    def show(self, state: State, report: Report) -> None:
        """Update the panel now."""
        self._state, self._report, self.steps_done = state, report, report.steps_done
        self._next_update = time.monotonic() + _SECONDS_PER_UPDATE
        self._show()

    def show_picture(self, height: int, width: int) -> None:
        """Give the size of the latest picture."""
        self._resolution = f"{width}x{height}"
        self._show()

    def _request_pause(self, wants_pause: bool) -> None:
        self.wants_pause = wants_pause
        if not wants_pause:
            self._on_resume()
        self._show()

    def _show(self) -> None:
        with self._lock:
            report, state = self._report, self._state
            lines = [f"Step: {report.steps_done} of {report.planned_steps}"]
            if state == "saved":
                lines = []
            elif state != "training":
                lines[0] += f", **{_WORDS[state] if report.steps_done else state}**"
            if report.psnr is not None:
                lines.append(f"Training PSNR: {report.psnr:.2f} dB")
            is_running = state in ("training", "paused")
            if is_running and report.time_left is not None:
                lines.append(f"Time left: {report.time_left}")
            if (text := "  \n".join([*lines, f"Resolution: {self._resolution}px"])) != self._text.content:
                self._text.content = text
                self._bar.value = min(100 * report.steps_done / report.planned_steps, 100)
            self._pause.visible = is_running and not self.wants_pause
            self._resume.visible = is_running and self.wants_pause
