"""Fused bodies of the colour network. A tile of samples passes through all layers while it is in the CPU's cache."""

import math
from typing import NamedTuple

from core_ns.kernels.language import (
    WIDTH,
    Floats,
    Ints,
    Lanes,
    Work,
    add,
    broadcast,
    inline,
    load,
    round_down,
    store,
    where_positive,
)
from core_ns.kernels.launch import kernel

Pair = tuple[Lanes, Lanes]
Rows = tuple[int, int, int, int]

TILE = 64

# `plan` starts with these four numbers. Then each layer has five: its inputs, its outputs, the starts of its
# matrix and of its bias among the weights, and the column of its output among the activations.
LAYERS, OCTAVES, VIEW_WIDTH, ROW_WIDTH, FIRST_LAYER = 0, 1, 2, 3, 4

_PI = math.pi
_TURNS_PER_RADIAN = 0.5 / math.pi


class Block(NamedTuple):
    """Part of an array, as a matrix."""

    array: Floats
    start: int
    row_step: int


@inline
def _layer(plan: Ints, index: int) -> tuple[int, int, int, int, int]:
    at = FIRST_LAYER + 5 * index
    return plan[at], plan[at + 1], plan[at + 2], plan[at + 3], plan[at + 4]


@inline
def _read(block: Block, row: int, column: int, count: int) -> Lanes:
    return load(block.array, block.start + row * block.row_step + column, count)


@inline
def _write(block: Block, row: int, column: int, count: int, value: Lanes) -> None:
    store(block.array, block.start + row * block.row_step + column, count, value)


@inline
def _read_pair(block: Block, row: int, column: int, count: int) -> Pair:
    return _read(block, row, column, count), _read(block, row, column + WIDTH, count - WIDTH)


@inline
def _write_pair(block: Block, row: int, column: int, count: int, values: Pair) -> None:
    _write(block, row, column, count, values[0])
    _write(block, row, column + WIDTH, count - WIDTH, values[1])


@inline
def _add_product(sums: Pair, values: Pair, factor: float) -> Pair:
    return sums[0] + values[0] * factor, sums[1] + values[1] * factor


@inline
def _multiply_patch(
    left: Block, left_step: int, right: Block, base: Block, out: Block, rows: Rows, depth: int, column: int, n: int
) -> None:
    """Four rows and two registers of `_multiply`: eight sums in flight keep the multipliers busy."""
    (r0, r1, r2, r3), a, step = rows, left.array, left.row_step
    s0, s1 = _read_pair(base, r0, column, n), _read_pair(base, r1, column, n)
    s2, s3 = _read_pair(base, r2, column, n), _read_pair(base, r3, column, n)
    for k in range(depth):
        b, at = _read_pair(right, k, column, n), left.start + k * left_step
        s0, s1 = _add_product(s0, b, a[at + r0 * step]), _add_product(s1, b, a[at + r1 * step])
        s2, s3 = _add_product(s2, b, a[at + r2 * step]), _add_product(s3, b, a[at + r3 * step])
    _write_pair(out, r0, column, n, s0)
    _write_pair(out, r1, column, n, s1)
    _write_pair(out, r2, column, n, s2)
    _write_pair(out, r3, column, n, s3)


@inline
def _multiply(
    left: Block, left_step: int, right: Block, base: Block, out: Block, rows: int, depth: int, columns: int
) -> None:
    """out = base + left @ right. `left_step` lies between the elements of a left row, so it can transpose."""
    last = rows - 1
    for column in range(0, columns, 2 * WIDTH):
        for row in range(0, rows, 4):
            four = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)  # the last one may repeat
            if columns - column >= 2 * WIDTH:  # a constant count leaves no test of masks in the loop
                _multiply_patch(left, left_step, right, base, out, four, depth, column, 2 * WIDTH)
            else:
                _multiply_patch(left, left_step, right, base, out, four, depth, column, columns - column)


@inline
def _sine_and_cosine_of_half(angle: Lanes) -> tuple[Lanes, Lanes]:
    """Taylor series, good to 4e-6 once whole turns are taken off the angle."""
    turns = angle * _TURNS_PER_RADIAN
    x = (turns - round_down(turns + 0.5)) * _PI
    q = x * x
    sine = x * (1.0 - q * (1 / 6 - q * (1 / 120 - q * (1 / 5040 - q * (1 / 362880)))))
    return sine, 1.0 - q * (1 / 2 - q * (1 / 24 - q * (1 / 720 - q * (1 / 40320 - q * (1 / 3628800)))))


@inline
def _encode(tile: Block, row: int, features: int, plan: Ints, view: Block, index: int) -> None:
    """Puts each octave's sines and cosines, and then the view encoding at `index`, after the features."""
    for column in range(0, features, WIDTH):
        n = features - column
        sine, cosine = _sine_and_cosine_of_half(_read(tile, row, column, n))
        for octave in range(plan[OCTAVES]):
            sine, cosine = 2.0 * sine * cosine, 1.0 - 2.0 * sine * sine
            _write(tile, row, (2 * octave + 1) * features + column, n, sine)
            _write(tile, row, (2 * octave + 2) * features + column, n, cosine)
    for column in range(0, plan[VIEW_WIDTH], WIDTH):
        n = plan[VIEW_WIDTH] - column
        _write(tile, row, (2 * plan[OCTAVES] + 1) * features + column, n, _read(view, index, column, n))


