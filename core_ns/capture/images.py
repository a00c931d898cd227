"""Reads photos, masks and depth maps.

With no `picture`, a file is read as Pillow gives it, as runs of format 1 and nerfstudio do: colour profiles and EXIF
orientation are ignored, but a TIFF is turned.
"""

import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from core_ns.capture.colour import to_srgb
from core_ns.capture.files import READ_ERRORS, reading
from core_ns.capture.formats import float_levels, has_whole_boxes, register_formats
from core_ns.errors import UserError

Size = tuple[int, int]
"""Width and height in pixels."""
Picture = Literal["stored", "displayed"]
"""A photo's pixels as they lie in the file, or turned as its EXIF orientation says."""

END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
TIFF_SUFFIXES = (".tif", ".tiff")
NUM_ALPHA_PROBES = 8
UNSURE_ALPHA = 254
"""Marks a pixel that may show a flat backdrop or the subject. Its colour is right in front of that backdrop only."""
QUARTER_TURNS = {3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}
"""The clockwise turns that bring the top of the displayed picture to the top, by EXIF orientation."""

_LARGE_PIXELS = 50_000_000
_LARGE_DECODES = threading.BoundedSemaphore(2)
"""A photo of 200 megapixels takes 2 GB to decode, which every core at once could not afford."""
_TURNED_BY_DECODER = ("TIFF", "FLOAT TIFF", "HEIF")
_TO_DISPLAYED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def spread_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of `items`, at even steps."""
    return list(items[:: max(1, -(-len(items) // count))])


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Pillow's image, in any of our formats. A failure to read it becomes a message that names the file."""
    register_formats()
    with reading(path, "an image"):
        try:
            with Image.open(path) as image:
                yield image
        except (Image.DecompressionBombError, RuntimeError) as error:  # the latter from the AVIF and HEIF decoders
            raise ValueError(error) from None


def _turn_to_decode(image: Image.Image) -> AbstractContextManager[Any]:
    return _LARGE_DECODES if image.width * image.height > _LARGE_PIXELS else nullcontext()


def _orientation(image: Image.Image) -> int:
    try:
        # The base class's method, because the PNG class decodes the whole file to look for EXIF data.
        code = image.info.get("original_orientation") or Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except READ_ERRORS:  # viewers, too, show a photo whose EXIF data is damaged
        return 1
    return code if code in _TO_DISPLAYED else 1


def _decoded_picture(image: Image.Image) -> Picture:
    return "displayed" if image.format in _TURNED_BY_DECODER else "stored"


def _correction(image: Image.Image, picture: Picture | None) -> int:
    """The EXIF orientation that leads from what the decoder gives to `picture`."""
    if picture in (None, _decoded_picture(image)):
        return 1
    code = _orientation(image)
    return code if picture == "displayed" else _inverse(code)


def _inverse(code: int) -> int:
    return {6: 8, 8: 6}.get(code, code)


def _oriented_size(size: Size, code: int) -> Size:
    return size[::-1] if code > 4 else size


def _oriented(image: Image.Image, code: int) -> Image.Image:
    return image if code == 1 else image.transpose(_TO_DISPLAYED[code])


def read_orientation(path: Path) -> int:
    """The EXIF orientation, from 1 to 8. With 1, the stored and the displayed picture are the same."""
    with open_image(path) as image:
        return _orientation(image)


def read_size(path: Path, picture: Picture | None = None) -> Size:
    """The size from the header. A file that was cut short is refused here, though it may be decoded much later."""
    with open_image(path) as image:
        size = _oriented_size(image.size, _correction(image, picture))
        if not _is_whole(image, path):
            image.load()
        return size


