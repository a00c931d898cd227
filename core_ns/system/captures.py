"""Tells whether writing a file would change a capture.

It goes by names alone, so it is quick, and it also guards a capture that is damaged or that only another tool reads.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from core_ns.system.media import HEIF_SUFFIXES, RAW_SUFFIXES, is_video
from core_ns.system.receipts import RECEIPTS

_POSES_FILE = re.compile(r"transforms.*\.json|poses_bounds\.npy", re.IGNORECASE)
_MODEL_FOLDERS = "sparse", "colmap"
_MODEL_FILES = "cameras.*", "sparse/cameras.*", "sparse/*/cameras.*", "colmap/sparse/cameras.*", "colmap/*/*/cameras.*"
_PICTURE_FOLDER = re.compile(r"(images|masks|depths)(_\d+)?", re.IGNORECASE)
_FEWEST_PHOTOS, _PHOTOS_PER_OTHER_FILE = 4, 4
_NOTE_SUFFIXES = (".xmp", ".aae", ".thm", ".lrv", ".srt", ".txt", ".ini", ".db")
"""What cameras, file managers and people leave beside their shots."""
_MOST_WALKED = 10_000


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in HEIF_SUFFIXES or path.suffix.lower() in Image.registered_extensions()


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.is_file()]


def _photos_and_others(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Notes count as neither, nor do the files named after a shot: Live Photos' clips, RAW files and sidecars."""
    photos = [file for file in files if _is_picture(file) and not is_video(file)]
    shots = {name for shot in (*photos, *filter(is_video, files)) for name in (shot, shot.with_suffix(""))}
    rest = (file for file in set(files).difference(photos) if file.suffix.lower() not in _NOTE_SUFFIXES + RAW_SUFFIXES)
    return photos, [file for file in rest if shots.isdisjoint((file.with_suffix(""), _twice_stripped(file)))]


def _twice_stripped(file: Path) -> Path:
    """`0.jpg` for `0.jpg.supplemental-metadata.json`."""
    return file.with_suffix("").with_suffix("")


def _are_mostly_photos(files: list[Path]) -> bool:
    photos, others = _photos_and_others(files)
    return len(photos) >= max(_FEWEST_PHOTOS, _PHOTOS_PER_OTHER_FILE * len(others))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


class PosedFolder:
    """The files that make a folder a capture, if any, and those that they name."""

    def __init__(self, folder: Path, is_ignored: Callable[[Path], bool]) -> None:
        self.folder = folder
        self._named: set[Path] = set()
        self._picture_folders: set[Path] = set()
        found = (*folder.glob("transforms*.json"), *folder.glob("poses_bounds.npy"))
        self._poses = [path for path in found if not is_ignored(path) and self._read(path)]
        models = (path for pattern in _MODEL_FILES for path in folder.glob(pattern))
        self._poses += [path for path in models if path.suffix in (".bin", ".txt") and not is_ignored(path)]

    def __bool__(self) -> bool:
        return bool(self._poses)

    def _read(self, path: Path) -> bool:
        """Notes the files that `path` names. False for the lists of `ns-export cameras`, which nothing trains on."""
        try:
            content = json.loads(path.read_bytes()) if path.suffix == ".json" else {}
        except (OSError, ValueError):
            return True
        if not isinstance(content, dict):
            return False
        named = {Path(os.path.normpath(self.folder / text.replace("\\", "/"))) for text in _strings(content)}
        self._named |= named
        # Blender captures leave out the suffix.
        self._picture_folders |= {each.parent for each in named if _is_picture(each) or os.path.exists(f"{each}.png")}
        return True

    def is_changed_by(self, path: Path) -> bool:
        """Whether writing `path`, which lies below the folder and need not exist, would change the capture."""
        first, *below = path.relative_to(self.folder).parts
        if path in self._poses or path in self._named or (below and first.lower() in _MODEL_FOLDERS):
            return True
        if _is_picture(path):
            return path.parent in self._picture_folders or bool(below and _PICTURE_FOLDER.fullmatch(first))
        # Beside a transforms.json, no other poses are read.
        return not below and bool(_POSES_FILE.fullmatch(first)) and self.folder / "transforms.json" not in self._poses


class CaptureGuard:
    """Finds the capture that a file would change.

    Args:
        reads: The capture, photos and other files of the job at hand.
        is_own: Whether a file is from an earlier run of the same command. Those make no capture, unless it is read.
        guards_photos: Whether any folder that holds little else than pictures counts as a capture without poses.
    """

    def __init__(self, reads: Iterable[Path], is_own: Callable[[Path], bool], guards_photos: bool) -> None:
        found = [path.expanduser().absolute() for path in reads if os.path.exists(path.expanduser())]
        self._reads = set(map(_real, found))
        self._photo_folders = set(map(_real, {path.parent for path in (*found, *self._reads) if _is_picture(path)}))
        self._is_own, self._guards_photos = is_own, guards_photos
        self._posed: dict[Path, PosedFolder] = {}
        self._has_photos: dict[Path, bool] = {}

    def capture_changed_by(self, path: Path) -> Path | None:
        """The folder of a capture that would train differently, or lose a file, if `path` were written."""
        real = _real(path)
        if real in self._reads or (_is_picture(real) and real.parent in self._photo_folders):
            return real.parent
        # A capture's folder of images may be a link, and so may the way to the capture.
        for form in dict.fromkeys((Path(os.path.abspath(path)), real)):
            for folder in form.parents:
                if (posed := self.posed_folder(folder)) and posed.is_changed_by(form):
                    return folder
        if not self._guards_photos or self.posed_folder(real.parent):
            return None
        is_poses = bool(_POSES_FILE.fullmatch(real.name))
        if is_poses and real.parent in self._reads:
            return real.parent
        if (is_poses or _is_picture(real)) and self._holds_photos(real.parent):
            return real.parent
        if is_poses and (self._holds_photos(real.parent / "images") or self._holds_only_shots(real)):
            return real.parent
        return None

    def posed_folder(self, folder: Path) -> PosedFolder:
        """The poses that `folder` holds, which count as false if there are none."""
        if folder not in self._posed:
            is_read = _real(folder) in self._reads
            self._posed[folder] = PosedFolder(folder, lambda path: not is_read and self._is_own(path))
        return self._posed[folder]

    def _holds_photos(self, folder: Path) -> bool:
        if folder not in self._has_photos:
            files = _files(folder)
            self._has_photos[folder] = _are_mostly_photos(files) and not any(map(self._is_own, files))
        return self._has_photos[folder]

    def _holds_only_shots(self, poses: Path) -> bool:
        """Whether the folder of `poses` trains as one video in it or as photos below it, and holds little else."""
        if self._is_own(poses):
            return False
        files = [file for file in _files(poses.parent) if not self._is_own(file)]
        if _photos_and_others(files)[1]:
            return _are_mostly_photos(files)
        if sum(map(is_video, files)) == 1:
            return True
        for folder, below, names in os.walk(poses.parent):
            if (place := Path(folder)) != poses.parent:
                if RECEIPTS in below:  # an export
                    below.clear()
                    continue
                if "config.yml" in names or self.posed_folder(place) or len(files) > _MOST_WALKED:
                    return False
                files += [place / name for name in names if name[0] != "." and not self._is_own(place / name)]
            below[:] = [name for name in below if name[0] != "."]
        return _are_mostly_photos(files)
