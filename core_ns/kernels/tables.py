"""Memory for large tables that kernels read at random."""

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE_BYTES = 64


def as_table(values: Tensor, device: torch.device | None = None) -> Tensor:
    """A float32 copy of `values` in table memory."""
    return table_zeros(values.shape, device or values.device).copy_(values)


def table_zeros(shape: torch.Size, device: torch.device) -> Tensor:
    """Float32 zeros. On a CPU NumPy allocates them, as it asks for huge pages, which spare most TLB misses."""
    if device.type != "cpu":
        return torch.zeros(shape, device=device)
    memory = np.zeros(shape.numel() + _CACHE_LINE_BYTES, np.float32)
    skipped = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return torch.from_numpy(memory[skipped : skipped + shape.numel()].reshape(shape))