def _is_whole(image: Image.Image, path: Path) -> bool:
    """False where only decoding can tell."""
    if marker := END_MARKERS.get(image.format or ""):
        # Phones append data to whole photos. A marker before the pixels would be a thumbnail's.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            header = getattr(image, "fp", None)
            return header is not None and content.rfind(marker, header.tell()) >= 0
    if tags := getattr(image, "tag_v2", None):
        starts = tags.get(ExifTags.Base.StripOffsets) or tags[ExifTags.Base.TileOffsets]
        lengths = tags.get(ExifTags.Base.StripByteCounts) or tags.get(ExifTags.Base.TileByteCounts)
        return bool(lengths) and max(map(sum, zip(starts, lengths, strict=False))) <= path.stat().st_size
    if image.format in ("AVIF", "HEIF"):
        return has_whole_boxes(path)
    return image.format == "WEBP"  # its decoder has checked the length already


def _has_shape(size: Size, expected: Size) -> bool:
    (width, height), aspect = size, expected[1] / expected[0]
    coarser_pixel = max(1, width / expected[0])
    return abs(width * aspect - height) <= (1 + aspect) * coarser_pixel + 0.005 * height


def require_same_shape(path: Path, size: Size, expected: Size, owner: str) -> None:
    """Refuses `size` unless it is `expected` at some scale, give or take the rounding of both sides."""
    if not _has_shape(size, expected):
        cause = "rotated" if _has_shape(size[::-1], expected) else "cropped or replaced"
        raise UserError(
            f"{path} is {size[0]}x{size[1]}, but {owner} is {expected[0]}x{expected[1]}. It seems to have been {cause}."
        )


def read_pixels(
    path: Path, size: Size | None = None, mode: str = "RGB", picture: Picture | None = None
) -> NDArray[np.uint8]:
    """The image in Pillow's `mode` with 8 bits a channel and straight alpha, averaged down to `size`.

    With a `picture`, colours are in sRGB. The mode "A" gives alpha alone.
    """
    with open_image(path) as image:
        code, profile = _correction(image, picture), image.info.get("icc_profile") if picture and mode != "A" else None
        size = size or _oriented_size(image.size, code)
        require_same_shape(path, _oriented_size(image.size, code), size, "its camera")
        size = _oriented_size(size, code)
        # JPEG decodes several times faster at a half, a quarter or an eighth of its size.
        draft = image.draft(None, size)
        with _turn_to_decode(image):
            # As sharp as the box filter, which would shift pixels where the ratio is not whole.
            reduced = _in_mode(image, mode, picture, profile).resize(
                size, Image.Resampling.HAMMING, box=draft[1] if draft else None
            )
        if profile and image.mode != "CMYK":
            reduced = to_srgb(reduced, profile)
        return np.array(_oriented(reduced, code))


def _in_mode(
    image: Image.Image, mode: str, picture: Picture | None = None, profile: bytes | None = None
) -> Image.Image:
    """Only CMYK has its `profile` applied here. For the others that is quicker once they are reduced."""
    if mode == "A":
        return (image if image.mode == "RGBA" else image.convert("RGBA")).getchannel("A")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F" and picture:
        image = Image.fromarray(float_levels(np.asarray(image)))
    elif image.mode == "CMYK" and profile:
        image = to_srgb(image, profile)
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def read_photo(path: Path, long_side: int | None = None, mode: str = "RGB") -> NDArray[np.uint8]:
    """The photo as a viewer shows it, upright and in sRGB, with no side longer than `long_side`."""
    with open_image(path) as image:
        size = _oriented_size(image.size, _correction(image, "displayed"))
    return read_pixels(path, size_within(size, long_side or max(size)), mode, "displayed")


