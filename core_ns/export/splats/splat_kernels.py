"""Projects splats on a CPU, and takes the tiles' gradients back through the projection and into Adam's step.

A lane is a splat. A table holds `WIDTH` splats at a time, as [groups, columns, WIDTH], so that a column of a group is
one register and the group is one run of memory. The projection is gsplat's.
"""

import numpy as np
import torch

from core_ns.export.splats.bin_kernels import pack_box
from core_ns.export.splats.cloud import COLOUR, DIRECTIONAL, MEAN, OPACITY, ROTATION, SCALE
from core_ns.export.splats.harmonics import CONSTANT, directional_harmonics
from core_ns.export.splats.optimizer import (
    BETA_1,
    BETA_2,
    COVERAGE,
    EPSILON,
    ERROR,
    FIRST_MASS,
    FIRST_MOMENTS,
    HIGHEST,
    LOWEST,
    SECOND_MASS,
    SECOND_MOMENTS,
    STATE,
)
from core_ns.export.splats.pinhole import NEAR, Pinhole
from core_ns.export.splats.tile_kernels import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    RECORD,
    RED,
    SUM,
    SUM_1,
    SUM_2,
    SUM_11,
    SUM_12,
    SUM_22,
    SUM_COLOUR,
    SUM_COVERAGE,
    SUM_ERROR,
    SUMS,
)
from core_ns.kernels.language import (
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
    root,
    round_down,
    store,
    where_positive,
)
from core_ns.kernels.launch import kernel
from core_ns.kernels.simd import WIDTH

Vector = tuple[Lanes, Lanes, Lanes]

NOTES = 32 * WIDTH
"""The floats that a thread needs to turn lanes into scalars and back."""
MOST_OPACITY = 0.999

# Positions in `pack_camera`, which starts with the three rows of the world-to-camera matrix.
_POSITION, _FOCAL, _CENTRE, _SIZE, _DILATION = 12, 15, 17, 19, 21
_MARGIN = 0.15
"""The projection is linearised no farther outside the picture than this part of its size."""


def pack_camera(camera: Pinhole) -> torch.Tensor:
    """A camera as the kernels read it."""
    lens = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, camera.dilation
    return torch.cat([camera.world_to_camera[:3].flatten(), camera.pose[:, 3], torch.tensor(lens)])


@inline
def _get(table: Floats, group: int, column: int) -> Lanes:
    return load(table, group + column * WIDTH, WIDTH)


@inline
def _put(table: Floats, group: int, column: int, value: Lanes) -> None:
    store(table, group + column * WIDTH, WIDTH, value)


@inline
def _get_vector(table: Floats, group: int, column: int) -> Vector:
    return _get(table, group, column), _get(table, group, column + 1), _get(table, group, column + 2)


@inline
def _constant_vector(camera: Floats, start: int) -> Vector:
    return broadcast(camera[start]), broadcast(camera[start + 1]), broadcast(camera[start + 2])


@inline
def _dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def _mix(first: Lanes, a: Vector, second: Lanes, b: Vector) -> Vector:
    return first * a[0] + second * b[0], first * a[1] + second * b[1], first * a[2] + second * b[2]


@inline
def _turned(w: Lanes, axis: Vector, vector: Vector) -> Vector:
    """A vector rotated by the unit quaternion (w, axis)."""
    across = _cross(axis, vector)
    change = _mix(2.0 * w, across, broadcast(2.0), _cross(axis, across))
    return vector[0] + change[0], vector[1] + change[1], vector[2] + change[2]


@inline
def _clamp(value: Lanes, lowest: float, highest: float) -> Lanes:
    """NaN gives `lowest`."""
    value = where_positive(value - lowest, value, broadcast(lowest))
    return where_positive(highest - value, value, broadcast(highest))


@inline
def _exp(value: Lanes) -> Lanes:
    x = _clamp(value, -24.0, 24.0) / 64.0
    result = 1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x / 720.0)))))
    for _ in range(6):
        result *= result
    return result


@inline
def _log(value: Lanes) -> Lanes:
    """Accurate from 1 to 255."""
    small = root(root(root(root(value))))
    t = (small - 1.0) / (small + 1.0)
    return 32.0 * t * (1.0 + t * t * (1.0 / 3.0 + t * t * (0.2 + t * t / 7.0)))


@inline
def _opacity(table: Floats, group: int) -> Lanes:
    return _clamp(1.0 / (1.0 + _exp(0.0 - _get(table, group, OPACITY))), 0.0, MOST_OPACITY)


