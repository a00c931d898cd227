"""Fused bodies of the ray march."""

import math
from typing import NamedTuple

from core_ns.kernels.language import THREADS, Bytes, Floats, Ints, Work, f32, inline, round_down
from core_ns.kernels.launch import kernel
from tensorf_ns.ops.activation import softplus
from tensorf_ns.ops.grid import USUAL_DENSITY_RANK
from tensorf_ns.ops.sites import (
    Grid,
    Vector,
    Voxel,
    is_vm_of_rank,
    prefetch_planes,
    read_grid,
    read_vector,
    sum_at,
    vm_of_rank,
)
from tensorf_ns.ops.space import BACKDROP, CONTRACT, FAR, INVERSE_SIDES, KIND, LOWER, NDC, SHELL, UPPER

SLOTS = 96
"""Samples of a ray that the first pass keeps. A ray with more is marched again once its place is known."""

CELL = 3
"""Voxels along the side of an occupancy cell."""

OPAQUE_DEPTH = 5.0
"""The optical depth at which a ray ends."""

BACKDROP_FEATURE = 1e6
"""The density feature of a sample on the backdrop: opaque under any rule."""

_ENDLESS = 1e30
_LOOK_AHEAD, _FETCH_STEPS = 3.0, 2.0
_JUST_BELOW_ONE = 1 - 2**-22
_NEIGHBOURS_COSINE = 0.9999
# Where the path bends, a jump along its tangent stops short.
_BEND_MARGIN = 0.7
_LONGEST_BENT_JUMP = 16.0

# Positions in `rule`.
STEP, SHIFT, SCALE, LEAST_FEATURE = 0, 1, 2, 3


class Ray(NamedTuple):
    """A ray in canonical coordinates."""

    kind: int
    origin: Vector
    direction: Vector


@inline
def _dot(space: Floats, row: int, vector: Vector) -> float:
    return space[4 * row] * vector[0] + space[4 * row + 1] * vector[1] + space[4 * row + 2] * vector[2]


@inline
def canonical_ray(space: Floats, origins: Floats, directions: Floats, index: int) -> Ray:
    o, d = read_vector(origins, index), read_vector(directions, index)
    origin = _dot(space, 0, o) + space[3], _dot(space, 1, o) + space[7], _dot(space, 2, o) + space[11]
    return Ray(int(space[KIND]), origin, (_dot(space, 0, d), _dot(space, 1, d), _dot(space, 2, d)))


@inline
def _keep_positive(value: float, grad: float, near: float, far: float) -> tuple[float, float]:
    """Narrows [near, far] to where value + gradient * t >= 0."""
    if grad > 0.0:
        return max(near, -value / grad), far
    if grad < 0.0:
        return near, min(far, -value / grad)
    return near, (far if value >= 0.0 else -1.0)


@inline
def _clip(space: Floats, ray: Ray, near: float, far: float) -> tuple[float, float]:
    """The distances between which the grid covers a ray. The box and NDC are ratios of linear functions of distance."""
    if ray.kind != CONTRACT:
        divisor, divisor_grad = (ray.origin[2], ray.direction[2]) if ray.kind == NDC else (1.0, 0.0)
        for axis in range(3):
            value = ray.origin[axis] - (2.0 if ray.kind == NDC and axis == 2 else 0.0)
            low, high, grad = space[LOWER + axis], space[UPPER + axis], ray.direction[axis]
            near, far = _keep_positive(value - low * divisor, grad - low * divisor_grad, near, far)
            near, far = _keep_positive(high * divisor - value, high * divisor_grad - grad, near, far)
    return near, far


@inline
def warp(space: Floats, ray: Ray, distance: float) -> tuple[Vector, Vector, float]:
    """The point in the unit cube, its velocity, and the relative growth of the divisor that slows it down."""
    (ox, oy, oz), (dx, dy, dz) = ray.origin, ray.direction
    x, y, z = ox + distance * dx, oy + distance * dy, oz + distance * dz
    factor, factor_grad, growth = 1.0, 0.0, 0.0
    if ray.kind == NDC:
        factor = 1.0 / z
        factor_grad, growth, z = -factor * factor * dz, factor * dz, z - 2.0
    elif ray.kind == CONTRACT:
        largest, grad = (x, dx) if abs(x) > abs(y) else (y, dy)
        largest, grad = (z, dz) if abs(z) > abs(largest) else (largest, grad)
        if abs(largest) > 1.0:
            inverse, shell = 1.0 / abs(largest), space[SHELL]
            growth = (grad if largest > 0.0 else -grad) * inverse
            factor = (1.0 + shell - shell * inverse) * inverse
            factor_grad = (2.0 * shell * inverse - 1.0 - shell) * inverse * growth
    sx, sy, sz = space[INVERSE_SIDES], space[INVERSE_SIDES + 1], space[INVERSE_SIDES + 2]
    point = (x * factor - space[LOWER]) * sx, (y * factor - space[LOWER + 1]) * sy, (z * factor - space[LOWER + 2]) * sz
    vx, vy, vz = dx * factor + x * factor_grad, dy * factor + y * factor_grad, dz * factor + z * factor_grad
    return point, (vx * sx, vy * sy, vz * sz), growth


