"""Hides the deprecation warnings that nerfstudio's code draws from PyTorch, about which a user can do nothing.

They stay for nerfstudio's own methods and for other programs, and Python's -W flag and PYTHONWARNINGS come first.
Every program that imports PyTorch imports this module (see `on_torch_import`), so it needs the standard library alone,
and stands outside our packages, which another checkout on the path could replace.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path

_MESSAGES_AND_MODULES = (
    (r"`torch\.cuda\.amp\.", r"nerfstudio\."),
    (r"`torch\.jit\.script` is ", r"torch\.jit\."),
    ("Using a non-tuple sequence for multidimensional indexing", r"nerfstudio\."),
)
_OUR_CONFIG = b"!!python/object:core_ns."


def hide() -> None:
    """For the rest of this process, which is a command that works on a run of ours."""
    for message, module in _MESSAGES_AND_MODULES:
        warnings.filterwarnings("ignore", message, module=module, append=True)


@contextmanager
def hidden() -> Iterator[None]:
    """For the length of the block. `catch_warnings` would also drop the filters that libraries add in it."""
    filters: list = warnings.filters  # type: ignore[assignment]
    count = len(filters)
    hide()
    added = filters[count:]
    try:
        yield
    finally:
        filters[:] = [each for each in filters if each not in added]


def on_torch_import() -> None:
    """An entry point of PyTorch. nerfstudio draws its first warning before it loads any plugin of its own."""
    with suppress(Exception):  # an error here would make the import of PyTorch fail
        if _is_ours(Path(sys.argv[0]).stem, sys.argv[1:]):
            hide()


def _is_ours(command: str, arguments: list[str]) -> bool:
    """Whether this is one of our commands, or one of nerfstudio's on one of our methods or runs."""
    if not command.startswith("ns-"):
        return False
    names = distribution("fastfields").entry_points.names
    if command in names or (command == "ns-train" and arguments[0] in names):
        return True
    paths = (Path(word.partition("=")[2] if word.startswith("--") else word) for word in arguments)
    return any(path.suffix == ".yml" and path.is_file() and path.read_bytes().startswith(_OUR_CONFIG) for path in paths)
