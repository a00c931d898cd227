"""The world direction through a pixel. nerfstudio's `Cameras.generate_rays` is this op's definition."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from core_ns.cameras.table import EQUIRECTANGULAR, FISHEYE, CameraTable
from core_ns.kernels.language import Floats, Ints, Work, f32, inline
from core_ns.kernels.launch import kernel

# Where the lens, the distortion and the model begin in a row of `pack`, and where the row ends.
LENS, DISTORTION, _MODEL, ROW_WIDTH = 12, 16, 22, 23

_PI = math.pi
_NEWTON_STEPS = 10


def pack(cameras: CameraTable) -> Tensor:
    """The cameras as the rows [N, 23] that the kernels read."""
    lens = cameras.focal_lengths, cameras.principal_points, cameras.distortion
    return torch.cat([cameras.poses.flatten(1), *lens, cameras.models[:, None].float()], 1)


class Sight(NamedTuple):
    """A pixel's direction and the steps to it, with x right, y down and the camera facing -z."""

    seen: tuple[float, float]
    """The pixel's offset from the principal point, in focal lengths."""
    undistorted: tuple[float, float]
    direction: tuple[float, float, float]


@inline
def _distort(cameras: Floats, at: int, x: float, y: float) -> tuple[float, float, float, float, float]:
    """The distorted point, and the entries xx, xy and yy of its symmetric Jacobian."""
    k1, k2, k3, k4 = cameras[at], cameras[at + 1], cameras[at + 2], cameras[at + 3]
    p1, p2, r = cameras[at + 4], cameras[at + 5], x * x + y * y
    gain = 1.0 + r * (k1 + r * (k2 + r * (k3 + r * k4)))
    gain_grad = 2.0 * (k1 + r * (2.0 * k2 + r * (3.0 * k3 + r * 4.0 * k4)))
    return (
        gain * x + 2.0 * p1 * x * y + p2 * (r + 2.0 * x * x),
        gain * y + 2.0 * p2 * x * y + p1 * (r + 2.0 * y * y),
        gain + gain_grad * x * x + 2.0 * p1 * y + 6.0 * p2 * x,
        gain_grad * x * y + 2.0 * p1 * x + 2.0 * p2 * y,
        gain + gain_grad * y * y + 2.0 * p2 * x + 6.0 * p1 * y,
    )


@inline
def _solve(xx: float, xy: float, yy: float, x: float, y: float) -> tuple[float, float]:
    """Divides by a symmetric matrix. Where the lens folds over, the result is 0."""
    determinant = xx * yy - xy * xy
    inverse = 1.0 / determinant if abs(determinant) > 1e-3 else 0.0
    return (yy * x - xy * y) * inverse, (xx * y - xy * x) * inverse


@inline
def _fisheye_angle(x: float, y: float) -> float:
    return min(max(math.sqrt(x * x + y * y), 1e-9), _PI)


@inline
def _sight(cameras: Floats, at: int, row: int, column: int) -> Sight:
    x = seen_x = (f32(column) + 0.5 - cameras[at + LENS + 2]) / cameras[at + LENS]
    y = seen_y = (f32(row) + 0.5 - cameras[at + LENS + 3]) / cameras[at + LENS + 1]
    if int(cameras[at + _MODEL]) == EQUIRECTANGULAR:
        level = math.cos(_PI * y)
        return Sight((x, y), (x, y), (math.sin(_PI * x) * level, math.sin(_PI * y), -math.cos(_PI * x) * level))
    for _ in range(_NEWTON_STEPS):
        bent_x, bent_y, xx, xy, yy = _distort(cameras, at + DISTORTION, x, y)
        if abs(bent_x - seen_x) + abs(bent_y - seen_y) < 2e-7:
            break
        step_x, step_y = _solve(xx, xy, yy, bent_x - seen_x, bent_y - seen_y)
        x, y = x - step_x, y - step_y
    across, z = 1.0, -1.0
    if int(cameras[at + _MODEL]) == FISHEYE:
        angle = _fisheye_angle(x, y)
        across, z = math.sin(angle) / angle, -math.cos(angle)
    return Sight((seen_x, seen_y), (x, y), (x * across, y * across, z))


