"""Finds the box that holds what the training images show."""

from collections.abc import Callable
from typing import Any

import torch
from nerfstudio.cameras.rays import RayBundle

from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops import composite
from tensorf_ns.ops.march import clip_to_grid
from tensorf_ns.ops.space import FAR, WHOLE, Triple

_BATCHES = 24
_MARGIN_VOXELS = 3
_LEAST_OPACITY = 0.1


@torch.no_grad()
def content_bounds(field: TensoRFField, draw: Callable[[], tuple[RayBundle, dict[str, Any]]]) -> tuple[Triple, Triple]:
    """Two corners, in the unit cube, around the places where the rays of opaque pixels end.

    Occupancy is no guide, as it counts faint ghosts and matter that no camera sees. If some opaque pixel's ray would
    miss the box, the field has yet to learn a part of the scene, and the whole cube is kept.
    """
    batches = [draw() for _ in range(_BATCHES)]
    is_opaque = torch.cat([(batch["image"][:, 3:] > 0.5).all(1) for _, batch in batches])
    origins = torch.cat([rays.origins for rays, _ in batches])[is_opaque]
    directions = torch.cat([rays.directions for rays, _ in batches])[is_opaque]
    spans = origins.new_tensor([field.space.near, FAR, 0.5]).expand(len(origins), 3)

    samples = field.march(origins, directions, spans)
    weights, opacities, _ = field.weigh(samples)
    ends = origins + composite.median_distance(weights, opacities, samples)[:, None] * directions
    points = field.space.to_unit(ends[opacities > _LEAST_OPACITY])
    if not len(points):
        return WHOLE
    margin = _MARGIN_VOXELS / (points.new_tensor(field.size) - 1)
    lower, upper = (tuple(corner.clamp(0, 1).tolist()) for corner in (points.amin(0) - margin, points.amax(0) + margin))

    def hits(lower: Triple, upper: Triple) -> int:
        near, far = clip_to_grid(field.space.cropped(lower, upper), origins, directions, spans[:, 0], spans[:, 1])
        return int((near < far).sum())

    return (lower, upper) if hits(lower, upper) == hits(*WHOLE) else WHOLE
