"""How the fused bodies of `mpi_ns.ops.spans` walk through the planes.

They work on blocks of pixels that are one register wide (on CUDA, one pixel) and a few rows high. The rows of a block
share their search for tiles in use, and their horizontal filter on each plane. An item is a run of spans: the blocks
of 16 columns, counted along the picture's rows.

`view` holds the numbers 0 to 15, then the window's origin, corner and row step. A register that overhangs the end of
a plane's row reaches into the next row with no weight, so a plane's last row is never sampled.
"""

from typing import NamedTuple

from core_ns.kernels.language import (
    THREADS,
    WIDTH,
    Bytes,
    Floats,
    Lanes,
    any_nonzero,
    broadcast,
    f32,
    inline,
    load,
    prefetch,
    store,
    where_positive,
)
from mpi_ns.ops.rules import EDGE, LEAST_ALPHA, LEAST_TRANSMITTANCE, TILE_HEIGHT, TILE_WIDTH, bounded

SPAN = 16
# An item's working memory is records of these, for each row of a block. A ray has one, and so has each of its samples.
TRANSMITTANCE, RED, GREEN, BLUE, ALPHA, PLANE, RECORD = range(0, 7 * SPAN, SPAN)
AHEAD = 2 * SPAN
"""Texels are fetched so far ahead. A row of blocks reads more rows of texels than a processor can follow by itself."""


class Block(NamedTuple):
    """Where a block's first pixel meets plane 0, how much farther than a texel apart its pixels are there, and how
    each plane changes that."""

    x: float
    y: float
    stretch: float
    step_x: float
    step_y: float
    step_stretch: float
    row_step: float
    rows: int
    planes: int
    height: int
    width: int


class Footprint(NamedTuple):
    """A block on one plane. Each lane lies `offsets` past the texel `column` + lane, and reads `taps` from there."""

    y: float
    row_step: float
    column: int
    taps: int
    offsets: Lanes
    first: Lanes
    second: Lanes
    third: Lanes
    """The weights of the first three taps. More are needed only by a camera that stands far along the axis."""


@inline
def block_at(view: Floats, top: int, left: int, rows: int, planes: int, height: int, width: int) -> Block:
    a, b, c, row_step = view[SPAN], view[SPAN + 1], view[SPAN + 2], view[SPAN + 5]
    x, y, step = view[SPAN + 3] + f32(left), view[SPAN + 4] + f32(top) * row_step, 1.0 / f32(1 - planes)
    shift_x, shift_y = a * f32(width) - c * (x + 0.5), b * f32(height) - c * (y + 0.5)
    return Block(
        x + shift_x, y + shift_y, -c, shift_x * step, shift_y * step, -c * step, row_step, rows, planes, height, width
    )


