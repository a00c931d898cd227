"""What a run prints."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta

from nerfstudio.utils.rich_utils import CONSOLE
from rich.console import Console
from rich.live import Live
from rich.text import Text
from torch import Tensor

SECONDS_PER_TERMINAL_UPDATE = 0.5
SECONDS_PER_LOG_LINE = 15.0
# The pace changes as the model grows, so the time left follows recent steps only.
RECENT_STEPS = 200
PSNR_STEPS = 20


class TrainingProgress:
    """Shows step, training PSNR and time left: as one live line on a terminal, and as a line now and then in a log."""

    def __init__(
        self, planned_steps: int, console: Console = CONSOLE, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._planned_steps = planned_steps
        self._console = console
        self._clock = clock
        self._live = Live(console=console, auto_refresh=False) if console.is_terminal else None
        self._step_times: deque[float] = deque(maxlen=RECENT_STEPS)
        self._psnrs: deque[Tensor | float] = deque(maxlen=PSNR_STEPS)
        self._next_report = clock()

    def update(self, steps_done: int, psnr: Tensor | float | None) -> None:
        """Record a step. The PSNR is read, which waits for a GPU, only when a line is due."""
        now = self._clock()
        self._step_times.append(now)
        if psnr is not None:
            self._psnrs.append(psnr)
        if now < self._next_report and steps_done < self._planned_steps:
            return
        self._next_report = now + (SECONDS_PER_TERMINAL_UPDATE if self._live else SECONDS_PER_LOG_LINE)
        line = Text(self._describe(steps_done))
        if self._live:
            self._live.start()
            self._live.update(line, refresh=True)
        else:
            self._console.print(line)

    def close(self) -> None:
        """Give the terminal its cursor back."""
        if self._live:
            self._live.stop()

    def _describe(self, steps_done: int) -> str:
        parts = [f"Step {steps_done} of {self._planned_steps} ({steps_done / self._planned_steps:.0%})"]
        if self._psnrs:
            parts.append(f"training PSNR {float(sum(self._psnrs)) / len(self._psnrs):.2f} dB")
        if len(self._step_times) > 1:
            seconds_per_step = (self._step_times[-1] - self._step_times[0]) / (len(self._step_times) - 1)
            time_left = timedelta(seconds=round(seconds_per_step * (self._planned_steps - steps_done)))
            parts += [f"{1000 * seconds_per_step:.0f} ms a step", f"{time_left} left"]
        return ", ".join(parts)
