"""The fused bodies of `mpi_ns.ops.spans`.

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
from mpi_ns.ops.rules import EDGE, LEAST_ALPHA, LEAST_TRANSMITTANCE, TILE_HEIGHT, TILE_WIDTH, bounded, group_of

SPAN = 16
COUNTS = 254.5
"""A pixel counts if its fourth value is above this."""
# An item's working memory is records of these, for each row of a block. A ray has one, and so has each of its samples.
_TRANSMITTANCE, _RED, _GREEN, _BLUE, _ALPHA, _PLANE, RECORD = range(0, 7 * SPAN, SPAN)
# A ray's colour starts at minus the photo's, and so ends as the error. Its other two values are running sums.
_DEPTH_SUM, _BEHIND = _ALPHA, _PLANE
# Going back, a sample's transmittance becomes its weight, and its alpha becomes the gradient by alpha.
_WEIGHT, _GRADIENT = _TRANSMITTANCE, _ALPHA
_AHEAD = 2 * SPAN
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


class Sink(NamedTuple):
    """`Gradient.arguments`"""

    values: Floats
    starts: Ints
    row_stride: int
    channel_stride: int


@inline
def _block(view: Floats, top: int, left: int, rows: int, planes: int, height: int, width: int) -> Block:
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
def _tent(offsets: Lanes, tap: int) -> Lanes:
    miss = offsets - f32(tap)
    share = where_positive(miss, 1.0 - miss, 1.0 + miss)
    return where_positive(share, share, broadcast(0.0))


@inline
def _footprint(view: Floats, block: Block, plane: int) -> Footprint:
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
        _tent(offsets, 0),
        _tent(offsets, 1),
        _tent(offsets, 2),
    )


@inline
def _texel_row(block: Block, spot: Footprint, row: int) -> tuple[int, float]:
    """The row of texels above a row of the block, and how far down from it that lies."""
    y = bounded(spot.y + f32(row) * spot.row_step, f32(block.height - 1) - EDGE)
    return int(y), y - f32(int(y))


@inline
def _along_row(planes: Floats, at: int, spot: Footprint) -> Lanes:
    value = spot.first * load(planes, at, WIDTH) + spot.second * load(planes, at + 1, WIDTH)
    return value + spot.third * load(planes, at + 2, WIDTH)


@inline
def _sample(planes: Floats, at: int, width: int, down: float, spot: Footprint) -> Lanes:
    prefetch(planes, at + width + _AHEAD)
    upper, lower, tap = _along_row(planes, at, spot), _along_row(planes, at + width, spot), 3
    while tap < spot.taps:
        upper += _tent(spot.offsets, tap) * load(planes, at + tap, WIDTH)
        lower += _tent(spot.offsets, tap) * load(planes, at + width + tap, WIDTH)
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
        texel_row, down = _texel_row(block, spot, row)
        alpha = least + _sample(alphas, start + texel_row * block.width, block.width, down, spot)
        transmittance = load(memory, rays + row * RECORD + _TRANSMITTANCE, WIDTH)
        taken = where_positive(LEAST_TRANSMITTANCE - transmittance * (1.0 - alpha), broadcast(1.0), alpha)
        alpha = where_positive(LEAST_ALPHA - alpha, broadcast(0.0), taken)
        weight = transmittance * alpha
        store(memory, samples + row * RECORD + _ALPHA, WIDTH, alpha)
        store(memory, samples + row * RECORD + _TRANSMITTANCE, WIDTH, transmittance)
        store(memory, rays + row * RECORD + _TRANSMITTANCE, WIDTH, transmittance - weight)
        remaining += transmittance - weight
        is_seen = any_nonzero(weight)
        top, bottom = min(top, row if is_seen else block.rows), row + 1 if is_seen else bottom
    return top, bottom, any_nonzero(remaining)


@inline
def _add_colours(
    colours: Floats, block: Block, group: int, spot: Footprint, row: int, memory: Floats, ray: int, sample: int
) -> Lanes:
    """Records the colour of one row's samples and adds it to its rays. Returns the samples' weight."""
    layer, (texel_row, down) = block.height * block.width, _texel_row(block, spot, row)
    at = 3 * group * layer + texel_row * block.width + spot.column
    weight = load(memory, sample + _ALPHA, WIDTH) * load(memory, sample + _TRANSMITTANCE, WIDTH)
    for channel in range(3):
        colour, place = _sample(colours, at + channel * layer, block.width, down, spot), _RED + channel * SPAN
        store(memory, sample + place, WIDTH, colour)
        store(memory, ray + place, WIDTH, load(memory, ray + place, WIDTH) + weight * colour)
    return weight


@inline
def _residual_row(
    residuals: Floats, at: int, layer: int, places: Lanes, left: int, right: int
) -> tuple[Lanes, Lanes, Lanes]:
    """A block covers few cells of a row, so each in turn is spread over the lanes near it."""
    red, green, blue = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    while left < right:
        share = _tent(places, left)
        red, green = red + share * residuals[at + left], green + share * residuals[at + layer + left]
        blue, left = blue + share * residuals[at + 2 * layer + left], left + 1
    return red, green, blue


@inline
def _add_residuals(
    residuals: Floats,
    rows: int,
    columns: int,
    group: int,
    view: Floats,
    block: Block,
    plane: int,
    spot: Footprint,
    top: int,
    bottom: int,
    memory: Floats,
    rays: int,
    samples: int,
) -> None:
    """Adds the samples' residual colour to their rays."""
    scale, layer, last = f32(columns) / f32(block.width), rows * columns, f32(columns) - EDGE
    step = (1.0 + block.stretch + f32(plane) * block.step_stretch) * scale
    x = (block.x + f32(plane) * block.step_x + 0.5) * scale - 0.5
    places = x + step * load(view, 0, WIDTH)
    places = where_positive(places - last, broadcast(last), where_positive(places, places, broadcast(0.0)))
    left, right = int(bounded(x, last)), int(bounded(x + f32(WIDTH // THREADS - 1) * step, last)) + 2
    upper = lower = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    known = -2
    for row in range(top, bottom):
        y = bounded((spot.y + f32(row) * spot.row_step + 0.5) * (f32(rows) / f32(block.height)) - 0.5, f32(rows) - EDGE)
        cell_row, down = int(y), y - f32(int(y))
        if cell_row != known:
            at = (3 * group * rows + cell_row) * columns
            upper = lower if cell_row == known + 1 else _residual_row(residuals, at, layer, places, left, right)
            lower, known = _residual_row(residuals, at + columns, layer, places, left, right), cell_row
        ray, sample = rays + row * RECORD, samples + row * RECORD
        weight = load(memory, sample + _ALPHA, WIDTH) * load(memory, sample + _TRANSMITTANCE, WIDTH)
        above, below = weight * (1.0 - down), weight * down
        store(memory, ray + _RED, WIDTH, load(memory, ray + _RED, WIDTH) + above * upper[0] + below * lower[0])
        store(memory, ray + _GREEN, WIDTH, load(memory, ray + _GREEN, WIDTH) + above * upper[1] + below * lower[1])
        store(memory, ray + _BLUE, WIDTH, load(memory, ray + _BLUE, WIDTH) + above * upper[2] + below * lower[2])


@kernel(lanes=True, grain=1)
def render(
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
    residuals: Floats,
    residual_groups: int,
    residual_rows: int,
    residual_columns: int,
    picture: Floats,
) -> None:
    across, start = columns // SPAN, first + work.item * stride
    for span in range(start, min(start + length, across * -(-rows // block_rows))):
        first_row, left = span // across * block_rows, span % across * SPAN
        for lane in range(work.lane, SPAN, WIDTH):
            block = _block(view, first_row, left + lane, min(block_rows, rows - first_row), planes, height, width)
            rays = work.item * 2 * block_rows * RECORD + work.lane
            samples, plane, goes_on = rays + block_rows * RECORD, -1, True
            for at in range(0, block.rows * RECORD, SPAN):
                store(memory, rays + at, WIDTH, broadcast(1.0 if at % RECORD == _TRANSMITTANCE else 0.0))
            while plane < planes - 1 and goes_on:
                plane = _next_plane(live, block, plane + 1)
                spot = _footprint(view, block, plane)
                top, bottom, goes_on = _take_alphas(alphas, block, plane, spot, memory, rays, samples)
                if top >= bottom:
                    continue
                group = group_of(plane, groups, planes)
                for row in range(top, bottom):
                    ray, sample = rays + row * RECORD, samples + row * RECORD
                    weight = _add_colours(colours, block, group, spot, row, memory, ray, sample)
                    excess = load(memory, sample + _TRANSMITTANCE, WIDTH) - 0.5
                    median = f32(plane) - 0.5 + excess / (weight + 1e-20)
                    store(
                        memory, ray + _ALPHA, WIDTH, where_positive(excess, median, load(memory, ray + _ALPHA, WIDTH))
                    )
                group = group_of(plane, residual_groups, planes)
                _add_residuals(
                    residuals,
                    residual_rows,
                    residual_columns,
                    group,
                    view,
                    block,
                    plane,
                    spot,
                    top,
                    bottom,
                    memory,
                    rays,
                    samples,
                )
            for row in range(block.rows):
                for channel in range(4):
                    value = load(memory, rays + row * RECORD + _RED + channel * SPAN, WIDTH)
                    store(picture, (channel * rows + first_row + row) * columns + left + lane, WIDTH, value)


@inline
def _go_back(memory: Floats, ray: int, sample: int, plane: int, pull: float) -> None:
    """Turns a sample's record into its weight and the gradient by its alpha. Those behind it have had their turn."""
    alpha, transmittance = load(memory, sample + _ALPHA, WIDTH), load(memory, sample + _TRANSMITTANCE, WIDTH)
    weight, behind = transmittance * alpha, load(memory, ray + _BEHIND, WIDTH)
    # The sum of weight times plane, of the samples in front less that of this one and those behind.
    depth_sum = load(memory, ray + _DEPTH_SUM, WIDTH) - 2.0 * f32(plane) * weight
    # `worth` is the loss's gradient by a sample's weight, and `behind` the mean worth of all that the sample hides.
    worth = pull * (f32(plane) * (1.0 - 2.0 * transmittance) - depth_sum)
    for place in (_RED, _GREEN, _BLUE):
        worth += load(memory, ray + place, WIDTH) * load(memory, sample + place, WIDTH)
    gradient = where_positive(alpha * (1.0 - alpha), transmittance * (worth - behind), broadcast(0.0))
    store(memory, sample + _GRADIENT, WIDTH, gradient)
    store(memory, sample + _WEIGHT, WIDTH, weight)
    store(memory, ray + _DEPTH_SUM, WIDTH, depth_sum)
    store(memory, ray + _BEHIND, WIDTH, behind + alpha * (worth - behind))


@inline
def _add_to_texels(gradient: Floats, at: int, value: Lanes) -> None:
    prefetch(gradient, at + _AHEAD)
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
        share, row, column = _tent(spot.offsets, tap), top, spot.column + tap
        texel_row, down = _texel_row(block, spot, row)
        current, last = texel_row, _texel_row(block, spot, bottom - 1)[0] + 1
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
                above, below, value = above * weight, below * weight, load(memory, ray + _RED, WIDTH)
                red, next_red = red + above * value, next_red + below * value
                value = load(memory, ray + _GREEN, WIDTH)
                green, next_green = green + above * value, next_green + below * value
                value = load(memory, ray + _BLUE, WIDTH)
                blue, next_blue = blue + above * value, next_blue + below * value
                row += 1
                texel_row, down = _texel_row(block, spot, row)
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
            block = _block(view, first_row, left + lane, min(block_rows, rows - first_row), planes, height, width)
            rays, counted = work.item * (planes + 1) * size + work.lane, zero
            for row in range(block.rows):
                ray, pixel = rays + row * RECORD, (first_row + row) * columns + left + lane
                counts = where_positive(load(truth, 3 * rows * columns + pixel, WIDTH) - COUNTS, broadcast(1.0), zero)
                for channel in range(3):
                    wanted = load(truth, channel * rows * columns + pixel, WIDTH)
                    store(memory, ray + _RED + channel * SPAN, WIDTH, wanted * counts * (-1.0 / f32(255)))
                store(memory, ray + _TRANSMITTANCE, WIDTH, counts)
                store(memory, ray + _DEPTH_SUM, WIDTH, zero)
                store(memory, ray + _BEHIND, WIDTH, zero)
                counted += counts

            samples, plane, goes_on = rays + size, -1, any_nonzero(counted)
            while plane < planes - 1 and goes_on:
                plane = _next_plane(live, block, plane + 1)
                spot = _footprint(view, block, plane)
                top, bottom, goes_on = _take_alphas(alphas, block, plane, spot, memory, rays, samples)
                if top >= bottom:
                    continue
                group = group_of(plane, groups, planes)
                for row in range(top, bottom):
                    ray = rays + row * RECORD
                    weight = _add_colours(colours, block, group, spot, row, memory, ray, samples + row * RECORD)
                    store(memory, ray + _DEPTH_SUM, WIDTH, load(memory, ray + _DEPTH_SUM, WIDTH) + f32(plane) * weight)
                memory[samples + _PLANE] = f32(plane << 12 | top << 6 | bottom)
                samples += size

            total = zero
            for row in range(block.rows):
                for place in (_RED, _GREEN, _BLUE):
                    error = load(memory, rays + row * RECORD + place, WIDTH)
                    total += error * error
            store(squares, span * SPAN + lane, WIDTH, total)

            while samples > rays + size:
                samples -= size
                note = int(memory[samples + _PLANE])
                plane, top, bottom = note >> 12, note >> 6 & 63, note & 63
                for row in range(top, bottom):
                    _go_back(memory, rays + row * RECORD, samples + row * RECORD, plane, pull)
                group, spot = group_of(plane, groups, planes), _footprint(view, block, plane)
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
