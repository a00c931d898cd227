"""Finds the part of space that a capture is about."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig
from core_ns.capture.images import spread_evenly

BLENDER_HALF_SIZE = 1.5
# The Blender scenes are seen from 4.0311 away at a half-tangent of 0.36. Their margin serves any object in any unit.
OBJECT_MARGIN = BLENDER_HALF_SIZE / (4.0311 * 0.36)
MIN_POINTS = 30
MAX_POINTS = 20_000
MAX_CAMERAS = 64
BACKGROUND_DISTANCE = 2.5
"""A point is background if it lies this many times farther from the cameras than the median point."""
CORE_SHARE = 0.1
"""The share of points left beyond each face of the subject's core."""
CORE_GROWTH = 0.2
"""The core grows on each side by this part of its longest side, or to where the points end if that is near."""
OUTLIER_SHARE = 0.002
BOX_MARGIN = 0.03
MIN_SIDE_RATIO = 0.25
HEADING_BINS = 64
MIN_ENTROPY_GAIN = 0.1


@dataclass(frozen=True)
class Box:
    """A box whose axes are the rows of `axes`."""

    center: Array
    half_size: Array
    axes: Array

    @staticmethod
    def cube(center: Array, half_size: float) -> "Box":
        """A cube along the frame's axes."""
        return Box(center, np.full(3, half_size), np.eye(3))

    @staticmethod
    def around(points: Array, share: float = 0.0) -> "Box":
        """The box along the frame's axes that leaves this `share` of `points` [P, 3] beyond each face."""
        low, high = np.quantile(points, [share, 1 - share], axis=0)
        return Box((low + high) / 2, (high - low) / 2, np.eye(3))

    @property
    def reach(self) -> float:
        """Half of the longest side."""
        return float(self.half_size.max())

    def normalised(self) -> "Box":
        """This box at the origin, with a reach of 1."""
        return Box(np.zeros(3), self.half_size / self.reach, self.axes)

    def contains(self, points: Array) -> NDArray[np.bool_]:
        """[P]: whether each of `points` [P, 3] is inside."""
        return (np.abs((points - self.center) @ self.axes.T) <= self.half_size).all(axis=-1)

    def holds(self, other: "Box") -> bool:
        """Whether `other`, which has the same axes, lies within this box."""
        return bool((np.abs(self.axes @ (other.center - self.center)) + other.half_size <= self.half_size).all())

    def joined(self, other: "Box") -> "Box":
        """The box around two that follow the frame's axes."""
        corners = [box.center + sign * box.half_size for box in (self, other) for sign in (-1, 1)]
        return Box.around(np.array(corners))

    def snapped_to(self, stated: "Box") -> "Box":
        """`stated` if this estimate roughly agrees with it, else this estimate."""
        error = np.abs(self.center - stated.center) + np.abs(self.half_size - stated.half_size)
        return stated if (error < 0.2 * stated.half_size).all() else self


def cube_in_focus(rig: Rig) -> Box | None:
    """The cube that fills the view where the cameras look, if they look at one place."""
    focus = rig.focus()
    if focus is None:
        return None
    view_sizes = np.linalg.norm(rig.origins - focus, axis=-1) * rig.half_tangents.max(axis=-1)
    return Box.cube(focus, OBJECT_MARGIN * float(np.median(view_sizes)))


def guess_points(rig: Rig, bounds: Array | None) -> Array:
    """Stand-ins for sparse points: each view filled between its depth `bounds` [N, 2], or at a likely depth."""
    if bounds is None:
        focus = rig.focus()
        # People move by a fair part of their distance to what they film.
        depths = np.full(len(rig), 3 * rig.radius) if focus is None else np.linalg.norm(rig.origins - focus, axis=-1)
        bounds = depths[:, None] * [0.6, 1.5]
    depths = 1 / np.linspace(1 / bounds[:, 0], 1 / bounds[:, 1], 5, axis=-1)
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 5), repeat=2)))
    tangents = grid * rig.half_tangents[:, None]
    directions = np.concatenate([tangents, -np.ones_like(tangents[..., :1])], axis=-1)
    offsets = np.einsum("nij,npj,nd->npdi", rig.poses[:, :, :3], directions, depths)
    return (rig.origins[:, None, None] + offsets).reshape(-1, 3)


def thin_points(points: Array) -> Array:
    """Enough of `points` for statistics."""
    return points[spread_evenly(range(len(points)), MAX_POINTS)]


def box_around_subject(rig: Rig, points: Array, may_turn: bool = False) -> Box:
    """An upright box around the dense part of the points. If it `may_turn`, its sides follow the scene's walls."""
    points = thin_points(points)
    distances = np.full(len(points), np.inf)
    for index in spread_evenly(range(len(rig)), MAX_CAMERAS):
        distances = np.minimum(distances, np.linalg.norm(points - rig.origins[index], axis=-1))
    points = points[distances <= BACKGROUND_DISTANCE * np.median(distances)]
    axes = _wall_axes(points) if may_turn else np.eye(3)
    shares = [OUTLIER_SHARE, CORE_SHARE, 1 - CORE_SHARE, 1 - OUTLIER_SHARE]
    lowest, core_low, core_high, highest = np.quantile(points @ axes.T, shares, axis=0)
    # Thin parts such as a snout have few points but end soon. Ground has many and never ends.
    growth = CORE_GROWTH * (core_high - core_low).max()
    low = np.where(core_low - lowest < 2 * growth, lowest, core_low - growth)
    high = np.where(highest - core_high < 2 * growth, highest, core_high + growth)
    half_size = (high - low + BOX_MARGIN * (high - low).max()) / 2
    # A wall or a floor has no thickness, but what stands on it has.
    return Box((low + high) / 2 @ axes, np.maximum(half_size, MIN_SIDE_RATIO * half_size.max()), axes)


def _wall_axes(points: Array) -> Array:
    """The turn about z that piles the points up most along x and y. A wall along an axis has low rank."""
    offsets = points - np.median(points, axis=0)
    bin_size = np.quantile(np.linalg.norm(offsets, axis=-1), 0.8) * 2 / HEADING_BINS

    def entropy(axis: Array) -> float:
        shares = np.unique(np.floor(offsets @ axis / bin_size), return_counts=True)[1] / len(points)
        return -float(shares @ np.log(shares))

    angles = np.radians(np.arange(90))
    turns = np.array([[[c, -s, 0], [s, c, 0], [0, 0, 1]] for c, s in zip(np.cos(angles), np.sin(angles), strict=True)])
    entropies = np.array([entropy(axes[0]) + entropy(axes[1]) for axes in turns])
    # A round subject has no heading of its own, and keeps the frame's.
    return turns[entropies.argmin() if entropies.min() < entropies[0] - MIN_ENTROPY_GAIN else 0]


def nearest_content(rig: Rig, points: Array, along_axis: bool) -> Array:
    """[N]: each camera's distance to its nearest content, or that content's depth if `along_axis`."""
    points = thin_points(points)
    nearest = np.full(len(rig), np.nan)
    for index in spread_evenly(range(len(rig)), MAX_CAMERAS):
        local = rig.in_view(index, points)
        if len(local):
            nearest[index] = np.quantile(-local[:, 2] if along_axis else np.linalg.norm(local, axis=-1), 0.01)
    return np.nan_to_num(nearest, nan=rig.radius if np.isnan(nearest).all() else float(np.nanmedian(nearest)))
