"""Checks that a capture's sparse points lie in the frame of its poses."""

import numpy as np
from scipy.spatial import KDTree

from core_ns.capture.checks.epipolar import MatchedRays, poses_of
from core_ns.capture.checks.matching import Matches, Pair
from core_ns.capture.views import SparsePoints, View

MOST_POINTS, MIN_POINTS = 20_000, 100
FAR = 0.15
"""As a share of the distance from the camera."""
NEAR_SHARE = 0.03
"""The cloud may have been cropped to a small subject, so few features need lie near it."""


def lie_elsewhere(points: SparsePoints, views: list[View], matches: dict[Pair, Matches]) -> bool:
    """Whether hardly any feature of the photos lies near a point. The poses must be right."""
    cloud = points.positions[:: len(points.positions) // MOST_POINTS + 1]
    cloud = cloud[np.isfinite(cloud).all(axis=-1)]
    features, distances = MatchedRays(views, matches).triangulate(poses_of(views))
    if min(len(cloud), len(features)) < MIN_POINTS:
        return False
    return bool((KDTree(cloud).query(features)[0] < FAR * distances).mean() < NEAR_SHARE)
