"""The one rule on what a command may write.

A command replaces or deletes a file only if the same command wrote it and it is unchanged since, and it writes nothing
that changes a capture. The rule is checked before the work starts, and again before anything is replaced.
"""

from __future__ import annotations

import errno
import functools
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from core_ns.errors import UserError
from core_ns.system.captures import CaptureGuard
from core_ns.system.files import cannot_write
from core_ns.system.receipts import RECEIPTS, Checksums, checksum, is_unchanged, read_receipts, write_receipt

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_REMEDY = "Move it away, or choose another place."


@dataclass
class Destination:
    """Where one export goes. `with destination.staged() as folder:` gives an empty folder to write it in."""

    folder: Path
    command: str
    """As the user types it, such as "ns-mpi export"."""
    names: Sequence[str]
    """The files, with "/" between folders. The first names the export, and is put in place last."""
    patterns: Sequence[str] = ()
    """Globs of further files, whose number is not known before the work."""
    reads: Sequence[Path] = ()
    """The capture, photos and other files that the export is made from."""
    recognise: Callable[[Path], Iterable[str]] = lambda folder: ()
    """Names the command's unchanged files in a folder that has no receipt for them."""
    guards_photos: bool = True
    """Whether a folder of photos without poses counts as a capture. Not for a command whose job is to pose it."""

    @classmethod
    def of_file(cls, path: Path, command: str, reads: Sequence[Path] = ()) -> Destination:
        """For one file, which is then written as `folder / path.name`."""
        return cls(path.parent, command, [path.name or "."], reads=reads)

    def check(self) -> None:
        """Refuses an export that would lose a file or change a capture. It writes nothing."""
        with self._naming_failures():
            matches = (path for pattern in self.patterns for path in sorted(self.folder.glob(pattern)))
            self._require_allowed([*self.names, *self.patterns, *map(self._name_of, matches)], self._earlier())

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Checks, and gives a folder whose files replace the earlier export's once the block ends without an error."""
        self.check()
        hidden = self.folder / RECEIPTS
        made = [folder for folder in (hidden, *hidden.parents) if not folder.exists()]
        staging = None
        try:
            with self._naming_failures():
                staging = _staging_folder(hidden)
                for name in (*self.names, *self.patterns):
                    (staging / name).parent.mkdir(parents=True, exist_ok=True)
            # The work may also fail to read, which is another matter.
            with self._naming_failures(only=_NO_ROOM):
                yield staging
            with self._naming_failures():
                self._publish(staging)
        finally:
            if staging:
                shutil.rmtree(staging, ignore_errors=True)
            _remove_if_empty(made)

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _earlier(self) -> Checksums:
        """The files of the export that this one replaces."""
        return read_receipts(self.folder, self.command, self.names[0]) or {
            name: [checksum(self.folder / name)] for name in self.recognise(self.folder)
        }

    def _require_allowed(self, names: list[str], earlier: Checksums) -> None:
        known = read_receipts(self.folder, self.command)
        is_own = functools.cache(
            lambda name: is_unchanged(self.folder / name, known.get(name, []) + earlier.get(name, []))
        )
        places = {os.path.realpath(self.folder / name): name for name in known | earlier}
        guard = CaptureGuard(
            self.reads, lambda path: is_own(places.get(os.path.realpath(path), "")), self.guards_photos
        )
        for name in names:
            path = self.folder / name
            if os.path.lexists(path) and name in known and not is_own(name):
                raise UserError(f"{path} was changed after {self.command} wrote it, and would be lost. {_REMEDY}")
            require_no_capture(guard, path)
            if path.is_dir():
                raise cannot_write(path, IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR)))
            if os.path.lexists(path) and not is_own(name):
                raise UserError(f"{path} is not known to be from {self.command}, and would be lost. {_REMEDY}")

    def _publish(self, staging: Path) -> None:
        staged = {path.relative_to(staging).as_posix(): path for path in sorted(staging.rglob("*")) if path.is_file()}
        main, earlier = self.names[0], self._earlier()
        stale = [name for name in earlier if name not in staged and is_unchanged(self.folder / name, earlier[name])]
        self._require_allowed([*staged, *stale], earlier)
        for name, path in staged.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        fresh = {name: [checksum(path)] for name, path in staged.items()}
        # Whenever the process dies from here on, the receipt covers every file, and the main one names no mixture.
        both = {name: earlier.get(name, []) + fresh.get(name, []) for name in earlier | fresh}
        write_receipt(self.folder, self.command, main, both)
        if len(both) > 1:
            (self.folder / main).unlink(missing_ok=True)
        for name in sorted(staged, key=lambda name: name == main):
            shutil.move(staged[name], self.folder / name)
        for name in stale:
            (self.folder / name).unlink(missing_ok=True)
        _remove_if_empty({(self.folder / name).parent for name in stale})
        write_receipt(self.folder, self.command, main, fresh)

    @contextmanager
    def _naming_failures(self, only: tuple[int, ...] | None = None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if only and error.errno not in only:
                raise
            raise cannot_write(self.folder / self.names[0], error) from error


def require_no_capture(guard: CaptureGuard, path: Path) -> None:
    """Raises a `UserError` if writing `path` would change a capture."""
    if capture := guard.capture_changed_by(path):
        raise UserError(f"{capture} holds a capture, which writing {path} would change. Choose another place.")


def _staging_folder(hidden: Path) -> Path:
    """A new folder in `hidden`. Those that killed processes of this machine left there are removed."""
    import psutil  # slow to import

    hidden.mkdir(parents=True, exist_ok=True)
    prefix = f"partial-{socket.gethostname()}-"
    for path in hidden.iterdir():
        process = path.name.removeprefix(prefix).partition("-")[0]
        if path.name.startswith(prefix) and process.isdigit() and not psutil.pid_exists(int(process)):
            shutil.rmtree(path, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=hidden))


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
