"""Tells the user why the first run pauses."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba.core.event import Listener, install_listener


class _Announcer(Listener):
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._has_spoken = say, False

    def on_start(self, event: Any) -> None:
        if not self._has_spoken:
            self._say("Compiling kernels for this machine. Later runs reuse them.")
        self._has_spoken = True

    def on_end(self, event: Any) -> None:
        """Numba requires this method."""


def announcing_compilation(say: Callable[[str], None]) -> AbstractContextManager[Any]:
    """Says one line if anything inside has to be compiled, and none if it all comes from the cache."""
    return install_listener("numba:compile", _Announcer(say))
