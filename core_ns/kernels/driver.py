"""Launches a cubin through the CUDA driver. Numba's own launcher spends more on each tensor than this does in all."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from cuda.bindings import driver

from core_ns.kernels.binding import ELEMENT_TYPES, argument_kinds

_BLOCK_THREADS = 128
_SLOT_BYTES = 8
_SCALAR_FORMATS = {float: "f4x", int: "q", bool: "?7x"}


def _checked(returned: tuple[Any, ...]) -> Any:
    """The value of a driver call, which comes after its status."""
    if returned[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


class LoadedKernel:
    """A body's kernel from its cubin, on the current GPU. It runs on PyTorch's current stream."""

    def __init__(self, cubin: bytes, body: Callable[..., None], threads_per_item: int) -> None:
        self._threads_per_item, self._device = threads_per_item, torch.cuda.current_device()
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(self._device))))
        _checked(driver.cuCtxSetCurrent(self._context))
        module = _checked(driver.cuModuleLoadData(cubin))
        self._function = _checked(driver.cuModuleGetFunction(module, body.__name__.encode()))

        kinds = [int, *argument_kinds(body)]
        self._layout = struct.Struct("=" + "".join("Q" if k in ELEMENT_TYPES else _SCALAR_FORMATS[k] for k in kinds))
        self._values = (ctypes.c_int64 * len(kinds))()
        first = ctypes.addressof(self._values)
        self._slots = (ctypes.c_void_p * len(kinds))(*range(first, first + self._layout.size, _SLOT_BYTES))
        self._lock = threading.Lock()

    def __call__(self, items: int, arguments: Sequence[Any]) -> None:
        if torch.cuda.current_device() != self._device:
            raise RuntimeError(f"this process has its kernels on GPU {self._device}, and can use no other")
        blocks = -(-items * self._threads_per_item // _BLOCK_THREADS)
        values = [value.data_ptr() if isinstance(value, torch.Tensor) else value for value in arguments]
        stream = torch._C._cuda_getCurrentRawStream(self._device)  # the public way builds an object each time
        with self._lock:
            self._layout.pack_into(self._values, 0, items, *values)
            driver.cuCtxSetCurrent(self._context)  # autograd's and the viewer's threads may have none yet
            shape, slots = (blocks, 1, 1, _BLOCK_THREADS, 1, 1), ctypes.addressof(self._slots)
            _checked(driver.cuLaunchKernel(self._function, *shape, 0, stream, slots, 0))
