"""What a capture is and whether it has changed, as digests that tell nobody where it lies."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from core_ns.capture.posing.sources import holds_poses, is_bare, list_sources
from core_ns.capture.readers.recognise import read_capture, read_llff_capture
from core_ns.errors import UserError
from core_ns.system.media import is_video

_SAMPLED_BYTES = 4096


def digest(*values: object) -> str:
    """Of values whose `repr` says all about them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def place_of(capture: Path) -> str:
    """A short digest of the path."""
    return hashlib.sha256(os.fsencode(capture)).hexdigest()[:8]


def stamp(file: Path, size: int, changed_ns: int) -> str:
    """A digest of the file's name, size and time of last change."""
    return digest(file.name, size, changed_ns)


def is_stray(path: Path) -> bool:
    """Whether `path` is a file that is neither a video nor poses, as a shell's `*` also matches."""
    if not path.is_file() or is_video(path):
        return False
    try:
        return path.suffix.lower() not in (".json", ".npy") or not holds_poses(path, path.parent)
    except UserError:  # it cannot be read, which its build will say
        return False


@dataclass(frozen=True)
class Fingerprint:
    """Only of what training reads, so that other files in a capture's folder do not count. Empty if that is unknown."""

    cameras: str = ""
    """Of the poses and lenses."""
    photos: list[str] = field(default_factory=list)
    """One for each photo or video, by its size and some of its bytes. They survive a move and a copy."""
    stamps: list[str] = field(default_factory=list)
    """One for each photo, mask and depth file."""

    @classmethod
    def of(cls, capture: Path, is_llff: bool) -> Fingerprint:
        try:
            if not is_llff and is_bare(capture):
                photos = files = list_sources(capture)
                cameras = digest()
            else:
                read = (read_llff_capture if is_llff else read_capture)(capture, check=None)
                photos = [view.image for view in read.views]
                files = [file for view in read.views for file in (view.image, view.mask, view.depth) if file]
                points = read.points and hashlib.sha256(read.points.positions.tobytes()).digest()
                cameras = digest([(view.pose.tolist(), view.lens, view.bounds) for view in read.views], points)
            stamps = [stamp(file, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
            return cls(cameras, sorted(set(map(_sample, photos))), stamps)
        except (UserError, OSError):  # its build will name the cause
            return cls()

    def shared_photos(self, other: Fingerprint) -> float:
        """The share of all the photos of both that each has."""
        if not other.photos:  # release 0.1.0 kept only stamps, of all files in the capture's folder
            return len(set(self.stamps) & set(other.stamps)) / max(len(set(self.stamps)), 1)
        ours, theirs = set(self.photos), set(other.photos)
        return len(ours & theirs) / max(len(ours | theirs), 1)


def _sample(photo: Path) -> str:
    with photo.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLED_BYTES, 0) // 2)
        return digest(size, file.read(_SAMPLED_BYTES))
