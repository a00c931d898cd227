"""Rays through pixels, many times faster than nerfstudio makes them, and differentiable in every camera parameter."""

import functools
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.utils.math import intersect_obb
from torch import Tensor

from core_ns.cameras import ray_kernels
from core_ns.cameras.ray_kernels import DISTORTION, LENS, TYPE
from core_ns.kernels.launch import has_kernels


class PixelRays:
    """Makes the rays of a set of cameras, on their device. Stereo and other rare models are left to nerfstudio."""

    def __init__(self, cameras: Cameras) -> None:
        self.cameras = cameras = cameras.flatten() if cameras.shape else cameras.reshape((1,))
        poses = cameras.camera_to_worlds.flatten(1)
        distortion = poses.new_zeros(len(poses), 6) if cameras.distortion_params is None else cameras.distortion_params
        columns = poses, cameras.fx, cameras.fy, cameras.cx, cameras.cy, distortion, cameras.camera_type
        self.table = torch.cat([column.float() for column in columns], 1)
        """A row for each camera, as `core_ns.cameras.ray_kernels` describes."""
        self.is_common_model = self.table.shape[1] == ray_kernels.ROW_WIDTH and bool(
            (cameras.camera_type <= ray_kernels.EQUIRECTANGULAR).all()
        )
        self.is_fused = self.is_common_model and has_kernels(poses)
        self._pixel_areas = 1 / (cameras.fx * cameras.fy)

    def __call__(self, pixels: Tensor, table: Tensor | None = None) -> RayBundle:
        """The rays through the centres of `pixels` [R, 3]: camera, row, column. `table` replaces the cameras' own."""
        indices = pixels[:, :1]
        if not self.is_fused:
            # nerfstudio skips a distortion of exactly zero, which would leave it without a gradient.
            cameras = self.cameras if table is None else self.cameras_from(table + 1e-20)
            return cameras.generate_rays(indices, pixels[:, 1:] + 0.5)
        origins, unit_directions = _Rays.apply(self.table if table is None else table, pixels.contiguous())
        areas = self._pixel_areas.index_select(0, pixels[:, 0])
        return RayBundle(origins, unit_directions, areas, camera_indices=indices, metadata={})

    def cameras_from(self, table: Tensor) -> Cameras:
        """These cameras with the poses and lenses of another table, and without their metadata."""
        own, poses = self.cameras, table[:, :LENS].view(-1, 3, 4)
        fx, fy, cx, cy = table[:, LENS:DISTORTION].split(1, dim=1)
        return Cameras(poses, fx, fy, cx, cy, own.width, own.height, table[:, DISTORTION:TYPE], own.camera_type)


class _Rays(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        origins, unit_directions = table.new_empty(len(pixels), 3), table.new_empty(len(pixels), 3)
        ray_kernels.pixel_rays(len(pixels), table, pixels, origins, unit_directions)
        ctx.save_for_backward(table, pixels)
        return origins, unit_directions

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        table, pixels = ctx.saved_tensors
        rows = table.new_zeros(len(pixels), table.shape[1])
        ray_kernels.pixel_rays_backward(len(pixels), table, pixels, *(grad.contiguous() for grad in grads), rows)
        return torch.zeros_like(table).scatter_add_(0, pixels[:, :1].expand_as(rows), rows), None


@functools.lru_cache(maxsize=2)
def pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Every pixel [H * W, 3] of camera 0, row by row. It is shared, so leave it unchanged."""
    return torch.cartesian_prod(*(torch.arange(count, device=device) for count in (1, height, width)))


def frame_rays(camera: Cameras, crop: OrientedBox | None = None) -> RayBundle:
    """One camera's rays [H, W]. With `crop` they carry the distances at which they enter and leave it."""
    make_rays = PixelRays(camera)
    if not make_rays.is_fused:
        return camera.generate_rays(camera_indices=0, keep_shape=True, obb_box=crop)
    height, width = int(camera.height.flatten()[0]), int(camera.width.flatten()[0])
    rays = make_rays(pixel_grid(height, width, camera.device))
    if crop is not None:
        rays.nears, rays.fars = (end[:, None] for end in intersect_obb(rays.origins, rays.directions, crop))
    return rays.reshape((height, width))
