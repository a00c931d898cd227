"""Places that a visitor would look from, and no photo was taken from."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from core_ns.cameras.poses import Array
from core_ns.export.splats.pinhole import Pinhole

_NEIGHBOURS = 6
_MOST_RISE, _STEEPEST = math.radians(45), math.radians(85)
_DISTANCES = 0.8, 1.1
"""From the focus, relative to the cameras' own."""


def viewpoints(cameras: list[Pinhole], focus: Array | None, count: int) -> list[Pinhole]:
    """Cameras between neighbouring ones. If they circle a `focus` [3], two in three are also raised over it."""
    chance = np.random.default_rng(0)
    poses = torch.stack([camera.pose for camera in cameras]).double().numpy()
    positions, axes = poses[..., 3], poses[..., 2]
    reach = max(float(np.linalg.norm(positions - positions.mean(0), axis=1).mean()), 1e-9)
    found = []
    for number, first in enumerate(np.resize(chance.permutation(len(cameras)), count)):
        gaps = np.linalg.norm(positions - positions[first], axis=1) / reach + np.linalg.norm(axes - axes[first], axis=1)
        pose = _between(poses[first], poses[chance.choice(gaps.argsort()[1 : _NEIGHBOURS + 1])], chance.random())
        if focus is not None and number % 3:
            pose = _raised(pose, focus, chance.uniform(0, _MOST_RISE), chance.uniform(*_DISTANCES))
        found.append(replace(cameras[first], pose=torch.from_numpy(pose).float()))
    return found


def _between(first: Array, second: Array, share: float) -> Array:
    turn = Rotation.from_matrix(second[:, :3] @ first[:, :3].T) ** share
    return np.column_stack([turn.as_matrix() @ first[:, :3], first[:, 3] + share * (second[:, 3] - first[:, 3])])


def _raised(pose: Array, focus: Array, angle: float, distance: float) -> Array:
    offset = pose[:, 3] - focus
    elevation, azimuth = math.atan2(offset[2], math.hypot(*offset[:2])), math.atan2(offset[1], offset[0])
    axis = np.array([math.sin(azimuth), -math.cos(azimuth), 0])
    turn = Rotation.from_rotvec(min(angle, _STEEPEST - elevation) * axis).as_matrix()
    return np.column_stack([turn @ pose[:, :3], focus + distance * turn @ offset])
