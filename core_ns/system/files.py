"""Writes files whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from core_ns.errors import UserError


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """Open `scratch`, by default beside `path`, and give it that name once all of it is on the disk."""
    scratch = scratch or path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        scratch.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            path.parent.mkdir(exist_ok=True)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:
        # When a write fails, torch.save raises its own error while closing the archive.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise cannot_write(path, cause) from error


def cannot_write(path: Path, cause: OSError) -> UserError:
    return UserError(f"Cannot write {path}: {cause.strerror}. Free some space, or choose another place.")
