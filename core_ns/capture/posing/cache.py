"""Keeps the captures that were made from videos and bare photos in the user's cache folder, by their content."""

import functools
import hashlib
import json
import os
import shutil
from pathlib import Path

import appdirs
from filelock import FileLock, Timeout

from core_ns.capture.posing.frames import POINTS, TRANSFORMS
from core_ns.capture.posing.process import run_posing
from core_ns.capture.posing.sources import is_bare, list_sources
from core_ns.errors import UserError
from core_ns.system.console import say
from core_ns.system.receipts import checksum

VERSION = 1
"""Raise this when the same input would give other frames, so that stale captures are not used."""
MOST_NAMED = 10


def capture_folder(data: Path) -> Path:
    """`data` itself if it has poses, or is no capture at all. For a video or bare photos, their posed capture."""
    return posed_capture(data) if is_bare(data) else data


def posed_capture(data: Path) -> Path:
    """The cached capture of the video or the photos at `data`, made on first use. Poses in `data` are ignored."""
    try:
        sources, key = _distinct(list_sources(data))
    except OSError as error:
        raise UserError(f"{error.filename or data} cannot be read: {error.strerror}.") from None
    folder = Path(appdirs.user_cache_dir("fastfields")) / "poses" / key
    try:
        if not _is_whole(folder):
            _make(sources, str(data), folder)
    except OSError as error:
        raise UserError(
            f"The poses cannot be cached in {folder.parent}: {error.strerror}. Free some space there, or name another "
            "place in XDG_CACHE_HOME."
        ) from None
    return folder


def listed_frames(folder: Path) -> list[str]:
    """The paths, below the capture `folder`, of the frames that have poses."""
    return [frame["file_path"] for frame in json.loads((folder / TRANSFORMS).read_bytes())["frames"]]


def _distinct(sources: list[Path]) -> tuple[list[Path], str]:
    """`sources` without copies, which would leak held-out views into training, and a digest of names and content."""
    first_with: dict[str, Path] = {}
    for source in sources:
        stat = source.stat()
        first_with.setdefault(_checksum(source, stat.st_ino, stat.st_size, stat.st_ctime_ns), source)
    # A video's own name has no bearing on its capture.
    root = os.path.commonpath(sources)
    listing = [(os.path.relpath(source, root), digest) for digest, source in first_with.items()]
    return list(first_with.values()), hashlib.sha256(json.dumps([VERSION, listing]).encode()).hexdigest()[:24]


@functools.cache
def _checksum(path: Path, *stamp: int) -> str:
    """A run asks for its capture more than once, and a clip may have gigabytes."""
    return checksum(path)


def _is_whole(folder: Path) -> bool:
    """Programs that clean caches delete single files."""
    try:
        return all((folder / name).is_file() for name in (*listed_frames(folder), POINTS))
    except (OSError, ValueError):
        return False


def _make(sources: list[Path], name: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds the user's photos
    lock, partial = FileLock(folder.with_suffix(".lock")), folder.with_suffix(".partial")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process, which is posing {name}")
        lock.acquire()
    try:
        if not _is_whole(folder):
            say(f"Finding the poses of {name}")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            run_posing(sources, name, partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        lock.release()


def describe_poses(data: Path, folder: Path) -> str:
    """One line that counts the views of the capture `folder`, made from `data`, and names those left out."""
    content = json.loads((folder / TRANSFORMS).read_bytes())
    placed, left_out = len(content["frames"]), content["left_out"]
    summary = f"Poses of {data}: {placed} of {placed + len(left_out)} views placed"
    if not left_out:
        return summary
    rest = f" and {len(left_out) - MOST_NAMED} more, listed in {folder / TRANSFORMS}" if left_out[MOST_NAMED:] else ""
    return f"{summary}. Left out: {', '.join(left_out[:MOST_NAMED])}{rest}"
