"""One pass that updates the touched rows of a tensor with Adam, and clears their gradient."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from core_ns.kernels.language import (
    WIDTH,
    Floats,
    Work,
    any_nonzero,
    broadcast,
    f32,
    inline,
    load,
    store,
    total,
)
from core_ns.kernels.launch import has_kernels, kernel


@torch.no_grad()
def sparse_adam(
    values: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, rate: float, betas: tuple[float, float], eps: float
) -> None:
    """Adam without bias correction on tensors [rows, width]. Rows whose gradient is zero keep their moments.

    A row has one second moment, the mean over its values, so `square` is [rows]. That learns as well, and a step is
    bound by the memory that it reads. With a first beta of 0, `mean` is not touched and may be empty.
    """
    if has_kernels(values):
        _update(len(values), values, gradient, mean, square, values.shape[1], rate, *betas, eps)
        return
    fresh = gradient.square().mean(1)
    is_touched = (fresh != 0)[:, None]
    mean = mean.lerp_(gradient, is_touched * (1 - betas[0])) if betas[0] else gradient
    square.lerp_(fresh, is_touched[:, 0] * (1 - betas[1]))
    values -= is_touched * rate * mean / (square.sqrt() + eps)[:, None]
    gradient.zero_()


class Adam(NamedTuple):
    means: Floats
    squares: Floats
    rate: float
    beta1: float
    beta2: float
    eps: float


@inline
def update_row(values: Floats, width: int, row: int, lane: int, adam: Adam, gradient: Floats, start: int) -> None:
    """Takes a step with the row's gradient, which lies from `start` on, and clears that."""
    means, squares, rate, beta1, beta2, eps = adam
    summed, square = broadcast(0.0), squares[row]
    for channel in range(lane, width, WIDTH):
        grad = load(gradient, start + channel, width - channel)
        summed += grad * grad
    fresh = total(summed) / f32(width)
    if fresh == 0.0:
        for channel in range(lane, width, WIDTH):
            if any_nonzero(load(gradient, start + channel, width - channel)):  # too small to be squared
                store(gradient, start + channel, width - channel, broadcast(0.0))
        return
    # The floor keeps the square out of the denormal range, where arithmetic is many times slower.
    square = beta2 * square + (1.0 - beta2) * fresh + 1e-36
    if lane == 0:
        squares[row] = square
    scale = rate / (math.sqrt(square) + eps)
    for channel in range(lane, width, WIDTH):
        at, count = row * width + channel, width - channel
        mean = load(gradient, start + channel, count)
        if beta1 > 0.0:
            mean = beta1 * load(means, at, count) + (1.0 - beta1) * mean
            store(means, at, count, mean)
        store(values, at, count, load(values, at, count) - scale * mean)
        store(gradient, start + channel, count, broadcast(0.0))


@kernel(lanes=True, grain=64)
def _update(
    work: Work,
    values: Floats,
    gradient: Floats,
    means: Floats,
    squares: Floats,
    width: int,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    adam = Adam(means, squares, rate, beta1, beta2, eps)
    update_row(values, width, work.item, work.lane, adam, gradient, work.item * width)
