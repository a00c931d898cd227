"""The fused body that draws a rectified picture, with its view-dependent colour."""

from core_ns.kernels.language import (
    THREADS,
    WIDTH,
    Bytes,
    Floats,
    Lanes,
    Work,
    broadcast,
    f32,
    inline,
    load,
    store,
    where_positive,
)
from core_ns.kernels.launch import kernel
from mpi_ns.ops.rules import EDGE, bounded, group_of
from mpi_ns.ops.span_sampling import (
    ALPHA,
    BLUE,
    GREEN,
    RECORD,
    RED,
    SPAN,
    TRANSMITTANCE,
    Block,
    Footprint,
    add_colours,
    advance,
    block_at,
    tent,
)


@inline
def _residual_row(
    residuals: Floats, at: int, layer: int, places: Lanes, left: int, right: int
) -> tuple[Lanes, Lanes, Lanes]:
    """A block covers few cells of a row, so each in turn is spread over the lanes near it."""
    red, green, blue = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    while left < right:
        share = tent(places, left)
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
        weight = load(memory, sample + ALPHA, WIDTH) * load(memory, sample + TRANSMITTANCE, WIDTH)
        above, below = weight * (1.0 - down), weight * down
        store(memory, ray + RED, WIDTH, load(memory, ray + RED, WIDTH) + above * upper[0] + below * lower[0])
        store(memory, ray + GREEN, WIDTH, load(memory, ray + GREEN, WIDTH) + above * upper[1] + below * lower[1])
        store(memory, ray + BLUE, WIDTH, load(memory, ray + BLUE, WIDTH) + above * upper[2] + below * lower[2])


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
            block = block_at(view, first_row, left + lane, min(block_rows, rows - first_row), planes, height, width)
            rays = work.item * 2 * block_rows * RECORD + work.lane
            samples, plane, goes_on = rays + block_rows * RECORD, -1, True
            for at in range(0, block.rows * RECORD, SPAN):
                store(memory, rays + at, WIDTH, broadcast(1.0 if at % RECORD == TRANSMITTANCE else 0.0))
            while plane < planes - 1 and goes_on:
                plane, spot, top, bottom, goes_on = advance(view, alphas, live, block, plane, memory, rays, samples)
                if top >= bottom:
                    continue
                group = group_of(plane, groups, planes)
                for row in range(top, bottom):
                    ray, sample = rays + row * RECORD, samples + row * RECORD
                    weight = add_colours(colours, block, group, spot, row, memory, ray, sample)
                    excess = load(memory, sample + TRANSMITTANCE, WIDTH) - 0.5
                    median = f32(plane) - 0.5 + excess / (weight + 1e-20)
                    store(memory, ray + ALPHA, WIDTH, where_positive(excess, median, load(memory, ray + ALPHA, WIDTH)))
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
                    value = load(memory, rays + row * RECORD + RED + channel * SPAN, WIDTH)
                    store(picture, (channel * rows + first_row + row) * columns + left + lane, WIDTH, value)
