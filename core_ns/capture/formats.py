"""Teaches Pillow the files that it does not read by itself: HEIC, TIFF of colour floats, and very large photos."""

import struct
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

MOST_PIXELS = 500_000_000
"""Phones take 200 megapixels, and sensor-shift cameras 400."""

_FLOAT_SAMPLES = 3


@cache
def register_formats() -> None:
    """Takes effect for the whole process, as Pillow has no other way."""
    from pillow_heif import register_heif_opener

    Image.init()
    register_heif_opener()
    Image.register_open(_FloatTiff.format, _FloatTiff, lambda prefix: prefix[:4] in (b"II*\0", b"MM\0*"))
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


def float_levels(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Floats as bytes. White is 1, or 255 or 65535 in a file that holds whole levels as floats."""
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=1, neginf=0)
    bright = np.quantile(values[::4, ::4], 0.99)
    values *= 255 / (1 if bright <= 16 else 255 if bright <= 256 else 65535)
    return values.clip(0, 255, out=values).round(out=values).astype(np.uint8)


def has_whole_boxes(path: Path) -> bool:
    """Whether an AVIF or HEIF file ends where its last box does."""
    start, end = 0, path.stat().st_size
    with path.open("rb") as file:
        while start + 16 <= end:
            file.seek(start)
            length, _, long_length = struct.unpack(">I4sQ", file.read(16))
            start += max(long_length if length == 1 else length or end, 8)
    return start == end


class _FloatTiff(ImageFile.ImageFile):
    """Pillow reads the header, and OpenCV the pixels."""

    format = "FLOAT TIFF"

    def _open(self) -> None:
        assert self.fp is not None
        self.tag_v2 = tags = TiffImagePlugin.ImageFileDirectory_v2(self.fp.read(8))
        self.fp.seek(tags.next)
        tags.load(self.fp)
        if _FLOAT_SAMPLES not in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()):
            raise SyntaxError("its samples are no floats")
        self._mode = {1: "L", 3: "RGB", 4: "RGBA"}[tags[TiffImagePlugin.SAMPLESPERPIXEL]]
        size = tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]
        orientation = tags.get(ExifTags.Base.Orientation, 1)
        self._size = size[::-1] if orientation > 4 else size
        self.info = {"icc_profile": tags.get(TiffImagePlugin.ICCPROFILE), "original_orientation": orientation}

    def load(self) -> Any:
        import cv2

        if self._im is None:
            values = cv2.imdecode(np.fromfile(self.filename, np.uint8), cv2.IMREAD_UNCHANGED)
            if values is None:
                raise OSError("it is damaged, or its floats have 16 bits")
            levels = float_levels(np.asarray(values, np.float32))
            if self.mode != "L":
                levels[..., :3] = levels[..., 2::-1].copy()
            self.im = Image.fromarray(levels).im
        return Image.Image.load(self)
