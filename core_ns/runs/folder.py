"""Gives each run a folder of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from core_ns.errors import UserError


class NewTimestamp(str):
    """A timestamp that was read from the clock, and so names no earlier run."""


def make_run_folder(wanted: Path, must_be_new: bool) -> Path:
    """Makes the folder. Where a new one is needed and another run has the name, -2, -3 and so on are added."""
    try:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = wanted.with_name(f"{wanted.name}-{number}") if number > 1 else wanted
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=not must_be_new)
                break
    except OSError as error:
        raise UserError(f"Cannot make {wanted}: {error.strerror}. Choose another --output-dir.") from error
    return folder


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keeps other runs out of the folder. The system lets go when the process ends, however it does."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is training in {folder}. Stop it, or choose another --timestamp.") from None
    try:
        yield
    finally:
        lock.release()