@inline
def _in_world(cameras: Floats, at: int, sight: Sight) -> tuple[tuple[float, float, float], float]:
    """The unit direction, and the factor that made it one."""
    x, y, z = sight.direction
    a = cameras[at] * x - cameras[at + 1] * y + cameras[at + 2] * z
    b = cameras[at + 4] * x - cameras[at + 5] * y + cameras[at + 6] * z
    c = cameras[at + 8] * x - cameras[at + 9] * y + cameras[at + 10] * z
    shrink = 1.0 / math.sqrt(a * a + b * b + c * c)
    return (a * shrink, b * shrink, c * shrink), shrink


@kernel(grain=1024)
def pixel_rays(work: Work, cameras: Floats, pixels: Ints, origins: Floats, directions: Floats) -> None:
    """`pixels` holds a camera, a row and a column for each ray."""
    out = 3 * work.item
    at = pixels[out] * ROW_WIDTH
    direction = _in_world(cameras, at, _sight(cameras, at, pixels[out + 1], pixels[out + 2]))[0]
    directions[out], directions[out + 1], directions[out + 2] = direction
    origins[out], origins[out + 1], origins[out + 2] = cameras[at + 3], cameras[at + 7], cameras[at + 11]


@inline
def _lens_grads(cameras: Floats, at: int, sight: Sight, sx: float, sy: float, sz: float, out: Floats, to: int) -> None:
    """From the gradients of the direction in the camera's frame."""
    x, y = sight.undistorted
    if int(cameras[at + _MODEL]) == FISHEYE:
        angle = _fisheye_angle(x, y)
        across = math.sin(angle) / angle
        outward = (sx * x + sy * y) * (math.cos(angle) - across) / (angle * angle) + sz * across if angle < _PI else 0.0
        sx, sy = sx * across + outward * x, sy * across + outward * y
    _, _, xx, xy, yy = _distort(cameras, at + DISTORTION, x, y)
    sx, sy = _solve(xx, xy, yy, -sx, -sy)
    out[to + LENS + 2], out[to + LENS + 3] = sx / cameras[at + LENS], sy / cameras[at + LENS + 1]
    out[to + LENS], out[to + LENS + 1] = out[to + LENS + 2] * sight.seen[0], out[to + LENS + 3] * sight.seen[1]
    r, radial = x * x + y * y, sx * x + sy * y
    for order in range(4):
        radial *= r
        out[to + DISTORTION + order] = radial
    out[to + DISTORTION + 4] = 2.0 * sx * x * y + sy * (r + 2.0 * y * y)
    out[to + DISTORTION + 5] = 2.0 * sy * x * y + sx * (r + 2.0 * x * x)


@kernel(grain=1024)
def pixel_rays_backward(
    work: Work, cameras: Floats, pixels: Ints, origin_grads: Floats, direction_grads: Floats, row_grads: Floats
) -> None:
    """Fills a zeroed row for each ray with the gradients of its camera's row. A panorama has no lens to get any."""
    ray, to = 3 * work.item, ROW_WIDTH * work.item
    at = pixels[ray] * ROW_WIDTH
    sight = _sight(cameras, at, pixels[ray + 1], pixels[ray + 2])
    (x, y, z), (unit, shrink) = sight.direction, _in_world(cameras, at, sight)
    along = unit[0] * direction_grads[ray] + unit[1] * direction_grads[ray + 1] + unit[2] * direction_grads[ray + 2]
    sx = sy = sz = 0.0
    for axis in range(3):
        grad, row, out = (direction_grads[ray + axis] - along * unit[axis]) * shrink, at + 4 * axis, to + 4 * axis
        row_grads[out], row_grads[out + 1], row_grads[out + 2] = grad * x, -grad * y, grad * z
        row_grads[out + 3] = origin_grads[ray + axis]
        sx, sy, sz = sx + grad * cameras[row], sy - grad * cameras[row + 1], sz + grad * cameras[row + 2]
    if int(cameras[at + _MODEL]) != EQUIRECTANGULAR:
        _lens_grads(cameras, at, sight, sx, sy, sz, row_grads, to)
