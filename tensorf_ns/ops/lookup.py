"""Reads a factored grid at points of the unit cube."""

import functools
from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.launch import count_parts, has_kernels
from tensorf_ns.ops import lookup_kernels as kernels
from tensorf_ns.ops.grid import GridLayout


def lookup(
    factors: Tensor,
    layout: GridLayout,
    points: Tensor,
    gradient: Tensor | None = None,
    *,
    summed: bool = False,
    known: Tensor | None = None,
) -> Tensor:
    """The grid's components at each point, or their sum. Points outside the cube read its nearest face.

    Autograd reaches `points` as usual. The factors' gradient is added to `gradient` during the backward pass.

    Args:
        factors: [texels, rank].
        points: [N, 3].
        gradient: [texels, rank], or None where the factors are not being trained.
        known: The result, if the march has read it already, so that only the backward pass is left.

    Returns:
        [N] if `summed`, else [N, components].
    """
    factors = factors.detach().requires_grad_(gradient is not None)
    if has_kernels(factors):
        return _Lookup.apply(factors, points.contiguous(), layout, gradient, summed, known)
    if gradient is not None:
        factors.grad = gradient  # autograd accumulates in place
    components = lookup_definition(factors, layout, points)
    result = components.sum(1) if summed else components
    return result if known is None else known + (result - result.detach())


def lookup_definition(factors: Tensor, layout: GridLayout, points: Tensor) -> Tensor:
    """Linear interpolation of each line times bilinear interpolation of its plane, or for CP the lines' product."""
    last = points.new_tensor(layout.size) - 1
    positions = (points + (points.nan_to_num(0.0).clamp(0, 1) - points).detach()) * last
    corners = torch.minimum(positions.detach().nan_to_num(0.0).floor(), last - 1)
    fractions, corners = positions - corners, corners.long()

    def interpolate(factor: Tensor, axes: tuple[int, ...], index: tuple[Tensor, ...] = ()) -> Tensor:
        if not axes:
            return factor[index]
        lower, upper = (interpolate(factor, axes[1:], (*index, corners[:, axes[0]] + step)) for step in (0, 1))
        return torch.lerp(lower, upper, fractions[:, axes[0], None])

    x, y, z, *planes = map(interpolate, layout.split(factors), layout.factor_axes)
    return torch.cat([x, y, z], 1) * torch.cat(planes, 1) if planes else x * y * z


def sum_grads(factors: Tensor, layout: GridLayout, points: Tensor) -> Tensor:
    """The gradient [N, 3] of the summed components with respect to each point."""
    if has_kernels(factors):
        return _grads(factors, layout, points.contiguous(), points.new_ones(len(points)), summed=True)
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        return torch.autograd.grad(lookup_definition(factors, layout, points).sum(), points)[0]


def _grads(factors: Tensor, layout: GridLayout, points: Tensor, upstream: Tensor, summed: bool) -> Tensor:
    count, grads = len(points), torch.zeros_like(points)
    kernels.gather_grads(count, factors, layout.on(factors.device), points, count, upstream, summed, grads)
    return grads


@functools.lru_cache(maxsize=4)
def _band_owners(rows: int, parts: int, device: torch.device) -> Tensor:
    return torch.arange(rows // kernels.ROWS_PER_BAND + 1, device=device) % parts


def _scatter(
    factors: Tensor, layout: GridLayout, points: Tensor, upstream: Tensor, summed: bool, gradient: Tensor
) -> None:
    count, parts, described = len(points), count_parts(factors.device), layout.on(factors.device)
    lines = gradient[: layout.starts[3]]
    own_lines = lines if parts == 1 else lines.new_zeros(parts, *lines.shape)
    if layout.decomposition == "vm":
        owners = _band_owners(max(layout.size), parts, factors.device)
        kernels.scatter_planes(count, factors, described, points, count, upstream, summed, owners, gradient, own_lines)
    else:
        kernels.scatter_lines(count, factors, described, points, upstream, summed, own_lines)
    if parts > 1:
        lines += own_lines.sum(0)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        factors: Tensor,
        points: Tensor,
        layout: GridLayout,
        gradient: Tensor | None,
        summed: bool,
        known: Tensor | None,
    ) -> Tensor:
        ctx.save_for_backward(factors, points)
        ctx.layout, ctx.gradient, ctx.summed = layout, gradient, summed
        if known is not None:
            return known.view_as(known)
        count, described = len(points), layout.on(factors.device)
        if summed:
            result = factors.new_empty(count)
            kernels.gather_sums(count, factors, described, points, result)
        else:
            result = scratch(factors.device, count, layout.components)
            kernels.gather(count, factors, described, points, count, result)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        factors, points = ctx.saved_tensors
        upstream = upstream.contiguous()
        if ctx.gradient is not None:
            _scatter(factors, ctx.layout, points, upstream, ctx.summed, ctx.gradient)
        grads = _grads(factors, ctx.layout, points, upstream, ctx.summed) if ctx.needs_input_grad[1] else None
        return None, grads, None, None, None, None
