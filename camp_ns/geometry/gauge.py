"""Keeps the scene's frame and scale, which the photos leave open: moving cameras and scene together changes none."""

import torch
from torch import Tensor

from camp_ns.geometry.parameterisations import POSE_SIZE, SIZE, Parameterisation, cross_matrices, pose_deltas
from core_ns.cameras.table import CameraTable

_NUDGE = 1e-7


def similarity_latents(
    kind: Parameterisation, cameras: CameraTable, pivot_depths: Tensor, preconditioners: Tensor
) -> Tensor:
    """The pose latents [N, 6, 7] with which the cameras follow a small turn, shift or scaling of the world."""
    rotations, positions = cameras.rotations.double(), cameras.positions.double()
    unit = pivot_depths.median()
    positions = (positions - positions.mean(0)) / unit
    identity = torch.eye(3).to(rotations).expand_as(rotations)
    turns = torch.nn.functional.pad(rotations.mT, (0, 4))
    shifts = rotations.mT @ torch.cat([-cross_matrices(positions), identity, positions[..., None]], 2)
    twists = torch.cat([turns, shifts * (unit / pivot_depths)[:, None, None]], 1)

    nudged = pose_deltas(kind, _NUDGE * torch.eye(POSE_SIZE, SIZE).to(twists), twists.new_ones(POSE_SIZE))
    twist_per_residual = nudged[:, [2, 0, 1, 0, 1, 2], [1, 2, 0, 3, 3, 3]].T / _NUDGE
    return (
        torch.linalg.pinv(twist_per_residual @ preconditioners[:, :POSE_SIZE, :POSE_SIZE].double()) @ twists
    ).float()


def common_similarity(latents: Tensor, similarities: Tensor) -> Tensor:
    """The part [N, 6] of pose `latents` that one similarity explains. Cameras that moved unusually far count less."""
    lengths = latents.norm(dim=1)
    excess = (lengths / (lengths.median() + 1e-12)).clamp_(min=2).square_()
    weighted = (similarities / excess[:, None, None]).flatten(0, 1).T
    normal = weighted @ similarities.flatten(0, 1)
    normal.diagonal().mul_(1 + 1e-6).add_(1e-12)
    return similarities @ torch.linalg.solve_ex(normal, weighted @ latents.flatten())[0]
