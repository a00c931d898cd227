"""Keeps the captures that were made from videos and bare photos in the user's cache folder, by their content."""

import errno
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from core_ns.capture.posing.frames import POINTS, TRANSFORMS
from core_ns.capture.posing.process import run_extraction, run_posing
from core_ns.capture.posing.sources import is_bare, is_video, list_sources, unused_videos
from core_ns.errors import UserError
from core_ns.system.console import say
from core_ns.system.receipts import checksum

VERSION = 2
"""Raise this when the same input would give other frames, so that stale captures are not used."""
MOST_NAMED = 10


def capture_folder(data: Path) -> Path:
    """`data` itself if it has poses, or is no capture at all. For a video or bare photos, their posed capture."""
    return posed_capture(data) if is_bare(data) else data


def posed_capture(data: Path) -> Path:
    """The cached capture of the video or the photos at `data`, made on first use. Poses in `data` are ignored."""
    sources, folder = _locate(data)
    try:
        _make(folder, _is_whole, lambda partial: run_posing(sources, str(data), partial))
    except UserError as error:
        raise UserError(f"{error}{_video_note(data)}") from None
    return folder


def frames_folder(data: Path, names: Collection[str]) -> Path:
    """A folder with the frames `names` of an earlier capture of `data`, as far as `data` has them.

    They are written anew if need be, with no posing. A video's are found by their numbers, so a saved run does not
    depend on which frames would be chosen today.
    """

    def has_all(folder: Path) -> bool:
        return all((folder / name).is_file() for name in names)

    sources, folder = _locate(data)
    if not has_all(folder):
        folder = folder.with_name(f"{folder.name}-{_digest(sorted(names))}")
        _make(folder, has_all, lambda partial: run_extraction(sources, str(data), partial, sorted(names)))
    return folder


def listed_frames(folder: Path) -> list[str]:
    """The paths, below the capture `folder`, of the frames that have poses."""
    return [frame["file_path"] for frame in json.loads((folder / TRANSFORMS).read_bytes())["frames"]]


def _locate(data: Path) -> tuple[list[Path], Path]:
    """The files to be posed, and their capture's place. Copies are dropped, or held-out views would be trained on."""
    first_with: dict[str, Path] = {}
    try:
        sources = list_sources(data)
    except OSError as error:
        raise UserError(f"{error.filename or data} cannot be read: {error.strerror}.") from None
    if is_video(sources[0]):
        from core_ns.capture.posing.decoding import require_within_limits

        require_within_limits(sources[0])  # before gigabytes are read
    for number, source in enumerate(sources):
        try:
            stat = source.stat()
            digest = _checksum(source, stat.st_ino, stat.st_size, stat.st_ctime_ns)
        except OSError:  # the worker names it
            digest = f"unreadable {number}"
        first_with.setdefault(digest, source)
    # A video's own name has no bearing on its capture.
    root = os.path.commonpath(sources)
    listing = [(os.path.relpath(source, root), digest) for digest, source in first_with.items()]
    return list(first_with.values()), platformdirs.user_cache_path("fastfields") / "poses" / _digest([VERSION, listing])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


@functools.cache
def _checksum(path: Path, *stamp: int) -> str:
    """A run asks for its capture more than once, and a clip may have gigabytes."""
    return checksum(path)


def _is_whole(folder: Path) -> bool:
    """Programs that clean caches delete single files."""
    try:
        return all((folder / name).is_file() for name in (*listed_frames(folder), POINTS))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _make(folder: Path, is_made: Callable[[Path], bool], fill: Callable[[Path], None]) -> None:
    """`folder` appears whole or not at all, and only one process works on it."""
    if is_made(folder):
        return
    with ExitStack() as stack:
        with _writing_to(folder.parent):
            folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds the user's photos
            stack.enter_context(_locked(folder))
            partial = stack.enter_context(_emptied(folder.with_suffix(".partial")))
        if not is_made(folder):
            fill(partial)
            with _writing_to(folder.parent):
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)


@contextmanager
def _writing_to(cache: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Free some space there" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Make it a writable folder"
        raise UserError(
            f"The poses cannot be cached in {cache}: {error.strerror}. {remedy}, or name another in XDG_CACHE_HOME."
        ) from None


def _locked(folder: Path) -> AbstractContextManager:
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        say("Waiting for another process, which is at work on the same pictures")
        return lock.acquire()


@contextmanager
def _emptied(folder: Path) -> Iterator[Path]:
    """A new `folder`, which is gone afterwards."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def describe_poses(data: Path, folder: Path) -> str:
    """Counts the views of the capture `folder`, made from `data`, and names those left out and any unused video."""
    content = json.loads((folder / TRANSFORMS).read_bytes())
    placed, left_out = len(content["frames"]), content["left_out"]
    summary = f"Poses of {data}: {placed} of {placed + len(left_out)} views placed"
    if not left_out:
        return summary + _video_note(data)
    rest = f" and {len(left_out) - MOST_NAMED} more, listed in {folder / TRANSFORMS}" if left_out[MOST_NAMED:] else ""
    return f"{summary}. Left out: {', '.join(left_out[:MOST_NAMED])}{rest}{_video_note(data)}"


def _video_note(data: Path) -> str:
    """A further line, or nothing."""
    if not (videos := unused_videos(data)):
        return ""
    names = ", ".join(map(str, videos[:MOST_NAMED])) + (" and more" if videos[MOST_NAMED:] else "")
    return f"\nThe folder's photos were taken, and not {names}. To use a video, name it in --data."
