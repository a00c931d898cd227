"""Names the cause when frames cannot give poses, and says how to shoot again."""

from collections.abc import Sequence

import cv2
import numpy as np
import pycolmap

from core_ns.capture.images import spread_evenly
from core_ns.capture.posing.graph import MIN_INLIERS, Pair, ViewGraph, sample_of
from core_ns.capture.posing.review import Solution
from core_ns.capture.posing.turntable import looks_one_way, subject_turns
from core_ns.errors import UserError

FEWEST_FEATURES = 60
GRID = 8
BACKGROUND_SHARE = 0.2
"""Still matches in more of the grid's cells than this are no logo."""
# Baselines, as shares of the distance to the scene.
NO_BASELINE, SHORT_BASELINE = 0.02, 0.05
NUM_PROBES = 24
LEAST_AGREEMENT = 0.8


def require_texture(graph: ViewGraph, name: str) -> None:
    """Refuses frames of which most show nothing to match."""
    if np.median([len(features.points) for features in graph.features.values()]) < FEWEST_FEATURES:
        raise UserError(
            f"{name} shows too little detail to find poses: most pictures are blank, dark or blurred. Shoot again in "
            "good light, with something textured in every picture, such as a newspaper or a rug under the subject."
        )


def require_moving_camera(graph: ViewGraph, name: str) -> None:
    """Refuses a camera that stands still, or only turns."""
    related = [pair for pair, link in graph.links.items() if link.strength or len(link.still) >= MIN_INLIERS]
    fixed = [pair for pair in related if _has_still_background(graph, pair)]
    if len(fixed) > len(related) / 2 and len({view for pair in fixed for view in pair}) > len(graph.frames) / 2:
        if not any(graph.links[pair].strength > 2 * MIN_INLIERS and _shift(graph, pair) > 5 for pair in fixed):
            raise UserError(f"The camera does not move in {name}, so depth is unknown. Walk around the subject.")
        raise _turntable(name)
    if usual_baseline(graph) < NO_BASELINE:
        raise _pan(name)


def require_still_scene(graph: ViewGraph, solution: Solution, name: str) -> None:
    """Refuses poses that take a turning subject for a step sideways, or that explain too few of their matches."""
    if solution.model and looks_one_way(solution.model, solution.views) and subject_turns(graph, solution.views):
        raise _turntable(name)
    if solution.agreement < LEAST_AGREEMENT:
        raise UserError(
            f"No one still scene fits {name}: a large part of it moves, as on a turntable, or the lens is a fisheye. "
            "Keep the subject still and walk around it, with an ordinary lens."
        )


def too_few_placed(graph: ViewGraph, placed: Sequence[int], name: str) -> UserError:
    """Why only `placed` got poses."""
    if usual_baseline(graph) < SHORT_BASELINE:
        return _pan(name)
    frames = graph.frames
    is_video = frames[0].seconds is not None
    outcome = f"Only {len(placed)} of the {len(frames)} {'frames chosen from' if is_video else 'photos in'} {name}"
    if is_video and placed:
        outcome += f", from {frames[placed[0]].seconds:.0f} s to {frames[placed[-1]].seconds:.0f} s,"
    if not graph.strengths().any():  # the features may be mere noise
        return UserError(
            f"No two pictures of {name} match: they overlap too little, or show too little detail, as a blank wall "
            "does. Shoot in good light with something textured in view, and take a picture every 10 to 15 degrees."
        )
    remedy = (
        "Film in one take, and move slowly" if is_video else "Take a photo every 10 to 15 degrees around the subject"
    )
    return UserError(
        f"{outcome} could be placed together: the pictures overlap too little, or what they share is plain, shiny or "
        f"moving, as on a turntable. {remedy}, so that each picture shares two thirds of its view with the next."
    )


def _turntable(name: str) -> UserError:
    return UserError(
        f"{name} seems to show a turntable: the subject moves while the background stays still, and no one scene "
        "fits both. Keep the subject still and walk around it, or hide the background behind a plain sheet."
    )


def _pan(name: str) -> UserError:
    return UserError(
        f"The camera only turns in {name}, as in a pan from one spot, so depth is unknown. "
        "Shoot again while you walk around the subject, or step sideways in front of it."
    )


def _shift(graph: ViewGraph, pair: Pair) -> float:
    """How many pixels the pair's moving matches move."""
    return float(np.median(np.linalg.norm(np.subtract(*graph.points(pair, graph.inliers(pair))), axis=1)))


def _has_still_background(graph: ViewGraph, pair: Pair) -> bool:
    link, camera = graph.links[pair], graph.cameras[pair[0]]
    points = graph.points(pair, link.still)
    cells = np.unique((GRID * points[0] / (camera.width, camera.height)).astype(int), axis=0)
    if len(link.still) < MIN_INLIERS or len(cells) < BACKGROUND_SHARE * GRID**2:
        return False
    if link.geometry is None or link.geometry.F is None:
        return True
    # The horizon also stands still for a camera on a rail, but then it fits the motion of all else.
    return bool(np.percentile(pycolmap.compute_squared_sampson_error(*points, link.geometry.F), 75) > 2**2)


def usual_baseline(graph: ViewGraph) -> float:
    """The median over some views of their widest baseline to any other. Infinite if none overlap."""
    pairs_of: dict[int, list[Pair]] = {}
    for pair, link in graph.links.items():
        for view in pair if link.strength > 2 * MIN_INLIERS else ():
            pairs_of.setdefault(view, []).append(pair)
    probes = spread_evenly(list(pairs_of.values()), NUM_PROBES)
    if len(pairs_of) < len(graph.frames) / 2:
        return np.inf
    return float(np.median([max(_baseline(graph, pair) for pair in pairs) for pairs in probes]))


def _baseline(graph: ViewGraph, pair: Pair) -> float:
    """Roughly the baseline over the scene's distance, whatever the focal length.

    Depth shows in what a homography leaves over. For a flat scene, the singular values of the calibrated homography
    differ by just that ratio, and for a pure turn they are equal.
    """
    cameras = [graph.cameras[view] for view in pair]
    first, second = (
        camera.cam_from_img(points)
        for camera, points in zip(cameras, graph.points(pair, sample_of(graph.inliers(pair))), strict=True)
    )
    homography = cv2.findHomography(first, second, cv2.LMEDS)[0]
    if homography is None:
        return np.inf
    left_over = np.linalg.norm(cv2.perspectiveTransform(first[None], homography)[0] - second, axis=1)
    zooms = np.geomspace(0.9, 1.1, 9) if cameras[0].has_prior_focal_length else np.geomspace(0.35, 3, 90)
    scales = np.column_stack([zooms, zooms, np.ones_like(zooms)])
    values = np.linalg.svd(homography * scales[:, None] / scales[:, :, None], compute_uv=False)
    return float(max(2 * np.percentile(left_over, 90), ((values[:, 0] - values[:, 2]) / values[:, 1]).min()))
