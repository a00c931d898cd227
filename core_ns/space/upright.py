"""Decides which way up each photo is."""

from typing import NamedTuple

import numpy as np
from nerfstudio.cameras.cameras import CameraType

from core_ns.cameras.poses import Array
from core_ns.cameras.turning import turned_poses
from core_ns.capture.images import QUARTER_TURNS, TIFF_SUFFIXES, read_orientation
from core_ns.capture.views import View

_LEAST_HEIGHT = 0.3
"""Cameras whose up has less height than this look down, and have no way up."""
_UPRIGHT_HEIGHT = 0.8
_LEAST_SWEEP = 0.3
"""By how much the pictures' right must be steadier than their up. It takes about half a circle."""
_MOST_ROLL, _LEAST_PITCH = 0.2, 0.1
"""As sines."""


class Turns(NamedTuple):
    """What stands the pictures up."""

    counts: list[int]
    """For each view, in clockwise quarters."""
    is_guess: bool = False
    """Whether the pictures may as well be upside down."""

    def describe(self) -> list[str]:
        """A line if the turn is a guess."""
        line = (
            "The photos seem to lie on their side, and are turned 90 degrees clockwise by a guess. If the scene is "
            "upside down, end the command with: auto-data --turn-photos 270"
        )
        return [line] if self.is_guess else []


def choose_turns(views: list[View], is_z_up: bool, stated: int | None = None) -> Turns:
    """Goes by the `stated` quarter turns, or else by EXIF data, gravity or the cameras' path."""
    may_turn = [view.picture is not None and view.lens.camera_type is not CameraType.EQUIRECTANGULAR for view in views]
    if stated is not None:
        return Turns([stated * each for each in may_turn])
    poses, is_guess = np.stack([view.pose for view in views]), False
    turns = np.array([QUARTER_TURNS.get(read_orientation(v.image), 0) if v.picture == "stored" else 0 for v in views])
    if is_z_up and not turns.any():
        # Scanning apps store the sensor's picture with no EXIF data, however the phone is held.
        heights = [turned_poses(poses, turns + count)[:, 2, 1].mean() for count in range(4)]
        turns += np.argmax(heights) * (max(heights) > _LEAST_HEIGHT)
    elif not turns.any() and all(view.picture == "stored" for view in views):
        count = _turns_of_orbit(poses)
        # An upright phone's pictures need one turn.
        turns[:], is_guess = (1, True) if count is None else (count, False)
    # Phones write no TIFF. An editor that does has turned the pixels, and may have copied the camera's tag too.
    if all(view.image.suffix.lower() in TIFF_SUFFIXES for view in views) and poses[:, 2, 1].mean() > _UPRIGHT_HEIGHT:
        turns[:] = 0
    turns *= may_turn
    return Turns(turns.tolist(), is_guess and bool(turns.any()))


def _turns_of_orbit(poses: Array) -> int | None:
    """For portrait photos whose EXIF data a converter has dropped, as ns-process-data does.

    People walk around a subject, not over and under it. So if the pictures' up goes round, the camera lay on its side.
    None if nothing tells on which.
    """
    rights, ups, backs = poses[:, :, :3].transpose(2, 0, 1)
    steadiness = np.linalg.norm(right := rights.mean(axis=0))
    if steadiness < np.linalg.norm(ups.mean(axis=0)) + _LEAST_SWEEP:
        return 0
    right /= steadiness
    if np.sqrt(np.square(ups @ right).mean()) > _MOST_ROLL:
        return 0
    # Cameras mostly look down. A level world knows better.
    evidence = right[2] if abs(right[2]) > _UPRIGHT_HEIGHT else backs.mean(axis=0) @ right
    if abs(evidence) <= _LEAST_PITCH:
        return None
    return 3 if evidence > 0 else 1
