"""The one adapter between nerfstudio's commands and our exports.

ns-export offers no hook, so five of its functions are wrapped. The wrappers are set only once it has opened a run of
ours, and pass any other pipeline straight on. Every command imports this module, so the exports are imported on use.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from core_ns.cameras.turning import turned_poses, upright_turns
from core_ns.errors import UserError, nothing_to_export
from core_ns.export.stock_outputs import FUSED_MESH, MATERIAL, MESH, TEXTURE, guard_captures
from core_ns.runs.command import running_command
from core_ns.runs.scene import capture_files
from core_ns.space.crop import Crop
from core_ns.system.console import say

_PATIENCE = 64
"""Batches of rays before a point cloud's progress is judged. At the default size that is two million rays."""
_MOST_BATCHES = 50_000
_STOCK_BOX = (-1, -1, -1), (1, 1, 1)

_flags_of: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""The pipelines of ours that ns-export has opened, each with that command's flags."""


def adapt_command(pipeline: Any) -> None:
    """Fits the nerfstudio command that is building `pipeline`, if there is one, to our run."""
    if (flags := running_command()) is None:
        return
    datamanager, kind = pipeline.datamanager, type(flags).__name__
    guard_captures(flags, capture_files(datamanager.config.data, datamanager.train_dataparser_outputs))
    if not kind.startswith("Export"):
        return
    if kind == "ExportGaussianSplat":
        if not hasattr(pipeline, "splats"):
            raise UserError("ns-export gaussian-splat takes only runs of TensoRF or splatfacto. Try pointcloud.")
        _wrap(sys.modules["nerfstudio.utils.eval_utils"], "eval_load_checkpoint", _loaded_as_splats, kind)
    if kind == "ExportMarchingCubesMesh":
        require_cuda()
    datamanager.draws_colours = False
    if hasattr(flags, "normal_method") and not getattr(pipeline.model.config, "predict_normals", True):
        flags.normal_method = "open3d"  # nerfacto has no normals of its own unless it was trained with them
    if (getattr(flags, "bounding_box_min", None), getattr(flags, "bounding_box_max", None)) == _STOCK_BOX:
        flags.bounding_box_min, flags.bounding_box_max = map(tuple, pipeline.model.scene_box.aabb.tolist())
    _flags_of[pipeline] = flags
    script = sys.modules[type(flags).__module__]
    _wrap(script, "generate_point_cloud", _point_cloud)
    _wrap(script.tsdf_utils, "export_tsdf_mesh", _fused_mesh)
    _wrap(script.texture_utils, "export_textured_mesh", _textured_mesh)
    _wrap(script, "collect_camera_poses", _poses_of_files)


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise UserError("ns-export marching-cubes needs CUDA. ns-tensorf mesh does its job on any device, and faster.")


def _wrap(module: Any, name: str, ours: Callable[..., Any], kind: str = "") -> None:
    """`ours` stands in for pipelines of ours whose command's name starts with `kind`."""
    stock = getattr(module, name)
    if hasattr(stock, "__wrapped__"):
        return

    @functools.wraps(stock)
    def choose(*args: Any, **kwargs: Any) -> Any:
        pipelines = [pipeline for pipeline, flags in _flags_of.items() if type(flags).__name__.startswith(kind)]
        is_ours = any(value is pipeline for value in (*args, *kwargs.values()) for pipeline in pipelines)
        return ours(stock, *args, **kwargs) if is_ours else stock(*args, **kwargs)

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


def _box(flags: Any) -> Tensor | None:
    """The least and the greatest corner [2, 3] that the flags ask for."""
    is_asked = getattr(flags, "use_bounding_box", False)
    return torch.tensor([flags.bounding_box_min, flags.bounding_box_max]).float() if is_asked else None


