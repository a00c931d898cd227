"""The world direction through a pixel. nerfstudio's `Cameras.generate_rays` is this op's definition."""

import math

from core_ns.kernels.language import Floats, Ints, Work, f32, inline
from core_ns.kernels.launch import kernel

PERSPECTIVE, FISHEYE, EQUIRECTANGULAR = 1, 2, 3  # as in nerfstudio's CameraType

# A camera's row holds its 3 x 4 pose, then fx, fy, cx, cy, then k1 to k4, p1, p2, then its type.
LENS, DISTORTION, TYPE, ROW_WIDTH = 12, 16, 22, 23

_PI = math.pi
_NEWTON_STEPS = 10


@inline
def _undistort(cameras: Floats, at: int, seen_x: float, seen_y: float) -> tuple[float, float]:
    k1, k2, k3, k4 = cameras[at], cameras[at + 1], cameras[at + 2], cameras[at + 3]
    p1, p2 = cameras[at + 4], cameras[at + 5]
    x, y = seen_x, seen_y
    for _ in range(_NEWTON_STEPS):
        r = x * x + y * y
        gain = 1.0 + r * (k1 + r * (k2 + r * (k3 + r * k4)))
        miss_x = gain * x + 2.0 * p1 * x * y + p2 * (r + 2.0 * x * x) - seen_x
        miss_y = gain * y + 2.0 * p2 * x * y + p1 * (r + 2.0 * y * y) - seen_y
        gain_slope = 2.0 * (k1 + r * (2.0 * k2 + r * (3.0 * k3 + r * 4.0 * k4)))
        xx = gain + gain_slope * x * x + 2.0 * p1 * y + 6.0 * p2 * x
        yy = gain + gain_slope * y * y + 2.0 * p2 * x + 6.0 * p1 * y
        xy = gain_slope * x * y + 2.0 * p1 * x + 2.0 * p2 * y
        determinant = xx * yy - xy * xy
        if abs(miss_x) + abs(miss_y) < 2e-7 or abs(determinant) <= 1e-3:
            break
        x, y = x - (yy * miss_x - xy * miss_y) / determinant, y - (xx * miss_y - xy * miss_x) / determinant
    return x, y


@kernel(grain=1024)
def pixel_rays(work: Work, cameras: Floats, pixels: Ints, origins: Floats, directions: Floats) -> None:
    """`pixels` holds a camera, a row and a column for each ray."""
    out = 3 * work.item
    at = pixels[out] * ROW_WIDTH
    x = (f32(pixels[out + 2]) + 0.5 - cameras[at + LENS + 2]) / cameras[at + LENS]
    y = (f32(pixels[out + 1]) + 0.5 - cameras[at + LENS + 3]) / cameras[at + LENS + 1]
    kind, z = int(cameras[at + TYPE]), -1.0
    if kind == EQUIRECTANGULAR:
        level = math.cos(_PI * y)
        x, y, z = math.sin(_PI * x) * level, math.sin(_PI * y), -math.cos(_PI * x) * level
    else:
        x, y = _undistort(cameras, at + DISTORTION, x, y)
    if kind == FISHEYE:
        angle = min(max(math.sqrt(x * x + y * y), 1e-9), _PI)
        x, y, z = x * math.sin(angle) / angle, y * math.sin(angle) / angle, -math.cos(angle)
    a = cameras[at] * x - cameras[at + 1] * y + cameras[at + 2] * z
    b = cameras[at + 4] * x - cameras[at + 5] * y + cameras[at + 6] * z
    c = cameras[at + 8] * x - cameras[at + 9] * y + cameras[at + 10] * z
    shrink = 1.0 / math.sqrt(a * a + b * b + c * c)
    directions[out], directions[out + 1], directions[out + 2] = a * shrink, b * shrink, c * shrink
    origins[out], origins[out + 1], origins[out + 2] = cameras[at + 3], cameras[at + 7], cameras[at + 11]
