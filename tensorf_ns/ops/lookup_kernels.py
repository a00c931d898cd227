"""Fused bodies of the factor lookup."""

from core_ns.kernels.language import (
    THREADS,
    WIDTH,
    Floats,
    Ints,
    Lanes,
    Work,
    broadcast,
    f32,
    inline,
    load,
    store,
    total,
)
from core_ns.kernels.launch import kernel
from tensorf_ns.ops.grid import USUAL_APPEARANCE_RANK
from tensorf_ns.ops.sites import (
    Grid,
    Site,
    Vector,
    is_vm_of_rank,
    locate,
    prefetch_planes,
    read_grid,
    read_term,
    read_vector,
    sites_of,
    sum_at,
    vm_of_rank,
)

_LOOK_AHEAD = 4
LEAST_SHARE = 1e-12


@kernel(lanes=True, grain=256)
def gather_sums(work: Work, factors: Floats, layout: Ints, points: Floats, sums: Floats) -> None:
    grid = read_grid(layout)
    sums[work.item] = sum_at(factors, grid, locate(grid, read_vector(points, work.item)), work.lane)


@inline
def _add_term(factors: Floats, site: Site, lane: int, share: float, components: Floats, start: int) -> None:
    for channel in range(lane, site.rank, WIDTH):
        at, count = start + channel, site.rank - channel
        store(components, at, count, load(components, at, count) + share * read_term(factors, site, channel)[0])


@inline
def _add_components(
    factors: Floats, grid: Grid, point: Vector, lane: int, share: float, components: Floats, start: int
) -> None:
    sites = sites_of(grid, locate(grid, point))
    _add_term(factors, sites[0], lane, share, components, start)
    if grid.has_planes:
        _add_term(factors, sites[1], lane, share, components, start + grid.rank)
        _add_term(factors, sites[2], lane, share, components, start + 2 * grid.rank)


@inline
def _clear_row(grid: Grid, lane: int, components: Floats, row: int) -> int:
    """Gives the row's start. On CUDA, each thread clears the channels that it will add to."""
    terms = 3 if grid.has_planes else 1
    for term in range(terms):
        for channel in range(lane, grid.rank, WIDTH):
            store(components, (row * terms + term) * grid.rank + channel, grid.rank - channel, broadcast(0.0))
    return row * terms * grid.rank


@kernel(lanes=True, grain=256)
def gather(work: Work, factors: Floats, layout: Ints, points: Floats, count: int, components: Floats) -> None:
    grid = read_grid(layout)
    prefetch_planes(factors, grid, locate(grid, read_vector(points, min(work.item + _LOOK_AHEAD, count - 1))))
    start = _clear_row(grid, work.lane, components, work.item)
    _add_components(factors, grid, read_vector(points, work.item), work.lane, 1.0, components, start)


