"""The view graph: which frames were found to overlap, and by which matches."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pycolmap
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from core_ns.capture.images import size_within
from core_ns.capture.posing.features import WORKING_SIDE, Features, Matches, find_features, match_features
from core_ns.capture.posing.frames import Frame, Report, for_each

Pair = tuple[int, int]
"""Two frames' indices, the lower first."""

MIN_INLIERS, MIN_INLIER_SHARE = 20, 0.15
INLIER_PIXELS, STILL_PIXELS = 2.0, 1.0
SAMPLED_MATCHES = 100
COVERAGE_GRID = 10
# The focal length over the long side is near this for phones' main cameras and kit lenses.
USUAL_FOCAL_LENGTH = 0.9


@dataclass(frozen=True)
class Link:
    """What matching two frames gave."""

    geometry: pycolmap.TwoViewGeometry | None
    """Of the matches that moved. None if too few of them agree."""
    still: Matches
    """Matches at the same pixel in both frames: a logo, dirt on the lens, or the room behind a turntable."""

    @property
    def strength(self) -> int:
        return 0 if self.geometry is None else len(self.geometry.inlier_matches)


class ViewGraph:
    """Grows as pairs are matched. No pair is matched twice with the same features."""

    def __init__(self, frames: Sequence[Frame], report: Report) -> None:
        self.frames, self.report = frames, report
        self.features: dict[int, Features] = {}
        self.links: dict[Pair, Link] = {}
        lenses: dict[object, pycolmap.Camera] = {}
        self.cameras = [
            lenses.setdefault((frame.lens, frame.size), _first_camera(frame, len(lenses) + 1)) for frame in frames
        ]

    def describe(self, views: Collection[int], side: int, count: int, stage: str) -> list[Pair]:
        """Finds the features of `views` anew. Returns the overlapping pairs whose matches are lost by that."""
        found = for_each(stage, lambda view: find_features(self.frames[view], side, count), list(views), self.report)
        self.features.update(zip(views, found, strict=True))
        stale = [pair for pair in self.links if pair[0] in views or pair[1] in views]
        return [pair for pair in stale if self.links.pop(pair).strength]

    def match(self, pairs: Iterable[Pair], stage: str) -> None:
        """Matches those of `pairs`, in either order, that are new."""
        new = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]} - self.links.keys())
        self.links.update(zip(new, for_each(stage, self._link, new, self.report), strict=True))

    def give_own_lens(self, view: int, focal_length: float) -> None:
        """`focal_length` is in pixels at the working side."""
        camera = _first_camera(self.frames[view], 1 + max(each.camera_id for each in self.cameras))
        camera.focal_length, camera.has_prior_focal_length = focal_length, True
        self.cameras[view] = camera

    def strengths(self) -> NDArray[np.int32]:
        """[N, N]: the inliers of each pair, which are zero if it was not tried."""
        strengths = np.zeros((len(self.frames),) * 2, np.int32)
        for pair, link in self.links.items():
            strengths[pair] = strengths[pair[::-1]] = link.strength
        return strengths

    def geometry(self, pair: Pair) -> pycolmap.TwoViewGeometry:
        """Of a pair that overlaps."""
        geometry = self.links[pair].geometry
        assert geometry is not None
        return geometry

    def is_flat(self, pair: Pair) -> bool:
        """Whether one homography explains most of the pair's matches."""
        return self.geometry(pair).config == pycolmap.TwoViewGeometryConfiguration.PLANAR_OR_PANORAMIC

    def coverage(self, pair: Pair) -> int:
        """How many cells of a grid on the pictures hold inliers. A look-alike matches in one part only."""
        sizes = ((self.cameras[view].width, self.cameras[view].height) for view in pair)
        places = zip(self.points(pair, self.inliers(pair)), sizes, strict=True)
        return sum(
            len(np.unique((COVERAGE_GRID * points / size).astype(int) @ (1, COVERAGE_GRID))) for points, size in places
        )

    def inliers(self, pair: Pair) -> Matches:
        geometry = self.links[pair].geometry
        return np.empty((0, 2), np.uint32) if geometry is None else geometry.inlier_matches

    def points(self, pair: Pair, matches: Matches) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Where `matches` lie in each of the two frames."""
        return self.features[pair[0]].points[matches[:, 0]], self.features[pair[1]].points[matches[:, 1]]

    def _link(self, pair: Pair) -> Link:
        matches = match_features(self.features[pair[0]], self.features[pair[1]])
        is_still = np.linalg.norm(np.subtract(*self.points(pair, matches)), axis=1) < STILL_PIXELS
        return Link(self._verify(pair, matches[~is_still]), matches[is_still])

    def _verify(self, pair: Pair, matches: Matches) -> pycolmap.TwoViewGeometry | None:
        """MAGSAC++ finds the inliers several times as fast as pycolmap, which gets a sample to classify the pair."""
        if len(matches) < MIN_INLIERS:
            return None
        fewest = max(MIN_INLIERS, MIN_INLIER_SHARE * len(matches))
        try:
            fundamental, is_inlier = cv2.findFundamentalMat(
                *self.points(pair, matches), cv2.USAC_MAGSAC, INLIER_PIXELS, 0.999, 3000
            )
        except cv2.error:  # where the matches fit one homography
            fundamental = None
        if fundamental is None:
            geometry = self._geometry(pair, matches, trials=200)
            return geometry if len(geometry.inlier_matches) >= fewest else None
        if len(inliers := matches[is_inlier.ravel() > 0]) < fewest:
            return None
        if not len((geometry := self._geometry(pair, sample_of(inliers), trials=20)).inlier_matches):
            return None
        geometry.F, geometry.inlier_matches = fundamental, inliers
        return geometry

    def _geometry(self, pair: Pair, matches: Matches, trials: int) -> pycolmap.TwoViewGeometry:
        options = pycolmap.TwoViewGeometryOptions(detect_watermark=False)
        ransac = {"max_error": INLIER_PIXELS, "min_num_trials": 5, "max_num_trials": trials, "random_seed": 0}
        options.ransac.mergedict(ransac)
        first, second = ((self.cameras[view], self.features[view].points) for view in pair)
        return pycolmap.estimate_two_view_geometry(*first, *second, matches, options)


def sample_of(matches: Matches) -> Matches:
    """Enough of them to estimate a relative pose."""
    return matches[:: -(-len(matches) // SAMPLED_MATCHES)]


def largest_group(is_linked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which views belong to the largest connected part of the graph [N, N]."""
    labels = connected_components(csr_array(is_linked), directed=False)[1]
    return labels == np.bincount(labels).argmax()


def _first_camera(frame: Frame, number: int) -> pycolmap.Camera:
    size = size_within(frame.size, WORKING_SIDE)
    focal_length = max(size) * (frame.focal_length / max(frame.size) if frame.focal_length else USUAL_FOCAL_LENGTH)
    camera = pycolmap.Camera.create_from_model_name(number, "SIMPLE_RADIAL", focal_length, *size)
    camera.has_prior_focal_length = frame.focal_length is not None
    return camera
