"""Finds the tiles that are in use, and smooths and updates only those.

`planes` is [layers, H, W], and `live` is uint8 [layers, H / 8, W / 16].
"""

from dataclasses import astuple, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from core_ns.kernels.language import (
    WIDTH,
    Bytes,
    Floats,
    Lanes,
    Work,
    any_nonzero,
    broadcast,
    f32,
    inline,
    load,
    root,
    store,
    where_positive,
)
from core_ns.kernels.launch import has_kernels, kernel
from mpi_ns.ops.planes import groups_of
from mpi_ns.ops.rules import LEAST_ALPHA, TILE_HEIGHT, TILE_WIDTH

FAINTEST, DENSEST = 0.002, 0.99
"""A fitted alpha stays between these, where it can still change and still has a gradient."""
_LONGEST_STEP = 1.5


@dataclass(frozen=True)
class Update:
    """RMSprop on a gradient that keeps `momentum` of itself for the next step."""

    rate: float
    momentum: float
    forgetting: float
    """The new squared gradient's share of the running mean."""
    eps: float
    is_alpha: bool
    """Alpha steps in its logit, so that what is nearly empty stays so. A colour steps plainly."""


def live_tiles(alpha: Tensor) -> Tensor:
    """The tiles of `alpha` [D, H, W] with a texel that counts in or beside them, and the whole last plane."""
    planes, height, width = alpha.shape
    if has_kernels(alpha):
        live = torch.zeros(planes, height // TILE_HEIGHT, width // TILE_WIDTH, dtype=torch.uint8, device=alpha.device)
        _find_live(live.numel(), alpha, height, width, live)
    else:
        tile = TILE_HEIGHT, TILE_WIDTH
        live = (max_pool2d(alpha, (tile[0] + 2, tile[1] + 2), tile, padding=1) >= LEAST_ALPHA).byte()
    live[-1] = 1
    return live


def live_in_groups(live: Tensor, groups: int) -> Tensor:
    """The tiles that any plane of each group uses."""
    owners = groups_of(len(live), groups, live.device)
    return torch.stack([live[owners == group].amax(0) for group in range(groups)])


def texel_mask(live: Tensor) -> Tensor:
    """[layers, H, W], true in the live tiles."""
    return live.bool().repeat_interleave(TILE_HEIGHT, 1).repeat_interleave(TILE_WIDTH, 2)


def add_smoothing_gradient(
    planes: Tensor, live: Tensor, gradient: Tensor, weight: float, knee: float, l1: float
) -> None:
    """The gradient of Huber's loss between neighbours, which reaches `weight` at a difference of `knee`, plus `l1`.

    A layer's first and last rows are left out, and the end of one row counts as beside the start of the next.
    """
    if has_kernels(planes):
        _smooth(live.numel(), planes, live, gradient, *planes.shape[1:], weight, knee, l1)
        return
    width, texels = planes.shape[2], planes.flatten(1, 2)
    neighbours = torch.stack([texels.roll(shift, 1) for shift in (1, -1, width, -width)])
    pulls = ((texels - neighbours) / knee).clamp(-1, 1).sum(0)
    gradient[:, 1:-1] += (texel_mask(live) * (weight * pulls + l1).view_as(planes))[:, 1:-1]


def update(planes: Tensor, live: Tensor, gradient: Tensor, squares: Tensor, rule: Update) -> None:
    """One step of `rule` on the live tiles. Each column of a tile shares one of the `squares` [layers, H / 8, W]."""
    if has_kernels(planes):
        _update(live.numel(), planes, live, gradient, squares, *planes.shape[1:], *astuple(rule))
        return
    mask = texel_mask(live)
    squares.lerp_(gradient.square().unflatten(1, (-1, TILE_HEIGHT)).mean(2), mask[:, ::TILE_HEIGHT] * rule.forgetting)
    rates = (rule.rate / (squares.sqrt() + rule.eps)).repeat_interleave(TILE_HEIGHT, 1)
    steps = (rates * gradient).clamp(-_LONGEST_STEP, _LONGEST_STEP)
    moved = _stepped_alpha(planes, steps).clamp(FAINTEST, DENSEST) if rule.is_alpha else (planes - steps).clamp(0, 1)
    planes.copy_(moved.where(mask, planes))
    gradient *= torch.where(mask, rule.momentum, 1.0)


@inline
def _stepped_alpha(alpha: Any, step: Any) -> Any:
    """sigmoid(logit(alpha) - step), with a ratio in place of the exponential. For lanes or tensors."""
    probabilities = alpha * (2.0 - step)
    return probabilities / (probabilities + (1.0 - alpha) * (2.0 + step))


@inline
def _between(value: Lanes, lowest: float, highest: float) -> Lanes:
    return where_positive(lowest - value, broadcast(lowest), where_positive(value - highest, broadcast(highest), value))


@inline
def _corner(tile: int, width: int) -> tuple[int, int]:
    """A tile's first row, counted through all layers, and its first column."""
    across = width // TILE_WIDTH
    return tile // across * TILE_HEIGHT, tile % across * TILE_WIDTH


@kernel(lanes=True, grain=512)
def _find_live(work: Work, alpha: Floats, height: int, width: int, live: Bytes) -> None:
    top, left = _corner(work.item, width)
    layer_top, end = top - top % height, min(left + TILE_WIDTH + 1, width)
    for row in range(max(top - 1, layer_top), min(top + TILE_HEIGHT + 1, layer_top + height)):
        for column in range(max(left - 1, 0) + work.lane, end, WIDTH):
            shortfall = LEAST_ALPHA - load(alpha, row * width + column, end - column)
            if any_nonzero(where_positive(shortfall, broadcast(0.0), broadcast(1.0))):
                live[work.item] = 1
                return


@kernel(lanes=True, grain=512)
def _smooth(
    work: Work,
    planes: Floats,
    live: Bytes,
    gradient: Floats,
    height: int,
    width: int,
    weight: float,
    knee: float,
    l1: float,
) -> None:
    if not live[work.item]:
        return
    top, left = _corner(work.item, width)
    layer_top = top - top % height
    for row in range(max(top, layer_top + 1), min(top + TILE_HEIGHT, layer_top + height - 1)):
        start = row * width + left
        for at in range(start + work.lane, start + TILE_WIDTH, WIDTH):
            value, pull = load(planes, at, WIDTH), broadcast(0.0)
            for neighbour in (at - 1, at + 1, at - width, at + width):
                pull += _between(value - load(planes, neighbour, WIDTH), -knee, knee)
            store(gradient, at, WIDTH, load(gradient, at, WIDTH) + pull * (weight / knee) + l1)


@kernel(lanes=True, grain=512)
def _update(
    work: Work,
    planes: Floats,
    live: Bytes,
    gradient: Floats,
    squares: Floats,
    height: int,
    width: int,
    rate: float,
    momentum: float,
    forgetting: float,
    eps: float,
    is_alpha: bool,
) -> None:
    if not live[work.item]:
        return
    top, left = _corner(work.item, width)
    for column in range(left + work.lane, left + TILE_WIDTH, WIDTH):
        start, own, total = top * width + column, top // TILE_HEIGHT * width + column, broadcast(0.0)
        for at in range(start, start + TILE_HEIGHT * width, width):
            total += load(gradient, at, WIDTH) * load(gradient, at, WIDTH)
        # The tiny terms keep gradient and squares out of the denormal range, where arithmetic is many times slower.
        square = (1.0 - forgetting) * load(squares, own, WIDTH) + forgetting / f32(TILE_HEIGHT) * total + 1e-30
        store(squares, own, WIDTH, square)
        rates = rate / (root(square) + eps)
        for at in range(start, start + TILE_HEIGHT * width, width):
            grad, value = load(gradient, at, WIDTH), load(planes, at, WIDTH)
            step = _between(rates * grad, -_LONGEST_STEP, _LONGEST_STEP)
            if is_alpha:
                store(planes, at, WIDTH, _between(_stepped_alpha(value, step), FAINTEST, DENSEST))
            else:
                store(planes, at, WIDTH, _between(value - step, 0.0, 1.0))
            store(gradient, at, WIDTH, momentum * grad + 1e-15)
