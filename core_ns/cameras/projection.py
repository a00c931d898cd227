"""From world points to pixels: the inverse of ray generation."""

import math

import torch
from torch import Tensor

from core_ns.cameras.table import EQUIRECTANGULAR, FISHEYE, CameraTable


def project(cameras: CameraTable, points: Tensor) -> Tensor:
    """The pixels [N, M, 2], x and y from the top left, at which each camera sees its `points` [N, M, 3]."""
    k1, k2, k3, k4, p1, p2 = cameras.distortion[..., None].unbind(1)
    x, up, back = (cameras.rotations.mT @ (points - cameras.positions[:, None]).mT).unbind(1)
    y, z, models = -up, -back, cameras.models[:, None]

    scale = 1 / z
    if (models == FISHEYE).any():
        off_axis = (x * x + y * y).sqrt()
        scale = torch.where(models == FISHEYE, torch.atan2(off_axis, z) / off_axis, scale)
    u, v = x * scale, y * scale
    r, mixed = u * u + v * v, 2 * u * v
    gain = 1 + r * (k1 + r * (k2 + r * (k3 + r * k4)))
    u, v = gain * u + p1 * mixed + p2 * (r + 2 * u * u), gain * v + p2 * mixed + p1 * (r + 2 * v * v)
    if (is_panorama := models == EQUIRECTANGULAR).any():
        u = torch.where(is_panorama, torch.atan2(x, z) / math.pi, u)
        v = torch.where(is_panorama, torch.atan2(y, (x * x + z * z).sqrt()) / math.pi, v)
    return cameras.focal_lengths[:, None] * torch.stack([u, v], -1) + cameras.principal_points[:, None]
