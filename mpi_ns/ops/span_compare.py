"""The fused body that compares a rectified picture with a photo, and takes the gradient to the planes."""

from typing import NamedTuple

from core_ns.kernels.language import (
    THREADS,
    WIDTH,
    Bytes,
    Floats,
    Ints,
    Lanes,
    Work,
    add,
    any_nonzero,
    broadcast,
    f32,
    inline,
    load,
    prefetch,
    store,
    where_positive,
)
from core_ns.kernels.launch import kernel
from mpi_ns.ops.rules import TILE_HEIGHT, TILE_WIDTH, group_of
from mpi_ns.ops.span_sampling import (
    AHEAD,
    ALPHA,
    BLUE,
    GREEN,
    PLANE,
    RECORD,
    RED,
    SPAN,
    TRANSMITTANCE,
    Block,
    Footprint,
    add_colours,
    advance,
    block_at,
    footprint,
    tent,
    texel_row_of,
)

COUNTS = 254.5
"""A pixel counts if its fourth value is above this."""
# A ray's colour starts at minus the photo's, and so ends as the error. Its other two values are running sums.
_DEPTH_SUM, _BEHIND = ALPHA, PLANE
# Going back, a sample's transmittance becomes its weight, and its alpha becomes the gradient by alpha.
_WEIGHT, _GRADIENT = TRANSMITTANCE, ALPHA


class Sink(NamedTuple):
    """`Gradient.arguments`"""

    values: Floats
    starts: Ints
    row_stride: int
    channel_stride: int


@inline
def _go_back(memory: Floats, ray: int, sample: int, plane: int, pull: float) -> None:
    """Turns a sample's record into its weight and the gradient by its alpha. Those behind it have had their turn."""
    alpha, transmittance = load(memory, sample + ALPHA, WIDTH), load(memory, sample + TRANSMITTANCE, WIDTH)
    weight, behind = transmittance * alpha, load(memory, ray + _BEHIND, WIDTH)
    # The sum of weight times plane, of the samples in front less that of this one and those behind.
    depth_sum = load(memory, ray + _DEPTH_SUM, WIDTH) - 2.0 * f32(plane) * weight
    # `worth` is the loss's gradient by a sample's weight, and `behind` the mean worth of all that the sample hides.
    worth = pull * (f32(plane) * (1.0 - 2.0 * transmittance) - depth_sum)
    for place in (RED, GREEN, BLUE):
        worth += load(memory, ray + place, WIDTH) * load(memory, sample + place, WIDTH)
    gradient = where_positive(alpha * (1.0 - alpha), transmittance * (worth - behind), broadcast(0.0))
    store(memory, sample + _GRADIENT, WIDTH, gradient)
    store(memory, sample + _WEIGHT, WIDTH, weight)
    store(memory, ray + _DEPTH_SUM, WIDTH, depth_sum)
    store(memory, ray + _BEHIND, WIDTH, behind + alpha * (worth - behind))


@inline
def _add_to_texels(gradient: Floats, at: int, value: Lanes) -> None:
    prefetch(gradient, at + AHEAD)
    if THREADS == 1 or any_nonzero(value):  # a GPU is spared the atomic
        add(gradient, at, WIDTH, value)


@inline
def _scatter(
    alpha_sink: Sink,
    colour_sink: Sink,
    with_alpha: bool,
    block: Block,
    plane: int,
    group: int,
    spot: Footprint,
    top: int,
    bottom: int,
    memory: Floats,
    rays: int,
    samples: int,
) -> None:
    """Adds the samples' gradients to the planes'. A row of texels is summed in registers before it is written."""
    across, zero = block.width // TILE_WIDTH, broadcast(0.0)
    layer = block.height // TILE_HEIGHT * across
    # Tap by tap, since a load that overlaps a recent store only in part would have to wait for it.
    for tap in range(spot.taps):
        share, row, column = tent(spot.offsets, tap), top, spot.column + tap
        texel_row, down = texel_row_of(block, spot, row)
        current, last = texel_row, texel_row_of(block, spot, bottom - 1)[0] + 1
        next_alpha, next_red, next_green, next_blue = zero, zero, zero, zero
        while current <= last:
            alpha, red, green, blue = next_alpha, next_red, next_green, next_blue
            next_alpha, next_red, next_green, next_blue = zero, zero, zero, zero
            while row < bottom and texel_row <= current:
                ray, sample = rays + row * RECORD, samples + row * RECORD
                below = share * down
                above, value = share - below, load(memory, sample + _GRADIENT, WIDTH)
                alpha, next_alpha = alpha + above * value, next_alpha + below * value
                weight = load(memory, sample + _WEIGHT, WIDTH)
                above, below, value = above * weight, below * weight, load(memory, ray + RED, WIDTH)
                red, next_red = red + above * value, next_red + below * value
                value = load(memory, ray + GREEN, WIDTH)
                green, next_green = green + above * value, next_green + below * value
                value = load(memory, ray + BLUE, WIDTH)
                blue, next_blue = blue + above * value, next_blue + below * value
                row += 1
                texel_row, down = texel_row_of(block, spot, row)
            tile, within = current // TILE_HEIGHT * across + column // TILE_WIDTH, current % TILE_HEIGHT
            if with_alpha:
                at = alpha_sink.starts[plane * layer + tile] + within * alpha_sink.row_stride + column % TILE_WIDTH
                _add_to_texels(alpha_sink.values, at, alpha)
            at = colour_sink.starts[group * layer + tile] + within * colour_sink.row_stride + column % TILE_WIDTH
            _add_to_texels(colour_sink.values, at, red)
            _add_to_texels(colour_sink.values, at + colour_sink.channel_stride, green)
            _add_to_texels(colour_sink.values, at + 2 * colour_sink.channel_stride, blue)
            current += 1


