"""Holds a capture's pixels as bytes, and draws them where the error is."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

TILE = 8
"""Errors are kept for squares of this many pixels on a side, or larger ones where there would be too many."""
_MOST_TILES = 1_500_000  # a run could not visit more often enough, and each takes memory

_TILES_PER_STEP = 16_384  # rebuilds are so seldom that a step pays for this many tiles, whatever their number
_LEAST_PROBABILITY = 0.1  # as a share of the mean, so that no tile is forgotten
_MEMORY = 0.8  # the share of a tile's error that outlasts one more draw
_UNSEEN = -1.0


class PixelStore:
    """Images of any sizes, end to end in one tensor of bytes."""

    def __init__(self, sizes: Tensor, channels: int, read: Callable[[int], np.ndarray]) -> None:
        """`sizes` is [N, 2], height then width, and `read` gives image i as uint8 [height, width, channels]."""
        self.sizes = sizes
        self._starts = torch.nn.functional.pad(sizes.prod(1).cumsum(0), (1, 0))
        self._pixels = torch.from_numpy(np.empty((int(self._starts[-1]), channels), np.uint8))

        def fill(index: int) -> None:
            self.image(index).numpy()[:] = read(index)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(fill, range(len(sizes))))

    @property
    def num_bytes(self) -> int:
        return self._pixels.numel()

    def move_to(self, device: torch.device | str) -> None:
        self.sizes, self._starts, self._pixels = (part.to(device) for part in (self.sizes, self._starts, self._pixels))

    def image(self, index: int) -> Tensor:
        """A view [height, width, channels]."""
        return self._pixels[self._starts[index] : self._starts[index + 1]].unflatten(0, self.sizes[index].tolist())

    def __getitem__(self, pixels: Tensor) -> Tensor:
        """The bytes [R, channels] of `pixels` [R, 3]: image, row, column."""
        image, row, column = pixels.unbind(1)
        start, width = self._starts.index_select(0, image), self.sizes[:, 1].index_select(0, image)
        return self._pixels.index_select(0, start + row * width + column)


class ErrorSampler:
    """Draws pixels with probabilities that follow their tile's recent error."""

    def __init__(self, sizes: Tensor, masks: PixelStore | None, num_rays_per_batch: int) -> None:
        self.num_rays_per_batch = num_rays_per_batch  # nerfstudio's exporters set this by name
        self._sizes, self._masks = sizes, masks
        self._side = max(TILE, math.ceil(math.sqrt(int(sizes.prod(1).sum()) / _MOST_TILES)))
        self._tile_counts = -(-sizes // self._side)
        self._starts = torch.nn.functional.pad(self._tile_counts.prod(1).cumsum(0), (1, 0))
        self._is_open = torch.ones(int(self._starts[-1]), dtype=torch.bool, device=sizes.device)
        if masks is not None:
            for index, tiles in enumerate(self._is_open.split(self._starts.diff().tolist())):
                mask = masks.image(index).permute(2, 0, 1).float()
                tiles.copy_(torch.nn.functional.max_pool2d(mask, self._side, ceil_mode=True).flatten())
        self._errors = torch.full_like(self._is_open, _UNSEEN, dtype=torch.float32)
        self._new_errors, self._new_counts = torch.zeros(2, len(self._errors), device=sizes.device)
        self._reports = 0
        self._rebuild_probabilities()

    @property
    def is_empty(self) -> bool:
        """Whether the masks leave no pixel to draw."""
        return not self._is_open.any()

    def draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """Pixels [R, 3], their tiles [R], and their probabilities [R] against an even draw. None is masked."""
        count, device = self.num_rays_per_batch, self._sizes.device
        # One draw from each equal slice of the probabilities: the tiles come out in order, which is kind to the caches.
        slices = torch.arange(count, device=device) + torch.rand(count, dtype=torch.float64, device=device)
        tiles = torch.searchsorted(self._cumulative, slices * (self._cumulative[-1] / count), right=True)
        tiles.clamp_(max=len(self._errors) - 1)
        images = torch.searchsorted(self._starts, tiles, right=True) - 1
        within, across = tiles - self._starts.index_select(0, images), self._tile_counts[:, 1].index_select(0, images)
        rows = within // across
        corners = torch.stack([rows, within - rows * across], 1) * self._side
        places = corners + torch.randint(self._side, (count, 2), device=device)
        last = self._sizes.index_select(0, images) - 1
        pixels = torch.cat([images[:, None], torch.minimum(places, last)], 1)
        is_valid = (places <= last).all(1)
        if self._masks is not None:
            is_valid &= self._masks[pixels][:, 0] > 0
        kept = is_valid.nonzero()[:, 0]
        if not len(kept):
            return self.draw()
        tiles = tiles.index_select(0, kept)
        return pixels.index_select(0, kept), tiles, self._probabilities.index_select(0, tiles)

    def report(self, tiles: Tensor, squared_errors: Tensor) -> None:
        """Tells the sampler how the pixels that it drew came out."""
        self._new_errors.index_add_(0, tiles, squared_errors.to(tiles.device).nan_to_num(0.0, 0.0))
        self._new_counts.index_add_(0, tiles, torch.ones_like(tiles, dtype=torch.float32))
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
        probabilities = (torch.where(is_seen, sizes, typical) + _LEAST_PROBABILITY * typical) * self._is_open
        self._probabilities = probabilities * (self._is_open.sum() / probabilities.sum())
        self._cumulative = self._probabilities.cumsum(0, dtype=torch.float64)

    def state(self) -> dict[str, Any]:
        """What `load_state` needs to go on with the same draws."""
        return {
            "rays": self.num_rays_per_batch,
            "reports": self._reports,
            "errors": torch.stack([self._errors, self._new_errors, self._new_counts]),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.num_rays_per_batch, self._reports = state["rays"], state["reports"]
        self._errors, self._new_errors, self._new_counts = state["errors"].to(self._sizes.device)
        self._rebuild_probabilities()
