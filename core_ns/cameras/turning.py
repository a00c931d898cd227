"""The cameras of pictures that are turned by quarters."""

from collections.abc import Sequence

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray

from core_ns.cameras.poses import Array

_TURNED_AXES = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
"""After a clockwise turn of the picture, right is where up was, and up where left was."""


def turned(cameras: Cameras, turns: Sequence[int]) -> Cameras:
    """A copy of `cameras` [N] whose pictures are each turned clockwise by so many quarters. The rays stay the same."""
    device = cameras.device
    cameras = cameras[torch.arange(len(cameras), device=device)]
    remaining = torch.tensor(turns, device=device) % 4
    while len(rows := remaining.nonzero()[:, 0]):
        old = cameras[rows]
        cameras.camera_to_worlds[rows] = old.camera_to_worlds @ old.camera_to_worlds.new_tensor(_TURNED_AXES)
        cameras.fx[rows], cameras.fy[rows] = old.fy, old.fx
        cameras.cx[rows], cameras.cy[rows] = old.height - old.cy, old.cx
        cameras.width[rows], cameras.height[rows] = old.height, old.width
        if cameras.distortion_params is not None and old.distortion_params is not None:
            p1, p2 = old.distortion_params[:, 4:].unbind(1)
            cameras.distortion_params[rows, 4:] = torch.stack([p2, -p1], 1)
        remaining[rows] -= 1
    return cameras


def turned_poses(poses: Array, turns: Sequence[int] | NDArray[np.integer]) -> Array:
    """The poses [N, 3, 4] of `turned`, in double precision."""
    return poses @ np.stack([np.linalg.matrix_power(_TURNED_AXES, count) for count in range(4)])[list(turns)]


def upright_turns(outputs: DataparserOutputs) -> list[int]:
    """The clockwise quarter turns from each picture as it was posed to the one that is trained on."""
    return outputs.metadata.get("upright_turns") or [0] * len(outputs.cameras)


def upright_cameras(outputs: DataparserOutputs) -> Cameras:
    """The cameras of the pictures that are trained on, at the size of the files."""
    return turned(outputs.cameras, upright_turns(outputs))