@kernel(lanes=True, grain=1)
def compare(
    work: Work,
    view: Floats,
    planes: int,
    height: int,
    width: int,
    groups: int,
    rows: int,
    columns: int,
    block_rows: int,
    first: int,
    length: int,
    stride: int,
    memory: Floats,
    alphas: Floats,
    live: Bytes,
    colours: Floats,
    truth: Floats,
    distortion_weight: float,
    colour_gradient: Floats,
    colour_starts: Ints,
    colour_row_stride: int,
    channel_stride: int,
    alpha_gradient: Floats,
    alpha_starts: Ints,
    alpha_row_stride: int,
    with_alpha: bool,
    squares: Floats,
) -> None:
    across, start, zero = columns // SPAN, first + work.item * stride, broadcast(0.0)
    colour_sink = Sink(colour_gradient, colour_starts, colour_row_stride, channel_stride)
    alpha_sink = Sink(alpha_gradient, alpha_starts, alpha_row_stride, 0)
    size, pull = block_rows * RECORD, 2.0 * distortion_weight / f32(planes)
    for span in range(start, min(start + length, across * -(-rows // block_rows))):
        first_row, left = span // across * block_rows, span % across * SPAN
        for lane in range(work.lane, SPAN, WIDTH):
            block = block_at(view, first_row, left + lane, min(block_rows, rows - first_row), planes, height, width)
            rays, counted = work.item * (planes + 1) * size + work.lane, zero
            for row in range(block.rows):
                ray, pixel = rays + row * RECORD, (first_row + row) * columns + left + lane
                counts = where_positive(load(truth, 3 * rows * columns + pixel, WIDTH) - COUNTS, broadcast(1.0), zero)
                for channel in range(3):
                    wanted = load(truth, channel * rows * columns + pixel, WIDTH)
                    store(memory, ray + RED + channel * SPAN, WIDTH, wanted * counts * (-1.0 / f32(255)))
                store(memory, ray + TRANSMITTANCE, WIDTH, counts)
                store(memory, ray + _DEPTH_SUM, WIDTH, zero)
                store(memory, ray + _BEHIND, WIDTH, zero)
                counted += counts

            samples, plane, goes_on = rays + size, -1, any_nonzero(counted)
            while plane < planes - 1 and goes_on:
                plane, spot, top, bottom, goes_on = advance(view, alphas, live, block, plane, memory, rays, samples)
                if top >= bottom:
                    continue
                group = group_of(plane, groups, planes)
                for row in range(top, bottom):
                    ray = rays + row * RECORD
                    weight = add_colours(colours, block, group, spot, row, memory, ray, samples + row * RECORD)
                    store(memory, ray + _DEPTH_SUM, WIDTH, load(memory, ray + _DEPTH_SUM, WIDTH) + f32(plane) * weight)
                memory[samples + PLANE] = f32(plane << 12 | top << 6 | bottom)
                samples += size

            total = zero
            for row in range(block.rows):
                for place in (RED, GREEN, BLUE):
                    error = load(memory, rays + row * RECORD + place, WIDTH)
                    total += error * error
            store(squares, span * SPAN + lane, WIDTH, total)

            while samples > rays + size:
                samples -= size
                note = int(memory[samples + PLANE])
                plane, top, bottom = note >> 12, note >> 6 & 63, note & 63
                for row in range(top, bottom):
                    _go_back(memory, rays + row * RECORD, samples + row * RECORD, plane, pull)
                group, spot = group_of(plane, groups, planes), footprint(view, block, plane)
                _scatter(
                    alpha_sink,
                    colour_sink,
                    with_alpha,
                    block,
                    plane,
                    group,
                    spot,
                    top,
                    bottom,
                    memory,
                    rays,
                    samples,
                )
