"""Fused bodies of the ray march."""

import math
from typing import NamedTuple

from core_ns.kernels.language import Bytes, Floats, Ints, Work, f32, inline
from core_ns.kernels.launch import kernel
from tensorf_ns.ops.lookup_kernels import Vector, locate, read_vector, sum_at
from tensorf_ns.ops.space import BOX, CONTRACT, FORWARD, KIND, LOWER, SHELL, UPPER

SLOTS = 96
"""Samples of a ray that the first pass keeps. A ray with more is marched again once its place is known."""

CELL = 4
"""Voxels along the side of an occupancy cell."""

OPAQUE_DEPTH = 5.0
"""The optical depth at which a ray ends."""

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
def _canonical_ray(space: Floats, origins: Floats, directions: Floats, index: int) -> Ray:
    o, d = read_vector(origins, index), read_vector(directions, index)
    origin = _dot(space, 0, o) + space[3], _dot(space, 1, o) + space[7], _dot(space, 2, o) + space[11]
    return Ray(int(space[KIND]), origin, (_dot(space, 0, d), _dot(space, 1, d), _dot(space, 2, d)))


@inline
def _keep_positive(value: float, slope: float, near: float, far: float) -> tuple[float, float]:
    """Narrows [near, far] to where value + slope * t >= 0."""
    if slope > 0.0:
        return max(near, -value / slope), far
    if slope < 0.0:
        return near, min(far, -value / slope)
    return near, (far if value >= 0.0 else -1.0)


@inline
def _clip(space: Floats, ray: Ray, near: float, far: float) -> tuple[float, float]:
    """The part of a ray that the grid covers. Box and forward warps are ratios of linear functions of distance."""
    if ray.kind != CONTRACT:
        divisor, divisor_slope = (ray.origin[2], ray.direction[2]) if ray.kind == FORWARD else (1.0, 0.0)
        for axis in range(3):
            value = ray.origin[axis] - (2.0 if ray.kind == FORWARD and axis == 2 else 0.0)
            low, high, slope = space[LOWER + axis], space[UPPER + axis], ray.direction[axis]
            near, far = _keep_positive(value - low * divisor, slope - low * divisor_slope, near, far)
            near, far = _keep_positive(high * divisor - value, high * divisor_slope - slope, near, far)
    return near, far


@inline
def _warp(space: Floats, ray: Ray, distance: float) -> tuple[Vector, Vector, float]:
    """The point in the unit cube, its velocity, and the relative growth of the divisor that slows it down."""
    (ox, oy, oz), (dx, dy, dz) = ray.origin, ray.direction
    x, y, z = ox + distance * dx, oy + distance * dy, oz + distance * dz
    factor, factor_slope, growth = 1.0, 0.0, 0.0
    if ray.kind == FORWARD:
        factor = 1.0 / z
        factor_slope, growth, z = -factor * factor * dz, factor * dz, z - 2.0
    elif ray.kind == CONTRACT:
        largest, slope = (x, dx) if abs(x) > abs(y) else (y, dy)
        largest, slope = (z, dz) if abs(z) > abs(largest) else (largest, slope)
        if abs(largest) > 1.0:
            inverse, shell = 1.0 / abs(largest), space[SHELL]
            growth = (slope if largest > 0.0 else -slope) * inverse
            factor = (1.0 + shell - shell * inverse) * inverse
            factor_slope = (2.0 * shell * inverse - 1.0 - shell) * inverse * growth
            growth = min(growth, 0.0)  # the path bends, so a receding ray keeps to the shorter step
    sx = 1.0 / (space[UPPER] - space[LOWER])
    sy = 1.0 / (space[UPPER + 1] - space[LOWER + 1])
    sz = 1.0 / (space[UPPER + 2] - space[LOWER + 2])
    point = (x * factor - space[LOWER]) * sx, (y * factor - space[LOWER + 1]) * sy, (z * factor - space[LOWER + 2]) * sz
    vx, vy, vz = dx * factor + x * factor_slope, dy * factor + y * factor_slope, dz * factor + z * factor_slope
    return point, (vx * sx, vy * sy, vz * sz), growth