class Slots(NamedTuple):
    """Where a ray's samples go."""

    distances: Floats
    features: Floats
    first: int
    room: int


class Run(NamedTuple):
    """The tangent of a ray's path through the grid, measured in voxels and in steps."""

    distance: float
    stride: float
    """The distance that the first step takes."""
    growth: float
    start: Vector
    step: Vector


@inline
def _run_from(space: Floats, grid: Grid, rule: Floats, ray: Ray, distance: float) -> Run:
    (x, y, z), (dx, dy, dz), growth = warp(space, ray, distance)
    nx, ny, nz = f32(grid.size[0] - 1), f32(grid.size[1] - 1), f32(grid.size[2] - 1)
    dx, dy, dz = dx * nx, dy * ny, dz * nz
    stride = rule[STEP] / math.sqrt(dx * dx + dy * dy + dz * dz)
    return Run(distance, stride, growth, (x * nx, y * ny, z * nz), (dx * stride, dy * stride, dz * stride))


@inline
def _distance_after(run: Run, steps: float) -> float:
    remaining = 1.0 - steps * run.stride * run.growth
    return run.distance + steps * run.stride / remaining if remaining > 0.0 else _ENDLESS


@inline
def _straight_steps(ray: Ray, run: Run, far: float) -> float:
    """The steps for which the path stays on its tangent. In a contraction's shell it bends at once."""
    length = far - run.distance
    if ray.kind == CONTRACT:
        for axis in range(3):
            position, grad = ray.origin[axis] + run.distance * ray.direction[axis], ray.direction[axis]
            length = 0.0 if abs(position) > 1.0 else min(length, abs((math.copysign(1.0, grad) - position) / grad))
    return length / (run.stride * (1.0 + length * run.growth))


@inline
def _split(run: Run, axis: int, steps: float, size: int) -> tuple[int, float]:
    position, limit = run.start[axis] + steps * run.step[axis], f32(size - 1) * _JUST_BELOW_ONE
    position = position if position > 0.0 else 0.0  # NaN ends as 0
    position = position if position < limit else limit
    return int(position), position - round_down(position)


@inline
def _voxel_after(run: Run, grid: Grid, steps: float) -> Voxel:
    i, x = _split(run, 0, steps, grid.size[0])
    j, y = _split(run, 1, steps, grid.size[1])
    k, z = _split(run, 2, steps, grid.size[2])
    return Voxel((i, j, k), (x, y, z))


