"""Fuses depth pictures into a truncated signed distance."""

import math

import torch
from torch import Tensor

from core_ns.kernels.language import Floats, Work, f32, inline
from core_ns.kernels.launch import has_kernels, kernel


def fuse_depths(points: Tensor, projections: Tensor, origins: Tensor, depths: Tensor, truncation: float) -> Tensor:
    """How far each point [P, 3] lies before the surface, as a mean over the views that see it. Unseen ones get -1.

    Args:
        projections: [N, 3, 4], from the world to column and row, both times depth, and depth.
        origins: [N, 3], where the views stand.
        depths: [N, H, W], as distances from there.
        truncation: The distance that counts as 1. A view sees no farther than this behind its surface.
    """
    if has_kernels(points):
        inputs, means = (
            (each.contiguous() for each in (points, projections, origins, depths)),
            points.new_empty(len(points)),
        )
        _fuse(len(points), *inputs, *depths.shape, truncation, means)
        return means
    sums, counts = points.new_zeros(2, len(points))
    for projection, origin, depth in zip(projections, origins, depths, strict=True):
        places, ahead = (points @ projection[:, :3].T + projection[:, 3]).split(2, dim=1)
        places = places / ahead
        is_inside = ((ahead > 0) & (places >= 0) & (places < points.new_tensor(depth.shape[::-1]))).all(1)
        columns, rows = torch.where(is_inside[:, None], places, 0).long().T
        gaps = (depth[rows, columns] - (points - origin).norm(dim=1)) / truncation
        is_seen = is_inside & (gaps > -1)
        sums, counts = sums + torch.where(is_seen, gaps.clamp(max=1), 0), counts + is_seen
    return torch.where(counts > 0, sums / counts, -1)


@inline
def _apply(row: Floats, at: int, x: float, y: float, z: float) -> float:
    return row[at] * x + row[at + 1] * y + row[at + 2] * z + row[at + 3]


@kernel(grain=1024)
def _fuse(
    work: Work,
    points: Floats,
    projections: Floats,
    origins: Floats,
    depths: Floats,
    views: int,
    height: int,
    width: int,
    truncation: float,
    means: Floats,
) -> None:
    x, y, z = points[3 * work.item], points[3 * work.item + 1], points[3 * work.item + 2]
    summed, count = 0.0, 0.0
    for view in range(views):
        ahead = _apply(projections, 12 * view + 8, x, y, z)
        column, row = (
            _apply(projections, 12 * view, x, y, z) / ahead,
            _apply(projections, 12 * view + 4, x, y, z) / ahead,
        )
        if ahead > 0.0 and 0.0 <= column < f32(width) and 0.0 <= row < f32(height):
            dx, dy, dz = x - origins[3 * view], y - origins[3 * view + 1], z - origins[3 * view + 2]
            depth = depths[(view * height + int(row)) * width + int(column)]
            gap = (depth - math.sqrt(dx * dx + dy * dy + dz * dz)) / truncation
            if gap > -1.0:
                summed, count = summed + min(gap, 1.0), count + 1.0
    means[work.item] = summed / count if count > 0.0 else -1.0