@inline
def _pace(layout: Ints, velocity: Vector, step: float) -> tuple[float, float]:
    """The distance that one step takes at this velocity, and the steps that it takes to cross a cell."""
    x, y, z = velocity[0] * f32(layout[0] - 1), velocity[1] * f32(layout[1] - 1), velocity[2] * f32(layout[2] - 1)
    stride = step / math.sqrt(x * x + y * y + z * z)
    return stride, f32(CELL) / (stride * max(abs(x), abs(y), abs(z)))


@inline
def _advance(distance: float, stride: float, growth: float) -> float:
    remaining = 1.0 - stride * growth
    return distance + stride / remaining if remaining > 0.0 else 1e30


@inline
def _clearance(clearances: Bytes, layout: Ints, point: Vector) -> int:
    i, j, k = locate(layout, point).corner
    width, height = (layout[0] - 2) // CELL + 1, (layout[1] - 2) // CELL + 1
    return clearances[(k // CELL * height + j // CELL) * width + i // CELL]


@inline
def _trace(
    table: Floats,
    layout: Ints,
    clearances: Bytes,
    space: Floats,
    rule: Floats,
    ray: Ray,
    span: Vector,
    distances: Floats,
    features: Floats,
    first: int,
    room: int,
) -> int:
    """Counts a ray's samples, and writes as many as there is room for."""
    distance, far = _clip(space, ray, span[0], span[1])
    _, velocity, growth = _warp(space, ray, distance)
    stride, steps_per_cell = _pace(layout, velocity, rule[STEP])
    distance = _advance(distance, stride * span[2], growth)
    count, depth = 0, 0.0
    for _turn in range(int(f32(2 * (layout[0] + layout[1] + layout[2])) / rule[STEP])):
        if not (distance < far and depth < OPAQUE_DEPTH):
            break
        point, velocity, growth = _warp(space, ray, distance)
        if ray.kind != BOX:
            stride, steps_per_cell = _pace(layout, velocity, rule[STEP])
        steps, clearance = 1.0, _clearance(clearances, layout, point)
        if clearance > 1:
            steps += f32(math.floor(f32(clearance - 1) * steps_per_cell))
        elif clearance == 0:
            feature = sum_at(table, layout, point)
            if feature > rule[LEAST_FEATURE]:
                if count < room:
                    distances[first + count], features[first + count] = distance, feature
                count += 1
                shifted = feature + rule[SHIFT]
                depth += rule[SCALE] * (shifted if shifted > 20.0 else math.log(1.0 + math.exp(shifted)))
        distance = _advance(distance, stride * steps, growth)
    return count


@kernel(grain=32)
def trace(
    work: Work,
    table: Floats,
    layout: Ints,
    clearances: Bytes,
    space: Floats,
    rule: Floats,
    origins: Floats,
    directions: Floats,
    spans: Floats,
    slot_distances: Floats,
    slot_features: Floats,
    counts: Ints,
) -> None:
    ray, span = _canonical_ray(space, origins, directions, work.item), read_vector(spans, work.item)
    counts[work.item] = _trace(
        table, layout, clearances, space, rule, ray, span, slot_distances, slot_features, work.item * SLOTS, SLOTS
    )


@kernel(grain=32)
def pack(
    work: Work,
    table: Floats,
    layout: Ints,
    clearances: Bytes,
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
    ray, span = _canonical_ray(space, origins, directions, work.item), read_vector(spans, work.item)
    first, count = starts[work.item], starts[work.item + 1] - starts[work.item]
    for slot in range(count):
        # Past the slots these are stand-ins, in case the second march rounds differently and ends a sample early.
        source = work.item * SLOTS + min(slot, SLOTS - 1)
        distances[first + slot] = slot_distances[source]
        features[first + slot] = slot_features[source] if slot < SLOTS else rule[LEAST_FEATURE]
    if count > SLOTS:
        _trace(table, layout, clearances, space, rule, ray, span, distances, features, first, count)
    for sample in range(first, first + count):
        points[3 * sample], points[3 * sample + 1], points[3 * sample + 2] = _warp(space, ray, distances[sample])[0]
        rays[sample] = work.item
