"""Finds the files that a capture names, and reports the ones that cannot be read."""

import os
import re
import struct
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from core_ns.errors import UserError
from core_ns.system.media import HEIF_SUFFIXES

COMMON_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")
IMAGE_SUFFIXES = (*COMMON_SUFFIXES, ".avif", *HEIF_SUFFIXES)
REDUCED_FOLDER = re.compile(r"(.+)_([1-9]\d*)")

# What the readers of JSON, images, arrays and COLMAP models raise on a damaged file.
READ_ERRORS = (OSError, ValueError, TypeError, LookupError, EOFError, SyntaxError, OverflowError, struct.error)


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turns a failure to read `path` into a message that names it."""
    try:
        yield
    except READ_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{path} cannot be read as {what}: {cause}") from None


def list_images(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The images in `folder` by name, without the hidden files that operating systems leave there."""
    return sorted(
        (path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith(".")),
        key=lambda path: path.name,
    )


def natural_key(path: Path) -> list[str | int]:
    """Sorts 2.jpg before 10.jpg, and ignores case, as file managers do."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path).casefold()))]


def reduction_of(folder: Path) -> int:
    """4 for a folder named like `images_4`, else 1."""
    match = REDUCED_FOLDER.fullmatch(folder.name)
    return int(match[2]) if match else 1


def _fold(name: str) -> str:
    # Windows and macOS ignore case, and macOS stores accents as separate characters.
    return unicodedata.normalize("NFC", name).casefold()


class FileFinder:
    """Resolves paths as they were written on any system. Each folder is listed once, so a lookup takes fixed time."""

    def __init__(self, root: Path, mend: bool = True) -> None:
        self.root = root
        self.suffixes = IMAGE_SUFFIXES if mend else COMMON_SUFFIXES
        self._stale: tuple[Path, int] | None = None
        self._entries: dict[Path, dict[str, Path]] = {}
        self._reduced: dict[Path, dict[str, list[Path]]] = {}

    def find(self, written: str) -> Path | None:
        """The file that `written` means, or None."""
        path = PurePosixPath(written.replace("\\", "/"))
        if not (path.is_absolute() or re.match(r"[A-Za-z]:/", str(path))):
            return self._find_below(self.root, path.parts) or self._find_stale(path.parts)
        if Path(path).is_file():
            return Path(path)
        # The capture was moved since the path was written: its end still holds.
        tails = (self._find_below(self.root, path.parts[start:]) for start in range(1, len(path.parts)))
        return next(filter(None, tails), None)

    def rebase(self, written: list[str]) -> None:
        """If none of `written` is found, takes them as relative to where a converter ran, or to `images`."""
        if not written or any(map(self.find, written)):
            return
        root, depth = self.root, len(PurePosixPath(written[0].replace("\\", "/")).parts)
        options = [(root, count) for count in range(1, depth)]
        options += [(folder, 0) for folder in (*self.folders(root, "images"), root.absolute().parent)]
        for self._stale in options:
            if any(map(self.find, written)):
                return
        self._stale = None

    def _find_stale(self, parts: tuple[str, ...]) -> Path | None:
        """`_stale` is the folder to start from, and how many leading parts to drop."""
        return self._find_below(self._stale[0], parts[self._stale[1] :]) if self._stale else None

    def folders(self, parent: Path, name: str) -> Iterator[Path]:
        """The folder `name`, then its reduced copies (`name_2`, `name_4`, ...) from the largest images down."""
        entries = self._list(parent)
        own = parent / name if name == ".." else entries.get(name) or entries.get(_fold(name))
        for folder in (own, *self._reduced[parent].get(_fold(name), [])):
            if folder and folder.is_dir() and any(not entry.startswith(".") for entry in self._list(folder)):
                yield folder

    def _find_below(self, folder: Path, parts: tuple[str, ...]) -> Path | None:
        if not parts:
            return None
        if len(parts) > 1:
            # Only the first: a photo deleted from `images` must not come back from `images_2`.
            child = next(self.folders(folder, parts[0]), None)
            return self._find_below(child, parts[1:]) if child else None
        name, entries = parts[0], self._list(folder)
        stem, suffix = os.path.splitext(name)
        # Reduced copies and masks are often PNG files where the photos are JPEG.
        stems = (name, stem) if suffix.lower() in self.suffixes else (name,)
        for candidate in (name, *(stem + suffix for stem in stems for suffix in self.suffixes)):
            path = entries.get(candidate) or entries.get(_fold(candidate))
            if path and path.is_file():
                return path
        return None

    def _list(self, folder: Path) -> dict[str, Path]:
        if folder not in self._entries:
            with reading(folder, "a folder"):
                paths = sorted(folder.iterdir())
            self._entries[folder] = {_fold(path.name): path for path in paths} | {path.name: path for path in paths}
            self._reduced[folder] = {}
            for path in sorted(paths, key=reduction_of):
                if match := REDUCED_FOLDER.fullmatch(path.name):
                    self._reduced[folder].setdefault(_fold(match[1]), []).append(path)
        return self._entries[folder]
