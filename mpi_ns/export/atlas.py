"""Packs the tiles in use of a stack of layers into a few images. docs/formats.md gives the layout."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

TILE = 16
"""A tile's side, which is a whole number of the codec's blocks."""
STRIDE = TILE - 1
"""Neighbours share a row of texels, so that each tile can be filtered on its own."""
SHEET = 128
"""The most tiles along a side of an image. Every device allows a texture of that size."""


@dataclass(frozen=True)
class Atlas:
    size: tuple[int, int]
    """A layer's height and width."""
    in_use: Tensor
    """[layers, rows, columns], bool."""
    tiles: Tensor
    """[tiles, channels, TILE, TILE], from 0 to 1, in the order of `in_use`."""

    def sheets(self) -> Tensor:
        """[sheets, channels, height, width]: the tiles row by row, and then the last one again to fill the room."""
        count = math.ceil(len(self.tiles) / SHEET**2)
        columns = min(SHEET, len(self.tiles))
        rows = math.ceil(len(self.tiles) / (count * columns))
        tiles = torch.cat([self.tiles, self.tiles[-1].expand(count * rows * columns - len(self.tiles), -1, -1, -1)])
        tiles = tiles.unflatten(0, (count, rows, columns)).permute(0, 3, 1, 4, 2, 5)
        return tiles.reshape(count, -1, rows * TILE, columns * TILE)


def tiles_along(side: int) -> int:
    """The number of tiles that cover so many texels."""
    return math.ceil((side - 1) / STRIDE)


def cut(layer: Tensor) -> Tensor:
    """[C, H, W] as tiles [rows, columns, C, TILE, TILE]. Those at the far edges repeat the edge."""
    below, beside = (tiles_along(side) * STRIDE + 1 - side for side in layer.shape[1:])
    padded = pad(layer, (0, beside, 0, below), mode="replicate")
    return padded.unfold(1, TILE, STRIDE).unfold(2, TILE, STRIDE).movedim(0, 2)


def tiles_under(in_use: Tensor, size: tuple[int, int], other_size: tuple[int, int]) -> Tensor:
    """The tiles of layers of `other_size` that a sample may read within the tiles `in_use` of layers of `size`."""

    def overlaps(side: int, other: int) -> Tensor:
        edges = torch.arange(tiles_along(side) + 1) * STRIDE
        places = ((edges + 0.5) * other / side - 0.5) / STRIDE
        slack = 0 if side == other else 1e-3  # for a shader's rounding
        starts, ends = places[:-1].clamp(max=tiles_along(other) - 1) - slack, places[1:] + slack
        ends[-1] = torch.inf
        tiles = torch.arange(tiles_along(other))[:, None]
        return ((starts < tiles + 1 - 1e-4) & (ends > tiles + 1e-4)).float()

    return overlaps(size[0], other_size[0]) @ in_use.float() @ overlaps(size[1], other_size[1]).T > 0


def pack(layers: Iterable[tuple[Tensor, Tensor]], in_use: Tensor) -> Atlas:
    """The atlas of layers, each given as its values [C, H, W] and how much they matter [H, W], from 0 to 1."""
    tiles = []
    for (values, need), used in zip(layers, in_use, strict=True):
        tiles.append(_filled_in(cut(values)[used], cut(need[None])[used]))
    return Atlas((values.shape[1], values.shape[2]), in_use, torch.cat(tiles))


def _filled_in(tiles: Tensor, need: Tensor) -> Tensor:
    """`tiles` [N, C, S, S] with what does not matter replaced by a blur of what does, which is cheap to code."""
    if tiles.shape[-1] == 1:
        return tiles
    weights = avg_pool2d(need + 1e-6, 2)
    coarse = _filled_in(avg_pool2d(tiles * (need + 1e-6), 2) / weights, (4 * weights).clamp(max=1))
    doubling = interpolate(torch.eye(coarse.shape[-1])[None], scale_factor=2, mode="linear")[0]
    return (coarse.mT @ doubling).mT.matmul(doubling).lerp_(tiles, need)
