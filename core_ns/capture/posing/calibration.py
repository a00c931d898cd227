"""First guesses of the focal lengths that no file records, from the pairs' fundamental matrices.

pycolmap's `calibrate_view_graph` often stays at its start, and rejects the pairs that say nothing of the focal length.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pycolmap
from numpy.typing import NDArray

from core_ns.capture.images import spread_evenly
from core_ns.capture.posing.graph import MIN_INLIERS, USUAL_FOCAL_LENGTH, ViewGraph

CANDIDATES = np.geomspace(0.3, 5, 100)
"""As shares of the long side."""
FEWEST_PAIRS, MOST_PAIRS = 3, 300
NOISE, PRIOR_WEIGHT = 0.005, 0.1


def guess_focal_lengths(graph: ViewGraph) -> None:
    """Sets those of the graph's lenses that have none, and that enough pairs with depth share."""
    matrices = defaultdict(list)
    for pair, link in graph.links.items():
        first, second = (graph.cameras[view] for view in pair)
        if first.camera_id == second.camera_id and link.strength >= 2 * MIN_INLIERS and not graph.is_flat(pair):
            matrices[first.camera_id].append(graph.geometry(pair).F)
    for camera in graph.cameras:
        if not camera.has_prior_focal_length and len(own := matrices[camera.camera_id]) >= FEWEST_PAIRS:
            camera.focal_length = _best_focal_length(np.array(spread_evenly(own, MOST_PAIRS)), camera)
            camera.has_prior_focal_length = True


def _best_focal_length(fundamentals: NDArray[np.float64], camera: pycolmap.Camera) -> float:
    """Under the true calibration K, the two singular values of K^T F K are equal (Mendonça and Cipolla)."""
    lengths = CANDIDATES * max(camera.width, camera.height)
    calibrations = np.tile(camera.calibration_matrix(), (len(lengths), 1, 1, 1))
    calibrations[:, 0, 0, 0] = calibrations[:, 0, 1, 1] = lengths
    values = np.linalg.svd(calibrations.swapaxes(2, 3) @ fundamentals @ calibrations, compute_uv=False)
    costs = np.log(1 - values[..., 1] / values[..., 0] + NOISE).mean(axis=1)
    # In an exact orbit, every focal length fits.
    return float(lengths[np.argmin(costs + PRIOR_WEIGHT * np.log(CANDIDATES / USUAL_FOCAL_LENGTH) ** 2)])
