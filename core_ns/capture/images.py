"""Reads photos, masks and depth maps as they are stored: like COLMAP and nerfstudio, this ignores EXIF rotation."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from core_ns.capture.files import reading
from core_ns.errors import UserError

Size = tuple[int, int]
"""Width and height in pixels."""
Item = TypeVar("Item")

END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
NUM_ALPHA_PROBES = 8


def spread_evenly(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of `items`, at even steps."""
    return list(items[:: max(1, -(-len(items) // count))])


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    with reading(path, "an image"):
        try:
            with Image.open(path) as image:
                yield image
        except Image.DecompressionBombError as error:
            raise ValueError(error) from None


def read_size(path: Path) -> Size:
    """The size from the header. A file that was cut short is refused here, though it may be decoded much later."""
    with _open(path) as image, path.open("rb") as file:
        marker = END_MARKERS.get(image.format or "", b"")
        file.seek(-len(marker), os.SEEK_END)
        # Phones append data to whole photos, so only decoding tells whether an unusual ending is damage.
        if not marker or file.read() != marker:
            image.load()
        return image.size


def read_quarter_turns(path: Path) -> int:
    """How often a photo must be turned clockwise to stand upright, by its EXIF data."""
    with _open(path) as image:
        return {6: 1, 3: 2, 8: 3}.get(image.getexif().get(ExifTags.Base.Orientation, 1), 0)


def require_same_shape(path: Path, size: Size, expected: Size, owner: str) -> None:
    """Refuses `size` unless it is `expected` at some scale, give or take the rounding of both sides."""

    def fits(width: int, height: int) -> bool:
        aspect = expected[1] / expected[0]
        coarser_pixel = max(1, width / expected[0])
        return abs(width * aspect - height) <= (1 + aspect) * coarser_pixel + 0.005 * height

    if not fits(*size):
        cause = "rotated" if fits(*size[::-1]) else "cropped or replaced"
        raise UserError(
            f"{path} is {size[0]}x{size[1]}, but {owner} is {expected[0]}x{expected[1]}. It seems to have been {cause}."
        )


def read_pixels(path: Path, size: Size | None = None, mode: str = "RGB") -> NDArray[np.uint8]:
    """The image in Pillow's `mode` with 8 bits a channel and straight alpha, averaged down to `size`."""
    with _open(path) as image:
        size = size or image.size
        require_same_shape(path, image.size, size, "its camera")
        # JPEG decodes several times faster at a half, a quarter or an eighth of its size.
        draft = image.draft(None, size)
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey, not scale it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data and mode != "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert(mode)
        # As sharp as the box filter, which would shift pixels where the ratio is not whole.
        return np.array(image.resize(size, Image.Resampling.HAMMING, box=draft[1] if draft else None))


def read_mask(path: Path, size: Size) -> NDArray[np.bool_]:
    """True where the mask is neither black nor transparent."""
    with _open(path) as image:
        require_same_shape(path, image.size, size, "its photo")
        if image.mode.startswith("I"):
            levels = np.asarray(image)
        else:
            levels = np.asarray(image.convert("RGBA").convert("LA")).min(axis=-1)
        # JPEG leaves grey ripples in black areas.
        black = 127 if image.format == "JPEG" else 0
    kept = Image.fromarray((levels > black).astype(np.uint8) * 255)
    # A reduced pixel that mixes in anything masked is masked too.
    return np.asarray(kept.resize(size, Image.Resampling.BOX)) == 255


def read_depth(path: Path, photo_size: Size) -> NDArray[np.float32]:
    """[H, W] in the file's own levels and at its own size, with NaN for holes."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a depth map"):
            depth = np.load(path).astype(np.float32).squeeze()
    else:
        with _open(path) as image:
            depth = np.asarray(image, dtype=np.float32)
    if depth.ndim != 2:
        raise UserError(f"{path} has the shape {depth.shape}, but a depth map has one number for each pixel.")
    require_same_shape(path, (depth.shape[1], depth.shape[0]), photo_size, "its photo")
    is_known = np.isfinite(depth) & (depth > 0)
    if not is_known.any():
        raise UserError(f"{path} holds no depth: all of it is zero or not a number.")
    return np.where(is_known, depth, np.float32("nan"))


def _alpha_channels(paths: Sequence[Path]) -> Iterator[NDArray[np.uint8]]:
    for path in spread_evenly(paths, NUM_ALPHA_PROBES):
        with _open(path) as image:
            if image.has_transparency_data:
                yield np.asarray(image.convert("RGBA").getchannel("A"))


def has_transparency(paths: Sequence[Path]) -> bool:
    """Whether a sample of the images has transparent areas. Many programs write an alpha channel that is opaque."""
    return any((alpha < 128).mean() > 1e-3 for alpha in _alpha_channels(paths))


def shows_isolated_object(paths: Sequence[Path]) -> bool:
    """Whether the images' borders are mostly transparent. They are not where only the sky was cut away."""
    borders = [np.concatenate([alpha[0], alpha[-1], alpha[:, 0], alpha[:, -1]]) for alpha in _alpha_channels(paths)]
    return bool(borders) and bool(np.concatenate(borders).mean() < 0.35 * 255)
