"""Runs kernel bodies on CUDA. Every use of numba-cuda is in this file."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba import config, cuda, types

from core_ns.kernels import language
from core_ns.kernels.binding import Binder, fingerprint, numba_types, with_globals
from core_ns.kernels.cache import compile_cached
from core_ns.kernels.language import Floats, Lanes, Work

_BLOCK_THREADS = 4 if config.ENABLE_CUDASIM else 128

# Small batches are meant, and their size changes every step, so each would bring a warning of its own.
warnings.filterwarnings("ignore", message=".*Grid size .* will likely result in GPU under-utilization")

# Each kernel gets a copy of `_run`, in which these names are its own.
_body: Any = None
_threads_per_item = 1


def _run(items: int, arguments: tuple[Any, ...]) -> None:
    thread = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
    item = thread // _threads_per_item
    if item < items:
        _body(Work(item, thread % _threads_per_item, 0, 1), *arguments)


def _add(array: Floats, start: int, count: int, value: Lanes) -> None:
    cuda.atomic.add(array, start, value)


def _add_total(array: Floats, index: int, value: Lanes) -> None:
    cuda.atomic.add(array, index, value)


@functools.cache
def _binder(threads_per_item: int) -> Binder:
    jit = cuda.jit(device=True)
    atomics: dict[Any, Any] = dict.fromkeys((language.add_one, language.add_total), jit(with_globals(_add_total)))
    atomics[language.add] = jit(with_globals(_add))
    # The simulator runs plain Python, and its wrapper around each call would only make that slower.
    return Binder((lambda function: function) if config.ENABLE_CUDASIM else jit, threads_per_item, atomics)


def _entry(body: Callable[..., None], threads_per_item: int) -> tuple[Any, Any]:
    bound = _binder(threads_per_item).bind(body)
    function = with_globals(_run, f"cuda_{fingerprint(body)}", _body=bound, _threads_per_item=threads_per_item)
    return function, types.void(types.int64, types.Tuple(numba_types(body, types)))


def compile_ptx(body: Callable[..., None], threads_per_item: int, capability: tuple[int, int]) -> str:
    """The PTX that a GPU of this compute capability would run."""
    return cuda.compile_ptx(*_entry(body, threads_per_item), cc=capability)[0]


@functools.cache
def _stream(handle: int) -> Any:
    return cuda.external_stream(handle)


def _as_argument(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.numpy() if config.ENABLE_CUDASIM else cuda.as_cuda_array(value, sync=False)


class CudaKernel:
    """A body compiled for the current GPU, or read from the cache on disk."""

    def __init__(self, body: Callable[..., None], threads_per_item: int) -> None:
        self._threads_per_item = threads_per_item
        function, signature = _entry(body, threads_per_item)
        self._run = compile_cached(function, lambda cache: cuda.jit(signature, cache=cache)(function))

    def __call__(self, items: int, arguments: Sequence[Any]) -> None:
        blocks = -(-items * self._threads_per_item // _BLOCK_THREADS)
        stream = 0 if config.ENABLE_CUDASIM else _stream(torch.cuda.current_stream().cuda_stream)
        self._run[blocks, _BLOCK_THREADS, stream](items, tuple(_as_argument(value) for value in arguments))
