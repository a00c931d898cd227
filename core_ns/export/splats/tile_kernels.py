"""Blends projected splats into tiles of pixels on a CPU, and takes the loss's gradient back to them.

A block of 4 x WIDTH / 4 pixels fills one register, and a tile is 8 x 8 blocks, so a set of a tile's blocks is one
64-bit word. A splat visits the blocks that its box covers and that still let light through. The backward pass runs
front to back too, while the tile is in the first cache, and visits only the blocks in which the splat showed.

A splat's alpha is `exp((level - |e|^2) / 2) / 255`, where `e` is the pixel's offset in standard deviations and
`level = 2 log(255 opacity)`. It is left out below 1 / 255, where the exponent turns negative.
"""

import math

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros

from core_ns.export.splats.bin_kernels import SLOT_MASK
from core_ns.export.splats.optimizer import SOFTNESS
from core_ns.kernels.language import (
    Bytes,
    Floats,
    Ints,
    Lanes,
    Work,
    any_nonzero,
    broadcast,
    f32,
    inline,
    load,
    prefetch,
    root,
    store,
    total,
    where_positive,
)
from core_ns.kernels.launch import kernel
from core_ns.kernels.simd import WIDTH

BLOCK_WIDTH, BLOCK_HEIGHT = 4, WIDTH // 4
TILE_WIDTH, TILE_HEIGHT = 8 * BLOCK_WIDTH, 8 * BLOCK_HEIGHT

# A splat on the screen fills one cache line. `e = (XX dx + XY dy, YY dy)` for the offset (dx, dy) from (X, Y).
X, Y, XX, XY, YY, LEVEL, RED, GREEN, BLUE = range(9)
RECORD = 16

# What a splat gathers in one tile. With v the gradient of log alpha: the sums of v, v e and v e e^T, and so on.
SUM, SUM_1, SUM_2, SUM_11, SUM_12, SUM_22, SUM_COLOUR, SUM_COVERAGE, SUM_ERROR, SUMS = 0, 1, 2, 3, 4, 5, 6, 9, 10, 11

# A thread's canvas holds these registers for each block. The backward pass reuses the colour's for its gradient.
_COLUMN, _ROW, _TRANSMITTANCE, _COLOUR, _BEHIND, _WEIGHT, _ERROR, _TARGET = (
    WIDTH * each for each in (0, 1, 2, 3, 6, 7, 8, 9)
)
_BLOCK = 13 * WIDTH
_CANVAS = 64 * _BLOCK

_BLOCKS_PER_SWEEP = 192
"""Opaque blocks are looked for after so many visits. A test at each visit would stall the next splat's branches."""
_LOOKAHEAD = 6
_EXP = tuple(
    np.polynomial.Chebyshev.interpolate(lambda u: np.exp(u / 16) / 255 ** (1 / 8), 4, [0, 2 * math.log(255)])
    .convert(kind=np.polynomial.Polynomial)
    .coef.round(12)
    .tolist()
)
"""A polynomial whose eighth power is alpha, to 4 parts in 100,000."""


def new_canvases(parts: int) -> torch.Tensor:
    """A canvas for each thread, with the centres of its pixels filled in."""
    blocks, lanes = torch.arange(64)[:, None], torch.arange(WIDTH)
    canvases = torch.zeros(parts, 64, _BLOCK)
    canvases[..., _COLUMN : _COLUMN + WIDTH] = blocks % 8 * BLOCK_WIDTH + lanes % BLOCK_WIDTH + 0.5
    canvases[..., _ROW : _ROW + WIDTH] = blocks // 8 * BLOCK_HEIGHT + lanes // BLOCK_WIDTH + 0.5
    return canvases


def _span_masks() -> torch.Tensor:
    lines, first, last = np.arange(8), *np.divmod(np.arange(64)[:, None], 8)
    spans = (first <= lines) & (lines <= last)
    bits = np.concatenate([np.tile(spans, 8), spans.repeat(8, 1)])
    return torch.from_numpy(np.packbits(bits, axis=1, bitorder="little").view(np.int64).flatten())