@inline
def _in_camera(table: Floats, group: int, camera: Floats) -> Vector:
    """The tangents of a mean's direction along x and y, and its depth."""
    mean = _get_vector(table, group, MEAN)
    depth = _dot(_constant_vector(camera, 8), mean) + camera[11]
    x, y = _dot(_constant_vector(camera, 0), mean) + camera[3], _dot(_constant_vector(camera, 4), mean) + camera[7]
    return x / depth, y / depth, depth


@inline
def _jacobian(camera: Floats, axis: int, tangent: Lanes, depth: Lanes) -> tuple[Vector, Lanes]:
    """The gradient of a pixel coordinate in the world, and by how much its tangent was clamped."""
    focal, centre, size = camera[_FOCAL + axis], camera[_CENTRE + axis], camera[_SIZE + axis]
    held = _clamp(tangent, (-_MARGIN * size - centre) / focal, ((1.0 + _MARGIN) * size - centre) / focal)
    zoom = focal / depth
    row = _mix(zoom, _constant_vector(camera, 4 * axis), 0.0 - zoom * held, _constant_vector(camera, 8))
    return row, tangent - held


@inline
def _shape(table: Floats, group: int) -> tuple[Vector, Lanes, Vector, Lanes]:
    """The scales, the unit quaternion as w and axis, and one over the stored quaternion's length."""
    logs, w, axis = (
        _get_vector(table, group, SCALE),
        _get(table, group, ROTATION),
        _get_vector(table, group, ROTATION + 1),
    )
    inverse = 1.0 / root(w * w + _dot(axis, axis) + 1e-24)
    scales = _exp(logs[0]), _exp(logs[1]), _exp(logs[2])
    return scales, w * inverse, _times(axis, (inverse, inverse, inverse)), inverse


@inline
def _whitening(p: Vector, q: Vector, dilation: float) -> Vector:
    """XX, XY and YY of a splat whose axes reach `p` pixels across and `q` down."""
    normal, down = _cross(p, q), _dot(q, q) + dilation
    # As a sum of squares the determinant stays positive for a needle too.
    determinant = _dot(normal, normal) + dilation * (_dot(p, p) + down)
    xx = root(down / determinant)
    return xx, 0.0 - xx * _dot(p, q) / down, 1.0 / root(down)


@inline
def _pixel_span(centre: Lanes, reach: Lanes, size: float) -> tuple[Lanes, Lanes]:
    """The first pixel within reach, and the one after the last."""
    first, end = round_down(centre - reach + 0.5), round_down(centre + reach + 0.5)
    return _clamp(first, 0.0, size), _clamp(end, 0.0, size)


@inline
def _harmonics(table: Floats, group: int, camera: Floats) -> tuple[Lanes, ...]:
    one = broadcast(1.0)
    sight = _mix(one, _get_vector(table, group, MEAN), 0.0 - one, _constant_vector(camera, _POSITION))
    inverse = 1.0 / root(_dot(sight, sight) + 1e-24)
    return directional_harmonics(sight[0] * inverse, sight[1] * inverse, sight[2] * inverse)


