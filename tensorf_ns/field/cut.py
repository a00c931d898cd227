"""Cuts a field's occupancy and its rays to a part of space."""

from collections.abc import Callable

import torch
from torch import Tensor

from core_ns.space.part import Part
from tensorf_ns.ops.march import Samples
from tensorf_ns.ops.march_kernels import CELL
from tensorf_ns.ops.space import CONTRACT, FAR, NDC, Space

_OUTLINE = torch.cat([torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3), torch.full((1, 3), 0.5)])
"""A cell's corners and its centre."""
_CELLS_AT_ONCE = 2**15
_CLEAR_OF_GROUND = 2
"""In voxels above the cut."""
_CUT_SHARPNESS = 5.0


def cut_cells(occupied: Tensor, part: Part, space: Space, size: tuple[int, ...]) -> Tensor:
    """Those of the `occupied` cells [z, y, x], of a grid of `size`, that touch the part."""
    kept, part = torch.zeros_like(occupied), part.to(occupied.device)
    sides = CELL / (torch.tensor(size, device=occupied.device) - 1)
    for cells in occupied.nonzero().split(_CELLS_AT_ONCE):
        outlines = ((cells.flip(1)[:, None] + _OUTLINE.to(sides)) * sides).clamp(max=1)
        kept[cells.unbind(1)] = part.touches(from_unit(space, outlines))
    return kept


def cut_spans(
    spans: Tensor, part: Part, origins: Tensor, directions: Tensor, space: Space, steps_across: Tensor
) -> Tensor:
    """The `spans` [R, 3] of a march, narrowed to the part. None of them reaches the backdrop.

    The last sample lies half a step before the ground, or the cut would be jagged. `steps_across` [3] is the number of
    steps along each side of the unit cube.
    """
    origins, directions = origins.detach(), directions.detach()
    near, far = part.to(spans.device).clip(origins, directions, spans[:, 0], spans[:, 1])
    offsets = spans[:, 2]
    if part.ground is not None:
        entries, exits = (space.to_unit(origins + each[:, None] * directions) for each in (near, far))
        offsets = (((exits - entries) * steps_across).norm(dim=1) + 0.5).frac()
    return torch.stack([near, far.clamp(max=FAR / 2), offsets], 1)


def close_cut(samples: Samples, part: Part, rays: tuple[Tensor, Tensor], excess: Callable[[Tensor], Tensor]) -> None:
    """Makes the samples on the cut opaque where matter stands on it. A plain side is soft, and relies on the ground.

    Args:
        rays: Their origins and directions [R, 3].
        excess: By how much the density feature at points [N, 3] exceeds that of faint matter.
    """
    if part.ground is None or part.mask is None or samples.features is None:
        return
    part = part.to(samples.distances.device)
    assert part.ground is not None and part.mask is not None
    up, voxel = part.ground[:3], part.box.S[2] / part.mask.shape[2]
    lasts = samples.starts[1:][samples.starts.diff() > 0] - 1
    origins, directions = (each.detach()[samples.rays[lasts]] for each in rays)
    points = origins + samples.distances[lasts, None] * directions
    is_on_cut = points @ up + part.ground[3] < voxel * (directions @ up).abs()
    if is_on_cut.any():
        with torch.no_grad():
            above = excess(points[is_on_cut] + _CLEAR_OF_GROUND * voxel * up)
        samples.features[lasts[is_on_cut]] += _CUT_SHARPNESS * above.relu()


def from_unit(space: Space, points: Tensor) -> Tensor:
    """The inverse of `Space.to_unit` for points [..., 3]. What that maps to infinity comes back as very far."""
    q = torch.lerp(points.new_tensor(space.lower), points.new_tensor(space.upper), points)
    if space.kind == CONTRACT:
        norm = q.abs().amax(-1, keepdim=True).clamp(min=1)
        q = q / norm / (1 - (norm - 1) / space.shell).clamp(min=1 / FAR)
    elif space.kind == NDC:
        depth = 2 / (1 - q[..., 2:]).clamp(min=1 / FAR)
        q = torch.cat([q[..., :2] * depth, depth], -1)
    matrix = space.matrix(points.device)
    return (q - matrix[:, 3]) @ matrix[:, :3].inverse().T
