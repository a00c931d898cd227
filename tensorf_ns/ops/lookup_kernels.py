"""Fused bodies of the factor lookup."""

from typing import NamedTuple

from core_ns.kernels.language import (
    WIDTH,
    Floats,
    Ints,
    Lanes,
    Work,
    add,
    add_total,
    broadcast,
    f32,
    inline,
    load,
    prefetch,
    store,
    total,
)
from core_ns.kernels.launch import kernel
from tensorf_ns.ops.grid import RANK, STARTS, TERMS

Vector = tuple[float, float, float]

_LOOK_AHEAD = 6
_CACHE_LINE = 16
ROWS_PER_BAND = 16


class Voxel(NamedTuple):
    """The lower corner of the voxel that holds a point, and how far into it the point lies."""

    corner: tuple[int, int, int]
    fraction: Vector


class Site(NamedTuple):
    """Where one term reads the factors. Its line runs along w, its plane's columns along u and its rows along v."""

    is_plane: bool
    rank: int
    line: int
    first: int
    """The plane's lower row, or for CP the u line."""
    second: int
    """The plane's upper row, or for CP the v line."""
    row: int
    w: float
    u: float
    v: float


@inline
def _split(coordinate: float, size: int) -> tuple[int, float]:
    # Written so that NaN fails both comparisons and ends as 0.
    position = (coordinate if coordinate < 1.0 else 1.0) * f32(size - 1) if coordinate > 0.0 else 0.0
    corner = min(int(position), size - 2)
    return corner, position - f32(corner)


@inline
def locate(layout: Ints, point: Vector) -> Voxel:
    """The voxel of a point, clamped to the unit cube."""
    i, x = _split(point[0], layout[0])
    j, y = _split(point[1], layout[1])
    k, z = _split(point[2], layout[2])
    return Voxel((i, j, k), (x, y, z))


@inline
def read_vector(array: Floats, index: int) -> Vector:
    return array[3 * index], array[3 * index + 1], array[3 * index + 2]


@inline
def _site(layout: Ints, voxel: Voxel, term: int) -> Site:
    (i, j, k), (x, y, z) = voxel
    if term == 0:
        u_axis, v_axis, along, column, row, w, u, v = 1, 2, i, j, k, x, y, z
    elif term == 1:
        u_axis, v_axis, along, column, row, w, u, v = 2, 0, j, k, i, y, z, x
    else:
        u_axis, v_axis, along, column, row, w, u, v = 0, 1, k, i, j, z, x, y
    rank, is_plane = layout[RANK], layout[TERMS] == 3
    if is_plane:
        first = layout[STARTS + 3 + term] + row * layout[u_axis] + column
        second = first + layout[u_axis]
    else:
        first, second = layout[STARTS + u_axis] + column, layout[STARTS + v_axis] + row
    return Site(is_plane, rank, (layout[STARTS + term] + along) * rank, first * rank, second * rank, row, w, u, v)


@inline
def _interpolate(factors: Floats, start: int, rank: int, channel: int, fraction: float) -> tuple[Lanes, Lanes]:
    """The value between two neighbouring texels, and its gradient."""
    lower = load(factors, start + channel, rank - channel)
    grad = load(factors, start + rank + channel, rank - channel) - lower
    return lower + grad * fraction, grad


