"""What the training cameras see of a field."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from core_ns.cameras.projection import project
from core_ns.cameras.rays import PixelRays
from core_ns.cameras.rig import some_views
from core_ns.cameras.table import PERSPECTIVE
from core_ns.runs.scene import Scene
from tensorf_ns.ops import composite
from tensorf_ns.ops.march_kernels import BACKDROP_FEATURE
from tensorf_ns.ops.space import FAR

_MOST_CAMERAS = 300
_CAMERAS_PER_POINT = 50
"""With more cameras than this, neighbouring points are tested by different ones."""
_PROBES = 500_000
_OUTLINE_POINTS, _OUTLINE_MARGIN = 2000, 0.05
_RAYS_PER_CHUNK = 32_768
_MASK_STRIDE = 4
_CLEAR = 0.8
"""The most opacity through which a point still counts as seen."""


class Visibility:
    """Where the rays of a scene's training cameras end, and which points those cameras see."""

    def __init__(self, scene: Scene) -> None:
        self.field = scene.model.field
        chosen = some_views(len(scene.cameras), _MOST_CAMERAS)
        self._rays = PixelRays(scene.cameras[chosen].to(scene.device))
        self._sizes = self._rays.table.sizes
        self._masks = [
            None if mask is None else torch.tensor(mask[::_MASK_STRIDE, ::_MASK_STRIDE], device=scene.device)
            for mask in map(scene.mask, chosen.tolist())
        ]
        self._is_ignored: Callable[[Tensor], Tensor] | None = None
        self.hits, self.directions = self._find_hits()
        """Points [P, 3] at which evenly spread rays end on a surface, and those rays' directions."""
        self.voxel = self.field.world_voxel(self.hits.median(0).values) if len(self.hits) else 0.0

    def _shows(self, camera: int, places: Tensor) -> Tensor:
        """Whether `places` [N, 2], x and y, lie in a camera's picture and are not masked."""
        is_shown = ((places >= 0) & (places < self._sizes[camera])).all(1)
        if (mask := self._masks[camera]) is not None:
            columns, rows = (places[is_shown].long() // _MASK_STRIDE).T
            is_shown[is_shown.clone()] = mask[rows, columns]
        return is_shown

    def _march(self, origins: Tensor, directions: Tensor, near: float, far: Tensor) -> tuple[Tensor, Tensor]:
        """Each ray's opacity without the backdrop, and the distance by which it has a transmittance of one half."""
        spans = torch.stack([torch.full_like(far, near), far, torch.full_like(far, 0.5)], 1)
        opacities, distances = [], []
        for chunk in zip(*(each.split(_RAYS_PER_CHUNK) for each in (origins, directions, spans)), strict=True):
            samples = self.field.march(*chunk)
            assert samples.features is not None
            samples.features = samples.features.masked_fill(samples.features == BACKDROP_FEATURE, -BACKDROP_FEATURE)
            weights, opacity, _ = self.field.weigh(samples)
            opacities.append(opacity)
            distances.append(composite.median_distance(weights, opacity, samples))
        return torch.cat(opacities), torch.cat(distances)

    def ignore(self, is_ignored: Callable[[Tensor], Tensor]) -> None:
        """From now on no ray ends on the points [N, 3] for which the function is true, and no camera sees them."""
        is_kept, self._is_ignored = ~is_ignored(self.hits), is_ignored
        self.hits, self.directions = self.hits[is_kept], self.directions[is_kept]

    def aim(self) -> None:
        """Casts the rays again, at the part of each picture in which they have found something."""
        if not len(self.hits):
            return
        some = self.hits[:: len(self.hits) // _OUTLINE_POINTS + 1]
        places = project(self._rays.table, some.expand(len(self._sizes), -1, -1)).nan_to_num()
        low, high = (places / self._sizes[:, None]).aminmax(dim=1)
        margin = _OUTLINE_MARGIN * (high - low)
        aimed = self._find_hits((low - margin).clamp(0, 1), (high + margin).clamp(0, 1))
        self.hits, self.directions = torch.cat([self.hits, aimed[0]]), torch.cat([self.directions, aimed[1]])

    def _find_hits(self, low: Tensor | None = None, high: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`low` and `high` [C, 2] bound the rays, as shares of each picture's width and height."""
        shares = torch.quasirandom.SobolEngine(2).draw(math.ceil(_PROBES / len(self._sizes))).to(self._sizes.device)
        if low is not None and high is not None:
            shares = low[:, None].lerp(high[:, None], shares)
        pixels = [
            torch.nn.functional.pad(places[self._shows(camera, places)].flip(1), (1, 0), value=camera)
            for camera, places in enumerate((shares * self._sizes[:, None]).long())
        ]
        rays = self._rays(torch.cat(pixels))
        far = torch.full_like(rays.origins[:, 0], FAR)
        opacities, distances = self._march(rays.origins, rays.directions, self.field.space.near, far)
        is_hit = opacities > 0.5
        return (rays.origins + distances[:, None] * rays.directions)[is_hit], rays.directions[is_hit]

    def see(self, points: Tensor, normals: Tensor, lift: float) -> Tensor:
        """Whether a camera has each point [N, 3] in its picture, from the outside and with nothing between.

        A point is tested from `lift` above its surface, which would otherwise shade itself.
        """
        is_seen = torch.zeros_like(points[:, 0], dtype=torch.bool)
        shifts = math.ceil(len(self._sizes) / _CAMERAS_PER_POINT)
        for camera in range(len(self._sizes)):
            view = self._rays.table[camera : camera + 1]
            backward, position = view.rotations[0, :, 2], view.positions[0]
            tested = (~is_seen[camera % shifts :: shifts]).nonzero()[:, 0] * shifts + camera % shifts
            offsets = position - points[tested]
            is_ahead = (offsets @ backward > 0) | (view.models != PERSPECTIVE)
            tested = tested[is_ahead & ((offsets * normals[tested]).sum(1) > 0)]
            tested = tested[self._shows(camera, project(view, points[None, tested])[0])]
            lifted = points[tested] + lift * normals[tested]
            lengths = (position - lifted).norm(dim=1)
            opacities = self._march(
                lifted, (position - lifted) / lengths[:, None], 0.0, lengths - self.field.space.near
            )[0]
            is_seen[tested] = opacities < _CLEAR
        return is_seen if self._is_ignored is None else is_seen & ~self._is_ignored(points)
