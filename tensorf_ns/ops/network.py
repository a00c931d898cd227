"""The appearance matrix and the layers that follow it, as one op."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from core_ns.kernels.buffers import scratch
from core_ns.kernels.launch import backend_for, count_parts, has_kernels
from tensorf_ns.ops import network_kernels as kernels

Layer = tuple[Tensor, Tensor]
"""A matrix [outputs, inputs] and a bias [outputs]."""

_ALIGNMENT = 16


def network(components: Tensor, layers: Sequence[Layer], octaves: int, views: Tensor) -> Tensor:
    """The last layer's output [N, outputs] for each row of `components`. No gradient reaches `views`.

    Args:
        components: [N, inputs of the first layer].
        octaves: The frequencies 1, 2, 4, ... at which the first layer's output is encoded.
        views: [N, V], an encoding of the direction from which each is seen.
    """
    if backend_for(components.device) != "cpu":  # cuBLAS is the fast path on CUDA
        return network_definition(components, layers, octaves, views)
    weights = [tensor for layer in layers for tensor in layer]
    keep = torch.is_grad_enabled()
    return _Network.apply(components.contiguous(), octaves, views.contiguous(), keep, *weights)


def network_definition(components: Tensor, layers: Sequence[Layer], octaves: int, views: Tensor) -> Tensor:
    """The first layer gives features. Any others are a ReLU network on them, their sines and cosines, and the view."""
    values = linear(components, *layers[0])
    if len(layers) == 1:
        return values
    waves = [wave(values * 2**octave) for octave in range(octaves) for wave in (torch.sin, torch.cos)]
    values = torch.cat([values, *waves, views.detach()], 1)
    for layer in layers[1:-1]:
        values = linear(values, *layer).relu()
    return linear(values, *layers[-1])


@torch.no_grad()
def encode_directions(directions: Tensor, octaves: int) -> Tensor:
    """Unit `directions` [N, 3], their sines at the frequencies 1, 2, 4, ..., and then their cosines."""
    if has_kernels(directions):
        views = scratch(directions.device, len(directions), 3 * (1 + 2 * octaves))
        kernels.encode_directions(len(directions), directions.contiguous(), octaves, views)
        return views
    waves = [wave(directions * 2**octave) for wave in (torch.sin, torch.cos) for octave in range(octaves)]
    return torch.cat([directions, *waves], 1)


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT


@functools.lru_cache(maxsize=8)
def _plan(shapes: tuple[torch.Size, ...], octaves: int, view_width: int) -> tuple[Tensor, int]:
    """The layers' sizes and places as the kernels read them, and the width of one sample's activations."""
    described: list[int] = []
    start = column = 0
    for index, (outputs, inputs) in enumerate(shapes):
        described += [inputs, outputs, start, start + inputs * outputs, column]
        start += (inputs + 1) * outputs
        column += _aligned(shapes[index + 1][1]) if index + 1 < len(shapes) else 0
    return torch.tensor([len(shapes), octaves, view_width, column, *described]), column


class _Network(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, components: Tensor, octaves: int, views: Tensor, keep: bool, *weights: Tensor) -> Tensor:
        count = len(components)
        ctx.plan, width = _plan(tuple(matrix.shape for matrix in weights[::2]), octaves, views.shape[1])
        activations = scratch(
            components.device, count if keep else count_parts(components.device) * kernels.TILE, width
        )
        outputs = components.new_empty(count, len(weights[-1]))
        transposed = torch.cat([tensor.t().flatten() for tensor in weights])
        tiles = -(-count // kernels.TILE)
        kernels.forward(tiles, ctx.plan, transposed, components, views, count, keep, activations, outputs)
        ctx.save_for_backward(components, activations, *weights)
        return outputs

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        components, activations, *weights = ctx.saved_tensors
        count, parts, width = len(components), count_parts(components.device), activations.shape[1]
        packed = torch.cat([tensor.flatten() for tensor in weights])
        own_grads = packed.new_zeros(parts, _aligned(len(packed)))
        input_grads = scratch(components.device, *components.shape)
        kernels.backward(
            -(-count // kernels.TILE),
            ctx.plan,
            packed,
            own_grads.shape[1],
            components,
            count,
            activations,
            upstream.contiguous(),
            packed.new_zeros(max(width, components.shape[1])),
            packed.new_empty(parts, kernels.TILE, width),
            own_grads,
            input_grads,
        )
        grads = own_grads.sum(0)[: len(packed)].split([tensor.numel() for tensor in weights])
        return input_grads, None, None, None, *map(torch.Tensor.view_as, grads, weights)
