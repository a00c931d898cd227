"""Matrices that turn a latent into residuals, so that every unit of the latent moves the image equally far."""

from typing import Literal

import torch
from torch import Tensor

from camp_ns.geometry.jacobians import pixel_jacobians
from camp_ns.geometry.parameterisations import POSE_SIZE, Parameterisation
from core_ns.cameras.projection import project
from core_ns.cameras.table import CameraTable

Preconditioning = Literal["full", "diagonal", "none"]

_CAMERAS_AT_ONCE = 128
_LEAST_DAMPING = 1e-8


def pixel_covariances(
    kind: Parameterisation, cameras: CameraTable, pivot_depths: Tensor, points: Tensor, pixels: Tensor
) -> Tensor:
    """The mean of J^T J [N, 11, 11] over each camera's `points` [N, M, 3], with J in image sides.

    Points that do not project back onto their `pixels` [N, M, 2] lie where the lens model fails, and are left out.
    """
    covariances = []
    for chunk in torch.arange(len(cameras), device=points.device).split(_CAMERAS_AT_ONCE):
        is_seen = (project(cameras[chunk], points[chunk]) - pixels[chunk]).norm(dim=2) < 1
        weights = is_seen / (cameras.longer_sides[chunk, None] * is_seen.sum(1, keepdim=True).clamp(min=1).sqrt())
        jacobians = pixel_jacobians(kind, cameras[chunk], pivot_depths[chunk], points[chunk])
        rows = (jacobians * weights[..., None, None]).flatten(1, 2).double()
        covariances.append(rows.mT @ rows)
    return torch.cat(covariances)


def damped(covariances: Tensor, is_free: Tensor, damping: float) -> Tensor:
    """`covariances` [..., 11, 11] with a heavier diagonal, and with no ties to residuals that are not free."""
    covariances = covariances * (is_free[..., None] & is_free[..., None, :])
    return covariances + torch.diag_embed((damping * covariances.diagonal(0, -2, -1)).clamp(min=_LEAST_DAMPING))


def preconditioners(
    covariances: Tensor, is_free: Tensor, lenses: Tensor, mode: Preconditioning, damping: float
) -> Tensor:
    """P [N, 11, 11], with residuals = P @ latent. Cameras with the same number in `lenses` [N] share a lens latent.

    The pose block is the inverse square root of the pose's covariance. A lens latent also moves the pose, in the way
    that best undoes its effect on the image, and is scaled by the inverse square root of the effect that is left. So
    a lens's residuals depend on its own latent alone, and sharing that latent shares the lens exactly.
    """
    whole = damped(covariances, is_free, damping)
    if mode != "full":
        whole = torch.diag_embed(whole.diagonal(0, 1, 2) if mode == "diagonal" else torch.ones_like(whole[:, 0]))
    pose, lens = slice(POSE_SIZE), slice(POSE_SIZE, None)
    matrices = torch.zeros_like(whole)
    matrices[:, pose, pose] = pose_root = _inverse_root(whole[:, pose, pose])
    undoing = -pose_root @ pose_root @ whole[:, pose, lens]
    left = whole[:, lens, lens] + whole[:, lens, pose] @ undoing
    means = torch.zeros_like(left).index_add_(0, lenses, left)[lenses] / lenses.bincount()[lenses, None, None]
    matrices[:, lens, lens] = lens_root = _inverse_root(means)
    matrices[:, pose, lens] = undoing @ lens_root
    # A camera that sees nothing has no gradient, and must not be flung about by a lens that it shares.
    is_free = is_free & (covariances.diagonal(0, 1, 2) > _LEAST_DAMPING)
    return (matrices * (is_free[:, :, None] & is_free[:, None])).float()


def _inverse_root(matrices: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    return vectors * values.clamp(min=_LEAST_DAMPING).rsqrt()[:, None] @ vectors.mT
