"""Steps along rays through the density grid, and keeps the samples that hold matter."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch, starts_from_counts
from core_ns.kernels.launch import has_kernels
from tensorf_ns.ops import march_kernels as kernels
from tensorf_ns.ops.grid import GridLayout
from tensorf_ns.ops.lookup import lookup_definition
from tensorf_ns.ops.march_kernels import BACKDROP_FEATURE, CELL, OPAQUE_DEPTH
from tensorf_ns.ops.space import CONTRACT, FAR, NDC, Space

_STRAIGHT_STEPS = 128


@dataclass(frozen=True)
class StepRule:
    """How far apart samples lie, and each one's optical depth."""

    step: float
    """In voxels."""
    shift: float
    scale: float
    least_feature: float
    """A sample whose density feature is no larger than this is left out."""

    def optical_depth(self, features: Tensor) -> Tensor:
        return self.scale * torch.nn.functional.softplus(features + self.shift)


@dataclass
class Samples:
    """Samples of R rays, packed ray after ray and in order of distance."""

    starts: Tensor
    """[R + 1]. Ray r has the samples from starts[r] up to starts[r + 1]."""
    rays: Tensor
    """[S]"""
    distances: Tensor
    """[S], in world units, detached."""
    points: Tensor
    """[S, 3], in the unit cube."""
    features: Tensor | None = None
    """[S], the density features, if the sampler has read them."""
    lengths: Tensor | float = 1.0
    """[S], or one for all: each sample's length in the field's steps."""


@torch.no_grad()
def march(
    factors: Tensor,
    layout: GridLayout,
    distance_grid: Tensor,
    space: Space,
    rule: StepRule,
    origins: Tensor,
    directions: Tensor,
    spans: Tensor,
) -> Samples:
    """Samples each ray at even steps of the grid, jumping over empty cells, until it is opaque or leaves the grid.

    Args:
        factors: [texels, rank], of the density.
        distance_grid: [z, y, x] uint8, each cell's distance in cells to the nearest occupied one.
        origins, directions: [R, 3], in the world.
        spans: [R, 3]: near, far, and the fraction of a step after which the first sample lies.
    """
    if not has_kernels(factors):
        return march_definition(factors, layout, distance_grid, space, rule, origins, directions, spans)
    count, device = len(origins), factors.device
    scene = factors, layout.on(device), distance_grid, space.on(device), _as_tensor(rule, device)
    rays = origins.contiguous(), directions.contiguous(), spans.contiguous()
    slots = scratch(device, 2, count, kernels.SLOTS)
    starts = torch.zeros(count + 1, dtype=torch.int64, device=device)
    kernels.trace(count, *scene, *rays, *slots, starts[1:])
    total = int(starts.cumsum_(0)[-1])
    distances, features, points = factors.new_empty(5 * total).split([total, total, 3 * total])
    points, owners = points.view(total, 3), starts.new_empty(total)
    kernels.pack(count if total else 0, *scene, *rays, *slots, starts, distances, features, points, owners)
    return Samples(starts, owners, distances, points, features)


@functools.lru_cache(maxsize=16)
def _as_tensor(rule: StepRule, device: torch.device) -> Tensor:
    return torch.tensor([rule.step, rule.shift, rule.scale, rule.least_feature], device=device)


