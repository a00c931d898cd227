"""Turns photos into frames: upright, in sRGB, and with no metadata."""

import math
import os
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

from PIL import ExifTags, Image

from core_ns.capture.files import READ_ERRORS
from core_ns.capture.formats import MOST_PIXELS, register_formats
from core_ns.capture.images import open_image, read_orientation, read_photo, read_pixels, read_size
from core_ns.capture.posing.frames import IMAGES, Frame, Report, for_each, save_frame
from core_ns.errors import UserError
from core_ns.system.media import HEIF_SUFFIXES

FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_LENS_TAGS = ("Make", "Model", "LensModel", "FocalLength", "FocalLengthIn35mmFilm", "DigitalZoomRatio")
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".avif", *HEIF_SUFFIXES)
_APP0, _APP14, _START_OF_SCAN = 0xE0, 0xEE, 0xDA


def frame_names(photos: Sequence[Path]) -> list[str]:
    """Where each photo goes in the capture. JPEG and PNG files keep their names, and the others their stems."""
    root = os.path.commonpath([photo.parent for photo in photos])
    paths = [Path(IMAGES, photo.relative_to(root)) for photo in photos]
    stems = Counter(str(path.with_suffix("")).casefold() for path in paths)

    def name(path: Path) -> str:
        if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
            return path.as_posix()
        stem = path if stems[str(path.with_suffix("")).casefold()] > 1 else path.with_suffix("")
        return stem.as_posix() + (".jpg" if path.suffix.lower() in _LOSSY_SUFFIXES else ".png")

    return list(map(name, paths))


def write_photos(photos: Sequence[Path], folder: Path, report: Report) -> tuple[list[Frame], list[str]]:
    """The frames, written below `folder`, and the names of the photos that cannot be read.

    The frames are in the order in which they were taken, if all record that.
    """
    root = os.path.commonpath([photo.parent for photo in photos])
    for photo in filter(_is_too_large, photos):
        raise UserError(
            f"{photo} has over {MOST_PIXELS // 10**6} megapixels, which is the limit. Reduce it, or move it away."
        )
    failures: dict[Path, UserError] = {}

    def write(job: tuple[Path, str]) -> Frame | str:
        photo, name = job
        label = photo.relative_to(root).as_posix()
        try:
            return _write_photo(photo, folder / name, label)
        except UserError as error:
            failures[photo] = error
            return f"{label} (unreadable)"

    results = for_each("Reading photos", write, list(zip(photos, frame_names(photos), strict=True)), report)
    if len(failures) > len(photos) / 2:
        raise failures[min(failures)]
    frames = [each for each in results if isinstance(each, Frame)]
    if all(frame.taken for frame in frames):
        frames.sort(key=lambda frame: frame.taken)
    return frames, [each for each in results if isinstance(each, str)]


def _is_too_large(photo: Path) -> bool:
    """Reads only the header."""
    register_formats()
    try:
        with Image.open(photo) as image:
            return image.width * image.height > MOST_PIXELS
    except Image.DecompressionBombError:
        return True
    except (*READ_ERRORS, RuntimeError):  # it is named as unreadable later
        return False


def _write_photo(photo: Path, path: Path, label: str) -> Frame:
    size = read_size(photo, "displayed")
    with open_image(photo) as image:
        tags = exif_tags(image)
        mode = "RGBA" if image.has_transparency_data and path.suffix.lower() == ".png" else "RGB"
        is_plain_jpeg = (
            image.format in ("JPEG", "MPO")
            and image.mode == "RGB"
            and not image.info.keys() & {"icc_profile", "progressive"}
            and path.suffix.lower() != ".png"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_plain_jpeg and read_orientation(photo) == 1 and (content := _without_metadata(photo.read_bytes())):
        read_pixels(photo, (-(-size[0] // 8), -(-size[1] // 8)))  # finds damage, at little cost
        path.write_bytes(content)
    else:
        save_frame(read_photo(photo, mode=mode), path)
    lens, equivalent_mm = _lens_of(tags)
    focal_length = equivalent_mm * math.hypot(*size) / FULL_FRAME_DIAGONAL_MM if equivalent_mm else None
    return Frame(path, label, size, lens, focal_length, taken=str(tags.get("DateTimeOriginal", "")))


def exif_tags(image: Image.Image) -> dict:
    """By name. Empty if they are damaged."""
    try:
        exif = image.getexif()
        numbered = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
    except READ_ERRORS:
        return {}
    return {ExifTags.TAGS.get(number): value for number, value in numbered.items()}


def _lens_of(tags: dict) -> tuple[Hashable, float | None]:
    """What tells a photo's lens from others, and its focal length on 35 mm film if that is recorded."""
    try:
        equivalent_mm = float(tags.get("FocalLengthIn35mmFilm", 0)) or _equivalent_from_sensor(tags)
    except (*READ_ERRORS, ZeroDivisionError):
        return None, None
    # The two portrait orientations put the principal point on opposite sides.
    lens = *(str(tags.get(name)) for name in _LENS_TAGS), tags.get("Orientation", 1)
    return lens, equivalent_mm if 8 <= equivalent_mm <= 2000 else None


def _equivalent_from_sensor(tags: dict) -> float:
    """Canon records the sensor's pixels to the inch instead."""
    unit_mm = {2: 25.4, 3: 10, 4: 1}[tags.get("FocalPlaneResolutionUnit", 2)]
    if not tags.keys() >= {"FocalLength", "FocalPlaneXResolution", "ExifImageWidth", "ExifImageHeight"}:
        return 0
    pixels = math.hypot(tags["ExifImageWidth"], tags["ExifImageHeight"])
    diagonal_mm = unit_mm * pixels / float(tags["FocalPlaneXResolution"])
    return float(tags["FocalLength"]) * FULL_FRAME_DIAGONAL_MM / diagonal_mm


def _without_metadata(jpeg: bytes) -> bytes | None:
    """The same coded pixels, without the segments around them. None if the file is laid out unusually."""
    kept, at = [jpeg[:2]], 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] != 0xFF:
        marker, end = jpeg[at + 1], at + 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
        if marker == _START_OF_SCAN:
            # Phones append depth maps and clips, with metadata of their own.
            stop = jpeg.find(b"\xff\xd9", end)
            return b"".join([*kept, jpeg[at : stop + 2]]) if stop >= 0 else None
        # Adobe's segment only says how the colours are coded.
        if marker < _APP0 or (marker == _APP14 and end - at == 16):
            kept.append(jpeg[at:end])
        at = end
    return None
