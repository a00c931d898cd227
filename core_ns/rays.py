"""Rays through pixels, many times faster than nerfstudio makes them."""

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.utils.math import intersect_obb
from torch import Tensor

from core_ns.kernels import directions
from core_ns.kernels.launch import has_kernels


class PixelRays:
    """Makes the rays of a set of cameras, on their device. Stereo and other rare models are left to nerfstudio."""

    def __init__(self, cameras: Cameras) -> None:
        self._cameras = cameras = cameras.flatten() if cameras.shape else cameras.reshape((1,))
        poses = cameras.camera_to_worlds.flatten(1)
        distortion = poses.new_zeros(len(poses), 6) if cameras.distortion_params is None else cameras.distortion_params
        columns = poses, cameras.fx, cameras.fy, cameras.cx, cameras.cy, distortion, cameras.camera_type
        self._table = torch.cat([column.float() for column in columns], 1)
        self._pixel_areas = 1 / (cameras.fx * cameras.fy)
        is_known = bool((cameras.camera_type <= directions.EQUIRECTANGULAR).all())
        self.is_fused = is_known and self._table.shape[1] == directions.ROW_WIDTH and has_kernels(poses)

    def __call__(self, pixels: Tensor) -> RayBundle:
        """The rays through the centres of `pixels` [R, 3]: camera, row, column."""
        indices = pixels[:, :1]
        if not self.is_fused:
            return self._cameras.generate_rays(indices, pixels[:, 1:] + 0.5)
        origins, unit_directions = self._table.new_empty(2, len(pixels), 3)
        directions.pixel_rays(len(pixels), self._table, pixels.contiguous(), origins, unit_directions)
        areas = self._pixel_areas.index_select(0, pixels[:, 0])
        return RayBundle(origins, unit_directions, areas, camera_indices=indices, metadata={})


def frame_rays(camera: Cameras, crop: OrientedBox | None = None) -> RayBundle:
    """One camera's rays [H, W]. With `crop` they carry the distances at which they enter and leave it."""
    make_rays = PixelRays(camera)
    if not make_rays.is_fused:
        return camera.generate_rays(camera_indices=0, keep_shape=True, obb_box=crop)
    height, width = int(camera.height.flatten()[0]), int(camera.width.flatten()[0])
    rays = make_rays(torch.cartesian_prod(*(torch.arange(count, device=camera.device) for count in (1, height, width))))
    if crop is not None:
        rays.nears, rays.fars = (end[:, None] for end in intersect_obb(rays.origins, rays.directions, crop))
    return rays.reshape((height, width))