@inline
def _undo_encoding(tile: Block, grads: Block, row: int, features: int, plan: Ints) -> None:
    for column in range(0, features, WIDTH):
        n = features - column
        grad, frequency = _read(grads, row, column, n), 1.0
        for octave in range(plan[OCTAVES]):
            sine, cosine = (2 * octave + 1) * features + column, (2 * octave + 2) * features + column
            grad += frequency * _read(grads, row, sine, n) * _read(tile, row, cosine, n)
            grad -= frequency * _read(grads, row, cosine, n) * _read(tile, row, sine, n)
            frequency *= 2.0
        _write(grads, row, column, n, grad)


@inline
def _pass_where_active(tile: Block, values: Block, rows: int, columns: int) -> None:
    """ReLU if `values` is `tile`, and its derivative if they are its gradients."""
    for row in range(rows):
        for column in range(0, columns, WIDTH):
            n = columns - column
            kept = where_positive(
                0.0 - _read(tile, row, column, n) + _TINY, broadcast(0.0), _read(values, row, column, n)
            )
            _write(values, row, column, n, kept)


_TINY = 1e-30  # so that an activation of 0 is inactive, while NaN still passes and is noticed


@inline
def _from_column(block: Block, column: int) -> Block:
    return Block(block.array, block.start + column, block.row_step)


@kernel(grain=1, cpu_only=True)
def forward(
    work: Work,
    plan: Ints,
    weights: Floats,
    inputs: Floats,
    views: Floats,
    count: int,
    keep: bool,
    activations: Floats,
    outputs: Floats,
) -> None:
    """Matrices are [inputs, outputs]. Unless `keep` is set, each part reuses one tile of activations."""
    first = work.item * TILE
    rows, width = min(TILE, count - first), plan[ROW_WIDTH]
    tile = Block(activations, (first if keep else work.part * TILE) * width, width)
    source = Block(inputs, first * _layer(plan, 0)[0], _layer(plan, 0)[0])
    for index in range(plan[LAYERS]):
        fan_in, fan_out, matrix, bias, column = _layer(plan, index)
        is_last = index == plan[LAYERS] - 1
        target = Block(outputs, first * fan_out, fan_out) if is_last else _from_column(tile, column)
        _multiply(source, 1, Block(weights, matrix, fan_out), Block(weights, bias, 0), target, rows, fan_in, fan_out)
        if index == 0 and not is_last:
            for row in range(rows):
                _encode(target, row, fan_out, plan, Block(views, 0, plan[VIEW_WIDTH]), first + row)
        elif not is_last:
            _pass_where_active(target, target, rows, fan_out)
        source = target


@kernel(grain=1, cpu_only=True)
def backward(
    work: Work,
    plan: Ints,
    weights: Floats,
    weight_count: int,
    inputs: Floats,
    count: int,
    activations: Floats,
    upstream: Floats,
    zeros: Floats,
    scratch: Floats,
    weight_grads: Floats,
    input_grads: Floats,
) -> None:
    """Matrices are [outputs, inputs]. Each part has its own tile of `scratch` and its own `weight_grads`."""
    first = work.item * TILE
    rows, width, own = min(TILE, count - first), plan[ROW_WIDTH], work.part * weight_count
    tile, tile_grads = Block(activations, first * width, width), Block(scratch, work.part * TILE * width, width)
    outputs = _layer(plan, plan[LAYERS] - 1)[1]
    grads = Block(upstream, first * outputs, outputs)
    for index in range(plan[LAYERS] - 1, -1, -1):
        fan_in, fan_out, matrix, bias, _ = _layer(plan, index)
        if index == 0:
            source, target = Block(inputs, first * fan_in, fan_in), Block(input_grads, first * fan_in, fan_in)
        else:
            column = _layer(plan, index - 1)[4]
            source, target = _from_column(tile, column), _from_column(tile_grads, column)
        for column in range(0, fan_out, WIDTH):
            summed = broadcast(0.0)
            for row in range(rows):
                summed += _read(grads, row, column, fan_out - column)
            add(weight_grads, own + bias + column, fan_out - column, summed)
        sums = Block(weight_grads, own + matrix, fan_in)
        _multiply(Block(grads.array, grads.start, 1), grads.row_step, source, sums, sums, fan_out, rows, fan_in)
        _multiply(grads, 1, Block(weights, matrix, fan_in), Block(zeros, 0, 0), target, rows, fan_out, fan_in)
        if index == 1:
            for row in range(rows):
                _undo_encoding(source, target, row, _layer(plan, 0)[1], plan)
        elif index > 1:
            _pass_where_active(source, target, rows, fan_in)
        grads = target


@kernel(grain=256)
def encode_directions(work: Work, directions: Floats, octaves: int, views: Floats) -> None:
    for axis in range(3):
        at, value = work.item * 3 * (1 + 2 * octaves) + axis, directions[3 * work.item + axis]
        views[at] = value
        sine, cosine = _sine_and_cosine_of_half(value)
        for octave in range(octaves):
            sine, cosine = 2.0 * sine * cosine, 1.0 - 2.0 * sine * sine
            views[at + 3 * (1 + octave)], views[at + 3 * (1 + octaves + octave)] = sine, cosine
