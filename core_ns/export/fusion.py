"""The mesh of `ns-export tsdf`.

nerfstudio's fusion renders colour at the size of the files, takes every lens for a pinhole, lets a camera carve what
lies behind it, and halves the weight of all earlier views with each new one.
"""

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.exporter.exporter_utils import Mesh
from nerfstudio.exporter.tsdf_utils import TSDF
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from torch import Tensor

from core_ns.cameras.rays import frame_rays
from core_ns.cameras.rig import Rig, some_views
from core_ns.errors import UserError, nothing_to_export
from core_ns.export.fusion_kernels import fuse_depths
from core_ns.export.texturing import surface_colours
from core_ns.kernels.launch import compile_kernels
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from core_ns.viewing.lazy import render_in_chunks

_MOST_VIEWS, _LONGEST_SIDE = 200, 800
_WIDEST_HALF_ANGLE = np.radians(55)


@torch.no_grad()
def fused_mesh(
    scene: Scene,
    resolution: int | list[int],
    corners: Tensor | None = None,
    downscale_factor: int = 2,
    depth_name: str = "depth",
    refine_margin: float | None = None,
) -> Mesh:
    """A mesh with vertex colours in the model's frame, from the depth that the training cameras see.

    Args:
        scene: Of any method.
        resolution: Voxels along each axis.
        corners: [2, 3], of the box to fuse in. By default the subject's.
        downscale_factor: Divides the sides of the depth pictures.
        depth_name: The model's output to fuse.
        refine_margin: If given, the depth is fused again, in the first mesh's box with this margin.
    """
    compile_kernels(scene.device, {"core_ns"}, say)
    cameras = _pinholes(scene.cameras.to("cpu"), downscale_factor).to(scene.device)
    views = track(range(len(cameras)), "Rendering depth", console=CONSOLE)
    depths = torch.stack([_depth(scene, cameras[view], depth_name) for view in views])
    counts = torch.tensor(resolution).expand(3)
    mesh, voxel = _fused(cameras, depths, scene.model.scene_box.aabb if corners is None else corners, counts)
    if refine_margin is not None:
        low, high = mesh.vertices.cpu().aminmax(dim=0)
        mesh, voxel = _fused(cameras, depths, torch.stack([low - refine_margin, high + refine_margin]), counts)
    mesh.colors = surface_colours(scene, mesh.vertices, -mesh.normals, voxel)
    return mesh


def _pinholes(cameras: Cameras, downscale_factor: int) -> Cameras:
    """Some of the cameras, with one size and plain lenses."""
    cameras = cameras[some_views(len(cameras), _MOST_VIEWS)]
    size = torch.cat([cameras.width, cameras.height], 1).median(0).values
    size = (size * min(_LONGEST_SIDE / int(size.max()), 1) / downscale_factor).long().clamp(min=1)
    tangents = torch.from_numpy(np.tan(np.minimum(Rig.from_cameras(cameras).half_angles, _WIDEST_HALF_ANGLE))).float()
    focal, (width, height) = (size / 2 / tangents).amax(1, keepdim=True), size.tolist()
    return Cameras(cameras.camera_to_worlds, focal, focal, width / 2, height / 2, width, height)


def _depth(scene: Scene, camera: Cameras, name: str) -> Tensor:
    try:
        return render_in_chunks(scene.model, frame_rays(camera), name)[name][..., 0]
    except KeyError:
        raise UserError(f"The model has no output called {name}. Leave out --depth-output-name.") from None


def _fused(cameras: Cameras, depths: Tensor, corners: Tensor, counts: Tensor) -> tuple[Mesh, float]:
    """The mesh between two `corners` [2, 3], and the longest side of its voxels."""
    volume = TSDF.from_aabb(corners, counts).to(depths.device)
    axes, origins = cameras.camera_to_worlds.split(3, dim=2)
    linear = cameras.get_intrinsics_matrices().to(axes) @ (axes * axes.new_tensor([1, -1, -1])).mT
    projections, points = torch.cat([linear, -linear @ origins], 2), volume.voxel_coords.flatten(1).T
    volume.values = fuse_depths(points, projections, origins[..., 0], depths, volume.truncation).view_as(volume.values)
    if not volume.values.min() < 0 < volume.values.max():
        raise nothing_to_export(is_cropped=True)
    return volume.get_mesh(), float(volume.voxel_size.max())
