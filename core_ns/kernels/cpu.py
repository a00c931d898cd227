"""Runs kernel bodies on CPU threads."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numba
import torch
from numba import prange, types

from core_ns.kernels import simd
from core_ns.kernels.binding import Binder, fingerprint, numba_types, with_globals
from core_ns.kernels.cache import compile_cached
from core_ns.kernels.language import Work

# The flags that assume finite numbers stay off: bodies rely on comparisons to keep NaN out of indices.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp", "nsz", "afn"}}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_binder = Binder(numba.njit(forceinline=True, **_INTERNAL), simd.PRIMITIVES, WIDTH=simd.WIDTH, THREADS=1)

# Numba's fallback thread pool aborts the process when two threads enter it, as the viewer's and the trainer's can.
_pool_lock = threading.Lock()

# Starting Numba's pool resets the OpenMP thread count, which it shares with PyTorch.
_torch_threads = torch.get_num_threads()
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The TBB threading layer")  # Open3D brings an old TBB, and any other pool will do
    numba.get_num_threads()
torch.set_num_threads(_torch_threads)

# Each kernel gets copies of the next two functions, in which these names are its own.
_body: Any = None
_part: Any = None
_as_pointers: Any = None


def _run_part(part: int, parts: int, items: int, grain: int, *arguments: Any) -> None:
    pointers = _as_pointers(arguments)
    first, stride, length = (part * grain, parts * grain, grain) if grain else (0, items, items)
    for start in range(first, items, stride):
        for item in range(start, min(start + length, items)):
            _body(Work(item, 0, part, parts), *pointers)


def _run(parts: int, items: int, grain: int, *arguments: Any) -> None:
    for part in prange(parts):
        _part(numba.int64(part), parts, items, grain, *arguments)


class CpuKernel:
    """A body compiled for this processor, or read from the cache on disk."""

    def __init__(self, body: Callable[..., None], grain: int) -> None:
        self._grain = grain
        name = fingerprint(body)
        own = {"_body": _binder.bind(body), "_as_pointers": simd.pointer_cast(numba_types(body, types, types.CPointer))}
        part = numba.njit(**_INTERNAL)(with_globals(_run_part, f"part_{name}", **own))
        run = with_globals(_run, name, _part=part)
        arguments = numba_types(body, types, lambda element: types.int64)  # an address, as an array is slow to pass
        signature = (numba.int64,) * 3 + (types.StarArgTuple.from_types(arguments),)
        self._run = compile_cached(
            run, lambda cache: numba.njit([signature], parallel=True, nogil=True, cache=cache, **_OPTIONS)(run)
        )
        self._entry = self._run.get_overload(signature)

    def __call__(self, items: int, arguments: Sequence[Any]) -> None:
        parts = torch.get_num_threads()
        flat = tuple([value.data_ptr() if isinstance(value, torch.Tensor) else value for value in arguments])
        with _pool_lock:
            numba.set_num_threads(min(parts, numba.config.NUMBA_NUM_THREADS))
            self._entry(parts, items, self._grain, flat)
