"""Finds the planes that a subject might stand on, among points on the surfaces that photos show."""

import math

import numpy as np

from core_ns.cameras.poses import Array

_MOST_PLANES = 4
_POINTS, _TRIALS = 6000, 400
_LEAST_SHARE = 0.03
_STEEPEST = math.radians(40)
_CAMERAS_ABOVE = 0.8
_LEAST_PEAK = 2.5
_SECTORS, _LEAST_SECTORS = 12, 7
_SECTOR_SHARE = 0.15
"""Of an even share of a plane's points. A sector with fewer does not count as surrounding the subject."""


def ground_planes(points: Array, cameras: Array, centre: Array, tolerance: float) -> list[Array]:
    """Planes [4] (a unit normal that points up, and an offset), the best supported first.

    Each is roughly level, lies below the `cameras` [N, 3], and has `points` [P, 3] within `tolerance` of it on most
    sides of `centre`.
    """
    random, planes = np.random.default_rng(0), []
    points = everything = random.permutation(points)[:_POINTS]
    least = max(_LEAST_SHARE * len(points), 3)
    for _ in range(_MOST_PLANES):
        if len(points) < least:
            break
        trials = _planes_through(points[random.integers(len(points), size=(_TRIALS, 3))])
        is_below = (heights(cameras, trials.T) > 0).mean(0) >= _CAMERAS_ABOVE
        trials = trials[is_below & (trials[:, 2] > math.cos(_STEEPEST))]
        support = (np.abs(heights(points, trials.T)) < tolerance).sum(0)
        if support.max(initial=0) < least:
            break
        plane = _refined(trials[support.argmax()], points, tolerance)
        distances = np.abs(heights(points, plane))
        if _is_surface(heights(everything, plane), tolerance) and _surrounds(points[distances < tolerance], centre):
            planes.append(plane)
        points = points[distances > 2 * tolerance]
    return planes


def heights(points: Array, plane: Array) -> Array:
    """[P]: how far `points` [P, 3] lie above a plane [4]. Planes [4, K] give [P, K]."""
    return points @ plane[:3] + plane[3]


def _planes_through(triangles: Array) -> Array:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals /= np.copysign(np.linalg.norm(normals, axis=1).clip(min=1e-30), normals[:, 2])[:, None]
    return np.column_stack([normals, -(normals * triangles[:, 0]).sum(1)])


def _refined(plane: Array, points: Array, tolerance: float) -> Array:
    for _ in range(5):
        near = points[np.abs(heights(points, plane)) < tolerance]
        normal = np.linalg.eigh(np.cov(near.T))[1][:, 0]
        normal *= np.copysign(1, normal[2])
        plane = np.append(normal, -normal @ near.mean(0))
    return plane


def _is_surface(levels: Array, tolerance: float) -> bool:
    """A plane that only slices an object has as many points above it as on it. A low base fills only one level."""
    on, above, higher = ((np.abs(levels - steps * tolerance) < tolerance).sum() for steps in (0, 2, 4))
    return bool(on > _LEAST_PEAK * min(above, higher))


def _surrounds(points: Array, centre: Array) -> bool:
    across, along = (points - centre)[:, :2].T
    counts = np.histogram(np.arctan2(along, across), _SECTORS, (-math.pi, math.pi))[0]
    return bool((counts > _SECTOR_SHARE * counts.mean()).sum() >= _LEAST_SECTORS)
