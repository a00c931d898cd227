"""Mends nerfstudio's exporters for our runs.

They offer no hook and tell a pipeline nothing, so the running exporter is found on the stack, and some of its
functions are wrapped. The wrappers are set only once ns-export has opened a run of ours, and pass any other pipeline
straight on.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from core_ns.errors import UserError, nothing_to_export

_PATIENCE = 64
"""Batches of rays before a point cloud's progress is judged. At the default size that is two million rays."""
_MOST_BATCHES = 50_000
_STOCK_BOX = (-1, -1, -1), (1, 1, 1)


def mend_exporters(pipeline: Any, our_pipelines: type) -> None:
    if (exporter := _running_exporter()) is None:
        return
    script = sys.modules[type(exporter).__module__]
    if isinstance(exporter, script.ExportMarchingCubesMesh):
        require_cuda()
    pipeline.datamanager.draws_colours = False
    if (getattr(exporter, "bounding_box_min", None), getattr(exporter, "bounding_box_max", None)) == _STOCK_BOX:
        exporter.bounding_box_min, exporter.bounding_box_max = map(tuple, pipeline.model.scene_box.aabb.tolist())
    _wrap(script, "generate_point_cloud", _point_cloud, our_pipelines)
    _wrap(script.tsdf_utils, "export_tsdf_mesh", _fused_mesh, our_pipelines)
    _wrap(script.texture_utils, "export_textured_mesh", _textured_mesh, our_pipelines)


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise UserError("ns-export marching-cubes needs CUDA. ns-tensorf mesh does its job on any device, and faster.")


def _running_exporter() -> Any:
    mains = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "main")
    return next(
        (
            frame.f_locals["self"]
            for frame in mains
            if "ExportPointCloud" in frame.f_globals and "self" in frame.f_locals
        ),
        None,
    )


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
    wanted: int
    batches: int = 0
    found: int = 0

    def within(self, points: Tensor) -> Tensor:
        is_kept = points.isfinite().all(1) if self.box is None else self.box.within(points)
        self.batches, self.found = self.batches + 1, self.found + int(is_kept.sum())
        if self.batches >= _PATIENCE and not self.found:
            raise nothing_to_export(self.box is not None)
        if self.batches >= _PATIENCE and self.wanted * self.batches > _MOST_BATCHES * self.found:
            raise UserError(
                f"{self.batches} batches of rays found only {self.found} points, so {self.wanted:,} would take hours. "
                "Lower --num-points, or enlarge the box."
            )
        return is_kept


def _point_cloud(stock: Callable[..., Any], pipeline: Any, crop_obb: OrientedBox | None = None, **flags: Any) -> Any:
    """It always ends. Poisson's octree is spent on its bounding box, and normals follow their points' frame."""
    from core_ns.runs.scene import to_input_frame  # which cannot be imported while nerfstudio looks for methods

    exporter = _running_exporter()
    if crop_obb is None and getattr(exporter, "use_bounding_box", False):
        low, high = torch.tensor([exporter.bounding_box_min, exporter.bounding_box_max]).float()
        crop_obb = OrientedBox(torch.eye(3), (low + high) / 2, high - low)
    cloud = stock(pipeline=pipeline, crop_obb=_WatchedCrop(crop_obb, flags["num_points"]), **flags)
    if getattr(exporter, "save_world_frame", False):
        linear, normals = (
            to_input_frame(pipeline.datamanager.train_dataparser_outputs)[:3, :3],
            np.asarray(cloud.normals),
        )
        normals[:] = normals @ (linear / linear[0].norm()).T.numpy()
    return cloud


def _fused_mesh(_: Callable[..., Any], pipeline: Any, output_dir: Path, *args: Any, **kwargs: Any) -> None:
    from core_ns.export.fusion import export_fused_mesh  # only ns-export can count on pymeshlab, which this needs

    export_fused_mesh(pipeline, _running_exporter(), output_dir / "tsdf_mesh.ply")


def _textured_mesh(stock: Callable[..., Any], mesh: Any, pipeline: Any, *args: Any, **kwargs: Any) -> Any:
    """The stock rasteriser tests every texel against every face, which takes a CPU hours."""
    from core_ns.export.texturing import Texturer  # which imports the pipeline, as that does this module

    texturer = Texturer(pipeline)
    model = SimpleNamespace(
        get_outputs_for_camera_ray_bundle=texturer.render, get_rgba_image=lambda colours, _: colours
    )
    with mock.patch.object(sys.modules[stock.__module__], "unwrap_mesh_with_xatlas", texturer.unwrap):
        return stock(mesh, SimpleNamespace(device=pipeline.device, model=model), *args, **kwargs)