def _canonical(space: Space, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    matrix = space.matrix(origins.device)
    return origins @ matrix[:, :3].T + matrix[:, 3], directions @ matrix[:, :3].T


def clip_to_grid(space: Space, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
    """Narrows [near, far], each [R], to the part of each ray that the grid covers. A miss has near >= far."""
    if space.kind == CONTRACT:
        return near, far
    value, grad = _canonical(space, origins, directions)
    divisor, divisor_grad = torch.ones_like(near[:, None]), torch.zeros_like(near[:, None])
    if space.kind == NDC:
        divisor, divisor_grad, value = value[:, 2:], grad[:, 2:], value - value.new_tensor([0, 0, 2])
    lower, upper = value.new_tensor(space.lower), value.new_tensor(space.upper)
    value = torch.cat([value - lower * divisor, upper * divisor - value], 1)
    grad = torch.cat([grad - lower * divisor_grad, upper * divisor_grad - grad], 1)
    entries = torch.where(grad > 0, -value / grad, -math.inf)
    exits = torch.where(grad < 0, -value / grad, torch.where((grad > 0) | (value >= 0), math.inf, -1))
    return torch.maximum(near, entries.amax(1)), torch.minimum(far, exits.amin(1))


def march_definition(
    factors: Tensor,
    layout: GridLayout,
    distance_grid: Tensor,
    space: Space,
    rule: StepRule,
    origins: Tensor,
    directions: Tensor,
    spans: Tensor,
    bent_steps: int = 4,
) -> Samples:
    """`march` in plain PyTorch, with no jumps. Each turn takes a block of steps along every ray's tangent.

    Only a contraction bends rays, and there a block has `bent_steps` steps. The kernel's has one.
    """
    last = origins.new_tensor(layout.size) - 1
    block = torch.arange(1 + (bent_steps if space.kind == CONTRACT else _STRAIGHT_STEPS), device=origins.device)

    def advance(rays: Tensor, distance: Tensor, steps: Tensor) -> Tensor:
        """The distances [R, K] that `steps` [R, K] or [K] lead to."""
        world = origins[rays] + distance[:, None] * directions[rays]
        velocity = torch.func.jvp(space.to_unit, (world,), (directions[rays],))[1] * last
        strides = steps * rule.step / velocity.norm(dim=1, keepdim=True)
        q, grad = _canonical(space, world, directions[rays])
        growth = (grad / q)[:, 2:] if space.kind == NDC else torch.zeros_like(q[:, :1])
        if space.kind == CONTRACT:
            norm, axis = q.abs().max(1, keepdim=True)
            growth = torch.where(norm > 1, (grad / q).gather(1, axis), 0)
        return torch.where(strides * growth < 1, distance[:, None] + strides / (1 - strides * growth), math.inf)

    rays = torch.arange(len(origins), device=origins.device)
    near, far = clip_to_grid(space, origins, directions, spans[:, 0], spans[:, 1])
    distance, depth = advance(rays, near, spans[:, 2:])[:, 0], torch.zeros_like(near)
    depths_so_far = torch.zeros_like(near)
    found = [(rays[:0], distance[:0], origins[:0], distance[:0])]
    for _ in range(0, int(2 * sum(layout.size) / rule.step), len(block) - 1):
        going = (distance < far[rays]) & (depth < OPAQUE_DEPTH)
        rays, distance, depth = rays[going], distance[going], depth[going]
        if not len(rays):
            break
        distances, distance = advance(rays, distance, block).split(len(block) - 1, dim=1)
        points = space.to_unit(origins[rays, None] + distances[..., None] * directions[rays, None])
        i, j, k = (torch.minimum(points.nan_to_num(0.0).clamp(0, 1) * last, last - 1).long() // CELL).unbind(-1)
        is_read = (distance_grid[k, j, i] == 0) & (distances < far[rays, None])
        features = torch.full_like(distances, -math.inf)
        features[is_read] = lookup_definition(factors, layout, points[is_read]).sum(1)
        depths = rule.optical_depth(features) * (features > rule.least_feature)
        kept = (features > rule.least_feature) & (depth[:, None] + depths.cumsum(1) - depths < OPAQUE_DEPTH)
        found.append((rays[:, None].expand_as(kept)[kept], distances[kept], points[kept], features[kept]))
        distance, depth = distance[:, 0], depth + depths.sum(1)
        depths_so_far[rays] = depth
    found.append(backdrop_samples(space, origins, directions, spans, depths_so_far < OPAQUE_DEPTH))
    return pack_samples(found, len(origins))[0]


def backdrop_samples(
    space: Space, origins: Tensor, directions: Tensor, spans: Tensor, is_open: Tensor | bool = True
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The rays that end on the backdrop, with a distance, point and feature each. Cropped rays never reach it."""
    near, far = clip_to_grid(space, origins, directions, spans[:, 0], spans[:, 1])
    rays = ((near < far) & (spans[:, 1] >= FAR) & is_open & space.has_backdrop).nonzero()[:, 0]
    points = space.to_unit(origins[rays] + far[rays, None] * directions[rays])
    return rays, far[rays], points, torch.full_like(far[rays], BACKDROP_FEATURE)


def pack_samples(groups: Sequence[tuple[Tensor, Tensor, Tensor, Tensor]], count: int) -> tuple[Samples, Tensor]:
    """Merges groups of rays, distances, points and features, nearest group first. The permutation comes back too."""
    rays, *columns = (torch.cat(column) for column in zip(*groups, strict=True))
    rays, order = rays.sort(stable=True)
    starts = starts_from_counts(rays.bincount(minlength=count))
    return Samples(starts, rays, *(column[order] for column in columns)), order
