"""Ties samples to their rays, so that gradients reach the rays' origins and directions."""

from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.language import Floats, Ints, Work, inline
from core_ns.kernels.launch import has_kernels, kernel
from tensorf_ns.ops.march import Samples
from tensorf_ns.ops.march_kernels import Ray, canonical_ray, warp
from tensorf_ns.ops.sites import Vector, read_vector
from tensorf_ns.ops.space import Space


def world_points(origins: Tensor, directions: Tensor, rays: Tensor, distances: Tensor) -> Tensor:
    """The points [S, 3] at `distances` [S] along `rays` [S]."""
    return origins.index_select(0, rays) + distances[:, None] * directions.index_select(0, rays)


def follow_rays(samples: Samples, space: Space, origins: Tensor, directions: Tensor) -> Tensor:
    """`samples.points` as a function of `origins` and `directions` [R, 3], with each distance held fixed."""
    if has_kernels(origins):
        rays = origins.contiguous(), directions.contiguous()
        return _Follow.apply(*rays, space.on(origins.device), samples.starts, samples.distances, samples.points)
    return space.to_unit(world_points(origins, directions, samples.rays, samples.distances))


class _Follow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Tensor) -> Tensor:
        *saved, points = arguments
        ctx.save_for_backward(*saved)
        return points.view_as(points)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        origins = ctx.saved_tensors[0]
        grads = torch.empty_like(origins), torch.empty_like(origins)
        _gather_ray_grads(len(origins), *ctx.saved_tensors, upstream.contiguous(), *grads)
        return *grads, None, None, None, None


@inline
def _world_grad(space: Floats, kind: int, point: Vector, axis: int, grad: Vector) -> float:
    """Pulls a gradient in the unit cube back to one axis of the world, at a canonical point."""
    velocity = warp(space, Ray(kind, point, (space[axis], space[4 + axis], space[8 + axis])), 0.0)[1]
    return velocity[0] * grad[0] + velocity[1] * grad[1] + velocity[2] * grad[2]


@kernel(grain=128)
def _gather_ray_grads(
    work: Work,
    origins: Floats,
    directions: Floats,
    space: Floats,
    starts: Ints,
    distances: Floats,
    point_grads: Floats,
    origin_grads: Floats,
    direction_grads: Floats,
) -> None:
    kind, (ox, oy, oz), (dx, dy, dz) = canonical_ray(space, origins, directions, work.item)
    x = y = z = lever_x = lever_y = lever_z = 0.0
    for sample in range(starts[work.item], starts[work.item + 1]):
        distance, grad = distances[sample], read_vector(point_grads, sample)
        point = ox + distance * dx, oy + distance * dy, oz + distance * dz
        a = _world_grad(space, kind, point, 0, grad)
        b = _world_grad(space, kind, point, 1, grad)
        c = _world_grad(space, kind, point, 2, grad)
        x, y, z = x + a, y + b, z + c
        lever_x, lever_y, lever_z = lever_x + distance * a, lever_y + distance * b, lever_z + distance * c
    at = 3 * work.item
    origin_grads[at], origin_grads[at + 1], origin_grads[at + 2] = x, y, z
    direction_grads[at], direction_grads[at + 1], direction_grads[at + 2] = lever_x, lever_y, lever_z
