"""Marching cubes on the density, in a box and at a level that follow from what the cameras see."""

from __future__ import annotations

import math

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from skimage.measure import marching_cubes
from torch import Tensor

from core_ns.errors import nothing_to_export
from core_ns.system.console import say
from core_ns.system.memory import require_memory
from tensorf_ns.export.visibility import Visibility
from tensorf_ns.ops.space import BOX, CONTRACT, Space

_LEVEL_QUANTILE = 0.015
"""Of the density where rays end. Wherever a ray ends on less, the mesh has a hole."""
_MARGIN = 0.02
_USUAL_RESOLUTION, _CUBES_PER_VOXEL = 512, 3
_FORWARD_REACH = 2.5
"""A forward-facing subject ends at so many times its median depth."""
_STRAY_SHARE = 0.005
"""Of those rays, this share that go deepest is ignored. They slip through a surface, and would stretch the box over
the haze behind it."""
_POINTS_PER_SLAB = 200_000
_BYTES_PER_CORNER = 8


def extract_surface(
    visibility: Visibility, resolution: int | None, crop: OrientedBox | None
) -> tuple[Tensor, Tensor, float]:
    """Vertices [V, 3] in the model's frame and faces [F, 3] that wind outward, on the CPU; and a cube's side."""
    field, hits = visibility.field, visibility.hits
    axes, centre, limit = torch.eye(3), torch.zeros(3), torch.full((3,), torch.inf)
    if crop is not None:
        axes, centre, limit = crop.R.float(), crop.T.float(), crop.S.float() / 2
    axes, centre, limit = (each.to(hits.device) for each in (axes, centre, limit))
    hits = hits[_in_subject(field.space, hits) if crop is None else (((hits - centre) @ axes).abs() <= limit).all(1)]
    if not len(hits):
        raise nothing_to_export(crop is not None)
    level = float(field.features_at(hits).quantile(_LEVEL_QUANTILE))
    low, high = ((hits - centre) @ axes).aminmax(dim=0)
    margin = max(_MARGIN * float((high - low).max()), 2 * visibility.voxel)
    low, high = (low - margin).maximum(-limit), (high + margin).minimum(limit)
    longest = float((high - low).max())
    cube = longest / (resolution or min(_USUAL_RESOLUTION, math.ceil(_CUBES_PER_VOXEL * longest / visibility.voxel)))
    shape = ((high - low) / cube + 1.001).long().clamp(min=2).tolist()
    size = " x ".join(map(str, shape))
    require_memory(_BYTES_PER_CORNER * np.prod(shape, dtype=float), f"A grid of {size}", "Lower --resolution.")

    origin, steps = centre + axes @ low, cube * axes.T
    across = torch.cartesian_prod(*(torch.arange(side, device=hits.device) for side in shape[1:])).float() @ steps[1:]
    volume, thickness = np.empty(shape, np.float32), max(_POINTS_PER_SLAB // len(across), 1)
    for start in track(range(0, shape[0], thickness), f"Reading the density on a grid of {size}", console=CONSOLE):
        slab = torch.from_numpy(volume[start : start + thickness])
        corners = origin + torch.arange(start, start + len(slab), device=hits.device)[:, None] * steps[0]
        slab.copy_(field.features_at((corners[:, None] + across).flatten(0, 1)).view_as(slab))
    if not volume.min() < level < volume.max():
        raise nothing_to_export(crop is not None)
    say("Marching cubes")
    vertices, faces = marching_cubes(volume, level, gradient_direction="ascent")[:2]
    vertices = torch.from_numpy(vertices.copy()) @ steps.cpu() + origin.cpu()
    return vertices, torch.from_numpy(faces.astype(np.int64)), cube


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
