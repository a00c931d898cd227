"""Finds the views that were taken at another zoom, where nothing in their files says so.

Under the shared lens such a view is left out or, which is worse, moved along its axis until it nearly fits.
"""

from __future__ import annotations

import copy

import numpy as np
import pycolmap
from numpy.typing import NDArray

from core_ns.capture.posing.graph import ViewGraph
from core_ns.capture.posing.mapping import MAX_ERROR_PIXELS, Model

FEWEST_POINTS, MOST_POINTS = 30, 300
DOUBTFUL_ERROR = 1.3
"""Only a view whose error is over this multiple of the usual one is tried with another focal length."""
LEAST_GAIN, LEAST_ZOOM = 1.25, 1.04


def other_focal_lengths(model: Model, graph: ViewGraph) -> dict[int, float]:
    """For each view that fits the model's points far better with a focal length of its own, that length."""
    seen = {view: each for view, each in _correspondences(model, graph).items() if len(each[0]) >= FEWEST_POINTS}
    images = {image - 1: model.images[image] for image in model.reg_image_ids() if image - 1 in seen}
    errors = {view: _error(image.camera, image.cam_from_world(), *seen[view]) for view, image in images.items()}
    if not errors:
        return {}
    usual = np.percentile(list(errors.values()), 25)
    found = {}
    for view, (pixels, points) in seen.items():
        if errors.get(view, np.inf) <= DOUBTFUL_ERROR * usual:
            continue
        number = graph.cameras[view].camera_id
        shared = model.cameras[number] if model.exists_camera(number) else graph.cameras[view]
        own = copy.copy(shared)
        error = _error_when_placed(own, pixels, points, frees_focal_length=True)
        if error > MAX_ERROR_PIXELS / 2 or 1 / LEAST_ZOOM < own.focal_length / shared.focal_length < LEAST_ZOOM:
            continue
        if LEAST_GAIN * error < _error_when_placed(shared, pixels, points, frees_focal_length=False):
            found[view] = own.focal_length
    return found


def _correspondences(model: Model, graph: ViewGraph) -> dict[int, tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """For each view, its features [N, 2] that match a point which three views see, and those points [N, 3]."""
    own = {view: np.full((len(features.points), 3), np.nan) for view, features in graph.features.items()}
    for point in model.points3D.values():
        for seen in point.track.elements if point.track.length() >= 3 else ():
            own[seen.image_id - 1][seen.point2D_idx] = point.xyz
    matched = {view: np.full_like(points, np.nan) for view, points in own.items()}
    for pair in graph.links:
        for (view, other), matches in (pair, graph.inliers(pair)), (pair[::-1], graph.inliers(pair)[:, ::-1]):
            matches = matches[np.isfinite(own[other][matches[:, 1], 0])]
            matched[view][matches[:, 0]] = own[other][matches[:, 1]]
    is_known = {view: np.isfinite(points[:, 0]) for view, points in matched.items()}
    return {view: (graph.features[view].points[known], matched[view][known]) for view, known in is_known.items()}


def _error_when_placed(
    camera: pycolmap.Camera, pixels: NDArray[np.float64], points: NDArray[np.float64], frees_focal_length: bool
) -> float:
    """The error in the pose that suits `camera` best. With `frees_focal_length`, it changes `camera` as well."""
    estimation = pycolmap.AbsolutePoseEstimationOptions(estimate_focal_length=frees_focal_length)
    estimation.ransac.mergedict({"max_error": MAX_ERROR_PIXELS, "max_num_trials": 500, "random_seed": 0})
    refinement = pycolmap.AbsolutePoseRefinementOptions(refine_focal_length=frees_focal_length)
    some = slice(None, None, 1 + len(points) // MOST_POINTS)
    pose = pycolmap.estimate_and_refine_absolute_pose(pixels[some], points[some], camera, estimation, refinement)
    return _error(camera, pose["cam_from_world"], pixels, points) if pose else np.inf


def _error(
    camera: pycolmap.Camera, pose: pycolmap.Rigid3d, pixels: NDArray[np.float64], points: NDArray[np.float64]
) -> float:
    """The mean reprojection error in pixels, with a cap on what a false match can add."""
    distances = np.linalg.norm(camera.img_from_cam(pose * points) - pixels, axis=1)
    return float(np.fmin(distances, MAX_ERROR_PIXELS).mean())