def size_within(size: Size, long_side: int) -> Size:
    """`size`, reduced until no side is longer than `long_side`."""
    scale = min(1, long_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def read_mask(
    path: Path,
    size: Size,
    photo: Path | None = None,
    picture: Picture | None = None,
    is_inverted: bool = False,
    fits_other: bool = False,
) -> NDArray[np.bool_]:
    """True where the mask of a `photo` is neither black nor transparent, or where it is if `is_inverted`.

    `fits_other` says that it was drawn on the other picture than `picture`, where its shape does not tell.
    """
    with _open_mask(path, size, photo, picture, fits_other) as (image, is_lossy):
        levels, alpha = _levels_and_alpha(image)
        # Lossy formats leave grey ripples in black areas.
        kept = (levels if alpha is None else np.minimum(levels, alpha)) > (127 if is_lossy else 0)
        # A reduced pixel that mixes in anything masked is masked too.
        return _reduced_mask(~kept if is_inverted else kept, size) == 255


def read_subject_mask(
    path: Path, size: Size, photo: Path, picture: Picture | None, fits_other: bool = False
) -> NDArray[np.uint8]:
    """The share of each pixel that a mask keeps, up to 255. A soft mask ends at half its height, not in its haze."""
    with _open_mask(path, size, photo, picture, fits_other) as (image, is_lossy):
        levels, alpha = _levels_and_alpha(image)
        levels = alpha if alpha is not None and alpha.min() < 255 else levels
        # A low peak is a label's number or colour.
        peak = levels.max()
        return _reduced_mask(levels > (peak // 2 if is_lossy or peak >= 250 else 0), size)


def _levels_and_alpha(image: Image.Image) -> tuple[NDArray, NDArray | None]:
    if image.mode.startswith("I"):
        return np.asarray(image), None
    if not image.has_transparency_data:
        return np.asarray(image.convert("L")), None
    levels, alpha = image.convert("RGBA").convert("LA").split()
    return np.asarray(levels), np.asarray(alpha)


@contextmanager
def _open_mask(
    path: Path, size: Size, photo: Path | None, picture: Picture | None, fits_other: bool
) -> Iterator[tuple[Image.Image, bool]]:
    """The mask turned as `picture` is, and whether its format is lossy."""
    with open_image(path) as image, _turn_to_decode(image):
        code = _correction(image, picture)
        if photo and picture and (fits_other or not _has_shape(_oriented_size(image.size, code), size)):
            # Tools that make masks write no EXIF data, and differ in which picture they look at.
            other = read_orientation(photo)
            other = other if picture == "displayed" else _inverse(other)
            code = other if _has_shape(_oriented_size(image.size, other), size) else code
        require_same_shape(path, _oriented_size(image.size, code), size, "its photo")
        yield _oriented(image, code), image.format in (("JPEG", "AVIF", "HEIF") if picture else ("JPEG",))


def _reduced_mask(kept: NDArray[np.bool_], size: Size) -> NDArray[np.uint8]:
    return np.array(Image.fromarray(kept * np.uint8(255)).resize(size, Image.Resampling.BOX))


def read_depth(path: Path, photo_size: Size) -> NDArray[np.float32]:
    """[H, W] in the file's own levels and at its own size, with NaN for holes."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a depth map"):
            depth = np.load(path).astype(np.float32).squeeze()
    else:
        with open_image(path) as image:
            depth = np.asarray(image, dtype=np.float32)
    if depth.ndim != 2:
        raise UserError(f"{path} has the shape {depth.shape}, but a depth map has one number for each pixel.")
    require_same_shape(path, (depth.shape[1], depth.shape[0]), photo_size, "its photo")
    is_known = np.isfinite(depth) & (depth > 0)
    if not is_known.any():
        raise UserError(f"{path} holds no depth: all of it is zero or not a number.")
    return np.where(is_known, depth, np.float32("nan"))


def has_transparency(paths: Sequence[Path]) -> bool:
    """Whether a sample of the images has transparent areas. Many programs write an alpha channel that is opaque."""
    for path in spread_evenly(paths, NUM_ALPHA_PROBES):
        with open_image(path) as image:
            if image.has_transparency_data and (np.asarray(_in_mode(image, "A")) < 128).mean() > 1e-3:
                return True
    return False
