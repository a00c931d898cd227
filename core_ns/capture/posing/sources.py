"""Tells a video or bare photos from a posed capture, and lists the files that are to be posed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from core_ns.capture.files import IMAGE_SUFFIXES, reading
from core_ns.capture.posing.derived import PHOTO_FOLDER, without_derived
from core_ns.errors import UserError
from core_ns.system.media import RAW_SUFFIXES, VIDEO_SUFFIXES, is_video
from core_ns.system.receipts import RECEIPTS, read_receipts

MIN_PHOTOS, MAX_PHOTOS = 4, 2000

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_POSES_WORD = re.compile(
    r"transforms?|(cam(era)?)?poses?|cameras?|cams|extrinsics?|trajector(y|ies)|bundler?|sparse|colmap", re.IGNORECASE
)
_DATA_FILE = re.compile(r"\.(json|np[yz]|txt|bin|xml|csv|out|log|pkl|ya?ml)\b", re.IGNORECASE)
_POSES_FILE = re.compile(r"images\.(bin|txt|json).*|.*\.(nvm|cam|sfm|psx|rcproj)", re.IGNORECASE)
_OTHER_FOLDER = re.compile(r"\..*|@eaDir|__MACOSX|thumb(s|nails?)(_\d+)?", re.IGNORECASE)
_EXPORTED_CAPTURE = re.compile(r"transforms\.json|\d{5}\.\w+")
"""Exported poses and rendered frames count, where their own folder is named as the capture."""
_OTHER_PICTURE = re.compile(r"dynamic_mask_.*|r_\d+_(depth|normal)_\d+")
_COMPANION = re.compile(r"(.*[_.-])?(mask|depth|normal|conf(idence)?)([_.-].*)?\.png", re.IGNORECASE)
# Those of nerfstudio, Record3D, ARKit scanners, Nerfies, OpenMVG, OpenSfM and RealityCapture.
_POSES_KEY = re.compile(
    rb'"(frames|transform_matrix|poses|cameraPose\w*|principal_point|extrinsics|shots)"|xcr:Position'
)
_ROW_OF_NUMBERS = re.compile(rb"\d([\s,;]{1,9}-?\d[\d.eE+-]{0,30}){3}")
_HEAD_BYTES = 2**16


def is_bare(path: Path) -> bool:
    """Whether `path` is a video, or a folder of photos or videos with no sign of poses, be they damaged or foreign."""
    if not path.is_dir():
        return is_video(path)
    is_shot = (_is_photo(file) or _is_raw(file) or is_video(file) for file in _walk(path))
    return poses_file(path) is None and any(is_shot)


def poses_file(folder: Path) -> Path | None:
    """The first file below `folder` that counts as poses."""
    return next((file for file in _walk(folder) if holds_poses(file, folder)), None)


def list_sources(data: Path) -> list[Path]:
    """One video, or photos by name. Any poses in `data` are ignored."""
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if is_video(data):
        return [data]
    if _is_raw(data) and data.is_file():
        raise _raw(data)
    if data.is_file() and not holds_poses(data, data.parent):
        raise UserError(f"{data} is neither a video ({', '.join(VIDEO_SUFFIXES)}) nor a folder of photos.")
    folder = data if data.is_dir() else data.parent
    files = list(_walk(folder))
    photos = without_derived(list(filter(_is_photo, files)), folder)
    photos = _unless_too_few([photo for photo in photos if not _COMPANION.fullmatch(photo.name)], photos)
    if any(holds_poses(file, folder) for file in files):
        # Converters leave other copies beside the ones that the poses were for.
        posed = [photo for photo in photos if PHOTO_FOLDER.fullmatch(photo.relative_to(folder).parts[0])]
        photos = _unless_too_few(posed, photos)
    if len(photos) > MAX_PHOTOS:
        raise UserError(f"{folder} holds {len(photos):,} photos, and the limit is {MAX_PHOTOS:,}. Use fewer of them.")
    if len(photos) >= MIN_PHOTOS:
        return photos
    videos = list(filter(is_video, files))
    if len(videos) > 1:  # a lone one may lie beside its cover picture
        videos = _separate_videos(files)
    raws = list(filter(_is_raw, files))
    if len(raws) >= MIN_PHOTOS or (len(raws) > len(photos) and not videos):
        raise _raw(raws[0])
    if len(videos) > 1:
        raise UserError(f"{folder} holds {len(videos)} videos. Name one of them, such as {videos[0]}.")
    if not videos:
        raise UserError(
            f"{folder} holds {len(photos)} photo(s), and at least {MIN_PHOTOS} are needed, as JPEG, HEIC, PNG or the "
            "like. Take 20 or more, a step apart."
        )
    return videos


def unused_videos(data: Path) -> list[Path]:
    """The videos in the folder `data`, if its photos are posed in their stead."""
    videos = _separate_videos(list(_walk(data)))
    return videos if videos and not is_video(list_sources(data)[0]) else []


def _separate_videos(files: list[Path]) -> list[Path]:
    """Without the clips of Live Photos."""
    stems = {file.with_suffix("") for file in files if _is_photo(file)}
    return [file for file in files if is_video(file) and file.with_suffix("") not in stems]


def _raw(file: Path) -> UserError:
    return UserError(f"{file} is a RAW file, which cannot be read. Export the photos as JPEG, and name their folder.")


def _is_raw(path: Path) -> bool:
    return path.suffix.lower() in RAW_SUFFIXES


def _unless_too_few(chosen: list[Path], photos: list[Path]) -> list[Path]:
    return chosen if len(chosen) >= MIN_PHOTOS else photos


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not _OTHER_PICTURE.fullmatch(path.stem)


def holds_poses(file: Path, root: Path) -> bool:
    """Whether a file below `root` seems to hold poses, of any format."""
    if _is_photo(file):
        return False
    if _POSES_FILE.fullmatch(file.name):
        return True
    if _is_named_as_poses(file.relative_to(root)) and not _is_sidecar(file):
        return not _is_note(file)
    return file.suffix.lower() in (".json", ".xmp") and bool(_POSES_KEY.search(_head(file)))


def _head(file: Path) -> bytes:
    with reading(file, "text"), file.open("rb") as content:
        return content.read(_HEAD_BYTES)


def _is_note(file: Path) -> bool:
    """Whether it is text with no row of numbers, as `camera notes.txt` is. An empty file may be damaged poses."""
    return file.suffix.lower() == ".txt" and bool(head := _head(file)) and not _ROW_OF_NUMBERS.search(head)


def _is_named_as_poses(path: Path) -> bool:
    # Phones keep their photos in "Camera" or "Camera Roll".
    words = [word for word in _WORD.findall(str(path.parent)) if word.lower() != "camera"] + _WORD.findall(path.name)
    return bool(_DATA_FILE.search(path.name)) and any(map(_POSES_WORD.fullmatch, words))


def _is_sidecar(file: Path) -> bool:
    """Whether it is named after a photo beside it, as `a.jpg.json` or `pose_1.txt` may be."""
    names = [file.name[: dot.start()] for dot in re.finditer(r"(?<=.)\.", file.name)]
    if re.search(r"\d", file.stem):  # `trajectory.png` would be a plot of `trajectory.txt`
        names += [file.stem + form for suffix in IMAGE_SUFFIXES for form in (suffix, suffix.upper())]
    return any(_is_photo(photo) and os.path.isfile(photo) for photo in (file.parent / name for name in names))


def _walk(root: Path) -> Iterator[Path]:
    """The files below `root`, without hidden ones, thumbnails, and our own runs and exports."""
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
        below[:] = sorted(name for name in below if not _OTHER_FOLDER.fullmatch(name))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file not in exported)