def _point_cloud(stock: Callable[..., Any], pipeline: Any, crop_obb: OrientedBox | None = None, **options: Any) -> Any:
    """It always ends. Poisson's octree is spent on its bounding box, and normals follow their points' frame."""
    flags = _flags_of[pipeline]
    if crop_obb is None and (box := _box(flags)) is not None:
        crop_obb = OrientedBox(torch.eye(3), box.mean(0), box[1] - box[0])
    cloud = stock(pipeline=pipeline, crop_obb=_WatchedCrop(crop_obb, flags.num_points), **options)
    if getattr(flags, "save_world_frame", False):
        linear, normals = pipeline.scene().to_input_frame[:3, :3], np.asarray(cloud.normals)
        normals[:] = normals @ (linear / linear[0].norm()).T.numpy()
    return cloud


def _loaded_as_splats(stock: Callable[..., Any], config: Any, pipeline: Any) -> Any:
    """The command writes only a model of splatfacto, so one takes the field's place."""
    from core_ns.export.splats.splatfacto import FittedSplatfacto

    loaded, flags = stock(config, pipeline), _flags_of[pipeline]
    crop = Crop(obb_center=flags.obb_center, obb_rotation=flags.obb_rotation, obb_scale=flags.obb_scale)
    pipeline._model = FittedSplatfacto(pipeline.splats(crop))
    flags.obb_scale = None  # the splats draw the crop already, and those just outside it help to
    return loaded


def _poses_of_files(stock: Callable[..., Any], pipeline: Any) -> Any:
    """A dataset's cameras stand upright, but each pose is listed with its file, which may lie on its side."""
    splits, datamanager = stock(pipeline), pipeline.datamanager
    for frames, dataset in zip(splits, (datamanager.train_dataset, datamanager.eval_dataset), strict=True):
        turns = np.resize(upright_turns(dataset._dataparser_outputs), len(frames))
        for frame, pose in zip(frames, turned_poses(np.array([f["transform"] for f in frames]), -turns), strict=True):
            frame["transform"] = pose.tolist()
    return splits


def _fused_mesh(_: Callable[..., Any], pipeline: Any, output_dir: Path, *args: Any, **kwargs: Any) -> None:
    from nerfstudio.exporter.tsdf_utils import TSDF

    from core_ns.export.fusion import fused_mesh

    flags = _flags_of[pipeline]
    margin = flags.refinement_epsilon if flags.refine_mesh_using_initial_aabb_estimate else None
    options = flags.resolution, _box(flags), flags.downscale_factor, flags.depth_output_name, margin
    TSDF.export_mesh(fused_mesh(pipeline.scene(), *options), str(output_dir / FUSED_MESH))


def _textured_mesh(_: Callable[..., Any], mesh: Any, pipeline: Any, output_dir: Path, **options: Any) -> None:
    """The stock rasteriser tests every texel against every face, which takes a CPU hours."""
    from nerfstudio.exporter.texture_utils import unwrap_mesh_per_uv_triangle

    from core_ns.export.atlas import Atlas, rasterise, unwrap
    from core_ns.export.mesh import Mesh
    from core_ns.export.obj import write_textured_obj
    from core_ns.export.texturing import bake_texture

    vertices, faces, normals = (each.to(pipeline.device) for each in (mesh.vertices, mesh.faces, mesh.normals))
    if options["unwrap_method"] == "custom":
        coordinates, points, inward = unwrap_mesh_per_uv_triangle(
            vertices, faces, normals, options["px_per_uv_triangle"]
        )
        sources = torch.arange(points.shape[:2].numel(), device=points.device).view(points.shape[:2])
        atlas = Atlas(coordinates, points.flatten(0, 1), -inward.flatten(0, 1), sources)
    else:
        side = options["num_pixels_per_side"]
        atlas = rasterise(vertices, faces, normals, unwrap(vertices, faces, side), side)
    edge = float((vertices[faces[:, 1]] - vertices[faces[:, 0]]).norm(dim=1).mean())
    texture = bake_texture(pipeline.scene(), atlas, reach=edge)
    vertices, faces, normals, places = (
        each.numpy(force=True) for each in (vertices, faces, normals, atlas.coordinates)
    )
    write_textured_obj(output_dir / MESH, Mesh(vertices, faces, normals, None, places, texture), MATERIAL, TEXTURE)
    say(f"Wrote {len(faces):,} faces to {output_dir / MESH}, with {MATERIAL} and {TEXTURE}")
