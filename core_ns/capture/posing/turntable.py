"""Finds a turntable that was shot from the hand.

Any two of its views fit a step sideways, with the subject near and the room far. Only the sequence tells: the surface
of a still subject takes the subject along as it crosses the picture, while a turning one stays where it is.
"""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from core_ns.capture.posing.features import match_features
from core_ns.capture.posing.graph import MIN_INLIERS, Pair, ViewGraph
from core_ns.capture.posing.mapping import Model

Points = NDArray[np.float64]

STEADY_DEGREES = 10
STRIDES, FEWEST_VIEWS, MOST_VIEWS = (1, 2, 4, 8), 4, 24
# As shares of the picture's width.
MARGIN, BACKGROUND_ERROR, NEARBY, WIDEST_SUBJECT = 0.25, 0.01, 0.08, 0.65
FEWEST_MOVING = 8
MOST_BACKGROUND_SHIFT = 0.2
"""As a share of how far the subject's surface travels."""
LEAST_SLIP = 0.6
"""How far the surface must slip past the subject, in widths of the subject."""


def looks_one_way(model: Model, views: Sequence[int]) -> bool:
    """False for a walk around the subject, whose surface slips past in the same way."""
    directions = np.array([model.images[view + 1].viewing_direction() for view in views])
    mean = directions.mean(axis=0)
    return bool(np.percentile(directions @ mean, 10) > np.cos(np.radians(STEADY_DEGREES)) * np.linalg.norm(mean))


def subject_turns(graph: ViewGraph, views: Sequence[int]) -> bool:
    """Whether something turns in place in `views`, which are in order. A slow turn shows only in longer strides."""
    return any(_slip(graph, views[::stride][:MOST_VIEWS]) > LEAST_SLIP for stride in STRIDES)


def _slip(graph: ViewGraph, views: Sequence[int]) -> float:
    """How much further the surface of what moves has travelled than the thing itself, over its width."""
    if len(views) < FEWEST_VIEWS:
        return 0
    moving = [_moving(graph, pair) for pair in pairwise(views)]
    moving = [places for places in moving if len(places) >= FEWEST_MOVING]
    if len(moving) <= len(views) / 2:
        return 0
    width = np.ptp(np.percentile(np.concatenate(moving), [5, 95]))
    if width > WIDEST_SUBJECT:  # the ground or a hedge, which passes out of the picture
        return 0
    travel = sum(np.median(np.diff(places)) for places in moving)
    if _background_shift(graph, (views[0], views[-1])) > MOST_BACKGROUND_SHIFT * abs(travel):
        return 0
    drift = np.ptp([np.median(places) for places in moving])
    return float((abs(travel) - drift) / width)


def _with_background(graph: ViewGraph, pair: Pair) -> tuple[Points, Points, NDArray[np.float64] | None]:
    """The pair's matches in widths of the picture, and the homography of those at its sides, if one fits."""
    matches = match_features(graph.features[pair[0]], graph.features[pair[1]])
    first, second = (
        points / graph.cameras[view].width for view, points in zip(pair, graph.points(pair, matches), strict=True)
    )
    at_side = np.abs(first[:, 0] - 0.5) > 0.5 - MARGIN
    if at_side.sum() < MIN_INLIERS:
        return first, second, None
    homography, fits = cv2.findHomography(first[at_side], second[at_side], cv2.RANSAC, BACKGROUND_ERROR)
    return first, second, None if homography is None or fits.sum() < MIN_INLIERS else np.asarray(homography, float)


def _background_shift(graph: ViewGraph, pair: Pair) -> float:
    """How far across the picture it has moved. Infinite if the views share none."""
    first, _, background = _with_background(graph, pair)
    if background is None:
        return np.inf
    return abs(float(np.median((cv2.perspectiveTransform(first[None], background)[0] - first)[:, 0])))


def _moving(graph: ViewGraph, pair: Pair) -> NDArray[np.float64]:
    """[N, 2]: how far across each view lie the matches that move together before the background."""
    first, second, background = _with_background(graph, pair)
    if background is None:
        return np.empty((0, 2))
    motion = second - cv2.perspectiveTransform(first[None], background)[0]
    moves = np.flatnonzero(np.abs(motion[:, 0]) > BACKGROUND_ERROR)
    # A false match has no neighbours that move as it does.
    apart, unlike = cdist(first[moves], first[moves]), cdist(motion[moves], motion[moves])
    moves = moves[((apart > 0) & (apart < NEARBY) & (unlike < apart / 2)).sum(axis=1) >= 3]
    if len(moves):
        # A shaking hand also shifts the near floor a little, either way.
        usual = np.median(motion[moves, 0])
        moves = moves[motion[moves, 0] * usual > usual**2 / 2]
    return np.column_stack([first[moves, 0], second[moves, 0]])