SPANS = _span_masks()
"""The blocks of a tile's columns from `first` to `last` at `8 first + last`, and those of its rows 64 further on."""


@inline
def _get(canvas: Floats, start: int) -> Lanes:
    return load(canvas, start, WIDTH)


@inline
def _footprint(records: Floats, at: int, left: int, top: int) -> tuple[float, ...]:
    """The coefficients of `e` in the tile's own pixels, and the level."""
    x, y = records[at + X] - f32(left), records[at + Y] - f32(top)
    xx, xy, yy = records[at + XX], records[at + XY], records[at + YY]
    return xx, xy, -xx * x - xy * y, yy, -yy * y, records[at + LEVEL]


@inline
def _alpha(canvas: Floats, block: int, footprint: tuple[float, ...]) -> tuple[Lanes, Lanes, Lanes]:
    """A splat's alpha in a block, and `e`."""
    xx, xy, first_shift, yy, second_shift, level = footprint
    row = _get(canvas, block + _ROW)
    first, second = xx * _get(canvas, block + _COLUMN) + (xy * row + first_shift), yy * row + second_shift
    u = level - second * second - first * first
    alpha = _EXP[0] + u * (_EXP[1] + u * (_EXP[2] + u * (_EXP[3] + u * _EXP[4])))
    alpha *= alpha
    alpha *= alpha
    return where_positive(u, alpha * alpha, broadcast(0.0)), first, second


@inline
def _clear_blocks(canvas: Floats, base: int, least_transmittance: float) -> int:
    """The blocks in which some pixel still lets light through."""
    clear = 0
    for bit in range(64):
        transmittance = _get(canvas, base + bit * _BLOCK + _TRANSMITTANCE)
        clear |= any_nonzero(where_positive(transmittance - least_transmittance, transmittance, broadcast(0.0))) << bit
    return clear


@inline
def _blend(
    records: Floats,
    slots: Ints,
    entries: Ints,
    first: int,
    end: int,
    spans: Ints,
    left: int,
    top: int,
    least_transmittance: float,
    canvas: Floats,
    base: int,
    shown: Ints,
) -> int:
    """Blends a tile's entries, and returns where those that showed now end. `shown` gets the blocks of each."""
    for block in range(base, base + _CANVAS, _BLOCK):
        store(canvas, block + _TRANSMITTANCE, WIDTH, broadcast(1.0))
        for channel in range(3):
            store(canvas, block + _COLOUR + channel * WIDTH, WIDTH, broadcast(0.0))
    clear, visits, kept = -1, 0, first
    for entry in range(first, end):
        prefetch(records, (slots[entries[min(entry + _LOOKAHEAD, end - 1)] & SLOT_MASK] >> 12) * RECORD)
        slot = entries[entry] & SLOT_MASK
        word = slots[slot]
        blocks = spans[word & 63] & spans[64 + (word >> 6 & 63)] & clear
        if blocks == 0:
            continue
        at, touched = (word >> 12) * RECORD, 0
        footprint = _footprint(records, at, left, top)
        red, green, blue = records[at + RED], records[at + GREEN], records[at + BLUE]
        while blocks != 0:
            bit = trailing_zeros(blocks)
            blocks ^= 1 << bit
            block = base + bit * _BLOCK
            alpha = _alpha(canvas, block, footprint)[0]
            transmittance = _get(canvas, block + _TRANSMITTANCE)
            weight, colour = alpha * transmittance, block + _COLOUR
            store(canvas, block + _TRANSMITTANCE, WIDTH, transmittance - weight)
            store(canvas, colour, WIDTH, _get(canvas, colour) + weight * red)
            store(canvas, colour + WIDTH, WIDTH, _get(canvas, colour + WIDTH) + weight * green)
            store(canvas, colour + 2 * WIDTH, WIDTH, _get(canvas, colour + 2 * WIDTH) + weight * blue)
            touched |= any_nonzero(alpha) << bit
            visits += 1
        entries[kept], shown[kept] = slot, touched
        kept += touched != 0
        if visits > _BLOCKS_PER_SWEEP:
            clear, visits = _clear_blocks(canvas, base, least_transmittance), 0
            if clear == 0:
                break
    return kept