@inline
def _term_grads(
    factors: Floats, site: Site, lane: int, upstream: Floats, start: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """`read_term`, summed over the channels with the weights from `start` on, or with none if that is negative."""
    value = along_w = along_u = along_v = broadcast(0.0)
    for channel in range(lane, site.rank, WIDTH):
        incoming = broadcast(1.0) if start < 0 else load(upstream, start + channel, site.rank - channel)
        read = read_term(factors, site, channel)
        value, along_w = value + incoming * read[0], along_w + incoming * read[1]
        along_u, along_v = along_u + incoming * read[2], along_v + incoming * read[3]
    return value, along_w, along_u, along_v


@inline
def _dot_and_grad(
    factors: Floats, grid: Grid, point: Vector, lane: int, upstream: Floats, row: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The components' product with a row of `upstream`, or their sum for row -1, and its gradient in voxels."""
    sites, start = sites_of(grid, locate(grid, point)), row * (3 if grid.has_planes else 1) * grid.rank
    value, x, y, z = _term_grads(factors, sites[0], lane, upstream, start)
    if grid.has_planes:
        a = _term_grads(factors, sites[1], lane, upstream, start + grid.rank)
        b = _term_grads(factors, sites[2], lane, upstream, start + 2 * grid.rank)
        value, x, y, z = value + a[0] + b[0], x + a[3] + b[2], y + a[1] + b[3], z + a[2] + b[1]
    return value, x, y, z


@inline
def _write_grad(grads: Floats, index: int, grid: Grid, scale: float, found: tuple[Lanes, Lanes, Lanes, Lanes]) -> None:
    grads[3 * index] = scale * f32(grid.size[0] - 1) * total(found[1])
    grads[3 * index + 1] = scale * f32(grid.size[1] - 1) * total(found[2])
    grads[3 * index + 2] = scale * f32(grid.size[2] - 1) * total(found[3])


@kernel(lanes=True, grain=256)
def gather_grads(
    work: Work, factors: Floats, layout: Ints, points: Floats, count: int, upstream: Floats, summed: bool, grads: Floats
) -> None:
    grid = read_grid(layout)
    prefetch_planes(factors, grid, locate(grid, read_vector(points, min(work.item + _LOOK_AHEAD, count - 1))))
    row, scale = (-1, upstream[work.item]) if summed else (work.item, 1.0)
    found = _dot_and_grad(factors, grid, read_vector(points, work.item), work.lane, upstream, row)
    _write_grad(grads, work.item, grid, scale, found)


@inline
def _total_share(weights: Floats, importance_weights: Floats, chosen: Ints, first: int, end: int) -> float:
    summed = LEAST_SHARE
    for slot in range(first, end):
        summed += weights[chosen[slot]] * importance_weights[chosen[slot]]
    return summed


@inline
def _blend_ray(
    work: Work,
    factors: Floats,
    grid: Grid,
    points: Floats,
    weights: Floats,
    importance_weights: Floats,
    starts: Ints,
    chosen: Ints,
    last: int,
    components: Floats,
) -> None:
    first, end = starts[work.item], starts[work.item + 1]
    start, gain = (
        _clear_row(grid, work.lane, components, work.item),
        1.0 / _total_share(weights, importance_weights, chosen, first, end),
    )
    for slot in range(first, end):
        prefetch_planes(factors, grid, locate(grid, read_vector(points, chosen[min(slot + _LOOK_AHEAD, last)])))
        share = gain * weights[chosen[slot]] * importance_weights[chosen[slot]]
        _add_components(factors, grid, read_vector(points, chosen[slot]), work.lane, share, components, start)


@kernel(lanes=True, grain=64)
def blend(
    work: Work,
    factors: Floats,
    layout: Ints,
    points: Floats,
    weights: Floats,
    importance_weights: Floats,
    starts: Ints,
    chosen: Ints,
    rays: int,
    components: Floats,
) -> None:
    grid, last = read_grid(layout), starts[rays] - 1
    if is_vm_of_rank(grid, USUAL_APPEARANCE_RANK):
        grid = vm_of_rank(grid, USUAL_APPEARANCE_RANK)
        _blend_ray(work, factors, grid, points, weights, importance_weights, starts, chosen, last, components)
    else:
        _blend_ray(work, factors, grid, points, weights, importance_weights, starts, chosen, last, components)


@kernel(lanes=True, grain=64)
def blend_backward(
    work: Work,
    factors: Floats,
    layout: Ints,
    points: Floats,
    weights: Floats,
    importance_weights: Floats,
    starts: Ints,
    chosen: Ints,
    rays: int,
    upstream: Floats,
    moves_points: bool,
    shares: Floats,
    weight_grads: Floats,
    point_grads: Floats,
) -> None:
    """Writes only for the chosen samples. Threads that share the ray keep its samples' gradients in turns."""
    grid, first, end, last = read_grid(layout), starts[work.item], starts[work.item + 1], starts[rays] - 1
    gain, mean = 1.0 / _total_share(weights, importance_weights, chosen, first, end), 0.0
    for slot in range(first, end):
        sample, coming = chosen[slot], read_vector(points, chosen[min(slot + _LOOK_AHEAD, last)])
        share, point = gain * weights[sample] * importance_weights[sample], read_vector(points, sample)
        if moves_points:
            prefetch_planes(factors, grid, locate(grid, coming))
            found = _dot_and_grad(factors, grid, point, work.lane, upstream, work.item)
            _write_grad(point_grads, sample, grid, share, found)
            dot = total(found[0])
        elif is_vm_of_rank(grid, USUAL_APPEARANCE_RANK):
            usual = vm_of_rank(grid, USUAL_APPEARANCE_RANK)
            prefetch_planes(factors, usual, locate(usual, coming))
            dot = total(_dot_and_grad(factors, usual, point, work.lane, upstream, max(work.item, 0))[0])
        else:
            prefetch_planes(factors, grid, locate(grid, coming))
            dot = total(_dot_and_grad(factors, grid, point, work.lane, upstream, max(work.item, 0))[0])
        mean += share * dot
        if (slot - first) % THREADS == work.lane:
            shares[sample], weight_grads[sample] = share, dot
    for slot in range(first + work.lane, end, THREADS):
        sample = chosen[slot]
        weight_grads[sample] = gain * importance_weights[sample] * (weight_grads[sample] - mean)
