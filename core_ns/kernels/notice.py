"""Tells the user why the first run pauses."""

from contextlib import AbstractContextManager
from typing import Any

from numba.core.event import Listener, install_listener


class _Announcer(Listener):
    has_spoken = False

    def on_start(self, event: Any) -> None:
        if not self.has_spoken:
            print("Compiling kernels for this machine. Later runs reuse them.", flush=True)
        self.has_spoken = True

    def on_end(self, event: Any) -> None:
        """Numba requires this method."""


def announcing_compilation() -> AbstractContextManager[Any]:
    """Prints one line if anything inside has to be compiled, and none if it all comes from the cache."""
    return install_listener("numba:compile", _Announcer())
