"""How much work a device is given at once."""

import torch

from core_ns.kernels.launch import backend_for

_CPU_SAMPLES, _CPU_RAYS = 2**15, 2**14
_SAMPLES_PER_MULTIPROCESSOR = 2048
_BYTES_PER_RAY = 2**15
"""Of a GPU's memory. A ray through haze takes about a quarter of this."""
_MOST_RAYS = 2**20


def samples_per_batch(device: torch.device) -> int:
    """Enough that a GPU works for longer than Python takes to give it the step. It is a power of two."""
    if backend_for(device) != "cuda":
        return _CPU_SAMPLES
    wanted = _SAMPLES_PER_MULTIPROCESSOR * torch.cuda.get_device_properties(device).multi_processor_count
    return max(1 << wanted.bit_length() - 1, _CPU_SAMPLES)


def rays_per_chunk(device: torch.device) -> int:
    """Each chunk of a picture waits for the GPU, so there should be few."""
    if backend_for(device) != "cuda":
        return _CPU_RAYS
    return min(torch.cuda.get_device_properties(device).total_memory // _BYTES_PER_RAY, _MOST_RAYS)
