"""Tells photos and videos from other files."""

import os
from contextlib import suppress
from pathlib import Path

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".3fr")
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".3gp", ".mpg", ".mpeg", ".wmv"),
    *(".mts", ".m2ts", ".ts"),
)
_TS_PACKET_BYTES, _TS_SYNC = 188, b"G"


def is_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in VIDEO_SUFFIXES or not os.path.isfile(path):
        return False
    if suffix == ".ts":  # which TypeScript uses too
        with suppress(OSError), path.open("rb") as file:
            return file.read(3 * _TS_PACKET_BYTES)[::_TS_PACKET_BYTES] == 3 * _TS_SYNC
    return True


def scene_name(capture: Path) -> str:
    """The name of the capture's folder, or of its video without the suffix. The capture may be gone."""
    suffix = "" if capture.is_dir() else capture.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return capture.stem
    return capture.parent.name if suffix in (".json", ".npy") or capture.is_file() else capture.name
