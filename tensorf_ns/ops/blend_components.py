"""Reads the appearance components along each ray and blends them, without ever holding those of a sample."""

from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.launch import has_kernels
from tensorf_ns.ops import lookup_kernels as kernels
from tensorf_ns.ops.composite import Choice, blend
from tensorf_ns.ops.lookup import FactoredGrid, lookup
from tensorf_ns.ops.scatter import SampleGrads


def blend_components(grid: FactoredGrid, points: Tensor, weights: Tensor, choice: Choice) -> Tensor:
    """Each ray's weighted mean [R, components] at its chosen samples, of `points` [S, 3] and `weights` [S]."""
    if has_kernels(points):
        return _BlendComponents.apply(grid.leaf(), points.contiguous(), weights, grid, choice)
    return blend(weights, lookup(grid, points[choice.indices]), choice)


class _BlendComponents(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, factors: Tensor, points: Tensor, weights: Tensor, grid: FactoredGrid, choice: Choice
    ) -> Tensor:
        ctx.save_for_backward(points, weights)
        ctx.grid, ctx.choice, count = grid, choice, len(choice.starts) - 1
        means = scratch(points.device, count, grid.layout.components)
        kernels.blend(count, *_arguments(grid, points, weights, choice), means)
        return means

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (points, weights), upstream, moves = ctx.saved_tensors, upstream.contiguous(), ctx.needs_input_grad[1]
        sizes = [len(points), len(points), points.numel() * moves]
        shares, weight_grads, point_grads = points.new_zeros(sum(sizes)).split(sizes)
        arguments = _arguments(ctx.grid, points, weights, ctx.choice)
        kernels.blend_backward(len(upstream), *arguments, upstream, moves, shares, weight_grads, point_grads)
        ctx.grid.take(SampleGrads(points, shares, upstream, ctx.choice.rays))
        return None, point_grads.view_as(points) if moves else None, weight_grads, None, None


def _arguments(grid: FactoredGrid, points: Tensor, weights: Tensor, choice: Choice) -> tuple[Any, ...]:
    listed = choice.importance_weights, choice.starts, choice.listed, len(choice.starts) - 1
    return grid.factors, grid.layout.on(points.device), points, weights, *listed