@kernel(grain=32, cpu_only=True)
def project_splats(
    work: Work,
    table: Floats,
    columns: int,
    camera: Floats,
    notes: Floats,
    records: Floats,
    boxes: Ints,
    depth_bits: Ints,
    colours: Floats,
) -> None:
    """Writes a group's records, its boxes (-1 off the screen), its depths as integers, and its unclamped colours."""
    group, first, note, zero = work.item * columns * WIDTH, work.item * WIDTH, work.part * NOTES, broadcast(0.0)
    for lane in range(WIDTH):
        boxes[first + lane] = -1
    u, v, depth = _in_camera(table, group, camera)
    scales, w, axis, _ = _shape(table, group)
    p = _times(scales, _turned(0.0 - w, axis, _jacobian(camera, 0, u, depth)[0]))
    q = _times(scales, _turned(0.0 - w, axis, _jacobian(camera, 1, v, depth)[0]))
    level, dilation = 2.0 * _log(255.0 * _opacity(table, group)), camera[_DILATION]
    x, y = camera[_FOCAL] * u + camera[_CENTRE], camera[_FOCAL + 1] * v + camera[_CENTRE + 1]
    left, right = _pixel_span(x, root(level * (_dot(p, p) + dilation)), camera[_SIZE])
    top, bottom = _pixel_span(y, root(level * (_dot(q, q) + dilation)), camera[_SIZE + 1])
    area = where_positive(depth - NEAR, (right - left) * (bottom - top), zero)
    if not any_nonzero(area):
        return

    harmonics = _harmonics(table, group, camera)
    for channel in range(3):
        colour = 0.5 + CONSTANT * _get(table, group, COLOUR + channel)
        for index in range((columns - DIRECTIONAL) // 3):
            colour += harmonics[index] * _get(table, group, DIRECTIONAL + 3 * index + channel)
        _put(colours, 3 * first, channel, colour)
        _put(notes, note, RED + channel, where_positive(colour, colour, zero))
    xx, xy, yy = _whitening(p, q, dilation)
    shape = x, y, xx, xy, yy, level
    for index in range(RED):
        _put(notes, note, index, shape[index])
    extent = area, left, right - 1.0, top, bottom - 1.0, depth
    for index in range(6):
        _put(notes, note, RECORD + index, extent[index])
    for lane in range(WIDTH):
        at = note + RECORD * WIDTH + lane
        if notes[at] > 0.0:
            for index in range(RED + 3):
                records[(first + lane) * RECORD + index] = notes[note + index * WIDTH + lane]
            boxes[first + lane] = pack_box(
                int(notes[at + WIDTH] / f32(BLOCK_WIDTH)),
                int(notes[at + 2 * WIDTH] / f32(BLOCK_WIDTH)),
                int(notes[at + 3 * WIDTH] / f32(BLOCK_HEIGHT)),
                int(notes[at + 4 * WIDTH] / f32(BLOCK_HEIGHT)),
            )
            depth_bits[first + lane] = f32(notes[at + 5 * WIDTH]).view(np.int32)  # positive floats sort as their bits


@inline
def _gather_sums(sums: Floats, is_filled: Bytes, slots: Ints, first: int, end: int, notes: Floats, note: int) -> None:
    """Adds up the slots of each splat of a group, and notes the sums as lanes."""
    rows, zero = note + RECORD * WIDTH, broadcast(0.0)
    for index in range(RECORD):
        _put(notes, rows, index, zero)
    # Whole registers, and a choice in place of a branch. What they read past a slot lands in the rows' padding.
    for slot in range(first, end):
        row, flag = rows + (slots[slot] >> 12 & WIDTH - 1) * RECORD, broadcast(f32(is_filled[slot]))
        for start in range(0, SUMS, WIDTH):
            add(notes, row + start, WIDTH, where_positive(flag, load(sums, slot * SUMS + start, WIDTH), zero))
    for lane in range(WIDTH):
        for index in range(SUMS):
            notes[note + index * WIDTH + lane] = notes[rows + lane * RECORD + index]


@inline
def _geometry_grads(table: Floats, group: int, camera: Floats, notes: Floats, note: int) -> tuple[Lanes, ...]:
    """The gradients of the first 11 columns from the noted sums, and last the splat's size."""
    u, v, depth = _in_camera(table, group, camera)
    scales, w, axis, inverse_length = _shape(table, group)
    across, excess_u = _jacobian(camera, 0, u, depth)
    down, excess_v = _jacobian(camera, 1, v, depth)
    p, q = _times(scales, _turned(0.0 - w, axis, across)), _times(scales, _turned(0.0 - w, axis, down))
    xx, xy, yy = _whitening(p, q, camera[_DILATION])
    zero, one = broadcast(0.0), broadcast(1.0)

    # With L the whitening and E the sum of v e e^T, the gradient of (p, q) is L^T E L (p, q).
    white_p, white_q, sum_12 = _mix(xx, p, xy, q), _mix(zero, p, yy, q), _get(notes, note, SUM_12)
    first = _mix(_get(notes, note, SUM_11), white_p, sum_12, white_q)
    second = _mix(sum_12, white_p, _get(notes, note, SUM_22), white_q)
    grad_p, grad_q = _mix(xx, first, zero, second), _mix(xy, first, yy, second)
    grad_scales = _mix(one, _times(grad_p, p), one, _times(grad_q, q))
    grad_across, grad_down = _turned(w, axis, _times(scales, grad_p)), _turned(w, axis, _times(scales, grad_q))
    torque = _mix(2.0 * inverse_length, _cross(grad_across, across), 2.0 * inverse_length, _cross(grad_down, down))
    grad_axis = _mix(w, torque, one, _cross(torque, axis))

    forward, sum_1 = _constant_vector(camera, 8), _get(notes, note, SUM_1)
    tilt_u = where_positive(excess_u * excess_u, zero, _dot(grad_across, forward) / depth)
    tilt_v = where_positive(excess_v * excess_v, zero, _dot(grad_down, forward) / depth)
    grad_x = camera[_FOCAL] * (xx * sum_1 - tilt_u) / depth
    grad_y = camera[_FOCAL + 1] * (xy * sum_1 + yy * _get(notes, note, SUM_2) - tilt_v) / depth
    grad_z = 0.0 - grad_x * u - grad_y * v - (grad_scales[0] + grad_scales[1] + grad_scales[2]) / depth
    sideways = _mix(grad_x, _constant_vector(camera, 0), grad_y, _constant_vector(camera, 4))
    grad_mean = _mix(one, sideways, grad_z, forward)
    grad_w, grad_logit = 0.0 - _dot(torque, axis), _get(notes, note, SUM) * (1.0 - _opacity(table, group))
    return grad_mean + grad_scales + (grad_w,) + grad_axis + (grad_logit, (scales[0] + scales[1] + scales[2]) / 3.0)


@inline
def _update(table: Floats, group: int, column: int, coverage: Lanes, value: Lanes) -> Lanes:
    """Sets a column of the splats that showed, and returns `value`."""
    _put(table, group, column, where_positive(coverage, value, _get(table, group, column)))
    return value


@kernel(grain=32, cpu_only=True)
def step_splats(
    work: Work,
    table: Floats,
    columns: int,
    camera: Floats,
    notes: Floats,
    sums: Floats,
    is_filled: Bytes,
    slots: Ints,
    first_slots: Ints,
    colours: Floats,
    rates: Floats,
    states: Floats,
) -> None:
    """`adam_step` for those splats of a group that showed."""
    group, first, note, zero = work.item * columns * WIDTH, work.item * WIDTH, work.part * NOTES, broadcast(0.0)
    state = work.item * STATE * WIDTH
    if first_slots[first] == first_slots[first + WIDTH]:
        return
    _gather_sums(sums, is_filled, slots, first_slots[first], first_slots[first + WIDTH], notes, note)
    coverage = _get(notes, note, SUM_COVERAGE)
    if not any_nonzero(coverage):
        return
    _update(states, state, COVERAGE, coverage, _get(states, state, COVERAGE) + coverage)
    _update(states, state, ERROR, coverage, _get(states, state, ERROR) + _get(notes, note, SUM_ERROR))
    first_mass = _update(states, state, FIRST_MASS, coverage, BETA_1 * (_get(states, state, FIRST_MASS) - 1.0) + 1.0)
    second_mass = _update(states, state, SECOND_MASS, coverage, BETA_2 * (_get(states, state, SECOND_MASS) - 1.0) + 1.0)
    geometry, harmonics = _geometry_grads(table, group, camera, notes, note), _harmonics(table, group, camera)

    for column in range(DIRECTIONAL):
        if column < COLOUR:
            grad = geometry[column]
        else:
            grad, colour = _get(notes, note, SUM_COLOUR + column - COLOUR), _get(colours, 3 * first, column - COLOUR)
            grad = where_positive(where_positive(grad, 0.0 - colour, colour - 1.0), zero, grad)
        moment = grad + BETA_1 * (_get(states, state, FIRST_MOMENTS + column) - grad)
        square = grad * grad + BETA_2 * (_get(states, state, SECOND_MOMENTS + column) - grad * grad)
        _update(states, state, FIRST_MOMENTS + column, coverage, moment)
        _update(states, state, SECOND_MOMENTS + column, coverage, square)
        inverse_norm = 1.0 / (root(square / second_mass) + EPSILON)
        step = rates[column] * moment / first_mass * inverse_norm
        if column < SCALE:
            step *= geometry[COLOUR]
        _update(
            table, group, column, coverage, _clamp(_get(table, group, column) - step, LOWEST[column], HIGHEST[column])
        )
        if column >= COLOUR:
            step = rates[DIRECTIONAL] * grad * inverse_norm
            for index in range((columns - DIRECTIONAL) // 3):
                at = column + 3 * (index + 1)
                value = _get(table, group, at) - step * harmonics[index]
                _update(table, group, at, coverage, _clamp(value, LOWEST[DIRECTIONAL], HIGHEST[DIRECTIONAL]))
