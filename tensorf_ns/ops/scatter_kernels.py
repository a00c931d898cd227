"""Fused bodies that take the gradients of samples to the factors.

A GPU adds each sample's share atomically. A CPU sorts the samples by their row of each plane, and gives each thread
bands of rows. A row's gradient is then complete while it is still in the cache, and Adam can use it there.
"""

from typing import NamedTuple

from core_ns.kernels.language import WIDTH, Floats, Ints, Work, add, broadcast, inline, load, prefetch, store
from core_ns.kernels.launch import kernel
from core_ns.training.sparse_adam import Adam, update_row
from tensorf_ns.ops.grid import USUAL_APPEARANCE_RANK, USUAL_DENSITY_RANK
from tensorf_ns.ops.regularize import Neighbours, add_penalty
from tensorf_ns.ops.sites import (
    CACHE_LINE,
    Grid,
    Site,
    interpolate,
    is_vm_of_rank,
    locate,
    prefetch_site,
    read_grid,
    read_vector,
    sites_of,
    split,
)

_LOOK_AHEAD = 6


class Incoming(NamedTuple):
    """The gradient of a term's components: `scale`, times the values from `start` on unless that is negative."""

    scale: float
    values: Floats
    start: int


@inline
def _add_between(gradient: Floats, start: int, rank: int, channel: int, fraction: float, value: float) -> None:
    upper = value * fraction
    add(gradient, start + channel, rank - channel, value - upper)
    add(gradient, start + rank + channel, rank - channel, upper)


@inline
def _scatter_term(
    factors: Floats, site: Site, lane: int, incoming: Incoming, gradient: Floats, to: tuple[int, int, int]
) -> None:
    """`to` has the places in `gradient` that stand for the site's line, first and second."""
    rank, v = site.rank, site.u if site.has_plane else site.v
    for channel in range(lane, rank, WIDTH):
        grad = broadcast(incoming.scale)
        if incoming.start >= 0:
            grad *= load(incoming.values, incoming.start + channel, rank - channel)
        to_plane = grad * interpolate(factors, site.line, rank, channel, site.w)[0]
        first = interpolate(factors, site.first, rank, channel, site.u)[0]
        second = interpolate(factors, site.second, rank, channel, v)[0]
        if site.has_plane:
            plane, to_second = first + (second - first) * site.v, to_plane * site.v
            to_first = to_plane - to_second
        else:
            plane, to_first, to_second = first * second, to_plane * second, to_plane * first
        _add_between(gradient, to[0], rank, channel, site.w, grad * plane)
        _add_between(gradient, to[1], rank, channel, site.u, to_first)
        _add_between(gradient, to[2], rank, channel, v, to_second)


@kernel(lanes=True, grain=256)
def scatter(
    work: Work,
    factors: Floats,
    layout: Ints,
    points: Floats,
    scales: Floats,
    summed: bool,
    upstream: Floats,
    rows: Ints,
    part_step: int,
    gradient: Floats,
) -> None:
    """Each part has a gradient of its own, `part_step` from the last."""
    if scales[work.item] == 0.0:
        return
    grid, own = read_grid(layout), work.part * part_step
    sites, terms = sites_of(grid, locate(grid, read_vector(points, work.item))), 3 if grid.has_planes else 1
    for term in range(terms):
        site = sites[0] if term == 0 else sites[1] if term == 1 else sites[2]
        incoming = Incoming(scales[work.item], upstream, -1 if summed else (rows[work.item] * terms + term) * grid.rank)
        _scatter_term(
            factors, site, work.lane, incoming, gradient, (own + site.line, own + site.first, own + site.second)
        )


@kernel(lanes=True, grain=16, cpu_only=True)
def add_parts(work: Work, rank: int, part_step: int, own_lines: Floats, gradient: Floats) -> None:
    """Moves the parts' shares of a line's texel into the gradient."""
    for channel in range(work.lane, rank, WIDTH):
        at, summed = work.item * rank + channel, broadcast(0.0)
        for part in range(work.parts):
            summed += load(own_lines, part * part_step + at, rank - channel)
        add(gradient, at, rank - channel, summed)


@kernel(grain=1, cpu_only=True)
def clear_part(work: Work, part_step: int, own: Floats) -> None:
    for at in range(work.item * part_step, (work.item + 1) * part_step, WIDTH):
        store(own, at, WIDTH, broadcast(0.0))


