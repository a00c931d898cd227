"""Finds sparse points for a capture that has none, by matching features between views of known pose."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig, rays_through
from core_ns.capture.images import Size, spread_evenly

NUM_PAIRS = 16
LONG_SIDE = 640
MAX_FEATURES = 2000
CLEAR_MATCH_RATIO = 0.75
MAX_MISS_PIXELS = 2.0
MIN_PARALLAX_PIXELS = 4.0
MAX_PAIR_TURN = np.radians(30)
PAIR_BASELINE = 0.3
"""As a share of the rig's radius: far enough apart to measure depth, close enough to look alike."""


def triangulate_points(cameras: Cameras, read_grey: Callable[[int, Size], np.ndarray], least_fit: float = 0.0) -> Array:
    """[P, 3] from a few pairs of views, read by index and size.

    There are none in a scene with no texture, or if a smaller share of the matches than `least_fit` fits the poses.
    """
    rig = Rig.from_cameras(cameras)
    pairs = {tuple(sorted((index, _partner(rig, index)))) for index in spread_evenly(range(len(rig)), NUM_PAIRS)}
    features = {
        index: _Features(cameras[index], partial(read_grey, index)) for index in {i for pair in pairs for i in pair}
    }
    points = np.concatenate([_triangulate(features[first], features[second]) for first, second in sorted(pairs)])
    fits = np.isfinite(points).all(axis=-1)
    return points[fits & (fits.sum() >= least_fit * len(fits))]


def _partner(rig: Rig, index: int) -> int:
    baselines = np.linalg.norm(rig.origins - rig.origins[index], axis=-1) / max(rig.radius, 1e-30)
    turns = np.arccos(np.clip(rig.axes @ rig.axes[index], -1, 1))
    costs = np.log(baselines / PAIR_BASELINE + 1e-6) ** 2 + (turns / MAX_PAIR_TURN) ** 4
    return int(costs.argmin())


class _Features:
    """The SIFT features of one view, as rays."""

    def __init__(self, camera: Cameras, read_grey: Callable[[Size], np.ndarray]) -> None:
        full_size = np.array([int(camera.width), int(camera.height)])
        size = np.ceil(full_size * min(1, LONG_SIDE / full_size.max())).astype(int)
        grey = read_grey((int(size[0]), int(size[1])))
        keypoints, self.descriptors = cv2.SIFT.create(MAX_FEATURES).detectAndCompute(grey, np.ones_like(grey))
        self.origin = camera.camera_to_worlds[:, 3].double().numpy()
        self.directions, self.pixel_angle = np.zeros((0, 3)), 0.0
        if len(keypoints) > 1:
            # OpenCV puts pixel centres at whole numbers, and nerfstudio takes (row, column).
            pixels = (np.array([keypoint.pt for keypoint in keypoints]) + 0.5) * full_size / size
            rays = rays_through(camera, 0, torch.from_numpy(pixels).float().flip(-1))
            self.directions = rays.directions.double().numpy()
            self.directions /= np.linalg.norm(self.directions, axis=-1, keepdims=True)
            self.pixel_angle = float(rays.pixel_area.median().sqrt()) * full_size[0] / size[0]


def _triangulate(first: _Features, second: _Features) -> Array:
    """[M, 3] for the matches that have parallax: NaN where their rays miss each other."""
    if not (len(first.directions) and len(second.directions)):
        return np.zeros((0, 3))
    candidates = cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, k=2)
    matches = [best for best, runner_up in candidates if best.distance < CLEAR_MATCH_RATIO * runner_up.distance]
    a = first.directions[[match.queryIdx for match in matches]]
    b = second.directions[[match.trainIdx for match in matches]]
    pixel_angle = max(first.pixel_angle, second.pixel_angle)
    has_parallax = np.linalg.norm(np.cross(a, b), axis=-1) > MIN_PARALLAX_PIXELS * pixel_angle
    a, b = a[has_parallax], b[has_parallax]

    # The distances along each ray to where the two pass closest.
    baseline, cosine = second.origin - first.origin, (a * b).sum(axis=-1)
    along_a = (a @ baseline - cosine * (b @ baseline)) / (1 - cosine**2)
    along_b = cosine * along_a - b @ baseline
    on_a, on_b = first.origin + along_a[:, None] * a, second.origin + along_b[:, None] * b
    # The allowed miss is negative behind a camera, which rejects those points too.
    meet = np.linalg.norm(on_a - on_b, axis=-1) < MAX_MISS_PIXELS * pixel_angle * np.minimum(along_a, along_b)
    return np.where(meet[:, None], (on_a + on_b) / 2, np.nan)
