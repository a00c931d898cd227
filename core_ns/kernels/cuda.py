"""Compiles kernel bodies for CUDA, or runs them under Numba's simulator. Every use of numba-cuda is in this file."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import config, cuda, types

from core_ns.kernels import language
from core_ns.kernels.binding import Binder, as_numba_value, calls, fingerprint, numba_types, with_globals
from core_ns.kernels.cache import cached_bytes
from core_ns.kernels.language import Floats, Lanes, Work

_SIMULATED_BLOCK_THREADS = 4

# numba-cuda 0.30 looks this up when it first compiles, and NumPy 2.5 has dropped it.
vars(np).setdefault("row_stack", np.vstack)

# Each kernel gets copies of the next functions, in which these names are its own.
_body: Any = None
_threads_per_item = 1


def _run(items: int, arguments: tuple[Any, ...]) -> None:
    thread = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
    item = thread // _threads_per_item
    if item < items:
        _body(Work(item, thread & (_threads_per_item - 1), 0, 1), *arguments)


def _total(value: Lanes) -> float:
    """A butterfly, which leaves the same bits in every thread, so that they go on to take the same branches."""
    sharing = ((1 << _threads_per_item) - 1) << (cuda.laneid & -_threads_per_item)
    for distance in (1, 2, 4, 8, 16):
        if distance < _threads_per_item:
            value += cuda.shfl_xor_sync(np.uint32(sharing), value, distance)
    return value


def _add(array: Floats, start: int, count: int, value: Lanes) -> None:
    _atomic_add(array, start, value)


def _add_one(array: Floats, index: int, value: Lanes) -> None:
    _atomic_add(array, index, value)


def _add_through_pointer(_: Any, array: Any, index: Any, value: Any) -> Any:
    """numba-cuda's own atomics take only arrays."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        address = builder.ptrtoint(builder.gep(arguments[0], [arguments[1]]), ir.IntType(64))
        signature = ir.FunctionType(ir.VoidType(), [address.type, ir.FloatType()])
        builder.asm(signature, "red.global.add.f32 [$0], $1;", "l,f", [address, arguments[2]], side_effect=True)

    return types.void(array, types.int64, types.float32), generate


if config.ENABLE_CUDASIM:
    from numba.cuda.simulator.kernelapi import FakeCUDAAtomic

    _atomic_add = FakeCUDAAtomic().add
else:
    from numba.cuda.extending import intrinsic

    _atomic_add = intrinsic(_add_through_pointer)


@functools.cache
def _binder(threads_per_item: int) -> Binder:
    # The simulator runs plain Python, and its wrapper around each call would only make that slower.
    jit = (lambda function: function) if config.ENABLE_CUDASIM else cuda.jit(device=True)
    own = {language.add: _add, language.add_one: _add_one, language.add_total: _add_one}
    own |= {language.total: _total} if threads_per_item > 1 else {}
    primitives = {word: jit(with_globals(each, _threads_per_item=threads_per_item)) for word, each in own.items()}
    return Binder(jit, primitives, WIDTH=threads_per_item, THREADS=threads_per_item)


def _entry(body: Callable[..., None], threads_per_item: int, capability: tuple[int, int]) -> Any:
    name = f"cuda_{fingerprint(body)}_{threads_per_item}_sm{capability[0]}{capability[1]}"
    return with_globals(_run, name, _body=_binder(threads_per_item).bind(body), _threads_per_item=threads_per_item)


def compile_ptx(body: Callable[..., None], threads_per_item: int, capability: tuple[int, int]) -> str:
    """The PTX for a GPU of this compute capability. Its entry has the body's name, and takes bare pointers."""
    arguments = numba_types(body, types, types.CPointer)
    signature = types.void(types.int64, types.Tuple(arguments))
    ptx = cuda.compile_ptx(_entry(body, threads_per_item, capability), signature, cc=capability)[0]
    (mangled,) = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(mangled, body.__name__)


def link_cubin(ptx: str, capability: tuple[int, int]) -> bytes:
    """Machine code, which a driver loads even if it is older than the compiler."""
    from cuda.bindings import nvjitlink

    linker = nvjitlink.create(1, [f"-arch=sm_{capability[0]}{capability[1]}"])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source := ptx.encode(), len(source), "kernel")
        nvjitlink.complete(linker)
        nvjitlink.get_linked_cubin(linker, cubin := bytearray(nvjitlink.get_linked_cubin_size(linker)))
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)


def cuda_kernel(body: Callable[..., None], threads_per_item: int) -> Callable[[int, Sequence[Any]], None]:
    """A body compiled for the current GPU, or read from the cache on disk."""
    if config.ENABLE_CUDASIM:
        return _simulated(body, 1 if calls(body, language.total) else threads_per_item)  # it has no shuffles
    from core_ns.kernels.driver import LoadedKernel

    capability = torch.cuda.get_device_capability()
    cubin = cached_bytes(
        _entry(body, threads_per_item, capability),
        lambda: link_cubin(compile_ptx(body, threads_per_item, capability), capability),
    )
    return LoadedKernel(cubin, body, threads_per_item)


def _simulated(body: Callable[..., None], threads_per_item: int) -> Callable[[int, Sequence[Any]], None]:
    run = cuda.jit(_entry(body, threads_per_item, (0, 0)))

    def launch(items: int, arguments: Sequence[Any]) -> None:
        blocks = -(-items * threads_per_item // _SIMULATED_BLOCK_THREADS)
        run[blocks, _SIMULATED_BLOCK_THREADS](items, tuple(map(as_numba_value, arguments)))

    return launch