@kernel(grain=1, cpu_only=True)
def sort_by_row(
    work: Work, layout: Ints, points: Floats, scales: Floats, count: int, lists: bool, tallies: Ints, order: Ints
) -> None:
    """Counts a part's samples in each row of the planes. Once `plan_bands` has run, it `lists` them in `order`."""
    nx, ny, nz = read_grid(layout).size
    own = work.item * (nx + ny + nz)
    if not lists:
        for row in range(nx + ny + nz):
            tallies[own + row] = 0
    for sample in range(work.item * count // work.parts, (work.item + 1) * count // work.parts):
        if scales[sample] != 0.0:
            x, y, z = read_vector(points, sample)
            for row in (split(z, nz)[0], nz + split(x, nx)[0], nz + nx + split(y, ny)[0]):
                if lists:
                    order[tallies[own + row]] = sample
                tallies[own + row] += 1


@kernel(grain=1, cpu_only=True)
def plan_bands(work: Work, rows: int, tallies: Ints, row_starts: Ints, bands: Ints) -> None:
    """Turns the tallies into places in the order, and cuts the rows into two bands a part with equal numbers."""
    listed = 0
    for row in range(rows):
        row_starts[row] = listed
        for at in range(row, work.parts * rows, rows):
            tallies[at], listed = listed, listed + tallies[at]
    row_starts[rows], bands[0], row = listed, 0, 0
    for band in range(1, 2 * work.parts):
        row = min(row + 1, rows)  # bands that run at once must have a row between them
        while row < rows and row_starts[row] * 2 * work.parts < band * listed:
            row += 1
        bands[band] = row
    bands[2 * work.parts] = rows


class Plane(NamedTuple):
    term: int
    first_row: int
    """Among the rows of all three planes."""
    rows: int
    columns: int
    start: int
    line_start: int
    line_length: int


class Sorted(NamedTuple):
    points: Floats
    scales: Floats
    summed: bool
    upstream: Floats
    rows: Ints
    order: Ints
    listed: int


@inline
def _plane_of(grid: Grid, row: int) -> Plane:
    nx, ny, nz = grid.size
    if row < nz:
        return Plane(0, 0, nz, ny, nx + ny + nz, 0, nx)
    if row < nz + nx:
        return Plane(1, nz, nx, nz, nx + ny + nz + nz * ny, nx, ny)
    return Plane(2, nz + nx, ny, nx, nx + ny + nz + nz * (ny + nx), nx + ny, nz)


@inline
def _site_in_row(plane: Plane, row: int, rank: int, points: Floats, sample: int) -> tuple[Site, int]:
    """A sample's site in a plane, whose `row` it is known to be in, and its column."""
    at, term = 3 * sample, plane.term
    along, w = split(points[at + term], plane.line_length)
    column, u = split(points[at + (term + 1 if term < 2 else 0)], plane.columns)
    v = split(points[at + (term - 1 if term > 0 else 2)], plane.rows)[1]
    first = (plane.start + (row - plane.first_row) * plane.columns + column) * rank
    return Site(True, rank, (plane.line_start + along) * rank, first, first + plane.columns * rank, w, u, v), column


@inline
def _scatter_row(
    factors: Floats,
    rank: int,
    plane: Plane,
    row: int,
    samples: Sorted,
    first: int,
    end: int,
    own: Floats,
    to: tuple[int, int, int],
    marks: tuple[int, int],
) -> None:
    for slot in range(first - _LOOK_AHEAD, end):
        if slot + _LOOK_AHEAD < end:
            coming = samples.order[slot + _LOOK_AHEAD]
            prefetch(samples.points, 3 * samples.order[min(slot + 3 * _LOOK_AHEAD, samples.listed - 1)])
            prefetch_site(factors, _site_in_row(plane, row, rank, samples.points, coming)[0])
            if not samples.summed:
                for offset in range(0, rank, CACHE_LINE):
                    prefetch(samples.upstream, (3 * samples.rows[coming] + plane.term) * rank + offset)
        if slot >= first:
            sample = samples.order[slot]
            site, column = _site_in_row(plane, row, rank, samples.points, sample)
            start = -1 if samples.summed else max((3 * samples.rows[sample] + plane.term) * rank, 0)
            incoming = Incoming(samples.scales[sample], samples.upstream, start)
            places = to[0] + site.line, to[1] + column * rank, to[2] + column * rank
            _scatter_term(factors, site, 0, incoming, own, places)
            own[marks[0] + column] = own[marks[0] + column + 1] = 1.0
            own[marks[1] + column] = own[marks[1] + column + 1] = 1.0


class Learning(NamedTuple):
    """What becomes of a finished row: a step of Adam if `is_on`, and else it is added to `gradient`."""

    is_on: bool
    adam: Adam
    l1: float
    tv: float
    gradient: Floats


@inline
def _finish_row(
    factors: Floats, rank: int, plane: Plane, row: int, is_own: bool, own: Floats, sums: int, marks: int, how: Learning
) -> None:
    """Uses a row's gradient if the band has that row, and clears it."""
    within, columns = row - plane.first_row, plane.columns
    for column in range(columns):
        if own[marks + column] != 0.0:
            own[marks + column] = 0.0
            texel, at = plane.start + within * columns + column, sums + column * rank
            if is_own and how.is_on:
                if how.l1 != 0.0 or how.tv != 0.0:
                    sides = int(column > 0), int(column < columns - 1)
                    up, down = columns if within > 0 else 0, columns if within < plane.rows - 1 else 0
                    around = Neighbours(texel - sides[0], texel + sides[1], texel - up, texel + down)
                    add_penalty(factors, rank, texel, around, 0, how.l1, how.tv, own, at)
                update_row(factors, rank, texel, 0, how.adam, own, at)
            else:
                for channel in range(0, rank, WIDTH):
                    if is_own:
                        grad = load(own, at + channel, rank - channel)
                        add(how.gradient, texel * rank + channel, rank - channel, grad)
                    store(own, at + channel, rank - channel, broadcast(0.0))


@inline
def _sweep_band(
    factors: Floats,
    grid: Grid,
    rank: int,
    samples: Sorted,
    row_starts: Ints,
    band: tuple[int, int],
    own: Floats,
    start: int,
    how: Learning,
) -> None:
    """From `start` on, `own` has the part's lines, as many again to throw away, and two rows with their marks."""
    nx, ny, nz = grid.size
    lines, room = (nx + ny + nz) * rank, (max(nx, ny, nz) + CACHE_LINE) & -CACHE_LINE
    sums = (start + 2 * lines + CACHE_LINE - 1) & -CACHE_LINE
    marks = sums + 2 * room * rank
    # The samples of the row before the band reach into it. Their share of the lines is the last band's to count.
    for row in range(max(band[0] - 1, 0), min(band[1] + 1, nx + ny + nz)):
        plane, this, after = _plane_of(grid, row), (row & 1) * room, (1 - (row & 1)) * room
        if row < band[1]:
            to = start + (0 if row >= band[0] else lines), sums + this * rank, sums + after * rank
            first, end = row_starts[row], row_starts[row + 1]
            _scatter_row(factors, rank, plane, row, samples, first, end, own, to, (marks + this, marks + after))
        _finish_row(factors, rank, plane, row, band[0] <= row < band[1], own, sums + this * rank, marks + this, how)


@kernel(grain=1, cpu_only=True)
def sweep_bands(
    work: Work,
    factors: Floats,
    layout: Ints,
    points: Floats,
    scales: Floats,
    summed: bool,
    upstream: Floats,
    rows: Ints,
    order: Ints,
    row_starts: Ints,
    bands: Ints,
    part_step: int,
    own: Floats,
    gradient: Floats,
    learns: bool,
    means: Floats,
    squares: Floats,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    l1: float,
    tv: float,
    turn: int,
) -> None:
    """Each part takes its first band in turn 0 and its second in turn 1, so none reads a row that another writes."""
    grid, band = read_grid(layout), (bands[2 * work.item + turn], bands[2 * work.item + turn + 1])
    if band[0] == band[1]:
        return
    samples = Sorted(
        points, scales, summed, upstream, rows, order, row_starts[grid.size[0] + grid.size[1] + grid.size[2]]
    )
    how, start = (
        Learning(learns, Adam(means, squares, rate, beta1, beta2, eps), l1, tv, gradient),
        work.item * part_step,
    )
    if summed and is_vm_of_rank(grid, USUAL_DENSITY_RANK):
        _sweep_band(factors, grid, int(USUAL_DENSITY_RANK), samples, row_starts, band, own, start, how)
    elif not summed and is_vm_of_rank(grid, USUAL_APPEARANCE_RANK):
        _sweep_band(factors, grid, int(USUAL_APPEARANCE_RANK), samples, row_starts, band, own, start, how)
    else:
        _sweep_band(factors, grid, grid.rank, samples, row_starts, band, own, start, how)
