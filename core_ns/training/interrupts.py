"""Turns Ctrl-C and SIGTERM into a request that the trainer answers between steps."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StopRequest:
    """Remembers the signal that asked the run to stop.

    Repeats change nothing: shells and schedulers often deliver a signal twice, and that must not cut the save short.
    """

    def __init__(self) -> None:
        self.signal_number: int | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Catch the signals for the length of the block. Python lets only the main thread do so."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._record) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _record(self, number: int, _frame: object) -> None:
        self.signal_number = number
