"""The names of the files of an export and of a catalogue's entry."""

from pathlib import Path

from core_ns.system.media import VIDEO_SUFFIXES

PAGE, DESCRIPTION, IMAGES = "index.html", "mpi.json", "planes"
RECORD, THUMBNAIL = "build.json", "thumbnail.jpg"
IMAGE_PATTERNS = f"{IMAGES}/alpha_[0-9]*.png", f"{IMAGES}/colour_[0-9]*.jpg", f"{IMAGES}/gloss_[0-9]*.jpg"


def scene_name(capture: Path) -> str:
    """The name of the capture's folder, or of its video without the suffix. The capture may be gone."""
    suffix = "" if capture.is_dir() else capture.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return capture.stem
    return capture.parent.name if suffix in (".json", ".npy") or capture.is_file() else capture.name
