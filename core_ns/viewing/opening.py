"""Chooses the view with which the viewer opens."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig

_UP = np.array([0.0, 0.0, 1.0])
_STEEPEST = math.sin(math.radians(75))
"""A camera that looks further up or down than this has no horizon to keep level."""
_ONE_WAY = 0.93
"""Cameras whose mean axis is longer than this all face one way, and little is known beyond their pictures."""
_HIGHEST_ELEVATION = math.radians(25)
_FAR_QUANTILE = 0.8
_BEYOND_PHOTO = 1.2
"""A view that is wider than its photo by more would show much that no photo saw."""
_MARGIN = 1.05


@dataclass(frozen=True)
class OpeningView:
    """A camera in the model's frame, and what it must show."""

    position: Array
    look_at: Array
    """The mouse orbits this point."""
    up: Array
    half_tangents: Array
    """[2]: half the width and height, at depth 1, of what it must show."""
    ends_there: bool
    """Whether the model holds little beyond that."""

    def field_of_view(self, aspect: float) -> float:
        """Vertical, in radians: the narrowest that shows it all in a picture of this width over height."""
        return 2 * math.atan((self.half_tangents / [aspect, 1]).max())

    def video_field_of_view(self, aspect: float) -> float:
        """The same for a video, which should rather crop the scene than look past it."""
        tangents = self.half_tangents / [aspect, 1]
        return 2 * math.atan(tangents.min() if self.ends_there else tangents.max())


def view_of_photo(pose: Array, half_tangents: Array) -> OpeningView:
    """The upright view that shows what a camera at `pose` [3, 4] does, in a scene that lies before it."""
    position, axis = pose[:, 3], -pose[:, 2]
    up = _UP if abs(axis @ _UP) < _STEEPEST else pose[:, 1]
    is_on_its_side = abs(pose[:, 0] @ up) > abs(pose[:, 1] @ up)
    look_at = position + axis * max(float(np.linalg.norm(position)), 1.0)
    return OpeningView(position, look_at, up, half_tangents[::-1] if is_on_its_side else half_tangents, True)


def choose_opening_view(rig: Rig, subject: Array) -> OpeningView:
    """A view of the subject, which lies between the corners [2, 3], from where a photo was taken.

    Anywhere else, something that no photo saw might stand in the way.
    """
    if np.linalg.norm(rig.axes.mean(axis=0)) > _ONE_WAY:
        offsets = np.linalg.norm(rig.origins - rig.origins.mean(axis=0), axis=1) / max(rig.radius, 1e-9)
        index = int(np.argmin(offsets + np.linalg.norm(rig.axes - rig.axes.mean(axis=0), axis=1)))
        return view_of_photo(rig.poses[index], rig.half_tangents[index])

    focus = rig.focus()
    offsets = (subject.mean(axis=0) if focus is None else focus) - rig.origins
    distances = np.linalg.norm(offsets, axis=1).clip(min=1e-9)
    off_axis = np.arccos(((offsets * rig.axes).sum(axis=1) / distances).clip(-1, 1))
    off_distance = np.abs(np.log(distances / np.quantile(distances, _FAR_QUANTILE)))
    index = int(np.argmin(off_axis + off_distance + _unusualness(rig.axes)))
    photo = view_of_photo(rig.poses[index], rig.half_tangents[index])
    if focus is None and off_axis[index] > rig.half_angles[index].max():  # the cameras look outward
        return replace(photo, ends_there=False)

    radius = float(np.ptp(subject, axis=0).max()) / 2
    tangent = _MARGIN * math.tan(math.asin(min(radius / distances[index], 1.0)))
    half_tangents = np.minimum(tangent, _BEYOND_PHOTO * photo.half_tangents)
    return OpeningView(photo.position, photo.position + offsets[index], photo.up, half_tangents, False)


def _unusualness(axes: Array) -> Array:
    """[N], roughly in radians: how far each axis is from the usual height, and from the side that most photos show."""
    elevations = np.arcsin(-axes[:, 2].clip(-1, 1))
    front = axes[:, :2].mean(axis=0)  # zero for a full orbit
    return np.abs(elevations - np.clip(np.median(elevations), 0, _HIGHEST_ELEVATION)) - axes[:, :2] @ front
