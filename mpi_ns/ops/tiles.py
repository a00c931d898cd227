"""Finds the tiles that are in use, and smooths and updates only those.

`live` is uint8 [layers, H / 8, W / 16].
"""

from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from core_ns.kernels.language import (
    WIDTH,
    Bytes,
    Floats,
    Ints,
    Lanes,
    Work,
    any_nonzero,
    broadcast,
    f32,
    inline,
    load,
    prefetch,
    root,
    store,
    where_positive,
)
from core_ns.kernels.launch import has_kernels, kernel
from mpi_ns.ops.gradients import Gradient, by_tiles
from mpi_ns.ops.planes import groups_of
from mpi_ns.ops.rules import LEAST_ALPHA, TILE_HEIGHT, TILE_WIDTH

FAINTEST, DENSEST = 0.002, 0.99
"""A fitted alpha stays between these, where it can still change and still has a gradient."""
_LONGEST_STEP = 1.5
_AHEAD = 2 * TILE_WIDTH
_CACHED_TEXELS = 2**19
"""A CPU smooths and updates about so many at a time, so that the second pass finds them in its cache."""


@dataclass(frozen=True)
class Smoothing:
    """Huber's loss between neighbours, whose gradient reaches `weight` at a difference of `knee`, plus an `l1` loss.

    The end of one row counts as beside the start of the next. A layer's first and last rows have nothing beside them.
    """

    weight: float
    knee: float
    l1: float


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


