"""Chooses the frame that models work in: z up, with the subject inside [-1, 1]."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses

from core_ns.cameras.poses import Array, clean_pose
from core_ns.cameras.rig import Rig
from core_ns.space.subject import BLENDER_HALF_SIZE, MIN_POINTS, Box, box_around_subject, cube_in_focus, guess_points

UPRIGHT_COSINE = np.cos(np.radians(5))


@dataclass(frozen=True)
class Frame:
    """Maps the input's point `p` to `scale * (transform @ [p, 1])`, as nerfstudio's dataparsers do."""

    transform: Array
    scale: float = 1.0

    def map_points(self, points: Array) -> Array:
        """[P, 3] to [P, 3]"""
        return self.scale * (points @ self.transform[:, :3].T + self.transform[:, 3])

    def map_poses(self, poses: Array) -> Array:
        """[N, 3, 4] to [N, 3, 4]"""
        rotations = self.transform[:, :3] @ poses[:, :, :3]
        return np.concatenate([rotations, self.map_points(poses[:, :, 3])[:, :, None]], axis=-1)

    def around(self, box: Box) -> "Frame":
        """The frame in which `box`, which is given in this one, is centred and just fits in [-1, 1]."""
        shift = np.column_stack([np.zeros((3, 3)), box.center / self.scale])
        return Frame(self.transform - shift, self.scale / box.reach)


def choose_frame(rig: Rig, points: Array | None, bounds: Array | None, is_upright: bool = False) -> Frame:
    """The frame for cameras, sparse points and per-view depth bounds in the input's, whose z may be known as up."""
    rotation = np.eye(3) if is_upright else _upright_rotation(rig)
    upright = Frame(np.column_stack([rotation, np.zeros(3)]))
    rig = replace(rig, poses=upright.map_poses(rig.poses))
    if points is not None and len(points) >= MIN_POINTS:
        subject = box_around_subject(rig, upright.map_points(points))
    elif bounds is None and (cube := cube_in_focus(rig)):
        subject = cube.snapped_to(Box.cube(np.zeros(3), BLENDER_HALF_SIZE))
    else:
        subject = box_around_subject(rig, guess_points(rig, bounds))
    return upright.around(subject)


def _upright_rotation(rig: Rig) -> Array:
    poses = torch.eye(4).repeat(len(rig), 1, 1)
    poses[:, :3, :3] = torch.from_numpy(rig.poses[:, :, :3])
    _, transform = auto_orient_and_center_poses(poses, method="vertical", center_method="none")
    # An input that is upright already knows its vertical better than an estimate from the cameras' roll.
    if not transform.isfinite().all() or transform[2, 2] > UPRIGHT_COSINE:
        return np.eye(3)
    return clean_pose(transform.numpy())[:, :3]
