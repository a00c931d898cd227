"""What the training cameras see of a field."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from core_ns.capture.images import spread_evenly
from core_ns.kernels.directions import LENS, PERSPECTIVE, TYPE
from core_ns.projection import project
from core_ns.rays import PixelRays
from tensorf_ns.ops import composite
from tensorf_ns.ops.march_kernels import BACKDROP_FEATURE
from tensorf_ns.ops.space import FAR
from tensorf_ns.pipeline import TensoRFPipeline

_MOST_CAMERAS = 64
_CAMERAS_FOR_COLOUR = 16
_PROBES = 500_000
_RAYS_PER_CHUNK = 32_768
_CLEAR = 0.8
"""The most opacity through which a point still counts as seen."""
_LIFT = 2.0
"""A point is tested from so many voxels above its surface, which would otherwise shade itself."""


class Witnesses:
    """Some of a run's training cameras, refined if the run refined them."""

    def __init__(self, pipeline: TensoRFPipeline) -> None:
        self.field = pipeline.model.field
        cameras = pipeline.training_cameras()
        chosen = torch.tensor(spread_evenly(range(len(cameras)), _MOST_CAMERAS))
        self._rays = PixelRays(cameras[chosen].to(pipeline.device))
        self._sizes = torch.cat([self._rays.cameras.width, self._rays.cameras.height], 1)
        self._poses = self._rays.table[:, :LENS].reshape(-1, 3, 4)
        self.hits = self._find_hits()
        """Points [P, 3] at which evenly spread rays end on a surface."""
        self.voxel = self.field.world_voxel(self.hits.median(0).values) if len(self.hits) else 0.0

    def _march(self, origins: Tensor, directions: Tensor, near: float, far: Tensor) -> tuple[Tensor, Tensor]:
        """Each ray's opacity without the backdrop, and the distance by which it has lost half its light."""
        spans = torch.stack([torch.full_like(far, near), far, torch.full_like(far, 0.5)], 1)
        opacities, distances = [], []
        for chunk in zip(*(each.split(_RAYS_PER_CHUNK) for each in (origins, directions, spans)), strict=True):
            samples = self.field.march(*chunk)
            assert samples.features is not None
            depths = self.field.rule.optical_depth(samples.features) * (samples.features != BACKDROP_FEATURE)
            weights, opacity, _ = composite.weigh(depths, samples)
            opacities.append(opacity)
            distances.append(composite.median_distance(weights, opacity, samples))
        return torch.cat(opacities), torch.cat(distances)

    def _find_hits(self) -> Tensor:
        shares = torch.quasirandom.SobolEngine(2).draw(math.ceil(_PROBES / len(self._sizes))).to(self._sizes.device)
        places = (shares * self._sizes[:, None]).long().flip(2)
        owners = torch.arange(len(places), device=places.device).view(-1, 1, 1).expand(-1, len(shares), 1)
        rays = self._rays(torch.cat([owners, places], 2).flatten(0, 1))
        far = torch.full_like(rays.origins[:, 0], FAR)
        opacities, distances = self._march(rays.origins, rays.directions, self.field.space.near, far)
        return (rays.origins + distances[:, None] * rays.directions)[opacities > 0.5]

    def see(self, points: Tensor, normals: Tensor) -> Tensor:
        """Whether any camera has each point [N, 3] in its picture, from the outside and with nothing between."""
        is_seen = torch.zeros_like(points[:, 0], dtype=torch.bool)
        for row, pose, size in zip(self._rays.table, self._poses, self._sizes, strict=True):
            offsets = pose[:, 3] - points
            is_ahead = (offsets @ pose[:, 2] > 0) | (row[TYPE] != PERSPECTIVE)
            open_ = (~is_seen & is_ahead & ((offsets * normals).sum(1) > 0)).nonzero()[:, 0]
            places = project(row[None], points[None, open_])[0]
            open_ = open_[((places >= 0) & (places <= size)).all(1)]
            lifted = points[open_] + _LIFT * self.voxel * normals[open_]
            offsets = pose[:, 3] - lifted
            lengths = offsets.norm(dim=1)
            opacities = self._march(lifted, offsets / lengths[:, None], 0.0, lengths - self.field.space.near)[0]
            is_seen[open_] = opacities < _CLEAR
        return is_seen

    def typical_directions(self, points: Tensor, normals: Tensor) -> Tensor:
        """The mean direction [N, 3] in which the cameras that face a point look at it: one that the field knows."""
        total = -1e-3 * normals
        for pose in spread_evenly(self._poses.unbind(), _CAMERAS_FOR_COLOUR):
            directions = torch.nn.functional.normalize(points - pose[:, 3], dim=1)
            total.addcmul_(directions, (directions * normals).sum(1, keepdim=True).clamp_(max=0).square_())
        return torch.nn.functional.normalize(total, dim=1)
