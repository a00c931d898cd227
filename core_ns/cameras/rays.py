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
from core_ns.cameras.table import EQUIRECTANGULAR, CameraTable
from core_ns.kernels.launch import has_kernels

_DISTORTION_SIZE = 6


def has_common_models(cameras: Cameras) -> bool:
    """Whether all are perspective, fisheye or equirectangular, which are the models that a `CameraTable` holds."""
    distortion = cameras.distortion_params
    is_opencv = distortion is None or distortion.shape[-1] == _DISTORTION_SIZE
    return is_opencv and bool((cameras.camera_type <= EQUIRECTANGULAR).all())


def to_table(cameras: Cameras) -> CameraTable:
    """nerfstudio's cameras of any batch shape, as a table in float32 on their device."""
    poses, distortion = cameras.camera_to_worlds.reshape(-1, 3, 4).float(), cameras.distortion_params
    if distortion is None:
        distortion = poses.new_zeros(len(poses), _DISTORTION_SIZE)

    def pairs(first: Tensor, second: Tensor) -> Tensor:
        return torch.stack([first.flatten(), second.flatten()], 1)

    return CameraTable(
        poses,
        focal_lengths=pairs(cameras.fx, cameras.fy).float(),
        principal_points=pairs(cameras.cx, cameras.cy).float(),
        distortion=distortion.reshape(len(poses), -1).float(),
        models=cameras.camera_type.flatten(),
        sizes=pairs(cameras.width, cameras.height),
    )


def to_cameras(table: CameraTable) -> Cameras:
    """The table as nerfstudio's cameras [N], with no metadata."""
    (fx, fy), (cx, cy), (width, height) = (
        pair.split(1, dim=1) for pair in (table.focal_lengths, table.principal_points, table.sizes)
    )
    return Cameras(table.poses, fx, fy, cx, cy, width, height, table.distortion, table.models[:, None])


def cast_rays(cameras: CameraTable, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Origins and unit directions [R, 3] of the rays through the centres of `pixels` [R, 3]: camera, row, column."""
    if has_kernels(cameras.poses):
        return cast_packed_rays(ray_kernels.pack(cameras), pixels)
    stock = to_cameras(cameras)
    # nerfstudio skips a distortion of exactly zero, which would leave it without a gradient.
    stock.distortion_params = cameras.distortion + 1e-20
    rays = stock.generate_rays(pixels[:, :1], pixels[:, 1:] + 0.5)
    return rays.origins, rays.directions


def cast_packed_rays(rows: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """`cast_rays` on the kernels, for cameras in the `rows` of `ray_kernels.pack`."""
    return _Rays.apply(rows, pixels.contiguous())


def _pixel_areas(cameras: CameraTable) -> Tensor:
    return 1 / cameras.focal_lengths.detach().prod(1, keepdim=True)


def _bundle(rays: tuple[Tensor, Tensor], areas: Tensor, pixels: Tensor) -> RayBundle:
    return RayBundle(*rays, areas.index_select(0, pixels[:, 0]), camera_indices=pixels[:, :1], metadata={})


def ray_bundle(cameras: CameraTable, pixels: Tensor) -> RayBundle:
    """The rays [R] of `cast_rays`, as a model takes them."""
    return _bundle(cast_rays(cameras, pixels), _pixel_areas(cameras), pixels)


class PixelRays:
    """Makes the rays of any of nerfstudio's cameras, on their device. Stereo and other rare models are left to it."""

    def __init__(self, cameras: Cameras) -> None:
        self.cameras = cameras.flatten() if cameras.shape else cameras.reshape((1,))
        self.table = to_table(cameras)
        self.is_fused = has_common_models(cameras) and has_kernels(self.table.poses)
        if self.is_fused:
            self._rows, self._areas = ray_kernels.pack(self.table), _pixel_areas(self.table)

    def __call__(self, pixels: Tensor) -> RayBundle:
        """The rays [R] through the centres of `pixels` [R, 3]: camera, row, column."""
        if self.is_fused:
            return _bundle(cast_packed_rays(self._rows, pixels), self._areas, pixels)
        return self.cameras.generate_rays(pixels[:, :1], pixels[:, 1:] + 0.5)


class _Rays(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, packed: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        origins, unit_directions = packed.new_empty(2, len(pixels), 3)
        ray_kernels.pixel_rays(len(pixels), packed, pixels, origins, unit_directions)
        ctx.save_for_backward(packed, pixels)
        return origins, unit_directions

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        packed, pixels = ctx.saved_tensors
        rows = packed.new_zeros(len(pixels), packed.shape[1])
        ray_kernels.pixel_rays_backward(len(pixels), packed, pixels, *(grad.contiguous() for grad in grads), rows)
        return torch.zeros_like(packed).scatter_add_(0, pixels[:, :1].expand_as(rows), rows), None


@functools.lru_cache(maxsize=2)
def pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Every pixel [H * W, 3] of camera 0, row by row. It is shared, so leave it unchanged."""
    return torch.cartesian_prod(*(torch.arange(count, device=device) for count in (1, height, width)))


def frame_rays(camera: Cameras, crop: OrientedBox | None = None) -> RayBundle:
    """One camera's rays [H, W]. With `crop` they carry the distances at which they enter and leave it."""
    make_rays = PixelRays(camera)
    if not make_rays.is_fused:
        return camera.generate_rays(camera_indices=0, keep_shape=True, obb_box=crop)
    width, height = make_rays.table.sizes[0].tolist()
    rays = make_rays(pixel_grid(height, width, camera.device))
    if crop is not None:
        rays.nears, rays.fars = (end[:, None] for end in intersect_obb(rays.origins, rays.directions, crop))
    return rays.reshape((height, width))
