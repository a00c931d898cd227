"""Chooses a smooth, level loop for the camera that stays near where the photos were taken."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig, some_views

UP = np.array([0.0, 0.0, 1.0])
_WIDEST_GAP = math.radians(75)
"""A turntable crosses a gap between photos up to this. Past it, the camera swings to and fro."""
_NARROWEST_ARC = math.radians(50)
_ARC_MARGIN = 0.1
"""The share of the photos' arc that a swing leaves out at each end."""
_WIDEST_SWING = math.radians(120)
_STEEPEST = math.radians(75)
"""A camera that looks further up or down has no heading, and no horizon to keep level."""
_BEST_ELEVATION = math.radians(22)
_ELEVATION_WEIGHT = 0.3
"""A radian from the best elevation counts as so many radians from the nearest photo."""
_MOST_RINGS = 200
_ONE_WAY = math.cos(math.radians(30))
_SWAY_SHARE = 0.6
"""A sway covers this share of the cameras' spread."""
_WIDEST_SWAY = 0.1, 0.04, 0.1
"""Its radii across, upward and backward, as a share of the depth."""


@dataclass(frozen=True)
class Motion:
    """Cameras that all look at one point."""

    kind: Literal["turntable", "swing", "sway"]
    target: Array
    offsets: Array
    """[F, 3], from the target to each frame's camera."""
    up: Array
    half_tangents: Array
    """[2]: half the width and height, at depth 1, of a usual photo near the path when it stands upright."""

    @property
    def poses(self) -> Array:
        """[F, 3, 4]"""
        backs = _unit(self.offsets)
        rights = _unit(np.cross(self.up, backs))
        return np.stack([rights, np.cross(backs, rights), backs, self.target + self.offsets], axis=-1)

    def around(self, centre: Array, least_distance: float) -> Motion:
        """The same directions onto another point, from no nearer than `least_distance`."""
        nearest = np.linalg.norm(self.offsets, axis=1).min()
        return replace(self, target=centre, offsets=self.offsets * max(least_distance / nearest, 1))


def circling(rig: Rig, frames: int, up: Array = UP, centre: Array | None = None) -> Motion | None:
    """A full turn about `centre` or the cameras' focus, or a swing along their arc. None if that is too short."""
    if (focus := rig.focus()) is None:
        return None
    focus = focus if centre is None else centre
    forward = _unit(np.cross(np.eye(3)[np.abs(up).argmin()], up))
    axes = np.array([forward, np.cross(up, forward), up])
    places = (rig.origins - focus) @ axes.T
    radii, headings = np.hypot(places[:, 0], places[:, 1]), np.arctan2(places[:, 1], places[:, 0])
    elevations = np.arctan2(places[:, 2], radii)
    beside = np.flatnonzero(np.abs(elevations) < _STEEPEST)
    if len(beside) < max(3, len(rig) / 4):
        return None
    ordered = np.sort(headings[beside])
    gaps = np.diff(ordered, append=ordered[0] + 2 * math.pi)
    arc, phases = 2 * math.pi - gaps.max(), 2 * math.pi * np.arange(frames) / frames
    if arc < _NARROWEST_ARC:
        return None
    if is_round := gaps.max() <= _WIDEST_GAP:
        # People begin at the front. The camera goes anticlockwise, so the subject turns as a record does.
        angles, covered = headings[beside[0]] + phases, np.linspace(0, 2 * math.pi, 36, endpoint=False)
    else:
        middle, half = ordered[gaps.argmax()] - arc / 2, min((0.5 - _ARC_MARGIN) * arc, _WIDEST_SWING / 2)
        angles, covered = middle + half * np.sin(phases), middle + half * np.linspace(-1, 1, 18)

    def ring(view: int, at: Array) -> Array:
        return np.column_stack([radii[view] * np.cos(at), radii[view] * np.sin(at), np.full_like(at, places[view, 2])])

    tree = KDTree(places)

    def cost(view: int) -> float:
        apart = np.sqrt(np.square(tree.query(ring(view, covered))[0]).mean()) / np.linalg.norm(places[view])
        return apart + _ELEVATION_WEIGHT * abs(elevations[view] - _BEST_ELEVATION)

    best = min(beside[some_views(len(beside), _MOST_RINGS).numpy()], key=cost)
    tangents = _upright_tangents(rig, tree.query(ring(best, covered))[1], up)
    return Motion("turntable" if is_round else "swing", focus, ring(best, angles) @ axes, up, tangents)


def facing_one_way(rig: Rig) -> Rig:
    """The largest group of cameras that look about the same way."""
    axes = rig.axes[some_views(len(rig), _MOST_RINGS).numpy()]
    is_alike = axes @ rig.axes.T > _ONE_WAY
    views = is_alike[is_alike.sum(1).argmax()]
    return Rig(rig.poses[views], rig.half_angles[views])


def middle_view(rig: Rig) -> int:
    """The camera nearest to the mean place and direction."""
    offsets = np.linalg.norm(rig.origins - rig.origins.mean(0), axis=1) / max(rig.radius, 1e-9)
    return int(np.argmin(offsets + np.linalg.norm(rig.axes - rig.axes.mean(0), axis=1)))


def swaying(rig: Rig, frames: int, depth: float) -> Motion:
    """An ellipse among cameras that face one way, which keeps still what lies `depth` before the middle one."""
    middle = rig.poses[middle_view(rig)]
    near = np.flatnonzero(np.linalg.norm(rig.origins - middle[:, 3], axis=1) <= depth / 2)
    centre, back = rig.origins[near].mean(0), -_unit(rig.axes[near].mean(0))
    up = UP if abs(back @ UP) < math.sin(_STEEPEST) else middle[:, 1]
    right = _unit(np.cross(up, back))
    axes = np.array([right, np.cross(back, right), back])
    spread = np.ptp(np.quantile((rig.origins[near] - centre) @ axes.T, [0.05, 0.95], axis=0), axis=0) / 2
    radii = np.minimum(_SWAY_SHARE * spread, depth * np.array(_WIDEST_SWAY))
    radii[2] *= spread.argmax() == 2  # photos taken while walking forward leave no other room to move in
    phases = 2 * math.pi * np.arange(frames) / frames
    offsets = depth * back + (radii * np.column_stack([np.sin(phases), np.cos(phases), np.cos(phases)])) @ axes
    return Motion("sway", centre - depth * back, offsets, up, _upright_tangents(rig, near, up))


def _upright_tangents(rig: Rig, views: NDArray[np.intp], up: Array) -> Array:
    poses, tangents = rig.poses[views], rig.half_tangents[views]
    is_on_its_side = np.abs(poses[:, :, 0] @ up) > np.abs(poses[:, :, 1] @ up)
    return np.median(np.where(is_on_its_side[:, None], tangents[:, ::-1], tangents), axis=0)


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
