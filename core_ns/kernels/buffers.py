"""Memory for large tensors. On a CPU NumPy allocates it, as it asks for huge pages, which spare most TLB misses."""

import math
import weakref
from collections import defaultdict, deque

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE_BYTES = 64
Loan = tuple[np.ndarray, weakref.ref]
"""A block, and the array through which a tensor holds it."""
_lent: defaultdict[int, deque[Loan]] = defaultdict(deque)


def _aligned_array(count: int) -> np.ndarray:
    memory = np.zeros(count + _CACHE_LINE_BYTES, np.float32)
    skipped = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return memory[skipped : skipped + count]


def aligned_zeros(shape: torch.Size, device: torch.device) -> Tensor:
    """Float32 zeros that start on a cache line, for tensors that kernels read at random."""
    if device.type != "cpu":
        return torch.zeros(shape, device=device)
    return torch.from_numpy(_aligned_array(shape.numel()).reshape(shape))


def aligned_copy(values: Tensor, device: torch.device | None = None) -> Tensor:
    """A float32 copy of `values` that starts on a cache line."""
    return aligned_zeros(values.shape, device or values.device).copy_(values)


def starts_from_counts(counts: Tensor) -> Tensor:
    """Where each of N runs of these lengths starts, and then where the last one ends [N + 1]."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def scratch(device: torch.device, *shape: int) -> Tensor:
    """Like `torch.empty`, but the memory is used again once the tensor is gone.

    PyTorch does this on CUDA. On a CPU it returns large blocks to the system, and faulting their pages in again
    takes longer than the kernel that fills them.
    """
    if device.type != "cpu":
        return torch.empty(shape, device=device)
    count = math.prod(shape)
    room = 4 ** -(-count.bit_length() // 2)  # few sizes, so that few blocks lie idle; untouched pages cost nothing
    block = _take_idle(_lent[room])
    block = _aligned_array(room) if block is None else block
    view = block[:count].reshape(shape)
    # Not a finalizer: the viewer's interrupts would land inside it.
    _lent[room].append((block, weakref.ref(view)))
    return torch.from_numpy(view)


def _take_idle(loans: deque[Loan]) -> np.ndarray | None:
    for _ in range(len(loans)):
        block, borrower = loans.popleft()
        if borrower() is None:
            return block
        loans.append((block, borrower))
    return None