def smooth_and_update(planes: Tensor, gradient: Gradient, squares: Tensor, smoothing: Smoothing, rule: Update) -> None:
    """Adds the gradient of `smoothing`, and takes a step of `rule`, on the gradient's tiles of `planes` [L, C, H, W].

    Each column of a tile shares one of the `squares` [tiles, C, 16].
    """
    if not has_kernels(planes):
        return _smooth_and_update_by_definition(planes, gradient, squares, smoothing, rule)
    layers, channels = planes.shape[:2]
    count, ends = len(gradient.tiles), [len(gradient.tiles)]
    if planes.is_cpu:  # in whole layers, since a tile's neighbours must not have moved when it is smoothed
        step = max(_CACHED_TEXELS * layers // max(count * channels * TILE_HEIGHT * TILE_WIDTH, 1), 1)
        limits = torch.arange(step, layers + step, step) * gradient.starts[0].numel()
        ends = torch.searchsorted(gradient.tiles, limits).tolist()
    shared, terms, steps = (planes, *planes.shape[1:], *gradient.arguments), astuple(smoothing), astuple(rule)
    for first, end in pairwise([0, *ends]):
        tiles = gradient.tiles[first:end]
        _smooth(len(tiles), tiles, *shared, *terms)
        _update(len(tiles), tiles, *shared, squares[first:end], *steps)


def _smooth_and_update_by_definition(
    planes: Tensor, gradient: Gradient, squares: Tensor, smoothing: Smoothing, rule: Update
) -> None:
    texels, rows = planes.flatten(2), torch.cat([planes[:, :, :1], planes, planes[:, :, -1:]], 2)

    def pull(neighbours: Tensor) -> Tensor:
        return (planes - neighbours.reshape(planes.shape)).div_(smoothing.knee).clamp_(-1, 1)

    pulls = pull(texels.roll(1, 2)) + pull(texels.roll(-1, 2))
    pulls[:, :, [0, -1]] = 0
    pulls += pull(rows[:, :, :-2]) + pull(rows[:, :, 2:])
    indices, values = gradient.indices(planes.shape[1]), gradient.kept(planes)
    grads = gradient.values[indices] + smoothing.weight * gradient.kept(pulls) + smoothing.l1
    squares.lerp_(grads.square().mean(2), rule.forgetting)
    steps = (rule.rate / (squares[:, :, None].sqrt() + rule.eps) * grads).clamp(-_LONGEST_STEP, _LONGEST_STEP)
    moved = _stepped_alpha(values, steps).clamp(FAINTEST, DENSEST) if rule.is_alpha else (values - steps).clamp(0, 1)
    by_tiles(planes).movedim(1, 3)[torch.unravel_index(gradient.tiles, gradient.starts.shape)] = moved
    gradient.values[indices] = rule.momentum * grads


@inline
def _stepped_alpha(alpha: Any, step: Any) -> Any:
    """sigmoid(logit(alpha) - step), with a ratio in place of the exponential. For lanes or tensors."""
    probabilities = alpha * (2.0 - step)
    return probabilities / (probabilities + (1.0 - alpha) * (2.0 + step))


@inline
def _between(value: Lanes, lowest: float, highest: float) -> Lanes:
    return where_positive(lowest - value, broadcast(lowest), where_positive(value - highest, broadcast(highest), value))


@inline
def _within(value: Lanes, limit: float) -> Lanes:
    return _between(value, -limit, limit)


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


@inline
def _first_texel(tile: int, channels: int, height: int, width: int) -> tuple[int, int]:
    """Where a tile starts in planes [L, C, H, W], and its first row in its layer."""
    top, left = _corner(tile, width)
    layer = top // height
    return (top + layer * (channels - 1) * height) * width + left, top - layer * height


@kernel(lanes=True, grain=64)
def _smooth(
    work: Work,
    tiles: Ints,
    planes: Floats,
    channels: int,
    height: int,
    width: int,
    gradient: Floats,
    starts: Ints,
    row_stride: int,
    channel_stride: int,
    weight: float,
    knee: float,
    l1: float,
) -> None:
    (first, top), stiffness = _first_texel(tiles[work.item], channels, height, width), weight / knee
    for channel in range(channels):
        for row in range(TILE_HEIGHT):
            above, below = width if top + row > 0 else 0, width if top + row < height - 1 else 0
            beside, start = int(above == below), first + (channel * height + row) * width
            own = starts[tiles[work.item]] + channel * channel_stride + row * row_stride
            prefetch(planes, start + _AHEAD)
            prefetch(gradient, own + _AHEAD)
            for column in range(work.lane, TILE_WIDTH, WIDTH):
                at = start + column
                value = load(planes, at, WIDTH)
                pull = _within(value - load(planes, at - beside, WIDTH), knee)
                pull += _within(value - load(planes, at + beside, WIDTH), knee)
                pull += _within(value - load(planes, at - above, WIDTH), knee)
                pull += _within(value - load(planes, at + below, WIDTH), knee)
                store(gradient, own + column, WIDTH, load(gradient, own + column, WIDTH) + pull * stiffness + l1)


@kernel(lanes=True, grain=64)
def _update(
    work: Work,
    tiles: Ints,
    planes: Floats,
    channels: int,
    height: int,
    width: int,
    gradient: Floats,
    starts: Ints,
    row_stride: int,
    channel_stride: int,
    squares: Floats,
    rate: float,
    momentum: float,
    forgetting: float,
    eps: float,
    is_alpha: bool,
) -> None:
    first = _first_texel(tiles[work.item], channels, height, width)[0]
    for channel in range(channels):
        for column in range(work.lane, TILE_WIDTH, WIDTH):
            start, own = (
                first + channel * height * width + column,
                starts[tiles[work.item]] + channel * channel_stride + column,
            )
            shared, total = (work.item * channels + channel) * TILE_WIDTH + column, broadcast(0.0)
            for row in range(TILE_HEIGHT):
                grad = load(gradient, own + row * row_stride, WIDTH)
                total += grad * grad
            # The tiny terms keep gradient and squares out of the denormal range, where arithmetic is many times slower.
            square = (1.0 - forgetting) * load(squares, shared, WIDTH) + forgetting / f32(TILE_HEIGHT) * total + 1e-30
            store(squares, shared, WIDTH, square)
            rates = rate / (root(square) + eps)
            for row in range(TILE_HEIGHT):
                at, grad = start + row * width, load(gradient, own + row * row_stride, WIDTH)
                value, step = load(planes, at, WIDTH), _within(rates * grad, _LONGEST_STEP)
                if is_alpha:
                    store(planes, at, WIDTH, _between(_stepped_alpha(value, step), FAINTEST, DENSEST))
                else:
                    store(planes, at, WIDTH, _between(value - step, 0.0, 1.0))
                store(gradient, own + row * row_stride, WIDTH, momentum * grad + 1e-15)
