"""The fused bodies of `mpi_ns.ops.spans`. An item is a span of 16 pixels in a row, and a lane is one of them.

`view` holds the numbers 0 to 15, then the window's origin, corner and row step. `compare` leaves an entry for each
plane that a span sees, and `scatter` adds the entries to the gradients.
"""

from typing import NamedTuple

from core_ns.kernels.language import (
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
# An entry holds a span of each of these. Going back, the first two become alpha's gradient and the sample's weight.
_ALPHA, _TRANSMITTANCE, _PLANE, _RED, _GREEN, _BLUE, ENTRY = range(0, 7 * SPAN, SPAN)
_ROWS_PER_OWNER = 4


class Path(NamedTuple):
    """Where a span's first pixel meets plane 0, how much farther than a texel apart its pixels are there, and how
    each plane changes that."""

    x: float
    y: float
    stretch: float
    step_x: float
    step_y: float
    step_stretch: float
    planes: int
    height: int
    width: int


class Footprint(NamedTuple):
    """Each lane lies `offsets` past the texel `texel` + lane, and so reads up to `taps` of them from there."""

    row: int
    down: float
    texel: int
    room: int
    """Texels to the end of the row."""
    offsets: Lanes
    taps: int


@inline
def _path(view: Floats, span: int, columns: int, planes: int, height: int, width: int) -> Path:
    row, a, b, c = span * SPAN // columns, view[SPAN], view[SPAN + 1], view[SPAN + 2]
    x, y, step = (
        view[SPAN + 3] + f32(span * SPAN - row * columns),
        view[SPAN + 4] + f32(row) * view[SPAN + 5],
        1.0 / f32(1 - planes),
    )
    shift_x, shift_y = a * f32(width) - c * (x + 0.5), b * f32(height) - c * (y + 0.5)
    return Path(x + shift_x, y + shift_y, -c, shift_x * step, shift_y * step, -c * step, planes, height, width)


@inline
def _next_plane(live: Bytes, path: Path, first: int) -> int:
    """The first plane from `first` on where the span meets a tile in use."""
    across, down = path.width // TILE_WIDTH, path.height // TILE_HEIGHT
    reach = f32(SPAN - 1) * (1.0 + max(path.stretch, 0.0)) / f32(TILE_WIDTH)
    for plane in range(first, path.planes - 1):
        x = bounded((path.x + f32(plane) * path.step_x) / f32(TILE_WIDTH), f32(across - 1) + 0.999)
        row = int(bounded((path.y + f32(plane) * path.step_y) / f32(TILE_HEIGHT), f32(down - 1)))
        start, left, right = (plane * down + row) * across, int(x), int(min(x + reach, f32(across - 1)))
        if live[start + left] | live[start + (left + right >> 1)] | live[start + right] or right - left > 2:
            return plane
    return path.planes - 1


@inline
def _footprint(view: Floats, path: Path, plane: int, lane: int) -> Footprint:
    x, stretch = path.x + f32(plane) * path.step_x, path.stretch + f32(plane) * path.step_stretch
    y, drift = bounded(path.y + f32(plane) * path.step_y, f32(path.height) - EDGE), f32(SPAN - 1) * stretch
    row, column = int(y), int(bounded(x + min(drift, 0.0), f32(path.width - 1)))
    room, offset = path.width - column - lane, x - f32(column)
    taps = min(int(bounded(offset + max(drift, 0.0), f32(path.width))) + 2, room)
    offsets = offset + stretch * load(view, lane, WIDTH)
    return Footprint(row, y - f32(row), row * path.width + column + lane, room, offsets, taps)


@inline
def _tent(offsets: Lanes, tap: int) -> Lanes:
    miss = offsets - f32(tap)
    share = where_positive(miss, 1.0 - miss, 1.0 + miss)
    return where_positive(share, share, broadcast(0.0))


@inline
def _tapped(planes: Floats, start: int, width: int, spot: Footprint, tap: int) -> Lanes:
    upper = load(planes, start + spot.texel + tap, spot.room - tap)
    return upper + spot.down * (load(planes, start + spot.texel + tap + width, spot.room - tap) - upper)


@inline
def _fetch_ahead(planes: Floats, at: int, width: int) -> None:
    """For the spans to come. A row crosses more planes than a processor can follow by itself."""
    prefetch(planes, at + 3 * SPAN)
    prefetch(planes, at + 3 * SPAN + width)


@inline
def _alpha(alphas: Floats, path: Path, plane: int, spot: Footprint, transmittance: Lanes) -> Lanes:
    """The plane's weight: its alpha times `transmittance`, under the cut-offs."""
    start, alpha = plane * path.height * path.width, broadcast(1.0 if plane == path.planes - 1 else 0.0)
    _fetch_ahead(alphas, start + spot.texel, path.width)
    for tap in range(spot.taps):
        alpha += _tent(spot.offsets, tap) * _tapped(alphas, start, path.width, spot, tap)
    taken = where_positive(LEAST_TRANSMITTANCE - transmittance * (1.0 - alpha), broadcast(1.0), alpha)
    return where_positive(LEAST_ALPHA - alpha, broadcast(0.0), taken)


@inline
def _colour(colours: Floats, path: Path, group: int, spot: Footprint) -> tuple[Lanes, Lanes, Lanes]:
    layer, red, green, blue = path.height * path.width, broadcast(0.0), broadcast(0.0), broadcast(0.0)
    for channel in range(3):
        _fetch_ahead(colours, (3 * group + channel) * layer + spot.texel, path.width)
    for tap in range(spot.taps):
        share = _tent(spot.offsets, tap)
        red += share * _tapped(colours, 3 * group * layer, path.width, spot, tap)
        green += share * _tapped(colours, (3 * group + 1) * layer, path.width, spot, tap)
        blue += share * _tapped(colours, (3 * group + 2) * layer, path.width, spot, tap)
    return red, green, blue


@inline
def _residual_colour(
    residuals: Floats, rows: int, columns: int, path: Path, plane: int, group: int, numbers: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """A span covers few cells, so each in turn is spread over the lanes near it."""
    scale, layer, last = f32(columns) / f32(path.width), rows * columns, f32(columns) - EDGE
    x, step = (
        (path.x + f32(plane) * path.step_x + 0.5) * scale - 0.5,
        (1.0 + path.stretch + f32(plane) * path.step_stretch) * scale,
    )
    y = bounded((path.y + f32(plane) * path.step_y + 0.5) * f32(rows) / f32(path.height) - 0.5, f32(rows) - EDGE)
    places, start, down = x + step * numbers, (3 * group * rows + int(y)) * columns, y - f32(int(y))
    places = where_positive(places - last, broadcast(last), where_positive(places, places, broadcast(0.0)))
    red, green, blue = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    for column in range(int(bounded(x, last)), int(bounded(x + f32(SPAN - 1) * step, last)) + 2):
        lower, at = down * _tent(places, column), start + column
        upper = _tent(places, column) - lower
        red += upper * residuals[at] + lower * residuals[at + columns]
        green += upper * residuals[at + layer] + lower * residuals[at + layer + columns]
        blue += upper * residuals[at + 2 * layer] + lower * residuals[at + 2 * layer + columns]
    return red, green, blue


@kernel(lanes=True, grain=256)
def render(
    work: Work,
    view: Floats,
    planes: int,
    height: int,
    width: int,
    groups: int,
    rows: int,
    columns: int,
    alphas: Floats,
    live: Bytes,
    colours: Floats,
    residuals: Floats,
    residual_groups: int,
    residual_rows: int,
    residual_columns: int,
    picture: Floats,
) -> None:
    path, zero = _path(view, work.item, columns, planes, height, width), broadcast(0.0)
    for lane in range(work.lane, SPAN, WIDTH):
        transmittance, median, red, green, blue, plane = broadcast(1.0), zero, zero, zero, zero, -1
        while plane < planes - 1 and any_nonzero(transmittance):
            plane = _next_plane(live, path, plane + 1)
            spot = _footprint(view, path, plane, lane)
            weight = transmittance * _alpha(alphas, path, plane, spot, transmittance)
            if any_nonzero(weight):
                r, g, b = _colour(colours, path, group_of(plane, groups, planes), spot)
                group, numbers = group_of(plane, residual_groups, planes), load(view, lane, WIDTH)
                residual_r, residual_g, residual_b = _residual_colour(
                    residuals, residual_rows, residual_columns, path, plane, group, numbers
                )
                red, green, blue = (
                    red + weight * (r + residual_r),
                    green + weight * (g + residual_g),
                    blue + weight * (b + residual_b),
                )
                median = where_positive(
                    transmittance - 0.5, f32(plane) - 0.5 + (transmittance - 0.5) / (weight + 1e-20), median
                )
                transmittance -= weight
        pixel = work.item * SPAN + lane
        store(picture, pixel, WIDTH, red)
        store(picture, rows * columns + pixel, WIDTH, green)
        store(picture, 2 * rows * columns + pixel, WIDTH, blue)
        store(picture, 3 * rows * columns + pixel, WIDTH, median)


@kernel(lanes=True, grain=64)
def compare(
    work: Work,
    view: Floats,
    planes: int,
    height: int,
    width: int,
    groups: int,
    rows: int,
    columns: int,
    first: int,
    spans: int,
    entries: Floats,
    counts: Ints,
    misses: Floats,
    alphas: Floats,
    live: Bytes,
    colours: Floats,
    truth: Floats,
    distortion_weight: float,
) -> None:
    path, picture = _path(view, first + work.item, columns, planes, height, width), rows * columns
    zero, pull = broadcast(0.0), 2.0 * distortion_weight / f32(planes)
    for lane in range(work.lane, SPAN, WIDTH):
        pixel = (first + work.item) * SPAN + lane
        transmittance = where_positive(load(truth, 3 * picture + pixel, WIDTH) - COUNTS, broadcast(1.0), zero)
        miss_r = load(truth, pixel, WIDTH) * transmittance * (-1.0 / f32(255))
        miss_g = load(truth, picture + pixel, WIDTH) * transmittance * (-1.0 / f32(255))
        miss_b = load(truth, 2 * picture + pixel, WIDTH) * transmittance * (-1.0 / f32(255))
        mean_plane, plane, count = zero, -1, 0
        while plane < planes - 1 and any_nonzero(transmittance):
            plane = _next_plane(live, path, plane + 1)
            spot = _footprint(view, path, plane, lane)
            alpha = _alpha(alphas, path, plane, spot, transmittance)
            weight = transmittance * alpha
            if any_nonzero(weight):
                red, green, blue = _colour(colours, path, group_of(plane, groups, planes), spot)
                entry = (count * spans + work.item) * ENTRY + lane
                store(entries, entry + _ALPHA, WIDTH, alpha)
                store(entries, entry + _TRANSMITTANCE, WIDTH, transmittance)
                store(entries, entry + _PLANE, WIDTH, broadcast(f32(plane)))
                store(entries, entry + _RED, WIDTH, red)
                store(entries, entry + _GREEN, WIDTH, green)
                store(entries, entry + _BLUE, WIDTH, blue)
                miss_r, miss_g, miss_b = miss_r + weight * red, miss_g + weight * green, miss_b + weight * blue
                mean_plane, transmittance, count = mean_plane + weight * f32(plane), transmittance - weight, count + 1
        counts[work.item * SPAN + lane] = count
        store(misses, pixel, WIDTH, miss_r)
        store(misses, picture + pixel, WIDTH, miss_g)
        store(misses, 2 * picture + pixel, WIDTH, miss_b)

        # `worth` is the loss's gradient by a sample's weight, and `behind` the mean worth of all that the sample hides.
        behind, later_planes = zero, zero
        for index in range(count - 1, -1, -1):
            entry = (index * spans + work.item) * ENTRY + lane
            alpha, transmittance = load(entries, entry + _ALPHA, WIDTH), load(entries, entry + _TRANSMITTANCE, WIDTH)
            weight, number = transmittance * alpha, entries[entry + _PLANE]
            later_planes += weight * number
            worth = pull * (number * (1.0 - 2.0 * transmittance) + 2.0 * later_planes - mean_plane)
            worth += miss_r * load(entries, entry + _RED, WIDTH) + miss_g * load(entries, entry + _GREEN, WIDTH)
            worth += miss_b * load(entries, entry + _BLUE, WIDTH)
            store(
                entries,
                entry + _ALPHA,
                WIDTH,
                where_positive(alpha * (1.0 - alpha), transmittance * (worth - behind), zero),
            )
            store(entries, entry + _TRANSMITTANCE, WIDTH, weight)
            behind += alpha * (worth - behind)


@kernel(lanes=True, grain=0)
def scatter(
    work: Work,
    view: Floats,
    planes: int,
    height: int,
    width: int,
    groups: int,
    rows: int,
    columns: int,
    first: int,
    spans: int,
    entries: Floats,
    counts: Ints,
    misses: Floats,
    owners: Ints,
    colour_gradient: Floats,
    alpha_gradient: Floats,
    with_alpha: bool,
) -> None:
    path, layer, picture = (
        _path(view, first + work.item, columns, planes, height, width),
        height * width,
        rows * columns,
    )
    for lane in range(work.lane, SPAN, WIDTH):
        pixel = (first + work.item) * SPAN + lane
        miss_r, miss_g = load(misses, pixel, WIDTH), load(misses, picture + pixel, WIDTH)
        miss_b = load(misses, 2 * picture + pixel, WIDTH)
        for index in range(counts[work.item * SPAN + lane]):
            entry = (index * spans + work.item) * ENTRY + lane
            plane = int(entries[entry + _PLANE])
            spot, group = _footprint(view, path, plane, lane), group_of(plane, groups, planes)
            top = 0 if owners[group + spot.row // _ROWS_PER_OWNER] == work.part else 1
            bottom = 2 if owners[group + (spot.row + 1) // _ROWS_PER_OWNER] == work.part else 1
            if top == bottom:
                continue
            if with_alpha:
                _fetch_ahead(alpha_gradient, plane * layer + spot.texel, width)
            for channel in range(3):
                _fetch_ahead(colour_gradient, (3 * group + channel) * layer + spot.texel, width)
            grad, weight = load(entries, entry + _ALPHA, WIDTH), load(entries, entry + _TRANSMITTANCE, WIDTH)
            for tap in range(spot.taps):
                for lower in range(top, bottom):
                    share = _tent(spot.offsets, tap) * (spot.down if lower else 1.0 - spot.down)
                    texel, room = spot.texel + lower * width + tap, spot.room - tap
                    if with_alpha:
                        add(alpha_gradient, plane * layer + texel, room, share * grad)
                    add(colour_gradient, 3 * group * layer + texel, room, share * weight * miss_r)
                    add(colour_gradient, (3 * group + 1) * layer + texel, room, share * weight * miss_g)
                    add(colour_gradient, (3 * group + 2) * layer + texel, room, share * weight * miss_b)
