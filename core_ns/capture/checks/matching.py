"""Matches features between photos, with no use of their poses."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from core_ns.cameras.poses import Array
from core_ns.capture.images import read_mask, read_orientation, read_pixels
from core_ns.capture.views import View

Pair = tuple[int, int]

WORKING_PIXELS = 256 * 192
MAX_ENLARGEMENT = 2
"""A thumbnail gives five times the features at twice its size."""
MAX_FEATURES, TELLING_FEATURES = 400, 100
CLEAR_MATCH_RATIO = 0.88
STILL = 0.01
"""A match that moves less than this share of the picture may be a watermark, or the room behind a turntable."""
MIN_SUPPORTERS = 3
MIN_MATCHES, KEPT_MATCHES = 8, 24


@dataclass(frozen=True)
class Matches:
    """What two photos have in common."""

    count: int
    places: Array
    """[2, KEPT_MATCHES, 2]: in each stored picture, x and y as fractions of its sides."""


@dataclass(frozen=True)
class _Features:
    places: NDArray[np.complex64]
    """x + iy, in units of the picture's long side."""
    frames: NDArray[np.complex64]
    """Size and direction."""
    descriptors: NDArray[np.float32]
    """From the strongest feature down."""
    sides: Array
    """The picture's width and height, in the same units."""


class PhotoMatcher:
    """Matches pairs of `views` by their indices. A photo is read when it is first needed, and only once."""

    def __init__(self, views: list[View]) -> None:
        self._views = views
        self._features: dict[int, _Features] = {}
        self._matches: dict[Pair, Matches | None] = {}

    @property
    def photos_read(self) -> list[int]:
        return sorted(self._features)

    def read(self, indices: Iterable[int]) -> None:
        if unread := sorted(set(indices) - self._features.keys()):
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                self._features |= zip(unread, pool.map(_detect, [self._views[index] for index in unread]), strict=True)

    def lookalikes(self, views: list[int], among: list[int], count: int) -> list[Pair]:
        """Each of `views` with the `count` other photos of `among` that have most of its features. All were read."""
        theirs = [self._features[index].descriptors[:TELLING_FEATURES] for index in among]
        owners = np.repeat(among, [len(each) for each in theirs])
        if not len(owners):
            return []
        pool, pairs = np.concatenate(theirs), []
        for view in views:
            likeness = self._features[view].descriptors[:TELLING_FEATURES] @ pool.T
            likeness[:, owners == view] = 0
            votes = Counter(owners[likeness.argmax(axis=1)].tolist())
            pairs += [(view, other) for other, _ in votes.most_common(count)]
        return pairs

    def match(self, pairs: Iterable[Pair]) -> dict[Pair, Matches]:
        """Those of `pairs` whose photos have enough in common, each with its lower index first."""
        ordered = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})
        self.read(index for pair in ordered for index in pair)
        for first, second in set(ordered) - self._matches.keys():
            self._matches[first, second] = _match(self._features[first], self._features[second])
        return {pair: matches for pair in ordered if (matches := self._matches[pair])}


def _detect(view: View) -> _Features:
    is_turned = view.picture == "displayed" and read_orientation(view.image) > 4
    stored_size = np.array(view.lens.size[::-1] if is_turned else view.lens.size)
    scale = min(MAX_ENLARGEMENT, np.sqrt(WORKING_PIXELS / stored_size.prod()))
    width, height = np.ceil(scale * stored_size).astype(int).tolist()
    grey = read_pixels(view.image, (width, height), "L", "stored")
    kept = np.ones((height, width), dtype=bool)
    if view.mask:
        kept = read_mask(view.mask, (width, height), view.image, "stored", view.mask_is_inverted)
    sift = cv2.SIFT.create(MAX_FEATURES, contrastThreshold=0.02)
    keypoints, descriptors = sift.detectAndCompute(grey, kept.astype(np.uint8))
    order = np.argsort([-each.response for each in keypoints], kind="stable")
    x, y, size, degrees = np.array([(*each.pt, each.size, each.angle) for each in keypoints]).reshape(-1, 4)[order].T
    descriptors = np.asarray(descriptors if keypoints else np.zeros((0, 128)), dtype=np.float32)[order]
    long_side = max(width, height)
    return _Features(
        # OpenCV puts pixel centres at whole numbers, and its SIFT is a quarter of a pixel off.
        ((x + 0.25 + 1j * (y + 0.25)) / long_side).astype(np.complex64),
        (size * np.exp(1j * np.radians(degrees))).astype(np.complex64),
        np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1)),  # RootSIFT, of unit length
        np.array([width, height]) / long_side,
    )


def _match(first: _Features, second: _Features) -> Matches | None:
    if min(len(first.places), len(second.places)) < MIN_MATCHES:
        return None
    likeness = first.descriptors @ second.descriptors.T
    ours, theirs = np.arange(len(likeness)), likeness.argmax(axis=1)
    best = likeness[ours, theirs]
    is_mutual = likeness.max(axis=0)[theirs] == best
    likeness[ours, theirs] = 0
    is_clear = 1 - best < CLEAR_MATCH_RATIO**2 * (1 - likeness.max(axis=1))
    ours = ours[is_mutual & is_clear & (np.abs(first.places - second.places[theirs]) > STILL)]
    # SIFT gives a place once for each of its directions.
    ours = ours[np.unique(first.places[ours], return_index=True)[1]]
    a, b = first.places[ours], second.places[theirs[ours]]

    # A true match turns and scales the way to other true matches as it turns and scales its own patch.
    warps = (second.frames[theirs[ours]] / first.frames[ours])[:, None]
    ways = b - b[:, None]
    supports = (np.abs(warps * (a - a[:, None]) - ways) < 0.35 * np.abs(ways)) & (
        np.abs(warps - warps.T) < 0.5 * np.abs(warps)
    )
    supported = np.flatnonzero((supports & supports.T).sum(axis=1) >= MIN_SUPPORTERS)
    if len(supported) < MIN_MATCHES:
        return None
    kept = supported[np.arange(KEPT_MATCHES) * len(supported) // KEPT_MATCHES]
    places = [np.column_stack([z.real, z.imag]) / each.sides for z, each in ((a[kept], first), (b[kept], second))]
    return Matches(len(supported), np.stack(places))
