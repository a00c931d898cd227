"""Reads a factored grid at points of the unit cube."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.launch import has_kernels
from tensorf_ns.ops import lookup_kernels as kernels
from tensorf_ns.ops.grid import GridLayout
from tensorf_ns.ops.scatter import SampleGrads, scatter


@dataclass(frozen=True)
class FactoredGrid:
    """What a lookup reads, and where its backward pass leaves the factors' gradient."""

    factors: Tensor
    """[texels, rank]"""
    layout: GridLayout
    gradient: Tensor | None = None
    """[texels, rank], which it adds to, or None where the factors are not being trained."""
    defer: Callable[[SampleGrads], None] | None = None
    """If given, the kernels hand the samples' gradients to this, to be scattered later."""

    def leaf(self) -> Tensor:
        """The factors as an op's input. Autograd adds a definition's gradient to `gradient` in place."""
        factors = self.factors.detach().requires_grad_(self.gradient is not None)
        factors.grad = self.gradient
        return factors

    def take(self, grads: SampleGrads) -> None:
        if self.defer is not None:
            self.defer(grads)
        elif self.gradient is not None:
            scatter(self.factors, self.layout, grads, self.gradient)


def lookup(grid: FactoredGrid, points: Tensor, *, summed: bool = False, known: Tensor | None = None) -> Tensor:
    """The grid's components at each point, or their sum. Points outside the cube read its nearest face.

    Args:
        points: [N, 3], which autograd reaches as usual.
        known: The result, if the march has read it already, so that only the backward pass is left.

    Returns:
        [N] if `summed`, else [N, components].
    """
    if has_kernels(points):
        return _Lookup.apply(grid.leaf(), points.contiguous(), grid, summed, known)
    components = lookup_definition(grid.leaf(), grid.layout, points)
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
    count, grads = len(points), torch.empty_like(points)
    kernels.gather_grads(count, factors, layout.on(factors.device), points, count, upstream, summed, grads)
    return grads


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, factors: Tensor, points: Tensor, grid: FactoredGrid, summed: bool, known: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(points)
        ctx.grid, ctx.summed = grid, summed
        if known is not None:
            return known.view_as(known)
        count, described = len(points), grid.layout.on(factors.device)
        if summed:
            result = factors.new_empty(count)
            kernels.gather_sums(count, factors, described, points, result)
        else:
            result = scratch(factors.device, count, grid.layout.components)
            kernels.gather(count, factors, described, points, count, result)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (points,), grid, upstream = ctx.saved_tensors, ctx.grid, upstream.contiguous()
        grads = _grads(grid.factors, grid.layout, points, upstream, ctx.summed) if ctx.needs_input_grad[1] else None
        if ctx.summed:
            grid.take(SampleGrads(points, upstream))
        else:
            rows = torch.arange(len(points), device=points.device)
            grid.take(SampleGrads(points, points.new_ones(len(points)), upstream, rows))
        return None, grads, None, None, None
