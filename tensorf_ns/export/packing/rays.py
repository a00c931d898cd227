"""Rays like those that the scene was trained on, by which the harm of coding is judged and mended."""

from __future__ import annotations

import math

import torch
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor
from torch.nn.functional import normalize

from core_ns.cameras.rays import PixelRays
from core_ns.errors import nothing_to_export
from core_ns.runs.scene import Scene
from core_ns.viewing.lazy import render_in_chunks

_MOST_PROBES = 200_000
_LEAST_OPACITY = 0.01


class SceneRays:
    """Draws rays of the training cameras near the pixels that show anything. The same scene gives the same rays."""

    def __init__(self, scene: Scene) -> None:
        self._device, self.random = scene.device, torch.Generator().manual_seed(0)
        self._make_rays = PixelRays(scene.cameras.to(self._device))
        self._sides = self._make_rays.table.sizes.cpu().flip(1)
        pixels = int(self._sides.prod(1).sum())
        count = min(pixels, _MOST_PROBES)
        views = torch.arange(count) * len(self._sides) // count
        places = (torch.rand(count, 2, generator=self.random) * self._sides[views]).long()
        probes = torch.column_stack([views, places])
        with torch.no_grad():
            opacities = render_in_chunks(scene.model, self._cast(probes), "accumulation")["accumulation"]
        self._seeds = probes[(opacities[:, 0].cpu() > _LEAST_OPACITY) & _are_unmasked(scene, probes)]
        if not len(self._seeds):
            raise nothing_to_export(scene.model.field.part is not None)
        self._reach = math.ceil(math.sqrt(pixels / count))
        """The distance between probes, in pixels."""

    def draw(self, count: int) -> RayBundle:
        """Rays [count]. Those of one view follow each other, which spares the cache."""
        pixels = self._seeds[torch.randint(len(self._seeds), (count,), generator=self.random).sort().values]
        places = pixels[:, 1:] + torch.randint(-self._reach, self._reach + 1, (count, 2), generator=self.random)
        last = self._sides[pixels[:, 0]] - 1
        pixels[:, 1:] = (last - (last - places.abs()).abs()).clamp(min=0)  # mirrored at the picture's edges
        return self._cast(pixels)

    def _cast(self, pixels: Tensor) -> RayBundle:
        """Rays pass anywhere through their pixel, since other views fall between the pixels of these."""
        rays = self._make_rays(pixels.to(self._device))
        offsets = torch.rand(len(pixels), 3, generator=self.random).to(self._device) - 0.5
        rays.directions = normalize(rays.directions + offsets * rays.pixel_area.sqrt(), dim=1)
        return rays


def _are_unmasked(scene: Scene, pixels: Tensor) -> Tensor:
    """For `pixels` [N, 3] that are sorted by their view."""
    are_unmasked = torch.ones(len(pixels), dtype=torch.bool)
    counts = pixels[:, 0].bincount().tolist()
    for view, (own, result) in enumerate(zip(pixels.split(counts), are_unmasked.split(counts), strict=True)):
        if (mask := scene.mask(view)) is not None:
            result.copy_(torch.tensor(mask)[own[:, 1], own[:, 2]])
    return are_unmasked
