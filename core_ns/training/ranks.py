"""Keeps the processes of a run on several devices in step. With one process, nothing here does anything.

Each draws its own rays. All hold the same parameters, because they start from those of rank 0, average their
gradients, and take every decision that depends on data from rank 0.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed


def is_shared() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if is_shared() else 0


def agreed[Value](find: Callable[[], Value]) -> Value:
    """What `find` returns on rank 0, which alone calls it. Tensors in it must be on the CPU."""
    if not is_shared():
        return find()
    box: list[Any] = [find() if rank() == 0 else None]
    distributed.broadcast_object_list(box, 0)
    return box[0]


def share(tensor: Tensor) -> None:
    """Gives every rank the values of rank 0."""
    if is_shared():
        distributed.broadcast(tensor, 0)


def highest(number: int, device: torch.device | str) -> int:
    """Over all ranks."""
    if not is_shared():
        return number
    distributed.all_reduce(numbers := torch.tensor(number, device=device), distributed.ReduceOp.MAX)
    return int(numbers)


def average_gradients(optimizer: torch.optim.Optimizer) -> None:
    """Our kernels write gradients in place, where DDP would not see them."""
    for group in optimizer.param_groups:
        for gradient in (parameter.grad for parameter in group["params"] if parameter.grad is not None):
            distributed.all_reduce(gradient)
            gradient /= distributed.get_world_size()
