"""Tells a video or bare photos from a posed capture, and lists the files that are to be posed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from core_ns.capture.files import IMAGE_SUFFIXES, reading, reduction_of
from core_ns.errors import UserError
from core_ns.system.receipts import RECEIPTS, read_receipts

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".3gp", ".mpg", ".mpeg", ".wmv")
MIN_PHOTOS, MAX_PHOTOS = 4, 2000

_POSES_FILE = re.compile(
    r"(transform|pose|camera[^/]|cams|extrinsic|trajector|bundle|sparse|colmap|(^|/)images\.)"
    r".*(?<=\.)(json|np[yz]|txt|bin|xml|csv|out|log|pkl|ya?ml)\b|\.(nvm|cam|sfm|psx|rcproj)$",
    re.IGNORECASE,
)
_PHOTO_FOLDER = re.compile(r"images(_\d+)?", re.IGNORECASE)
_OTHER_FOLDER = re.compile(r"\..*|@eaDir|__MACOSX|(masks?|depths?|normals?|thumb(nail)?s)(_\d+)?", re.IGNORECASE)
_EXPORTED_CAPTURE = re.compile(r"transforms\.json|\d{5}\.\w+")
"""Exported poses and rendered frames count, where their own folder is named as the capture."""
_OTHER_PICTURE = re.compile(r"dynamic_mask_.*|r_\d+_(depth|normal)_\d+")
_COMPANION = re.compile(r"(.*[_.-])?(mask|depth|normal|conf(idence)?)([_.-].*)?\.png", re.IGNORECASE)
# Those of nerfstudio, Record3D, ARKit scanners, Nerfies, OpenMVG, OpenSfM and RealityCapture.
_POSES_KEY = re.compile(
    rb'"(frames|transform_matrix|poses|cameraPose\w*|principal_point|extrinsics|shots)"|xcr:Position'
)
_HEAD_BYTES = 2**16


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def is_bare(path: Path) -> bool:
    """Whether `path` is a video, or a folder of photos or videos with no sign of poses, be they damaged or foreign."""
    if not path.is_dir():
        return is_video(path)
    has_pictures = False
    for file in _walk(path):
        if _is_photo(file) or is_video(file):
            has_pictures = True
        elif _holds_poses(file, path):
            return False
    return has_pictures


def list_sources(data: Path) -> list[Path]:
    """One video, or photos by name. Any poses in `data` are ignored."""
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if is_video(data):
        return [data]
    if data.is_file() and not _holds_poses(data, data.parent):
        raise UserError(f"{data} is neither a video ({', '.join(VIDEO_SUFFIXES)}) nor a folder of photos.")
    folder = data if data.is_dir() else data.parent
    files = list(_walk(folder))
    photos = sorted(filter(_is_photo, files), key=lambda path: path.parts)
    photos = _unless_too_few([photo for photo in photos if not _COMPANION.fullmatch(photo.name)], photos)
    if any(_holds_poses(file, folder) for file in files):
        # Converters leave other copies beside the ones that the poses were for.
        posed = [photo for photo in photos if _PHOTO_FOLDER.fullmatch(photo.relative_to(folder).parts[0])]
        photos = _unless_too_few(posed, photos)
    videos = [file for file in files if is_video(file)]
    if len(photos) > MAX_PHOTOS:
        raise UserError(f"{folder} holds {len(photos):,} photos, and the limit is {MAX_PHOTOS:,}. Use fewer of them.")
    if len(photos) >= MIN_PHOTOS:
        return photos
    if len(videos) > 1:
        raise UserError(f"{folder} holds {len(videos)} videos. Name one of them, such as {videos[0]}.")
    if not videos:
        raise UserError(
            f"{folder} holds {len(photos)} photo(s), and at least {MIN_PHOTOS} are needed, as JPEG, HEIC, PNG or the "
            "like. Take 20 or more, a step apart."
        )
    return videos


def _unless_too_few(chosen: list[Path], photos: list[Path]) -> list[Path]:
    return chosen if len(chosen) >= MIN_PHOTOS else photos


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not _OTHER_PICTURE.fullmatch(path.stem)


def _holds_poses(file: Path, root: Path) -> bool:
    if _POSES_FILE.search(file.relative_to(root).as_posix()):
        return True
    if file.suffix.lower() not in (".json", ".xmp"):
        return False
    with reading(file, "text"), file.open("rb") as content:
        return bool(_POSES_KEY.search(content.read(_HEAD_BYTES)))


def _walk(root: Path) -> Iterator[Path]:
    """The files below `root`, without hidden ones, masks, reduced copies, and our own runs and exports."""
    seen: set[str] = set()
    exported: set[Path] = set()
    for folder, below, names in os.walk(root, followlinks=True):
        is_run = folder != str(root) and "config.yml" in names
        if is_run or (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        if RECEIPTS in below:
            written = read_receipts(Path(folder))
            if folder != str(root) or not any(map(_EXPORTED_CAPTURE.fullmatch, written)):
                exported.update(Path(folder, name) for name in written)
        copies = [Path(folder, name) for name in below if _PHOTO_FOLDER.fullmatch(name)]
        copies.sort(key=lambda path: (not any(path.glob("[!.]*")), reduction_of(path)))
        below[:] = sorted(name for name in below if not _OTHER_FOLDER.fullmatch(name))
        below[:] = [name for name in below if Path(folder, name) not in copies[1:]]
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file not in exported)
