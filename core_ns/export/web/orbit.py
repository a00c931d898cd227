"""Where a page's camera opens and may go: about as far as the photos went. orbit.js moves it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig
from core_ns.viewing.opening import OpeningView, choose_opening_view, view_of_photo

_WIDEST_GAP = math.radians(75)
"""The camera goes all the way round unless the photos leave a wider gap."""
_STEEPEST = math.radians(85)
_BEYOND, _ABOVE = math.radians(5), math.radians(15)
"""How far it may go past the photos, and over a scene, where the splats were fitted to the field's own pictures."""
_STOPS, _STOP_WIDTH = 37, math.radians(12)
_WIDEST_OBJECT = math.radians(24)
_SAME_WAY = 0.7
"""A camera that looks straight down has a vertical of its own, which stays."""
_STRAY_SHARE = 0.002
_FACING_SHARE = 0.88
"""Where all photos face one way, the picture and the range are this much of theirs."""


@dataclass(frozen=True)
class Orbit:
    """A camera on a sphere about a pivot, in the model's frame. Angles are in radians."""

    pivot: list[float]
    axes: list[list[float]]
    """Unit vectors from the pivot: toward azimuth 0, toward a quarter turn, and up."""
    elevation: float
    """Of the opening view, whose azimuth is 0."""
    azimuths: tuple[float, float] | None
    """The least and the greatest, or None for all."""
    elevations: tuple[float, float]
    distances: list[float]
    """At even steps of azimuth, from -pi to pi."""
    tangents: tuple[float, float]
    """Half the opening view's width and height, at depth 1."""
    is_object: bool
    """An object stays whole in any window, and panning carries the camera along. A scene fills the window, and panning
    only turns the camera's head."""
    turn_rate: float
    """The turn for a drag along the window's shorter side."""
    zooms: tuple[float, float]
    dolly: float
    """The share of a zoom that moves the camera. The rest narrows its lens."""
    pans: tuple[float, float]
    """How far panning reaches with no zoom, and how much farther with an endless one."""

    def opening_camera(self, longer_side: int) -> Cameras:
        """The camera of the opening view."""
        front, right, up = np.array(self.axes)
        back = math.cos(self.elevation) * front + math.sin(self.elevation) * up
        position = self.pivot + self.distances[_STOPS // 2] * back
        pose = torch.from_numpy(np.column_stack([right, np.cross(back, right), back, position])).float()
        focal = longer_side / 2 / max(self.tangents)
        width, height = (round(2 * focal * tangent) for tangent in self.tangents)
        return Cameras(pose[None], focal, focal, width / 2, height / 2, width, height)


def choose_orbit(
    rig: Rig, subject: Array, points: Array, is_object: bool, centre: Array | None = None, up: Array | None = None
) -> Orbit:
    """The orbit for a rig's scene.

    Args:
        rig: The training cameras.
        subject: [2, 3]: the corners of the subject's box.
        points: [N, 3] on what the cameras see, about as dense as their pixels.
        is_object: Whether it has no surroundings.
        centre: [3]: the subject's middle, if it was found. Else the camera turns about what the photos look at.
        up: [3]: the subject's vertical, if it was found.
    """
    view = choose_opening_view(rig, subject)
    if centre is not None and up is not None and not view.ends_there:
        view = replace(view, look_at=centre, up=up if view.up @ up > _SAME_WAY else view.up)
    if is_object:
        return _round_object(rig, view, points)
    if view.ends_there:
        return _facing(rig, view, points)
    looks_outward = ((view.look_at - rig.origins) * rig.axes).sum(1).mean() < 0 or rig.crossing() is None
    return _on_the_spot(rig, view) if looks_outward else _round_subject(rig, view)


class _Sphere:
    """Directions [N, 3] from a pivot as angles, with azimuth 0 toward `opening` [3]."""

    def __init__(self, directions: Array, opening: Array, up: Array) -> None:
        right = np.cross(up, opening)
        right /= np.linalg.norm(right)
        self.axes = np.stack([np.cross(right, up), right, up])
        x, y, z = self.axes @ np.vstack([opening, directions]).T
        self.azimuths, self.elevations = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        self.distances = np.sqrt(x * x + y * y + z * z)

    def azimuth_range(self, margin: float) -> tuple[float, float] | None:
        turns = np.append(np.sort(self.azimuths % (2 * np.pi)), 2 * np.pi)
        gap = int(np.diff(turns).argmax())
        if turns[gap + 1] - turns[gap] < _WIDEST_GAP:
            return None
        return float(turns[gap + 1] - 2 * np.pi - margin), float(turns[gap] + margin)

    def elevation_range(self, below: float, above: float) -> tuple[float, float]:
        low, high = np.quantile(self.elevations, [0.03, 0.97])
        opening = float(self.elevations[0])
        return min(max(low - below, -_STEEPEST), opening), max(min(high + above, _STEEPEST), opening)

    def distances_by_azimuth(self) -> list[float]:
        """A smooth path through the cameras, which passes the opening one."""
        stops = np.linspace(-np.pi, np.pi, _STOPS)
        nearness = (np.cos(stops[:, None] - self.azimuths) - 1) / _STOP_WIDTH**2
        weights = np.exp(nearness - nearness.max(1, keepdims=True))
        logs = weights @ np.log(self.distances) / weights.sum(1)
        logs += (np.log(self.distances[0]) - logs[_STOPS // 2]) * np.exp(nearness[:, 0] / 16)
        return np.exp(logs).tolist()

    def placement(self, pivot: Array) -> dict:
        return {"pivot": pivot.tolist(), "axes": self.axes.tolist(), "elevation": float(self.elevations[0])}


def _round_object(rig: Rig, view: OpeningView, points: Array) -> Orbit:
    pivot = np.quantile(points, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0).mean(0)
    radius = max(float(np.quantile(np.linalg.norm(points - pivot, axis=1), 1 - _STRAY_SHARE)), 1e-4)
    sphere = _Sphere(rig.origins - pivot, view.position - pivot, view.up)
    distance = max(float(sphere.distances[0]), radius / math.sin(_WIDEST_OBJECT))
    tangent = math.tan(math.asin(radius / distance))
    azimuths = sphere.azimuth_range(2 * _BEYOND)
    return Orbit(
        **sphere.placement(pivot),
        azimuths=azimuths,
        elevations=sphere.elevation_range(_BEYOND, _ABOVE if azimuths else math.pi),
        distances=[distance] * _STOPS,
        tangents=(tangent, tangent),
        is_object=True,
        turn_rate=math.pi,
        zooms=(0.6, 5),
        dolly=0.3,
        pans=(0.4 * radius, 0.7 * radius),
    )


def _round_subject(rig: Rig, view: OpeningView) -> Orbit:
    sphere = _Sphere(rig.origins - view.look_at, view.position - view.look_at, view.up)
    nearest = np.linalg.norm(rig.origins - view.position, axis=1).argmin()
    # A window may lie across the photos. It then gets half of the extra length, since their neighbours saw some of it.
    photo = view_of_photo(rig.poses[nearest], rig.half_tangents[nearest]).half_tangents
    across, upward = np.sqrt(photo * photo.max()).tolist()
    azimuths, reach = sphere.azimuth_range(0), float(sphere.distances[0]) * min(across, upward)
    return Orbit(
        **sphere.placement(view.look_at),
        azimuths=azimuths,
        elevations=sphere.elevation_range(0, _BEYOND if azimuths else _ABOVE),
        distances=sphere.distances_by_azimuth(),
        tangents=(across, upward),
        is_object=False,
        turn_rate=0.6 * math.pi,
        zooms=(1, 3),
        dolly=0.25,
        pans=(0.2 * reach, reach),
    )


def _facing(rig: Rig, view: OpeningView, points: Array) -> Orbit:
    axis = (view.look_at - view.position) / np.linalg.norm(view.look_at - view.position)
    depths = (points - view.position) @ axis
    is_central = np.linalg.norm(np.cross(points - view.position, axis), axis=1) < view.half_tangents.min() * depths
    depth = float(np.median(depths[is_central] if is_central.any() else np.abs(depths)))
    pivot = view.position + depth * axis
    sphere = _Sphere(rig.origins - pivot, view.position - pivot, view.up)
    elevation, (across, upward) = float(sphere.elevations[0]), (_FACING_SHARE * view.half_tangents).tolist()
    left, right = (_FACING_SHARE * float(end(sphere.azimuths)) for end in (np.min, np.max))
    low, high = (elevation + _FACING_SHARE * (end - elevation) for end in sphere.elevation_range(0, 0))
    return Orbit(
        **sphere.placement(pivot),
        azimuths=(left, right),
        elevations=(low, high),
        distances=[depth] * _STOPS,
        tangents=(across, upward),
        is_object=False,
        turn_rate=1.5 * max(right - left, high - low),
        zooms=(1, 3),
        dolly=0,
        pans=(0, depth * min(across, upward)),
    )


def _on_the_spot(rig: Rig, view: OpeningView) -> Orbit:
    """The camera stands where a photo was taken, and only turns."""
    sphere = _Sphere(-rig.axes, view.position - view.look_at, view.up)
    across, upward = view.half_tangents.tolist()
    return Orbit(
        **sphere.placement(view.position),
        azimuths=sphere.azimuth_range(0),
        elevations=sphere.elevation_range(0, 0),
        distances=[1e-6] * _STOPS,
        tangents=(across, upward),
        is_object=False,
        turn_rate=-2 * math.atan(min(across, upward)),
        zooms=(1, 3),
        dolly=0,
        pans=(0, 0),
    )
