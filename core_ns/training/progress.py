"""How far a run is, and the line that says so."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Report:
    """How far a run is."""

    steps_done: int
    planned_steps: int
    psnr: float | None = None
    """Of the last few training batches."""
    seconds_per_step: float | None = None
    seconds: float = 0.0
    """Since this process's first step, less the pauses."""

    @property
    def time_left(self) -> timedelta | None:
        """At the pace of the recent steps."""
        if self.seconds_per_step is None:
            return None
        return timedelta(seconds=round(self.seconds_per_step * (self.planned_steps - self.steps_done)))

    def __str__(self) -> str:
        parts = [f"Step {self.steps_done} of {self.planned_steps} ({self.steps_done / self.planned_steps:.0%})"]
        if self.psnr is not None:
            parts.append(f"training PSNR {self.psnr:.2f} dB")
        if self.seconds_per_step is not None:
            parts += [f"{1000 * self.seconds_per_step:.0f} ms a step", f"{self.time_left} left"]
        return ", ".join(parts)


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
        self._first_step_time: float | None = None
        self._seconds_paused = 0.0

    def update(self, steps_done: int, psnr: Tensor | float | None) -> None:
        """Record a step. The PSNR is read, which waits for a GPU, only when a line is due."""
        now = self._clock() - self._seconds_paused
        self._step_times.append(now)
        if self._first_step_time is None:
            self._first_step_time = now
        if psnr is not None:
            self._psnrs.append(psnr)
        if now < self._next_report and steps_done < self._planned_steps:
            return
        self._next_report = now + (SECONDS_PER_TERMINAL_UPDATE if self._live else SECONDS_PER_LOG_LINE)
        line = Text(str(self.report(steps_done)))
        if self._live:
            self._live.start()
            self._live.update(line, refresh=True)
        else:
            self._console.print(line)

    def close(self) -> None:
        """Give the terminal its cursor back."""
        if self._live:
            self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time spent in the block does not count."""
        start = self._clock()
        yield
        self._seconds_paused += self._clock() - start

    def report(self, steps_done: int) -> Report:
        """The state after so many steps. Reading the PSNR waits for a GPU."""
        times = self._step_times
        psnr = float(sum(self._psnrs)) / len(self._psnrs) if self._psnrs else None
        pace = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else None
        seconds = 0.0 if self._first_step_time is None else times[-1] - self._first_step_time
        return Report(steps_done, self._planned_steps, psnr, pace, seconds)
