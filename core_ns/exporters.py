"""Mends two of nerfstudio's exporters for our runs. They offer no hook, so their functions are wrapped.

This happens only once ns-export has opened a run of ours, and the wrappers pass any other pipeline straight on.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from core_ns.errors import nothing_to_export

_PATIENCE = 64
"""Batches of rays that may find no point at all, which at the default size is two million rays."""


def mend_exporters(our_pipelines: type) -> None:
    if (script := sys.modules.get("nerfstudio.scripts.exporter")) is None:
        return
    _wrap(script, "generate_point_cloud", _finite_point_cloud, our_pipelines)
    _wrap(script.texture_utils, "export_textured_mesh", _quick_texture, our_pipelines)


def _wrap(module: Any, name: str, mended: Callable[..., Any], our_pipelines: type) -> None:
    stock = getattr(module, name)
    if hasattr(stock, "__wrapped__"):
        return

    @functools.wraps(stock)
    def choose(*args: Any, **kwargs: Any) -> Any:
        is_ours = any(isinstance(value, our_pipelines) for value in (*args, *kwargs.values()))
        return mended(stock, *args, **kwargs) if is_ours else stock(*args, **kwargs)

    setattr(module, name, choose)


@dataclass
class _WatchedCrop:
    """The stock loop draws rays until it has its points, and shows each batch to the crop box alone."""

    box: OrientedBox | None
    batches: int = 0
    found: int = 0

    def within(self, points: Tensor) -> Tensor:
        is_kept = points.isfinite().all(1) if self.box is None else self.box.within(points)
        self.batches, self.found = self.batches + 1, self.found + int(is_kept.sum())
        if self.batches >= _PATIENCE and not self.found:
            raise nothing_to_export(self.box is not None)
        return is_kept


def _finite_point_cloud(
    stock: Callable[..., Any], *args: Any, crop_obb: OrientedBox | None = None, **kwargs: Any
) -> Any:
    return stock(*args, crop_obb=_WatchedCrop(crop_obb), **kwargs)


def _quick_texture(stock: Callable[..., Any], mesh: Any, pipeline: Any, *args: Any, **kwargs: Any) -> Any:
    """The stock rasteriser tests every texel against every face, which takes a CPU hours."""
    from unittest import mock  # slow to import, as is the next

    from core_ns.texturing import surface_colours, unwrap

    def render(rays: RayBundle) -> Tensor:
        assert rays.fars is not None
        reach, directions = float(rays.fars.max()) / 2, rays.directions.flatten(0, 1)
        points = rays.origins.flatten(0, 1) + reach * directions
        return surface_colours(pipeline.model, points, directions, reach).view(*rays.shape, 3)

    model = SimpleNamespace(get_outputs_for_camera_ray_bundle=render, get_rgba_image=lambda colours, _: colours)
    with mock.patch.object(sys.modules[stock.__module__], "unwrap_mesh_with_xatlas", unwrap), torch.no_grad():
        return stock(mesh, SimpleNamespace(device=pipeline.device, model=model), *args, **kwargs)
