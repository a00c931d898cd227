"""Judges a model: which of its cameras can be trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pycolmap
from numpy.typing import NDArray

from core_ns.capture.posing.folds import degrees_of
from core_ns.capture.posing.graph import Pair, ViewGraph, largest_group
from core_ns.capture.posing.mapping import MAX_ERROR_PIXELS, Model

MIN_POINTS = 15
MIN_AGREEMENT, STRONG_INLIERS = 0.5, 100
JUMP_DEGREES, JUMP_STEPS = 45, 10


@dataclass(frozen=True)
class Solution:
    """A model, and how far it can be trusted."""

    model: Model | None
    views: list[int]
    """The largest connected group of views that see enough points, and whose poses explain most of their matches."""
    doubtful: Sequence[int] = ()
    """Those of `views` whose poses contradict a strong pair."""
    agreement: float = 0.0
    """The share of all matches among `views` that their poses explain."""


def review(model: Model, graph: ViewGraph, pairs: Iterable[Pair]) -> Solution:
    count = len(graph.frames)
    is_sound = np.zeros(count, bool)
    for image in model.reg_image_ids():
        placed = model.images[image]
        is_sound[image - 1] = placed.num_points3D >= MIN_POINTS and not has_impossible_lens(placed)
    matched, explained = np.zeros((2, count, count), np.float32)
    for pair in pairs:
        if is_sound[list(pair)].all():
            errors = _epipolar_errors(model, graph, pair)
            matched[pair], explained[pair] = len(errors), (errors < MAX_ERROR_PIXELS).sum()
    matched, explained = matched + matched.T, explained + explained.T
    is_sound &= explained.sum(axis=0) > MIN_AGREEMENT * matched.sum(axis=0)
    is_linked = (explained > MIN_AGREEMENT * matched) & is_sound & is_sound[:, None]
    is_trusted = largest_group(is_linked) & is_sound
    is_doubtful = ((matched >= STRONG_INLIERS) & ~is_linked & is_trusted).any(axis=1) & is_trusted
    among = np.ix_(is_trusted, is_trusted)
    agreement = float(explained[among].sum()) / max(float(matched[among].sum()), 1)
    return Solution(model, np.flatnonzero(is_trusted).tolist(), np.flatnonzero(is_doubtful).tolist(), agreement)


def jumps(model: Model, views: list[int]) -> list[Pair]:
    """Successive `views` of a video between which no hand could have moved the camera so far."""
    steps = list(pairwise(views))
    if not steps:
        return []
    images = {view: model.images[view + 1] for view in views}
    turns = [
        degrees_of((images[b].cam_from_world() * images[a].cam_from_world().inverse()).matrix()[:, :3])
        for a, b in steps
    ]
    paces = np.array(
        [np.linalg.norm(images[b].projection_center() - images[a].projection_center()) / (b - a) for a, b in steps]
    )
    is_jump = (np.array(turns) > JUMP_DEGREES) | (paces > JUMP_STEPS * np.percentile(paces, 90))
    return [step for step, jumped in zip(steps, is_jump, strict=True) if jumped]


def has_impossible_lens(image: pycolmap.Image) -> bool:
    # Focal lengths from a fifth of the long side to twenty times it, and distortion that a real lens can have.
    return image.camera.has_bogus_params(0.2, 20, 2)


def _epipolar_errors(model: Model, graph: ViewGraph, pair: Pair) -> NDArray[np.float64]:
    """The Sampson distances in pixels of the pair's matches, under the model's cameras."""
    first, second = (model.images[view + 1] for view in pair)
    points = graph.points(pair, graph.inliers(pair))
    essential = pycolmap.essential_matrix_from_pose(second.cam_from_world() * first.cam_from_world().inverse())
    places = first.camera.cam_from_img(points[0]), second.camera.cam_from_img(points[1])
    return first.camera.mean_focal_length() * np.sqrt(pycolmap.compute_squared_sampson_error(*places, essential))