@inline
def _next_plane(live: Bytes, block: Block, first: int) -> int:
    """The first plane from `first` on where the block may meet a tile in use."""
    across, down = block.width // TILE_WIDTH, block.height // TILE_HEIGHT
    scale = 1.0 + max(block.stretch, 0.0)
    reach_x, reach_y = f32(WIDTH // THREADS - 1) * scale, f32(block.rows - 1) * block.row_step * scale
    for plane in range(first, block.planes - 1):
        x, y = block.x + f32(plane) * block.step_x, block.y + f32(plane) * block.step_y
        left = int(bounded(x / f32(TILE_WIDTH), f32(across - 1)))
        right = int(bounded((x + reach_x) / f32(TILE_WIDTH), f32(across - 1)))
        top = int(bounded(y / f32(TILE_HEIGHT), f32(down - 1)))
        bottom = int(bounded((y + reach_y) / f32(TILE_HEIGHT), f32(down - 1)))
        start, end, found = (plane * down + top) * across, (plane * down + bottom) * across, int(right - left > 1)
        while start <= end:
            found |= live[start + left] | live[start + right]
            start += across
        if found:
            return plane
    return block.planes - 1


@inline
def tent(offsets: Lanes, tap: int) -> Lanes:
    miss = offsets - f32(tap)
    share = where_positive(miss, 1.0 - miss, 1.0 + miss)
    return where_positive(share, share, broadcast(0.0))


@inline
def footprint(view: Floats, block: Block, plane: int) -> Footprint:
    stretch = block.stretch + f32(plane) * block.step_stretch
    x, drift = block.x + f32(plane) * block.step_x, f32(WIDTH // THREADS - 1) * stretch
    column = int(bounded(x + min(drift, 0.0), f32(block.width - 2)))
    offset = x - f32(column)
    taps = min(int(bounded(offset + max(drift, 0.0), f32(block.width))) + 2, block.width - column)
    offsets = offset + stretch * load(view, 0, WIDTH)
    return Footprint(
        block.y + f32(plane) * block.step_y,
        block.row_step * (1.0 + stretch),
        column,
        taps,
        offsets,
        tent(offsets, 0),
        tent(offsets, 1),
        tent(offsets, 2),
    )


@inline
def texel_row_of(block: Block, spot: Footprint, row: int) -> tuple[int, float]:
    """The row of texels above a row of the block, and how far down from it that lies."""
    y = bounded(spot.y + f32(row) * spot.row_step, f32(block.height - 1) - EDGE)
    return int(y), y - f32(int(y))


@inline
def _along_row(planes: Floats, at: int, spot: Footprint) -> Lanes:
    value = spot.first * load(planes, at, WIDTH) + spot.second * load(planes, at + 1, WIDTH)
    return value + spot.third * load(planes, at + 2, WIDTH)


@inline
def _sample(planes: Floats, at: int, width: int, down: float, spot: Footprint) -> Lanes:
    prefetch(planes, at + width + AHEAD)
    upper, lower, tap = _along_row(planes, at, spot), _along_row(planes, at + width, spot), 3
    while tap < spot.taps:
        upper += tent(spot.offsets, tap) * load(planes, at + tap, WIDTH)
        lower += tent(spot.offsets, tap) * load(planes, at + width + tap, WIDTH)
        tap += 1
    return upper + down * (lower - upper)


@inline
def _take_alphas(
    alphas: Floats, block: Block, plane: int, spot: Footprint, memory: Floats, rays: int, samples: int
) -> tuple[int, int, bool]:
    """Records a plane's samples under the cut-offs, and takes their weight from the rays' transmittance.

    Returns the first row with any weight, the row after the last, and whether any ray goes on.
    """
    start, least = plane * block.height * block.width + spot.column, 1.0 if plane == block.planes - 1 else 0.0
    top, bottom, remaining = block.rows, 0, broadcast(0.0)
    for row in range(block.rows):
        texel_row, down = texel_row_of(block, spot, row)
        alpha = least + _sample(alphas, start + texel_row * block.width, block.width, down, spot)
        transmittance = load(memory, rays + row * RECORD + TRANSMITTANCE, WIDTH)
        taken = where_positive(LEAST_TRANSMITTANCE - transmittance * (1.0 - alpha), broadcast(1.0), alpha)
        alpha = where_positive(LEAST_ALPHA - alpha, broadcast(0.0), taken)
        weight = transmittance * alpha
        store(memory, samples + row * RECORD + ALPHA, WIDTH, alpha)
        store(memory, samples + row * RECORD + TRANSMITTANCE, WIDTH, transmittance)
        store(memory, rays + row * RECORD + TRANSMITTANCE, WIDTH, transmittance - weight)
        remaining += transmittance - weight
        is_seen = any_nonzero(weight)
        top, bottom = min(top, row if is_seen else block.rows), row + 1 if is_seen else bottom
    return top, bottom, any_nonzero(remaining)


@inline
def advance(
    view: Floats, alphas: Floats, live: Bytes, block: Block, plane: int, memory: Floats, rays: int, samples: int
) -> tuple[int, Footprint, int, int, bool]:
    """Takes the alphas of the next plane in use after `plane`. Also returns that plane and its footprint."""
    plane = _next_plane(live, block, plane + 1)
    spot = footprint(view, block, plane)
    top, bottom, goes_on = _take_alphas(alphas, block, plane, spot, memory, rays, samples)
    return plane, spot, top, bottom, goes_on


@inline
def add_colours(
    colours: Floats, block: Block, group: int, spot: Footprint, row: int, memory: Floats, ray: int, sample: int
) -> Lanes:
    """Records the colour of one row's samples and adds it to its rays. Returns the samples' weight."""
    layer, (texel_row, down) = block.height * block.width, texel_row_of(block, spot, row)
    at = 3 * group * layer + texel_row * block.width + spot.column
    weight = load(memory, sample + ALPHA, WIDTH) * load(memory, sample + TRANSMITTANCE, WIDTH)
    for channel in range(3):
        colour, place = _sample(colours, at + channel * layer, block.width, down, spot), RED + channel * SPAN
        store(memory, sample + place, WIDTH, colour)
        store(memory, ray + place, WIDTH, load(memory, ray + place, WIDTH) + weight * colour)
    return weight
