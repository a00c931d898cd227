"""Kernels, and the choice of what runs them. Numba is imported only when a kernel is first needed."""

import contextlib
import functools
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any, ClassVar, Literal

import torch

from core_ns.kernels.binding import ELEMENT_TYPES, argument_kinds
from core_ns.kernels.language import Floats, Work

Backend = Literal["cpu", "cuda", "torch"]

_CUDA_LANES = 16
_DTYPES = {kind: getattr(torch, name) for kind, name in ELEMENT_TYPES.items()}
_forced_backend: Backend | None = None
_compile_failure: str | None = None


class Kernel:
    """A body that can be launched on any backend, as `kernel(items, *arguments)`."""

    every: ClassVar[list["Kernel"]] = []

    def __init__(self, body: Callable[..., None], lanes: bool, grain: int, cpu_only: bool) -> None:
        self.body = body
        self.cuda_threads = _CUDA_LANES if lanes else 1
        self.cpu_only = cpu_only
        self._grain = grain
        self._kinds = argument_kinds(body)
        self._compiled: dict[Backend, Any] = {}
        Kernel.every.append(self)

    def compiled(self, backend: Backend) -> Any:
        """The kernel as a backend runs it."""
        if backend not in self._compiled:
            if backend == "cpu":
                from core_ns.kernels.cpu import CpuKernel

                self._compiled[backend] = CpuKernel(self.body, self._grain)
            else:
                from core_ns.kernels.cuda import cuda_kernel

                self._compiled[backend] = cuda_kernel(self.body, self.cuda_threads)
        return self._compiled[backend]

    def __call__(self, items: int, *arguments: Any) -> None:
        if items:
            device = next(value.device for value in arguments if isinstance(value, torch.Tensor))
            checked = [_check(value, kind, device) for value, kind in zip(arguments, self._kinds, strict=True)]
            # The viewer interrupts a render by raising from a tracer, even on a line that would release a lock.
            tracer = sys.gettrace()
            sys.settrace(None)
            try:
                self.compiled(backend_for(device))(items, checked)
            finally:
                sys.settrace(tracer)


def _check(value: Any, kind: Any, device: torch.device) -> Any:
    if kind not in ELEMENT_TYPES:
        return kind(value)
    # Bodies read raw memory, so a tensor of another type, order or device would be misread without any error.
    if value.dtype != _DTYPES[kind] or not value.is_contiguous() or value.device != device:
        wanted, given = f"{ELEMENT_TYPES[kind]} tensor on {device}", f"{value.dtype} one on {value.device}"
        raise TypeError(f"a kernel needs a contiguous {wanted}, not this {given}")
    return value


def kernel(*, lanes: bool = False, grain: int = 64, cpu_only: bool = False) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a kernel from a body whose arguments are annotated with the types of `core_ns.kernels.language`.

    Args:
        lanes: Whether several CUDA threads share an item. Otherwise it has one.
        grain: CPU threads take turns of this many items. With 0 every thread sees every item, and writes only what
            it owns, which is how a scatter avoids races.
        cpu_only: The op runs its PyTorch definition on CUDA, where a library does the job better.
    """
    return lambda body: Kernel(body, lanes, grain, cpu_only)


def _probe(work: Work, flag: Floats) -> None:
    flag[work.item] = 1.0


@functools.cache
def _cuda_failure() -> str | None:
    """Why CUDA kernels cannot run here, or None if they can."""
    flag = torch.zeros(1, device="cuda")  # if even this fails, numba-cuda is not to blame
    try:
        from core_ns.kernels.cuda import cuda_kernel

        cuda_kernel(_probe, 1)(1, [flag])
        return None if flag.item() else "a test kernel did not run"
    except Exception as error:  # numba-cuda reports a missing or mismatched toolkit with many kinds of exception
        return _first_line(error)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def backend_for(device: torch.device) -> Backend:
    """What runs the ops on a device. "torch" stands for their PyTorch definitions."""
    if _forced_backend is not None:
        return _forced_backend
    if device.type == "cuda":
        return "torch" if _compile_failure or _cuda_failure() else "cuda"
    return "cpu" if device.type == "cpu" else "torch"


def has_kernels(tensor: torch.Tensor) -> bool:
    """Whether an op on this tensor runs fused."""
    return backend_for(tensor.device) != "torch"


def count_parts(device: torch.device) -> int:
    """`Work.parts` of a launch on this device, for sizing the buffers that each part keeps for itself."""
    return torch.get_num_threads() if backend_for(device) == "cpu" else 1


@contextlib.contextmanager
def force_backend(backend: Backend) -> Iterator[None]:
    """Runs the ops on one backend whatever the device, to compare backends."""
    global _forced_backend
    previous, _forced_backend = _forced_backend, backend
    try:
        yield
    finally:
        _forced_backend = previous


def compile_kernels(
    device: torch.device, packages: Container[str] | None = None, say: Callable[[str], None] = print
) -> None:
    """Compiles the imported kernels of these packages now. A compilation would not survive the viewer's interrupts."""
    global _compile_failure
    if (backend := backend_for(device)) == "torch":
        return
    from core_ns.kernels.notice import announcing_compilation

    try:
        with announcing_compilation(say):
            for each in Kernel.every:
                is_wanted = packages is None or each.body.__module__.partition(".")[0] in packages
                if is_wanted and (backend == "cpu" or not each.cpu_only):
                    each.compiled(backend)
    except Exception as error:
        if backend == "cpu":
            raise
        _compile_failure = _first_line(error)
        say(f"Going on with {describe_backend(device)}")


def describe_backend(device: torch.device) -> str:
    """A few words on what runs the ops, with the way to the fast path where it is missing."""
    backend = backend_for(device)
    if backend == "cpu":
        return "Numba CPU kernels"
    if backend == "cuda":
        return "Numba CUDA kernels"
    cause = _compile_failure or _cuda_failure()
    return f"plain PyTorch, which is slow ({cause}); for the fast path: {install_advice(torch.version.cuda or '13.0')}"


def install_advice(cuda_version: str) -> str:
    """Adds numba-cuda to a PyTorch built for this CUDA, whose linker cannot read a newer compiler's code."""
    major = cuda_version.partition(".")[0]
    return f'pip install "numba-cuda[cu{major}]" "cuda-toolkit=={cuda_version}.*"'
