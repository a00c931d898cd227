"""The gradients of the L1 and total variation penalties."""

from typing import NamedTuple

import torch
from torch import Tensor

from core_ns.kernels.language import (
    WIDTH,
    Floats,
    Ints,
    Work,
    any_nonzero,
    broadcast,
    inline,
    load,
    store,
    where_positive,
)
from core_ns.kernels.launch import has_kernels, kernel
from tensorf_ns.ops.grid import RANK, STARTS, GridLayout


@torch.no_grad()
def add_penalty_gradient(factors: Tensor, layout: GridLayout, gradient: Tensor, l1: float, tv: float) -> None:
    """Adds the gradient of l1 * sum |value| + tv * sum (value - neighbour)^2.

    Only texels that have a gradient already get it, so that the optimizer can go on skipping the others.
    `gradient` may end after the lines.
    """
    if has_kernels(factors):
        _add_penalties(len(gradient), factors, layout.on(factors.device), l1, tv, gradient)
        return
    with torch.enable_grad():
        values = factors.detach().requires_grad_()
        steps = (factor.diff(dim=axis) for factor in layout.split(values) for axis in range(factor.ndim - 1))
        penalty = l1 * values.abs().sum() + tv * sum(step.square().sum() for step in steps)
    gradient += torch.autograd.grad(penalty, values)[0][: len(gradient)] * (gradient != 0)


class Neighbours(NamedTuple):
    """Of a texel. A missing one is the texel itself, which adds nothing."""

    left: int
    right: int
    up: int
    down: int


@inline
def add_penalty(
    factors: Floats, rank: int, texel: int, near: Neighbours, lane: int, l1: float, tv: float, gradient: Floats, at: int
) -> None:
    """To a texel's gradient, which lies from `at` on."""
    for channel in range(lane, rank, WIDTH):
        count = rank - channel
        value = load(factors, texel * rank + channel, count)
        around = load(factors, near.left * rank + channel, count) + load(factors, near.right * rank + channel, count)
        around += load(factors, near.up * rank + channel, count) + load(factors, near.down * rank + channel, count)
        grad = (4.0 * value - around) * (2.0 * tv) + where_positive(value, broadcast(l1), broadcast(-l1))
        store(gradient, at + channel, count, load(gradient, at + channel, count) + grad)


@kernel(lanes=True, grain=64)
def _add_penalties(work: Work, factors: Floats, layout: Ints, l1: float, tv: float, gradient: Floats) -> None:
    rank, texel = layout[RANK], work.item
    if not any_nonzero(load(gradient, texel * rank + min(work.lane, rank - 1), rank)):
        return
    factor = 0
    while texel >= layout[STARTS + factor + 1]:
        factor += 1
    first, end = layout[STARTS + factor], layout[STARTS + factor + 1]
    width = layout[factor if factor < 3 else (factor + 1) % 3]
    column = (texel - first) % width
    left, right = texel - (1 if column > 0 else 0), texel + (1 if column < width - 1 else 0)
    up, down = texel - (width if texel - width >= first else 0), texel + (width if texel + width < end else 0)
    add_penalty(factors, rank, texel, Neighbours(left, right, up, down), work.lane, l1, tv, gradient, texel * rank)
