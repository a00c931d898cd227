"""The words that kernel bodies are written in.

A body is plain Python that handles one work item. It walks over channels as

    for channel in range(work.lane, count, WIDTH):
        value = load(array, start + channel, count - channel)

On a CPU the lane is 0 and `value` is a SIMD register of `WIDTH` channels. On CUDA `value` is one channel, and
`WIDTH` threads share the item. The functions below say what one lane does, which is also how CUDA runs them; the
CPU backend replaces them with vector instructions. Arrays are flat, and float literals are float32.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

WIDTH = 1
"""Channels handled together. Each backend sets its own."""

THREADS = 1
"""Threads that share an item, and may share out its scalar work by `work.lane`: 1 on a CPU, and `WIDTH` on CUDA."""

Lanes = float
"""One value in each lane. It supports + - * / with other lanes and with scalars."""

f32: Any = np.float32
"""Converts an integer. Mixing one with a float without this would give float64."""


class Floats(Protocol):
    """A float32 tensor, flattened."""

    def __getitem__(self, index: int, /) -> float: ...
    def __setitem__(self, index: int, value: float, /) -> None: ...


class Ints(Protocol):
    """An int64 tensor, flattened."""

    def __getitem__(self, index: int, /) -> int: ...
    def __setitem__(self, index: int, value: int, /) -> None: ...


class Bytes(Ints, Protocol):
    """A uint8 tensor, flattened."""


class Work(NamedTuple):
    """What one call of a body is to do."""

    item: int
    lane: int
    part: int
    """The CPU thread that runs the call, or 0 on CUDA."""
    parts: int
    """The number of CPU threads, or 1 on CUDA."""


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Marks a function that kernel bodies may call."""
    vars(function)["is_kernel_code"] = True
    return function


@inline
def load(array: Floats, start: int, count: int) -> Lanes:
    """Reads the lanes from `start` on. Lanes past `count` read as zero."""
    return array[start]


@inline
def store(array: Floats, start: int, count: int, value: Lanes) -> None:
    """Writes at most `count` lanes."""
    array[start] = value


@inline
def add(array: Floats, start: int, count: int, value: Lanes) -> None:
    """Adds at most `count` lanes. It is atomic on CUDA; on a CPU no other part may write to the same place."""
    array[start] += value


@inline
def add_one(array: Floats, index: int, value: float) -> None:
    """Adds a scalar to one element, under the same rule as `add`."""
    array[index] += value


@inline
def add_total(array: Floats, index: int, value: Lanes) -> None:
    """Adds the sum of the lanes to one element, under the same rule as `add`."""
    array[index] += value


@inline
def total(value: Lanes) -> float:
    """The sum of the lanes. On CUDA every thread that shares the item must call it."""
    return value


@inline
def broadcast(value: float) -> Lanes:
    """The same value in each lane."""
    return value


@inline
def where_positive(test: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Chooses lane by lane, or between scalars."""
    return then if test > 0.0 else otherwise


@inline
def any_nonzero(value: Lanes) -> bool:
    """Whether this thread holds a lane that is not zero."""
    return value != 0.0


@inline
def root(value: Lanes) -> Lanes:
    """The square root of each lane."""
    return math.sqrt(value)


@inline
def round_down(value: Lanes) -> Lanes:
    """Rounds each lane, or a scalar, down. Unlike `math.floor` it gives a float."""
    return f32(math.floor(value))


@inline
def prefetch(array: Floats, start: int) -> None:
    """Asks a CPU to fetch a cache line that will be needed soon."""