@inline
def _read(factors: Floats, site: Site, channel: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A term's components, and their gradients along w, u and v."""
    line, line_grad = _interpolate(factors, site.line, site.rank, channel, site.w)
    first, first_grad = _interpolate(factors, site.first, site.rank, channel, site.u)
    second, second_grad = _interpolate(factors, site.second, site.rank, channel, site.u if site.is_plane else site.v)
    if site.is_plane:
        along_u, along_v = first_grad + (second_grad - first_grad) * site.v, second - first
        plane = first + along_v * site.v
    else:
        plane, along_u, along_v = first * second, first_grad * second, first * second_grad
    return line * plane, line_grad * plane, line * along_u, line * along_v


@inline
def _prefetch_pair(factors: Floats, start: int, rank: int) -> None:
    for offset in range(0, 2 * rank, _CACHE_LINE):
        prefetch(factors, start + offset)


@inline
def prefetch_planes(factors: Floats, layout: Ints, point: Vector) -> None:
    """Starts to fetch the texels around a point. Lines are small enough to stay in the cache."""
    if layout[TERMS] == 3:
        voxel = locate(layout, point)
        for term in range(3):
            site = _site(layout, voxel, term)
            _prefetch_pair(factors, site.first, site.rank)
            _prefetch_pair(factors, site.second, site.rank)


@inline
def sum_at(factors: Floats, layout: Ints, point: Vector, lane: int) -> float:
    """The sum of all components at a point."""
    voxel, result = locate(layout, point), broadcast(0.0)
    for term in range(3):
        if term < layout[TERMS]:
            site = _site(layout, voxel, term)
            for channel in range(lane, site.rank, WIDTH):
                result += _read(factors, site, channel)[0]
    return total(result)


@kernel(lanes=True)
def gather_sums(work: Work, factors: Floats, layout: Ints, points: Floats, sums: Floats) -> None:
    sums[work.item] = sum_at(factors, layout, read_vector(points, work.item), work.lane)


@kernel(lanes=True, grain=256)
def gather(work: Work, factors: Floats, layout: Ints, points: Floats, count: int, components: Floats) -> None:
    voxel = locate(layout, read_vector(points, work.item))
    prefetch_planes(factors, layout, read_vector(points, min(work.item + _LOOK_AHEAD, count - 1)))
    for term in range(3):
        if term < layout[TERMS]:
            site = _site(layout, voxel, term)
            start = (work.item * layout[TERMS] + term) * site.rank
            for channel in range(work.lane, site.rank, WIDTH):
                store(components, start + channel, site.rank - channel, _read(factors, site, channel)[0])


@inline
def _incoming(upstream: Floats, summed: bool, item: int, start: int, channel: int, rank: int) -> Lanes:
    return broadcast(upstream[item]) if summed else load(upstream, start + channel, rank - channel)


@kernel(lanes=True, grain=256)
def gather_grads(
    work: Work, factors: Floats, layout: Ints, points: Floats, count: int, upstream: Floats, summed: bool, grads: Floats
) -> None:
    voxel = locate(layout, read_vector(points, work.item))
    prefetch_planes(factors, layout, read_vector(points, min(work.item + _LOOK_AHEAD, count - 1)))
    along_w = along_u = along_v = broadcast(0.0)
    for term in range(3):
        if term < layout[TERMS]:
            site = _site(layout, voxel, term)
            start = (work.item * layout[TERMS] + term) * site.rank
            for channel in range(work.lane, site.rank, WIDTH):
                incoming = _incoming(upstream, summed, work.item, start, channel, site.rank)
                _, w_grad, u_grad, v_grad = _read(factors, site, channel)
                along_w += incoming * w_grad
                along_u += incoming * u_grad
                along_v += incoming * v_grad
        along_w, along_u, along_v = along_u, along_v, along_w  # the next term's axes, and in the end x, y and z
    add_total(grads, 3 * work.item, along_w * f32(layout[0] - 1))
    add_total(grads, 3 * work.item + 1, along_u * f32(layout[1] - 1))
    add_total(grads, 3 * work.item + 2, along_v * f32(layout[2] - 1))


@inline
def _deposit(gradient: Floats, start: int, rank: int, channel: int, fraction: float, value: Lanes) -> None:
    upper = value * fraction
    add(gradient, start + channel, rank - channel, value - upper)
    add(gradient, start + rank + channel, rank - channel, upper)


@inline
def _owns(work: Work, owners: Ints, row: int) -> bool:
    return owners[row // ROWS_PER_BAND] == work.part


@kernel(lanes=True, grain=0)
def scatter_planes(
    work: Work,
    factors: Floats,
    layout: Ints,
    points: Floats,
    count: int,
    upstream: Floats,
    summed: bool,
    owners: Ints,
    gradient: Floats,
    line_gradients: Floats,
) -> None:
    """Each part adds to the plane rows that it owns, and those rows' share of the line to its own copy of it."""
    voxel = locate(layout, read_vector(points, work.item))
    coming = locate(layout, read_vector(points, min(work.item + _LOOK_AHEAD, count - 1)))
    own_lines = work.part * layout[STARTS + 3] * layout[RANK]
    for term in range(3):
        site, soon = _site(layout, voxel, term), _site(layout, coming, term)
        rank = site.rank
        if _owns(work, owners, soon.row):
            _prefetch_pair(factors, soon.first, rank)
            _prefetch_pair(factors, soon.second, rank)
            _prefetch_pair(gradient, soon.first, rank)
            _prefetch_pair(gradient, soon.second, rank)
        owns_first, owns_second = _owns(work, owners, site.row), _owns(work, owners, site.row + 1)
        if owns_first or owns_second:
            for channel in range(work.lane, rank, WIDTH):
                incoming = _incoming(upstream, summed, work.item, (work.item * 3 + term) * rank, channel, rank)
                to_plane = incoming * _interpolate(factors, site.line, rank, channel, site.w)[0]
                plane = broadcast(0.0)
                if owns_first:
                    plane += _interpolate(factors, site.first, rank, channel, site.u)[0] * (1.0 - site.v)
                    _deposit(gradient, site.first, rank, channel, site.u, to_plane * (1.0 - site.v))
                if owns_second:
                    plane += _interpolate(factors, site.second, rank, channel, site.u)[0] * site.v
                    _deposit(gradient, site.second, rank, channel, site.u, to_plane * site.v)
                _deposit(line_gradients, own_lines + site.line, rank, channel, site.w, incoming * plane)


@kernel(lanes=True, grain=256)
def scatter_lines(
    work: Work, factors: Floats, layout: Ints, points: Floats, upstream: Floats, summed: bool, line_gradients: Floats
) -> None:
    """CP's scatter: each part adds to its own copy of the lines."""
    site = _site(layout, locate(layout, read_vector(points, work.item)), 0)
    rank = site.rank
    own_lines = work.part * layout[STARTS + 3] * rank
    for channel in range(work.lane, rank, WIDTH):
        incoming = _incoming(upstream, summed, work.item, work.item * rank, channel, rank)
        line = _interpolate(factors, site.line, rank, channel, site.w)[0]
        first = _interpolate(factors, site.first, rank, channel, site.u)[0]
        second = _interpolate(factors, site.second, rank, channel, site.v)[0]
        _deposit(line_gradients, own_lines + site.line, rank, channel, site.w, incoming * first * second)
        _deposit(line_gradients, own_lines + site.first, rank, channel, site.u, incoming * line * second)
        _deposit(line_gradients, own_lines + site.second, rank, channel, site.v, incoming * line * first)
