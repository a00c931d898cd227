"""Holds a capture's pixels as bytes, and draws them where the error is."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from core_ns.data.drawing import Tiling, draw_pixels, record_errors
from core_ns.kernels.buffers import starts_from_counts

TILE = 8
"""Errors are kept for squares of this many pixels on a side, or larger ones where there would be too many."""
_MOST_TILES = 1_500_000  # a run could not visit more often enough, and each takes memory

_TILES_PER_STEP = 16_384  # rebuilds are so seldom that a step pays for this many tiles, whatever their number
_LEAST_PROBABILITY = 0.1  # as a share of the mean, so that no tile is forgotten
_MEMORY = 0.8  # the share of a tile's error that outlasts one more draw
_UNSEEN = -1.0
_WEIGHT_UNIT = 2**26  # weights are summed as integers, since float32 cannot tell a million tiles apart


class PixelStore:
    """Images of any sizes, end to end in one tensor of bytes."""

    def __init__(self, sizes: Tensor, channels: int, read: Callable[[int], np.ndarray]) -> None:
        """`sizes` is [N, 2], height then width, and `read` gives image i as uint8 [height, width, channels]."""
        self.sizes = sizes
        self._starts = starts_from_counts(sizes.prod(1))
        self.pixels = torch.from_numpy(np.empty((int(self._starts[-1]), channels), np.uint8))
        """[pixels of all images, channels]"""

        def fill(index: int) -> None:
            self.image(index).numpy()[:] = read(index)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(fill, range(len(sizes))))

    @property
    def num_bytes(self) -> int:
        return self.pixels.numel()

    def move_to(self, device: torch.device | str) -> None:
        self.sizes, self._starts, self.pixels = (part.to(device) for part in (self.sizes, self._starts, self.pixels))

    def image(self, index: int) -> Tensor:
        """A view [height, width, channels]."""
        return self.pixels[self._starts[index] : self._starts[index + 1]].unflatten(0, self.sizes[index].tolist())


def _tile_sums(image: Tensor, side: int) -> Tensor:
    """[H, W] to int64 [tiles], row by row."""
    height, width = image.shape
    padded = torch.nn.functional.pad(image.byte(), (0, -width % side, 0, -height % side))
    return padded.unflatten(0, (-1, side)).sum(1, dtype=torch.int16).unflatten(1, (-1, side)).sum(2).flatten()


class ErrorSampler:
    """Draws pixels with probabilities that follow their tile's recent error."""

    def __init__(self, sizes: Tensor, masks: PixelStore | None, num_rays_per_batch: int) -> None:
        self.num_rays_per_batch = num_rays_per_batch  # nerfstudio's exporters set this by name
        side = max(TILE, math.ceil(math.sqrt(int(sizes.prod(1).sum()) / _MOST_TILES)))
        if masks is None:
            whole = functools.cache(lambda size: _tile_sums(sizes.new_ones(size), side))
            counts = [whole(tuple(size)) for size in sizes.tolist()]
        else:
            counts = [_tile_sums(masks.image(index)[..., 0] > 0, side) for index in range(len(sizes))]
        levels = sizes.new_empty(0, dtype=torch.uint8) if masks is None else masks.pixels.view(-1)
        first_tiles = starts_from_counts((-(-sizes // side)).prod(1))
        self._tiling = Tiling(
            side, sizes.contiguous(), first_tiles, starts_from_counts(sizes.prod(1)), torch.cat(counts), levels
        )
        self._errors = torch.full_like(self._tiling.open_counts, _UNSEEN, dtype=torch.float32)
        self._new_errors, self._new_counts = torch.zeros(2, len(self._errors), device=sizes.device)
        self._reports = 0
        self._rebuild_probabilities()

    @property
    def is_empty(self) -> bool:
        """Whether the masks leave no pixel to draw."""
        return not self._tiling.open_counts.any()

    def draw(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What `draw_pixels` gives, and each pixel's probability [R] against an even draw. None is masked."""
        uniforms = torch.rand(self.num_rays_per_batch, 2, device=self._errors.device)
        pixels, tiles, places = draw_pixels(self._tiling, self._cumulative, uniforms)
        return pixels, tiles, places, self._probabilities.index_select(0, tiles)

    def report(self, tiles: Tensor, squared_errors: Tensor) -> None:
        """Tells the sampler how the pixels that it drew came out."""
        record_errors(tiles, squared_errors.to(tiles.device), self._new_errors, self._new_counts)
        self._reports += 1
        if self._reports % max(16, len(self._errors) // _TILES_PER_STEP) == 0:
            trust = torch.where(self._errors == _UNSEEN, self._new_counts.clamp(max=1), 1 - _MEMORY**self._new_counts)
            self._errors.lerp_(self._new_errors / self._new_counts.clamp(min=1), trust)
            self._new_errors.zero_()
            self._new_counts.zero_()
            self._rebuild_probabilities()

    def _rebuild_probabilities(self) -> None:
        is_seen, sizes = self._errors != _UNSEEN, self._errors.relu().sqrt()
        typical = sizes.sum() / is_seen.sum().clamp(min=1) + 1e-9
        probabilities, counts = (
            torch.where(is_seen, sizes, typical) + _LEAST_PROBABILITY * typical,
            self._tiling.open_counts,
        )
        self._probabilities = probabilities * (counts.sum() / (probabilities * counts).sum())
        self._cumulative = ((_WEIGHT_UNIT * self._probabilities).long() * counts).cumsum(0)

    def state(self) -> dict[str, Any]:
        """What `load_state` needs to go on with the same draws."""
        return {
            "rays": self.num_rays_per_batch,
            "reports": self._reports,
            "errors": torch.stack([self._errors, self._new_errors, self._new_counts]),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.num_rays_per_batch, self._reports = state["rays"], state["reports"]
        self._errors, self._new_errors, self._new_counts = state["errors"].to(self._errors.device)
        self._rebuild_probabilities()