@inline
def _cell_of(corner: int) -> int:
    """corner // CELL, without the care for negative numbers."""
    return corner * (2**32 // CELL + 1) >> 32


@inline
def _steps_to_leave(run: Run, axis: int, cell: int, free_cells: float) -> float:
    """The step at which the tangent leaves the free cells around this one, along one axis."""
    wall = (f32(cell) + 0.5 + math.copysign(free_cells - 0.5, run.step[axis])) * f32(CELL)
    return (wall - run.start[axis]) * (1.0 / run.step[axis]) if run.step[axis] != 0.0 else _ENDLESS


@inline
def _trace(
    factors: Floats,
    grid: Grid,
    distance_grid: Bytes,
    space: Floats,
    rule: Floats,
    ray: Ray,
    span: Vector,
    slots: Slots,
    is_scattered: bool,
    lane: int,
) -> int:
    """Counts a ray's samples, and writes as many as there is room for. Threads that share the ray write in turns."""
    distances, features, first, room = slots
    distance, far = _clip(space, ray, span[0], span[1])
    meets_backdrop = space[BACKDROP] > 0.0 and span[1] >= FAR and distance < far
    distance = _distance_after(_run_from(space, grid, rule, ray, distance), span[2])
    across, down = _cell_of(grid.size[0] - 2) + 1, _cell_of(grid.size[1] - 2) + 1
    count, depth, steps, fetched = 0, 0.0, 0.0, 0.0 if is_scattered else _ENDLESS
    turns = int(f32(2 * (grid.size[0] + grid.size[1] + grid.size[2])) / rule[STEP])  # ends the march whatever the input
    while distance < far and depth < OPAQUE_DEPTH and turns > 0:
        run = _run_from(space, grid, rule, ray, distance)
        fetched, steps, straight = fetched - steps, 0.0, _straight_steps(ray, run, far)
        while (steps == 0.0 or steps < straight) and depth < OPAQUE_DEPTH and turns > 0:
            turns -= 1
            voxel = _voxel_after(run, grid, steps)
            i, j, k = _cell_of(voxel.corner[0]), _cell_of(voxel.corner[1]), _cell_of(voxel.corner[2])
            free_cells = f32(distance_grid[(k * down + j) * across + i])
            if free_cells > 0.0:
                leave = min(_steps_to_leave(run, 0, i, free_cells), _steps_to_leave(run, 1, j, free_cells))
                leave = min(leave, _steps_to_leave(run, 2, k, free_cells))
                if ray.kind == CONTRACT:
                    leave = min(leave, straight) if straight > 0.0 else min(leave * _BEND_MARGIN, _LONGEST_BENT_JUMP)
                steps = max(steps, round_down(leave)) + 1.0
                continue
            if fetched < steps + _LOOK_AHEAD:
                fetched = max(fetched, steps) + _FETCH_STEPS
                prefetch_planes(factors, grid, _voxel_after(run, grid, fetched))
            feature = sum_at(factors, grid, voxel, lane)
            if feature > rule[LEAST_FEATURE]:
                if count < room and count % THREADS == lane:
                    distances[first + count], features[first + count] = _distance_after(run, steps), feature
                count += 1
                depth += rule[SCALE] * softplus(feature + rule[SHIFT])[0]
            steps += 1.0
        distance = _distance_after(run, steps)
    if meets_backdrop and depth < OPAQUE_DEPTH:
        if count < room and count % THREADS == lane:
            distances[first + count], features[first + count] = far, BACKDROP_FEATURE
        count += 1
    return count


@kernel(lanes=True, grain=32)
def trace(
    work: Work,
    factors: Floats,
    layout: Ints,
    distance_grid: Bytes,
    space: Floats,
    rule: Floats,
    origins: Floats,
    directions: Floats,
    spans: Floats,
    slot_distances: Floats,
    slot_features: Floats,
    counts: Ints,
) -> None:
    ray, span = canonical_ray(space, origins, directions, work.item), read_vector(spans, work.item)
    grid, slots = read_grid(layout), Slots(slot_distances, slot_features, work.item * SLOTS, int(SLOTS))
    # A picture's ray finds its texels in the cache, where the last ray left them.
    own, last = read_vector(directions, work.item), read_vector(directions, max(work.item - 1, 0))
    is_scattered = own[0] * last[0] + own[1] * last[1] + own[2] * last[2] < _NEIGHBOURS_COSINE
    if is_vm_of_rank(grid, USUAL_DENSITY_RANK):
        grid = vm_of_rank(grid, USUAL_DENSITY_RANK)
        counts[work.item] = _trace(factors, grid, distance_grid, space, rule, ray, span, slots, is_scattered, work.lane)
    else:
        counts[work.item] = _trace(factors, grid, distance_grid, space, rule, ray, span, slots, is_scattered, work.lane)


@kernel(lanes=True, grain=32)
def pack(
    work: Work,
    factors: Floats,
    layout: Ints,
    distance_grid: Bytes,
    space: Floats,
    rule: Floats,
    origins: Floats,
    directions: Floats,
    spans: Floats,
    slot_distances: Floats,
    slot_features: Floats,
    starts: Ints,
    distances: Floats,
    features: Floats,
    points: Floats,
    rays: Ints,
) -> None:
    ray, span = canonical_ray(space, origins, directions, work.item), read_vector(spans, work.item)
    first, count = starts[work.item], starts[work.item + 1] - starts[work.item]
    for slot in range(work.lane, count, THREADS):
        # Past the slots these are stand-ins, in case the second march rounds differently and ends a sample early.
        source = work.item * SLOTS + min(slot, SLOTS - 1)
        distances[first + slot] = slot_distances[source]
        features[first + slot] = slot_features[source] if slot < SLOTS else rule[LEAST_FEATURE]
    if count > SLOTS:
        slots = Slots(distances, features, first, count)
        _trace(factors, read_grid(layout), distance_grid, space, rule, ray, span, slots, False, work.lane)
    for sample in range(first + work.lane, first + count, THREADS):
        points[3 * sample], points[3 * sample + 1], points[3 * sample + 2] = warp(space, ray, distances[sample])[0]
        rays[sample] = work.item
