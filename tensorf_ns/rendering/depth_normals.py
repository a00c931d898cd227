"""Normals from depth, for forward-facing scenes.

Their voxels are many times longer than wide, and a surface with little texture stays a layer of haze. Rays end at the
right place in it, but the density's gradient there may point anywhere, even into a floor.
"""

import math

import torch
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor
from torch.nn.functional import normalize

from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops.space import FAR

_RADIUS = 2.5
"""Of the triangle of rays, in the voxels' width."""


def depth_normals(field: TensoRFField, rays: RayBundle) -> Tensor:
    """Unit normals [R, 3] that face the rays, each from the ends of three rays around it."""
    origins, directions = rays.origins, rays.directions
    across, _, forward = field.space.matrix(origins.device)[:, :3]
    angle = _RADIUS * 2 / field.size[0] * forward.norm() / across.norm()
    down = normalize(torch.linalg.cross(directions, across.expand_as(directions)), dim=1)
    side = torch.linalg.cross(directions, down)
    spans = origins.new_tensor([field.space.near, FAR, 0.5]).repeat(len(origins), 1)
    if rays.nears is not None and rays.fars is not None:
        spans[:, :2] = torch.cat([rays.nears, rays.fars.clamp(max=FAR)], 1)
    ends = []
    for turn in (0, 2 * math.pi / 3, 4 * math.pi / 3):
        tilted = normalize(directions + angle * (math.cos(turn) * down + math.sin(turn) * side), dim=1)
        ends.append(tilted * _mean_distance(field, origins, tilted, spans)[:, None])
    return normalize(torch.linalg.cross(ends[2] - ends[0], ends[1] - ends[0]), dim=1)


def _mean_distance(field: TensoRFField, origins: Tensor, directions: Tensor, spans: Tensor) -> Tensor:
    """The inverse [R] of the mean disparity. The median would move in whole steps."""
    samples = field.march(origins, directions, spans)
    weights, opacities, _ = field.weigh(samples)
    disparities = torch.zeros_like(opacities).scatter_add_(0, samples.rays, weights / samples.distances.clamp(min=1e-6))
    return 1 / (disparities / opacities.clamp(min=1e-6)).clamp(min=1 / FAR)
