"""What a camera's eleven residuals mean. All are zero for the camera as given, and none has a unit.

Each camera has a pivot: the point on its axis, at the depth of the subject, that gives lengths their unit.
"""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from core_ns.cameras.table import CameraTable

Parameterisation = Literal["se3", "se3-focal", "focal-pose"]

# The residuals: a rotation vector, a translation, the log of the focal length's ratio, the principal point in focal
# lengths, and the radial coefficients k1 and k2.
POSE_SIZE, SIZE = 6, 11
FOCAL, PRINCIPAL_POINT, RADIAL = slice(6, 7), slice(7, 9), slice(9, 11)


def cross_matrices(vectors: Tensor) -> Tensor:
    """The skew-symmetric matrices [N, 3, 3] that take the cross product with `vectors` [N, 3]."""
    return torch.linalg.cross(torch.eye(3).to(vectors)[None], vectors[:, None])


def pose_deltas(kind: Parameterisation, residuals: Tensor, pivot_depths: Tensor) -> Tensor:
    """The moved cameras' poses [N, 3, 4] in the frames of the given ones, from `residuals` [N, 11] and depths [N].

    SE3 is the exponential of a twist. FocalPose turns the camera about its pivot, slides the pivot across the image,
    and scales its depth, so that a dolly zoom of any size is a straight line in the residuals.
    """
    turns, shifts, identity = residuals[:, :3], residuals[:, 3:POSE_SIZE], torch.eye(3).to(residuals)
    cross = cross_matrices(turns)
    # The floor keeps the gradient of the root finite, and the quotients below clear of 0 / 0.
    angles = turns.square().sum(1).clamp(min=1e-6).sqrt()[:, None, None]
    sine_ratio, cosine_ratio = angles.sin() / angles, 2 * ((angles / 2).sin() / angles).square()
    rotations = identity + sine_ratio * cross + cosine_ratio * (square := cross @ cross)
    if kind == "focal-pose":
        pivots = shifts[:, 2:].exp() * (shifts * (-residuals[:, FOCAL]).exp() * (1 - identity[2]) - identity[2])
        positions = -identity[2, :, None] - rotations @ pivots[..., None]
    else:
        positions = (identity + cosine_ratio * cross + (1 - sine_ratio) / angles.square() * square) @ shifts[..., None]
    return torch.cat([rotations, positions * pivot_depths[:, None, None]], 2)


def pose_residuals(kind: Parameterisation, deltas: Tensor, zooms: Tensor, pivot_depths: Tensor) -> Tensor:
    """The residuals [N, 6] whose `pose_deltas` are `deltas` [N, 3, 4], beside the focal residuals `zooms` [N, 1]."""
    rotations, positions = deltas[..., :3], deltas[..., 3] / pivot_depths[:, None]
    axes = (rotations - rotations.mT)[:, [2, 0, 1], [1, 2, 0]]
    angles = torch.atan2(axes.norm(dim=1), rotations.diagonal(0, 1, 2).sum(1) - 1)
    turns, identity = normalize(axes, dim=1) * angles[:, None], torch.eye(3).to(deltas)
    if kind == "focal-pose":
        pivots = -((positions + identity[2])[:, None] @ rotations)[:, 0]
        depths = (-pivots[:, 2:]).clamp(min=1e-3)
        return torch.cat([turns, zooms.exp() * pivots[:, :2] / depths, depths.log()], 1)
    twists = (torch.cat([turns, shift.expand_as(turns)], 1) for shift in identity)
    columns = [pose_deltas(kind, twist, torch.ones_like(pivot_depths))[..., 3] for twist in twists]
    return torch.cat([turns, torch.linalg.solve(torch.stack(columns, 2), positions)], 1)


def corrected(kind: Parameterisation, cameras: CameraTable, residuals: Tensor, pivot_depths: Tensor) -> CameraTable:
    """The cameras after their `residuals` [N, 11]."""
    moves = cameras.rotations @ pose_deltas(kind, residuals, pivot_depths)
    return replace(
        cameras,
        poses=moves + pad(cameras.positions[..., None], (3, 0)),
        focal_lengths=cameras.focal_lengths * residuals[:, FOCAL].exp(),
        principal_points=cameras.principal_points + cameras.focal_lengths * residuals[:, PRINCIPAL_POINT],
        distortion=cameras.distortion + pad(residuals[:, RADIAL], (0, 4)),
    )
