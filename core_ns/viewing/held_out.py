"""A quick estimate of the held-out PSNR."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from core_ns.cameras.rays import PixelRays
from core_ns.cameras.rig import some_views
from core_ns.viewing.lazy import evaluating, render_in_chunks
from core_ns.viewing.metrics import psnr

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline

_FEWEST_PIXELS, _MOST_PIXELS = 256, 16384
"""Of one view. The PSNR of few pixels is too high on average, so many pixels come before many views."""
_VIEWS_WANTED = 16
_PROBE_RAYS = 128


@dataclass(frozen=True)
class _View:
    index: int
    pixels: Tensor
    """[R, 3]: 0, row, column."""
    colours: Tensor


class HeldOutSample:
    """Random pixels of as many of a dataset's views as can be read and drawn in some seconds.

    The first estimate chooses them, so later ones differ only as the model does.
    """

    def __init__(self, pipeline: FastPipeline, dataset: Any, seconds: float) -> None:
        self._pipeline, self._dataset, self._seconds = pipeline, dataset, seconds
        self._generator = torch.Generator().manual_seed(0)
        self.views: list[_View] = []
        self.last_psnr: float | None = None

    def psnr(self) -> float:
        """The mean of the views' PSNR, as ns-eval takes it."""
        with evaluating(self._pipeline.model):
            scores = [self._score(view) for view in self.views] or self._choose_and_score()
        self.last_psnr = sum(scores) / len(scores)
        return self.last_psnr

    def psnr_without_scene(self) -> float:
        """What the chosen pixels score against the training photos' average, or if better their own mean colour."""
        datamanager, cameras = self._pipeline.datamanager, self._dataset.cameras
        some = some_views(len(datamanager.train_dataset), _VIEWS_WANTED).tolist()
        thumbnails = [torch.tensor(datamanager.thumbnail(view)) for view in some]
        scores = []
        for view in self.views:
            places = view.pixels[:, 1:] / torch.cat([cameras.height[view.index], cameras.width[view.index]])
            colours = [each[(places * torch.tensor(each.shape[:2])).long().unbind(1)] / 255 for each in thumbnails]
            guesses = torch.stack(colours).mean(0), view.colours.mean(0)
            scores.append(max(float(psnr(guess, view.colours)) for guess in guesses))
        return sum(scores) / len(scores)

    def _choose_and_score(self) -> list[float]:
        count, start = len(self._dataset), time.monotonic()
        self._render(0, self._draw_pixels(0, _PROBE_RAYS, None))
        rays_per_view = _PROBE_RAYS * self._seconds / max(time.monotonic() - start, 1e-6) / min(count, _VIEWS_WANTED)
        wanted, scores = min(max(int(rays_per_view), _FEWEST_PIXELS), _MOST_PIXELS), []
        for index in some_views(count, count).tolist():
            begun = time.monotonic()
            photo = self._dataset.get_data(index)
            pixels = self._draw_pixels(index, wanted, photo.get("mask"))
            self.views.append(_View(index, pixels, photo["image"][pixels[:, 1], pixels[:, 2]]))
            scores.append(self._score(self.views[-1]))
            if 2 * time.monotonic() - begun - start > self._seconds:  # another view would end too late
                break
        return scores

    def _draw_pixels(self, index: int, count: int, mask: Tensor | None) -> Tensor:
        """One from each of `count` equal spans of the pixels that count, or all of them if they are fewer."""
        height, width = (int(sides[index]) for sides in (self._dataset.cameras.height, self._dataset.cameras.width))
        kept = mask.flatten().nonzero()[:, 0] if mask is not None and mask.any() else None
        total = height * width if kept is None else len(kept)
        count = min(count, total)
        offsets = torch.rand(count, generator=self._generator, dtype=torch.float64)
        places = ((torch.arange(count) + offsets) * (total / count)).long().clamp_(max=total - 1)
        places = places if kept is None else kept[places]
        return torch.stack([torch.zeros_like(places), places // width, places % width], 1)

    def _render(self, index: int, pixels: Tensor) -> Tensor:
        pipeline = self._pipeline
        camera = pipeline.as_scored(self._dataset.cameras[index : index + 1].to(pipeline.device))
        return render_in_chunks(pipeline.model, PixelRays(camera)(pixels.to(pipeline.device)), "rgb")["rgb"].cpu()

    def _score(self, view: _View) -> float:
        return float(psnr(self._render(view.index, view.pixels).clamp(0, 1), view.colours))
