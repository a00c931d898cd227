"""Stands the pictures of `ns-render spiral` upright."""

import sys
from dataclasses import replace
from typing import Any

import torch
from nerfstudio.cameras.camera_paths import get_spiral_path
from nerfstudio.cameras.cameras import Cameras

from core_ns.runs.command import running_command

_BACK_ALONG_Y = torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def upright_spiral(camera: Cameras, **options: Any) -> Cameras:
    """nerfstudio's spiral about a camera [1], whose frames keep that camera's up, size and kind of lens.

    nerfstudio takes the camera's backward axis in the world for the up in the camera's own frame. That is right only
    where the axis is y, so the spiral is drawn about such a camera and then moved.
    """
    pose, turn = camera.camera_to_worlds[0], _BACK_ALONG_Y.to(camera.camera_to_worlds)
    stand_in = replace(camera, camera_to_worlds=torch.nn.functional.pad(turn, (0, 1))[None])
    poses = pose[:, :3] @ turn.T @ get_spiral_path(stand_in, **options).camera_to_worlds
    poses[:, :, 3] += pose[:, 3]
    lens = {name: getattr(camera, name)[0] for name in ("fx", "fy", "cx", "cy", "width", "height", "camera_type")}
    return Cameras(poses, **lens)


def mend_spiral() -> None:
    """Does nothing in any other command. ns-render has no hook."""
    if type(command := running_command()).__name__ == "SpiralRender":
        vars(sys.modules[type(command).__module__])["get_spiral_path"] = upright_spiral
