"""Where the gradient of some planes is kept: for all their texels, or only for the tiles in use."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from core_ns.kernels.buffers import aligned_zeros
from mpi_ns.ops.rules import TILE_HEIGHT, TILE_WIDTH


@dataclass
class Gradient:
    """Of planes [layers, channels, H, W]. A register that starts in one tile may run on into the tile to its right."""

    values: Tensor
    """Flat."""
    starts: Tensor
    """[layers, H / 8, W / 16]: where each tile's first texel lies in `values`."""
    row_stride: int
    channel_stride: int
    tiles: Tensor
    """The flat indices in `starts` of the tiles that are kept. What is added to others is lost."""

    @property
    def arguments(self) -> tuple[Tensor, Tensor, int, int]:
        """As the kernels take it."""
        return self.values, self.starts, self.row_stride, self.channel_stride

    def indices(self, channels: int) -> Tensor:
        """[tiles, channels, 8, 16]: where the texels of the kept tiles lie in `values`."""
        channel, row, column = (
            torch.arange(count, device=self.values.device) for count in (channels, TILE_HEIGHT, TILE_WIDTH)
        )
        within = (channel * self.channel_stride).view(-1, 1, 1) + (row * self.row_stride)[:, None] + column
        return self.starts.flatten()[self.tiles].view(-1, 1, 1, 1) + within

    def kept(self, planes: Tensor) -> Tensor:
        """The same tiles [tiles, channels, 8, 16] of `planes`."""
        return by_tiles(planes).movedim(1, 3).flatten(0, 2)[self.tiles]


def by_tiles(planes: Tensor) -> Tensor:
    """[..., H, W] viewed as [..., H / 8, W / 16, 8, 16]."""
    return planes.unflatten(-1, (-1, TILE_WIDTH)).unflatten(-3, (-1, TILE_HEIGHT)).transpose(-3, -2)


def dense_gradient(values: Tensor) -> Gradient:
    """One that adds to `values` [layers, channels, H, W]."""
    layers, _, height, width = values.shape
    layer, row, column = (
        torch.arange(0, count, step, device=values.device)
        for count, step in ((layers, 1), (height, TILE_HEIGHT), (width, TILE_WIDTH))
    )
    starts = (layer * values[0].numel()).view(-1, 1, 1) + (row * width)[:, None] + column
    return Gradient(values.view(-1), starts, width, height * width, torch.arange(starts.numel(), device=values.device))


def sparse_gradient(live: Tensor, channels: int) -> Gradient:
    """Zeros for the `live` tiles, which stand side by side in a strip that is one tile high.

    A spare tile before each run of them takes what runs over from either side. All other tiles share the first two.
    """
    is_live = pad(live.bool(), (1, 1))
    is_stored = is_live[..., :-1] | is_live[..., 1:]
    slots = is_stored.flatten().cumsum(0).view(is_stored.shape).add_(1)
    # An odd number of tiles, so that the rows do not compete for the same lines of the cache.
    row_stride = (int(slots[-1, -1, -1]) + 2 | 1) * TILE_WIDTH
    values = aligned_zeros(torch.Size([channels * TILE_HEIGHT * row_stride]), live.device)
    starts = slots.mul_(is_stored)[..., 1:] * TILE_WIDTH
    return Gradient(values, starts, row_stride, TILE_HEIGHT * row_stride, live.flatten().nonzero()[:, 0])
