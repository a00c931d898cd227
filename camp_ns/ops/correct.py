"""From latents to corrected cameras in one kernel. `parameterisations.corrected` is this op's definition."""

import math
from typing import Any

import torch
from torch import Tensor

from camp_ns.geometry.parameterisations import POSE_SIZE, SIZE, Parameterisation
from core_ns.cameras.ray_kernels import DISTORTION, LENS, ROW_WIDTH
from core_ns.kernels.language import Floats, Ints, Work, add_one, f32, inline
from core_ns.kernels.launch import kernel

Vector = tuple[float, float, float]

_SERIES_TERMS = 12  # exact in float32 for turns of up to a full circle
_ROTATION, _TRANSLATION = 1, 2


def corrected_rows(
    kind: Parameterisation, latents: Tensor, lenses: Tensor, preconditioners: Tensor, rows: Tensor, pivot_depths: Tensor
) -> Tensor:
    """The packed cameras `rows` [N, 23] after their corrections, as a function of `latents` [N, 11].

    Each camera takes its lens's latent from the row that `lenses` [N] names.
    """
    return _Correct.apply(latents, kind == "focal-pose", lenses, preconditioners.contiguous(), rows, pivot_depths)


class _Correct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, latents: Tensor, *fixed: Any) -> Tensor:
        residuals, rows = torch.empty_like(latents), latents.new_empty(len(latents), ROW_WIDTH)
        _correct(len(latents), *fixed, latents, residuals, rows)
        ctx.fixed, ctx.residuals = fixed, residuals
        return rows

    @staticmethod
    def backward(ctx: Any, row_grads: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grads = torch.zeros_like(ctx.residuals)
        _correct_backward(len(grads), *ctx.fixed, ctx.residuals, row_grads.contiguous(), grads)
        return grads, *[None] * len(ctx.fixed)


@inline
def _vector(values: Floats, at: int) -> Vector:
    return values[at], values[at + 1], values[at + 2]


@inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _scaled(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inline
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def _series(order: int, turn: Vector) -> float:
    """The sum over n of (-angle^2)^n / (2 n + order)!. Order 1 is sin(angle) / angle, with no 0 / 0 to avoid."""
    value = 1.0
    for term in range(_SERIES_TERMS, 0, -1):
        value = 1.0 - value * _dot(turn, turn) / f32((2 * term + order) * (2 * term + order - 1))
    for factor in range(order):
        value /= f32(factor + 1)
    return value


@inline
def _twisted(order: int, turn: Vector, x: Vector) -> Vector:
    """Rodrigues' rotation of `x`, or with `_TRANSLATION` the shift that the twist (turn, x) comes to."""
    once = _cross(turn, x)
    return _plus(_plus(x, _series(order, turn), once), _series(order + 1, turn), _cross(turn, once))


@inline
def _turn_grad(order: int, turn: Vector, x: Vector, grad: Vector) -> Vector:
    """The gradient in `turn`, from that of `_twisted`."""
    once, a, b = _cross(turn, x), _series(order, turn), _series(order + 1, turn)
    c, d = _series(order + 2, turn), _series(order + 3, turn)
    lengthwise = (f32(order) * c - b) * _dot(grad, once) + (f32(order + 1) * d - c) * _dot(grad, _cross(turn, once))
    second = _plus(_cross(once, grad), 1.0, _cross(x, _cross(grad, turn)))
    return _plus(_plus(_scaled(a, _cross(x, grad)), b, second), lengthwise, turn)


@inline
def _pivot(residuals: Floats, at: int) -> Vector:
    """FocalPose's pivot in the frame of the moved camera."""
    depth, across = math.exp(residuals[at + 5]), math.exp(residuals[at + 5] - residuals[at + 6])
    return across * residuals[at + 3], across * residuals[at + 4], -depth


@kernel(grain=256)
def _correct(
    work: Work,
    is_focal_pose: bool,
    lenses: Ints,
    preconditioners: Floats,
    given: Floats,
    pivot_depths: Floats,
    latents: Floats,
    residuals: Floats,
    rows: Floats,
) -> None:
    at, row, lens = SIZE * work.item, ROW_WIDTH * work.item, SIZE * lenses[work.item]
    for i in range(SIZE):
        value = 0.0
        for j in range(SIZE):
            value += preconditioners[(at + i) * SIZE + j] * latents[(at if j < POSE_SIZE else lens) + j]
        residuals[at + i] = value
    turn = _vector(residuals, at)
    if is_focal_pose:
        shift = _plus((0.0, 0.0, -1.0), -1.0, _twisted(_ROTATION, turn, _pivot(residuals, at)))
    else:
        shift = _twisted(_TRANSLATION, turn, _vector(residuals, at + 3))
    for i in range(row, row + LENS, 4):
        rows[i], rows[i + 1], rows[i + 2] = _twisted(_ROTATION, _scaled(-1.0, turn), _vector(given, i))
        rows[i + 3] = given[i + 3] + pivot_depths[work.item] * _dot(_vector(given, i), shift)
    for i in range(row + LENS, row + ROW_WIDTH):
        rows[i] = given[i]
    for i in range(2):
        rows[row + LENS + i] *= math.exp(residuals[at + 6])
        rows[row + LENS + 2 + i] += given[row + LENS + i] * residuals[at + 7 + i]
        rows[row + DISTORTION + i] += residuals[at + 9 + i]


@kernel(grain=0)
def _correct_backward(
    work: Work,
    is_focal_pose: bool,
    lenses: Ints,
    preconditioners: Floats,
    given: Floats,
    pivot_depths: Floats,
    residuals: Floats,
    row_grads: Floats,
    latent_grads: Floats,
) -> None:
    """A CPU thread owns some lenses, and the cameras that have them."""
    if lenses[work.item] % work.parts != work.part:
        return
    at, row, lens = SIZE * work.item, ROW_WIDTH * work.item, SIZE * lenses[work.item]
    turn = _vector(residuals, at)
    back, turn_grad, shift_grad = _scaled(-1.0, turn), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    for i in range(row, row + LENS, 4):
        turn_grad = _plus(turn_grad, -1.0, _turn_grad(_ROTATION, back, _vector(given, i), _vector(row_grads, i)))
        shift_grad = _plus(shift_grad, pivot_depths[work.item] * row_grads[i + 3], _vector(given, i))
    fx, fy = given[row + LENS], given[row + LENS + 1]
    zoom_grad = math.exp(residuals[at + 6]) * (fx * row_grads[row + LENS] + fy * row_grads[row + LENS + 1])
    if is_focal_pose:
        pivot, across = _pivot(residuals, at), math.exp(residuals[at + 5] - residuals[at + 6])
        turn_grad = _plus(turn_grad, -1.0, _turn_grad(_ROTATION, turn, pivot, shift_grad))
        grad = _twisted(_ROTATION, back, _scaled(-1.0, shift_grad))
        shift_grad = across * grad[0], across * grad[1], _dot(grad, pivot)
        zoom_grad -= grad[0] * pivot[0] + grad[1] * pivot[1]
    else:
        turn_grad = _plus(turn_grad, 1.0, _turn_grad(_TRANSLATION, turn, _vector(residuals, at + 3), shift_grad))
        shift_grad = _twisted(_TRANSLATION, back, shift_grad)
    centre_grads = fx * row_grads[row + LENS + 2], fy * row_grads[row + LENS + 3]
    radial_grads = row_grads[row + DISTORTION], row_grads[row + DISTORTION + 1]
    grads = (*turn_grad, *shift_grad, zoom_grad, *centre_grads, *radial_grads)
    for j in range(SIZE):
        value = 0.0
        for i in range(SIZE):
            value += preconditioners[(at + i) * SIZE + j] * grads[i]
        add_one(latent_grads, (at if j < POSE_SIZE else lens) + j, value)
