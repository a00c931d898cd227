"""SIFT features, and the matches between two frames' descriptors.

OpenCV's SIFT is over four times as fast on a CPU as pycolmap's, and one matrix product matches faster than its index.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from core_ns.capture.images import read_pixels, size_within
from core_ns.capture.posing.frames import Frame

Matches = NDArray[np.uint32]
"""[N, 2]: a feature's index in the first frame, and in the second."""

WORKING_SIDE = 1000
"""Features are placed on frames reduced to this long side, so that limits in pixels mean the same for all."""
# OpenCV's default of 0.04 finds nothing on plain floors and walls.
CONTRAST_THRESHOLD = 0.006
# Above Lowe's 0.8, which doubles the inliers of views far apart. RANSAC sorts out the rest.
RATIO = 0.87
_UNIT = 512
_ROWS_PER_PRODUCT = 512


@dataclass(frozen=True)
class Features:
    """Those of one frame."""

    points: NDArray[np.float64]
    """[N, 2] in pixels at the working side, from the picture's corner."""
    descriptors: NDArray[np.uint8]
    """[N, 128], RootSIFT."""
    colors: NDArray[np.uint8]

    def unit_descriptors(self) -> NDArray[np.float32]:
        vectors = self.descriptors.astype(np.float32)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1e-9
        return vectors


def find_features(frame: Frame, side: int, count: int) -> Features:
    """The `count` strongest features, found at a long side of `side`."""
    size = size_within(frame.size, side)
    pixels = read_pixels(frame.path, size)
    sift = cv2.SIFT.create(count, 3, CONTRAST_THRESHOLD, 10, 1.6, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), None)
    if not keypoints:
        return Features(np.empty((0, 2)), np.empty((0, 128), np.uint8), np.empty((0, 3), np.uint8))
    points = np.array([keypoint.pt for keypoint in keypoints]) + 0.5
    roots = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-9))
    columns, rows = np.minimum(points.astype(int), np.subtract(size, 1)).T
    return Features(
        points / size * size_within(frame.size, WORKING_SIDE),
        (_UNIT * roots).round().clip(0, 255).astype(np.uint8),
        pixels[rows, columns],
    )


def match_features(first: Features, second: Features) -> Matches:
    """Nearest neighbours that pass Lowe's ratio test, with each feature used once."""
    if min(len(first.points), len(second.points)) < 2:
        return np.empty((0, 2), np.uint32)
    queries, targets = first.unit_descriptors(), second.unit_descriptors().T
    nearest, best, runner_up = np.empty(len(queries), np.intp), np.empty(len(queries)), np.empty(len(queries))
    for start in range(0, len(queries), _ROWS_PER_PRODUCT):
        block = slice(start, start + _ROWS_PER_PRODUCT)
        cosines = queries[block] @ targets
        nearest[block] = cosines.argmax(axis=1)
        chosen = np.arange(len(cosines)), nearest[block]
        best[block], cosines[chosen] = cosines[chosen], 0
        runner_up[block] = cosines.max(axis=1)
    passed = np.flatnonzero(1 - best < RATIO**2 * (1 - runner_up))
    passed = passed[np.argsort(-best[passed], kind="stable")]
    passed = passed[np.unique(nearest[passed], return_index=True)[1]]
    return np.column_stack([passed, nearest[passed]]).astype(np.uint32)
