"""One pass that updates the touched rows of a tensor with Adam, and clears their gradient."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from core_ns.kernels.language import (
    WIDTH,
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
    total,
)
from core_ns.kernels.launch import has_kernels, kernel

_LEAST_SQUARE = 1e-36
"""Keeps a square out of the denormal range, where arithmetic is many times slower."""


@torch.no_grad()
def sparse_adam(
    values: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, rate: float, betas: tuple[float, float], eps: float
) -> None:
    """Adam without bias correction on tensors [rows, width]. Rows whose gradient is zero keep their moments.

    `square` is [rows, width], or [rows] for one second moment a row, the mean over its values. That leaves less memory
    to read. With a first beta of 0, `mean` is not touched and may be empty.
    """
    is_shared = square.ndim == 1
    if has_kernels(values):
        update = _update if is_shared else _update_each_value
        update(len(values), values, gradient, mean, square, values.shape[1], rate, *betas, eps)
        return
    fresh = gradient.square().mean(1, keepdim=True) if is_shared else gradient.square()
    is_touched, square = fresh != 0, square.view_as(fresh)
    mean = mean.lerp_(gradient, is_touched * (1 - betas[0])) if betas[0] else gradient
    square.lerp_(fresh, is_touched * (1 - betas[1]))
    values -= is_touched * rate * mean / (square.sqrt() + eps)
    gradient.zero_()


class Adam(NamedTuple):
    means: Floats
    squares: Floats
    rate: float
    beta1: float
    beta2: float
    eps: float


@inline
def _move(values: Floats, at: int, count: int, grad: Lanes, scale: Lanes, adam: Adam) -> None:
    if adam.beta1 > 0.0:
        grad = adam.beta1 * load(adam.means, at, count) + (1.0 - adam.beta1) * grad
        store(adam.means, at, count, grad)
    store(values, at, count, load(values, at, count) - scale * grad)


@inline
def update_row(values: Floats, width: int, row: int, lane: int, adam: Adam, gradient: Floats, start: int) -> None:
    """Takes a step with the row's gradient, which lies from `start` on, and clears that."""
    _, squares, rate, _, beta2, eps = adam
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
    square = beta2 * square + (1.0 - beta2) * fresh + _LEAST_SQUARE
    if lane == 0:
        squares[row] = square
    scale = rate / (math.sqrt(square) + eps)
    for channel in range(lane, width, WIDTH):
        count = width - channel
        _move(values, row * width + channel, count, load(gradient, start + channel, count), broadcast(scale), adam)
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


@kernel(lanes=True, grain=64)
def _update_each_value(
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
    for channel in range(work.lane, width, WIDTH):
        at, count = work.item * width + channel, width - channel
        grad = load(gradient, at, count)
        if any_nonzero(grad):
            square = beta2 * load(squares, at, count) + (1.0 - beta2) * grad * grad + _LEAST_SQUARE
            _move(values, at, count, grad, rate / (root(square) + eps), adam)
            store(squares, at, count, square)
            store(gradient, at, count, broadcast(0.0))