@inline
def _corner(tile: int, width: int) -> tuple[int, int]:
    across = (width + TILE_WIDTH - 1) // TILE_WIDTH
    return tile % across * TILE_WIDTH, tile // across * TILE_HEIGHT


@inline
def _place(base: int, row: int, column: int) -> int:
    """Where a pixel of the tile lies in the first register of its block."""
    block = 8 * (row // BLOCK_HEIGHT) + column // BLOCK_WIDTH
    return base + block * _BLOCK + row % BLOCK_HEIGHT * BLOCK_WIDTH + column % BLOCK_WIDTH


@kernel(grain=2, cpu_only=True)
def draw_tiles(
    work: Work,
    records: Floats,
    slots: Ints,
    entries: Ints,
    starts: Ints,
    spans: Ints,
    shown: Ints,
    canvas: Floats,
    width: int,
    height: int,
    least_transmittance: float,
    picture: Floats,
) -> None:
    """Writes a tile of the premultiplied picture [H, W, 4]."""
    base, first, end = work.part * _CANVAS, starts[work.item], starts[work.item + 1]
    left, top = _corner(work.item, width)
    _blend(records, slots, entries, first, end, spans, left, top, least_transmittance, canvas, base, shown)
    for row in range(min(TILE_HEIGHT, height - top)):
        for column in range(min(TILE_WIDTH, width - left)):
            place, pixel = _place(base, row, column), 4 * ((top + row) * width + left + column)
            for channel in range(3):
                picture[pixel + channel] = canvas[place + _COLOUR + channel * WIDTH]
            picture[pixel + 3] = 1.0 - canvas[place + _TRANSMITTANCE]


@inline
def _read_target(pixels: Bytes, width: int, height: int, left: int, top: int, canvas: Floats, base: int) -> None:
    for block in range(base, base + _CANVAS, _BLOCK):
        store(canvas, block + _WEIGHT, WIDTH, broadcast(0.0))
    for row in range(min(TILE_HEIGHT, height - top)):
        for column in range(min(TILE_WIDTH, width - left)):
            place, pixel = _place(base, row, column), 5 * ((top + row) * width + left + column)
            for channel in range(4):
                canvas[place + _TARGET + channel * WIDTH] = f32(pixels[pixel + channel])
            canvas[place + _WEIGHT] = f32(pixels[pixel + 4])


@inline
def _start_backward(canvas: Floats, block: int, lighting: Floats, pixel_area: float) -> None:
    """Turns a block's colour into the gradient of `picture_loss`. `lighting` holds the gains and the background."""
    transmittance = _get(canvas, block + _TRANSMITTANCE)
    weight = _get(canvas, block + _WEIGHT) * (pixel_area / 255.0)
    alpha = _get(canvas, block + _TARGET + 3 * WIDTH) / 255.0
    behind, error = broadcast(0.0), broadcast(0.0)
    for channel in range(3):
        gain, background = lighting[channel], lighting[3 + channel]
        drawn = gain * _get(canvas, block + _COLOUR + channel * WIDTH) + transmittance * background
        wanted = background + alpha * (_get(canvas, block + _TARGET + channel * WIDTH) / 255.0 - background)
        difference = drawn - wanted
        grad = weight * difference / root(difference * difference + SOFTNESS * SOFTNESS)
        store(canvas, block + _COLOUR + channel * WIDTH, WIDTH, grad * gain)
        behind += grad * drawn
        error += difference * difference
    store(canvas, block + _BEHIND, WIDTH, behind)
    store(canvas, block + _WEIGHT, WIDTH, weight)
    store(canvas, block + _ERROR, WIDTH, weight * error)
    store(canvas, block + _TRANSMITTANCE, WIDTH, broadcast(1.0))


@kernel(grain=2, cpu_only=True)
def fit_tiles(
    work: Work,
    records: Floats,
    slots: Ints,
    entries: Ints,
    starts: Ints,
    spans: Ints,
    shown: Ints,
    canvas: Floats,
    width: int,
    height: int,
    least_transmittance: float,
    pixels: Bytes,
    lighting: Floats,
    pixel_area: float,
    sums: Floats,
    is_filled: Bytes,
) -> None:
    """Blends a tile, compares it with the target's `pixels`, and fills the slot of each splat that showed."""
    base, first, end = work.part * _CANVAS, starts[work.item], starts[work.item + 1]
    if first == end:
        return
    left, top = _corner(work.item, width)
    end = _blend(records, slots, entries, first, end, spans, left, top, least_transmittance, canvas, base, shown)
    _read_target(pixels, width, height, left, top, canvas, base)
    for block in range(base, base + _CANVAS, _BLOCK):
        _start_backward(canvas, block, lighting, pixel_area)
    for entry in range(first, end):
        slot, blocks = entries[entry], shown[entry]
        at = (slots[slot] >> 12) * RECORD
        prefetch(sums, entries[min(entry + _LOOKAHEAD, end - 1)] * SUMS)
        footprint = _footprint(records, at, left, top)
        red, green, blue = records[at + RED], records[at + GREEN], records[at + BLUE]
        sum_0 = sum_1 = sum_2 = sum_11 = sum_12 = sum_22 = broadcast(0.0)
        sum_red = sum_green = sum_blue = coverage = error = broadcast(0.0)
        while blocks != 0:
            bit = trailing_zeros(blocks)
            blocks ^= 1 << bit
            block = base + bit * _BLOCK
            alpha, e_1, e_2 = _alpha(canvas, block, footprint)
            transmittance = _get(canvas, block + _TRANSMITTANCE)
            weight, grads = alpha * transmittance, block + _COLOUR
            grad_red, grad_green = _get(canvas, grads), _get(canvas, grads + WIDTH)
            grad_blue = _get(canvas, grads + 2 * WIDTH)
            own = weight * (grad_red * red + grad_green * green + grad_blue * blue)
            behind = _get(canvas, block + _BEHIND) - own
            store(canvas, block + _BEHIND, WIDTH, behind)
            store(canvas, block + _TRANSMITTANCE, WIDTH, transmittance - weight)
            sum_red += weight * grad_red
            sum_green += weight * grad_green
            sum_blue += weight * grad_blue
            coverage += weight * _get(canvas, block + _WEIGHT)
            error += weight * _get(canvas, block + _ERROR)
            v = own - behind * (alpha / (1.0 - alpha))
            v_1, v_2 = v * e_1, v * e_2
            sum_0 += v
            sum_1 += v_1
            sum_2 += v_2
            sum_11 += v_1 * e_1
            sum_12 += v_1 * e_2
            sum_22 += v_2 * e_2
        at = slot * SUMS
        sums[at + SUM], sums[at + SUM_1], sums[at + SUM_2] = total(sum_0), total(sum_1), total(sum_2)
        sums[at + SUM_11], sums[at + SUM_12], sums[at + SUM_22] = total(sum_11), total(sum_12), total(sum_22)
        sums[at + SUM_COLOUR], sums[at + SUM_COLOUR + 1] = total(sum_red), total(sum_green)
        sums[at + SUM_COLOUR + 2] = total(sum_blue)
        sums[at + SUM_COVERAGE], sums[at + SUM_ERROR] = total(coverage), total(error)
        is_filled[slot] = 1
