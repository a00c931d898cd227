"""Turns a kernel body, and the functions that it calls, into one backend's compiled functions."""

import hashlib
import inspect
import numbers
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, get_type_hints

import numpy as np
import torch

from core_ns.kernels import language

ELEMENT_TYPES = {language.Floats: "float32", language.Ints: "int64", language.Bytes: "uint8"}
SCALAR_TYPES = {float: "float32", int: "int64", bool: "boolean"}
_COMPILER_FILES = {Path(__file__).with_stem(name) for name in ("binding", "cpu", "cuda", "language", "simd")}


def argument_kinds(body: Callable[..., None]) -> list[Any]:
    """The annotation of each argument that follows `work`."""
    hints = get_type_hints(body)
    return [hints[name] for name in list(inspect.signature(body).parameters)[1:]]


def numba_types(body: Callable[..., None], types: Any, tensor_of: Callable[[Any], Any]) -> tuple[Any, ...]:
    """The body's argument types, from a backend's `types` module and its type for a tensor of some element."""
    return tuple(
        tensor_of(getattr(types, ELEMENT_TYPES[kind])) if kind in ELEMENT_TYPES else getattr(types, SCALAR_TYPES[kind])
        for kind in argument_kinds(body)
    )


def as_numba_value(value: Any) -> Any:
    """An argument as a body takes it in plain Python: a tensor as a flat array, and a float in single precision."""
    if isinstance(value, torch.Tensor):
        return value.detach().numpy().reshape(-1)
    return np.float32(value) if type(value) is float else value


def _callees(function: Any) -> Iterator[tuple[str, Any]]:
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, FunctionType) and hasattr(value, "is_kernel_code"):
            yield name, value


def _with_callees(function: Any) -> set[Any]:
    return {function}.union(*(_with_callees(callee) for _, callee in _callees(function)))


def _constants(function: Any) -> Iterator[str]:
    """The global values that are compiled into a function, as text, whichever module they come from."""
    names = function.__code__.co_names
    modules = [value for name in names if isinstance(value := function.__globals__.get(name), ModuleType)]
    for scope in (function.__globals__, *map(vars, modules)):
        for name in names:
            value = scope.get(name)
            if isinstance(value, np.ndarray):
                yield f"{name} = {value.dtype} {value.tolist()}"
            elif isinstance(value, numbers.Number | np.generic | tuple):
                yield f"{name} = {value!r}"
            elif isinstance(value, type) and issubclass(value, tuple):
                yield f"{name} has {getattr(value, '_fields', ())}"


def calls(body: Callable[..., None], word: Any) -> bool:
    """Whether the body, or a function that it calls, uses this word of the language."""
    return word in _with_callees(body)


def fingerprint(body: Callable[..., None]) -> str:
    """A name that changes with any file or constant that the compiled body depends on. Numba watches only one file."""
    functions = _with_callees(body)
    files = {Path(function.__code__.co_filename) for function in functions} | _COMPILER_FILES
    constants = {f"{each.__name__}: {line}\n".encode() for each in functions for line in _constants(each)}
    digest = hashlib.sha256(b"".join(sorted([*(file.read_bytes() for file in files), *constants])))
    return f"{body.__name__}_{digest.hexdigest()[:12]}"


def _as_float32(constant: Any) -> Any:
    if isinstance(constant, tuple):
        return tuple(_as_float32(element) for element in constant)
    return np.float32(constant) if type(constant) is float else constant


def with_globals(function: Any, name: str | None = None, **replacements: Any) -> Any:
    """A copy of a function that sees other globals, and whose floats are float32.

    Unlike a closure's contents, globals are no part of Numba's cache key, which must be the same in every process.
    """
    code = function.__code__.replace(co_consts=_as_float32(function.__code__.co_consts))
    seen = {key: _as_float32(value) for key, value in function.__globals__.items()}
    copy = FunctionType(code, seen | replacements)
    copy.__name__ = copy.__qualname__ = name or function.__name__
    return copy


class Binder:
    """Compiles kernel code for one backend, each function once."""

    def __init__(self, jit: Callable[[Any], Any], primitives: dict[Any, Any], **constants: int) -> None:
        self._jit = jit
        self._constants = constants
        self._bound = dict(primitives)

    def bind(self, function: Any) -> Any:
        """The backend's version of a body or of an `inline` function."""
        if function not in self._bound:
            callees = {name: self.bind(callee) for name, callee in _callees(function)}
            self._bound[function] = self._jit(with_globals(function, None, **self._constants, **callees))
        return self._bound[function]
