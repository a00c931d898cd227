"""Marching cubes on the density, in a box and at a level that follow from what the cameras see."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from skimage.measure import marching_cubes
from torch import Tensor

from core_ns.errors import nothing_to_export
from core_ns.system.console import progress
from core_ns.system.memory import require_memory
from tensorf_ns.export.visibility import Visibility
from tensorf_ns.ops.space import BOX, CONTRACT, Space

_LEVEL_QUANTILE = 0.015
"""Of the density where rays end. Wherever a ray ends on less, the mesh has a hole."""
_MARGIN = 0.02
_STRAY_RAYS = 8
"""So many rays may end below an object's floor."""
_FORWARD_REACH = 2.5
"""A forward-facing subject ends at so many times its median depth."""
_STRAY_SHARE = 0.005
"""Of those rays, this share that go deepest is ignored. They slip through a surface, and would stretch the box over
the haze behind it."""
_POINTS_PER_SLAB = 200_000
_BYTES_PER_CORNER, _BYTES_PER_SOLID_CORNER = 8, 36


@dataclass(frozen=True)
class Fineness:
    """The cubes along a grid's longest side: `most`, or so many to a voxel of the field if that is fewer."""

    most: int
    per_voxel: float = math.inf


@dataclass(frozen=True, eq=False)
class Grid:
    """Values at the corners of cubes, on the CPU, which are positive inside the surface."""

    values: Tensor
    """[X, Y, Z]"""
    origin: Tensor
    """[3]: the first corner, in the model's frame."""
    axes: Tensor
    """[3, 3]: its columns are the grid's directions."""
    cube: float

    def places(self, points: Tensor) -> Tensor:
        """Points [N, 3] of the model's frame, in cubes from the first corner."""
        return (points.cpu() - self.origin) @ self.axes / self.cube

    def points(self, places: Tensor) -> Tensor:
        """The inverse of `places`."""
        return self.origin + self.cube * places @ self.axes.T


def density_grid(visibility: Visibility, fineness: Fineness, has_floor: bool = False) -> Grid:
    """The density feature, less its level at surfaces, around all that the cameras see of the subject.

    With `has_floor`, z points up, and the surface's lowest place lies midway between the first two layers.
    """
    field, hits, part = visibility.field, visibility.hits, visibility.field.part
    if part is None:
        hits = hits[_in_subject(field.space, hits)]
    if not len(hits):
        raise nothing_to_export(part is not None)
    level = float(field.features_at(hits).quantile(_LEVEL_QUANTILE))
    follows_part = part is not None and (part.ground is not None or not has_floor)
    axes = part.box.R.cpu() if follows_part else torch.eye(3)
    places = hits.cpu() @ axes
    low, high = places.aminmax(dim=0)
    margin = max(_MARGIN * float((high - low).max()), 2 * visibility.voxel)
    low, high = low - margin, high + margin
    if part is not None and not has_floor:
        # Just inside the cut, or it would get a lid.
        centre, halves = part.box.T.cpu() @ axes, 0.4999 * part.box.S.cpu()
        low, high = low.maximum(centre - halves), high.minimum(centre + halves)
    longest = float((high - low).max())
    cube = longest / math.ceil(min(fineness.most, fineness.per_voxel * longest / visibility.voxel))
    if has_floor:
        low[2] = places[:, 2].kthvalue(min(_STRAY_RAYS, len(places))).values - cube / 2
    shape = ((high - low) / cube + 1.001).long().clamp(min=3 if has_floor else 2).tolist()
    size = " x ".join(map(str, shape))
    per_corner = _BYTES_PER_SOLID_CORNER if has_floor else _BYTES_PER_CORNER
    require_memory(per_corner * np.prod(shape, dtype=float), f"A grid of {size}", "Lower --resolution.")

    grid = Grid(torch.empty(shape), axes @ low, axes, cube)
    across = grid.points(torch.cartesian_prod(*map(torch.arange, (1, *shape[1:]))).float()).to(hits.device)
    step, thickness = cube * axes[:, 0].to(hits.device), max(_POINTS_PER_SLAB // len(across), 1)
    for start in progress(range(0, shape[0], thickness), f"Reading the density on a grid of {size}"):
        slab = grid.values[start : start + thickness]
        shifts = torch.arange(start, start + len(slab), device=hits.device)[:, None, None] * step
        corners = (shifts + across).flatten(0, 1)
        values = field.features_at(corners).sub_(level)
        inside = (values > 0).nonzero()[:, 0]
        values[inside[~field.is_occupied(corners[inside])]] = -1  # a packed file has ghosts in the cells that it skips
        slab.copy_(values.view_as(slab))
    return grid


def isosurface(grid: Grid, is_cropped: bool) -> tuple[Tensor, Tensor]:
    """Vertices [V, 3] in the model's frame, and faces [F, 3] that wind outward."""
    if not grid.values.min() < 0 < grid.values.max():
        raise nothing_to_export(is_cropped)
    places, faces = marching_cubes(grid.values.numpy(), 0, gradient_direction="ascent")[:2]
    return grid.points(torch.from_numpy(places.copy())), torch.from_numpy(faces.astype(np.int64))


def _in_subject(space: Space, points: Tensor) -> Tensor:
    """A mask [P] of the rays' ends [P, 3] that lie on the subject, and not on its background."""
    matrix = space.matrix(points.device)
    canonical = points @ matrix[:, :3].T + matrix[:, 3]
    if space.kind == BOX or not len(points):
        return torch.ones_like(points[:, 0], dtype=torch.bool)
    if space.kind == CONTRACT:
        return canonical.abs().amax(1) <= 1
    depths = canonical[:, 2]
    return depths <= depths[depths <= _FORWARD_REACH * depths.median()].quantile(1 - _STRAY_SHARE)
