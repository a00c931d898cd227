"""One pass that updates the touched rows of a tensor with Adam, and clears their gradient."""

import torch
from torch import Tensor

from core_ns.kernels.language import WIDTH, Floats, Work, any_nonzero, broadcast, load, prefetch, root, store
from core_ns.kernels.launch import has_kernels, kernel

_LOOK_AHEAD = 24


@torch.no_grad()
def sparse_adam(
    values: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, rate: float, betas: tuple[float, float], eps: float
) -> None:
    """Adam without bias correction on tensors [rows, width]. Values whose gradient is zero keep their moments.

    With a first beta of 0, `mean` is not touched and may be empty.
    """
    if has_kernels(values):
        _update(len(values), values, gradient, mean, square, *values.shape, rate, *betas, eps)
        return
    is_touched = gradient != 0
    mean = mean.lerp_(gradient, is_touched * (1 - betas[0])) if betas[0] else gradient
    square.lerp_(gradient.square(), is_touched * (1 - betas[1]))
    values -= is_touched * rate * mean / (square.sqrt() + eps)
    gradient.zero_()


@kernel(lanes=True, grain=1024)
def _update(
    work: Work,
    values: Floats,
    gradient: Floats,
    means: Floats,
    squares: Floats,
    rows: int,
    width: int,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    coming = min(work.item + _LOOK_AHEAD, rows - 1) * width
    if gradient[coming] != 0.0:
        for offset in range(coming, coming + width, 16):
            prefetch(values, offset)
            prefetch(squares, offset)
    for channel in range(work.lane, width, WIDTH):
        at, count = work.item * width + channel, width - channel
        grad = load(gradient, at, count)
        if any_nonzero(grad):
            mean = grad
            if beta1 > 0.0:
                mean = beta1 * load(means, at, count) + (1.0 - beta1) * grad
                store(means, at, count, mean)
            # The floor keeps the square out of the denormal range, where arithmetic is many times slower.
            square = beta2 * load(squares, at, count) + (1.0 - beta2) * grad * grad + 1e-36
            store(values, at, count, load(values, at, count) - rate * mean / (root(square) + eps))
            store(squares, at, count, square)
            store(gradient, at, count, broadcast(0.0))
