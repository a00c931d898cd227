"""From world points to pixels: the inverse of ray generation."""

import math

import torch
from torch import Tensor

from core_ns.cameras.ray_kernels import EQUIRECTANGULAR, FISHEYE, LENS, TYPE


def project(table: Tensor, points: Tensor) -> Tensor:
    """Where each camera of `table` [N, 23] sees its `points` [N, M, 3], as x and y [N, M, 2] from the top left."""
    poses = table[:, :LENS].reshape(-1, 3, 4)
    rotations, positions = poses[..., :3], poses[..., 3]
    fx, fy, cx, cy, k1, k2, k3, k4, p1, p2 = table[:, LENS:TYPE, None].unbind(1)
    x, up, back = (rotations.mT @ (points - positions[:, None]).mT).unbind(1)
    y, z, kinds = -up, -back, table[:, TYPE:]

    scale = 1 / z
    if (kinds == FISHEYE).any():
        off_axis = (x * x + y * y).sqrt()
        scale = torch.where(kinds == FISHEYE, torch.atan2(off_axis, z) / off_axis, scale)
    u, v = x * scale, y * scale
    r, mixed = u * u + v * v, 2 * u * v
    gain = 1 + r * (k1 + r * (k2 + r * (k3 + r * k4)))
    u, v = gain * u + p1 * mixed + p2 * (r + 2 * u * u), gain * v + p2 * mixed + p1 * (r + 2 * v * v)
    if (is_panorama := kinds == EQUIRECTANGULAR).any():
        u = torch.where(is_panorama, torch.atan2(x, z) / math.pi, u)
        v = torch.where(is_panorama, torch.atan2(y, (x * x + z * z).sqrt()) / math.pi, v)
    return torch.stack([fx * u + cx, fy * v + cy], -1)
