"""The small copies of photos and masks that a checkpoint keeps."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

PHOTO_SIDE = 100
MASK_SIDE = 256
_JPEG_QUALITY = 75
_COMPARED_SIDE = 4
_COLOUR_TOLERANCE = 0.02
"""Reducing a photo or saving it again moves the means of its sixteen cells by less."""


def thumbnail_of(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A photo [H, W, 3 or 4] as RGB on white, with no side above `PHOTO_SIDE`."""
    stride = max(max(pixels.shape[:2]) // (4 * PHOTO_SIDE), 1)  # so that a large photo costs no more
    image = Image.fromarray(pixels[stride // 2 :: stride, stride // 2 :: stride]).convert("RGBA")
    image.thumbnail((PHOTO_SIDE, PHOTO_SIDE), Image.Resampling.BOX)
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


def look_alike(fresh: NDArray[np.uint8], stored: NDArray[np.uint8]) -> bool:
    """Whether a new thumbnail shows the same photo as a stored one."""
    pair = Image.open(io.BytesIO(encode_thumbnail(fresh))), Image.fromarray(stored)  # so that JPEG has marked both
    a, b = (np.asarray(each.resize((_COMPARED_SIDE,) * 2, Image.Resampling.BOX)) / 255 for each in pair)
    return bool(np.abs(a - b).mean() <= _COLOUR_TOLERANCE)


def encode_thumbnail(thumbnail: NDArray[np.uint8]) -> bytes:
    return _encoded(Image.fromarray(thumbnail), format="JPEG", quality=_JPEG_QUALITY, optimize=True)


def encode_mask(mask: NDArray[np.bool_]) -> bytes:
    """A coarse pixel that covers anything masked is masked."""
    image = Image.fromarray(mask.astype(np.uint8) * 255)
    image.thumbnail((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX, reducing_gap=None)
    return _encoded(Image.fromarray(np.asarray(image) == 255), format="PNG")


def _encoded(image: Image.Image, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), **options)
    return file.getvalue()


@dataclass(frozen=True)
class ImageFiles:
    """Image files end to end in one tensor, since thousands of small tensors are slow to load."""

    content: Tensor
    ends: Tensor

    @classmethod
    def of(cls, files: Sequence[bytes]) -> ImageFiles:
        content = torch.from_numpy(np.frombuffer(b"".join(files), np.uint8).copy())
        return cls(content, torch.tensor([len(file) for file in files], dtype=torch.long).cumsum(0))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> Image.Image:
        start = self.ends[index - 1] if index else 0
        return Image.open(io.BytesIO(self.content[start : self.ends[index]].numpy().tobytes()), formats=["JPEG", "PNG"])
