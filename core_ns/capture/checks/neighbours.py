"""Chooses the pairs of views whose photos are compared."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from core_ns.cameras.poses import Array
from core_ns.capture.checks.matching import Pair
from core_ns.capture.images import spread_evenly

PARTNERS = ((0.1, 3), (0.3, 12))
"""For each partner of a view: the gap that gives it enough parallax, and the most views that may lie nearer."""
ALIKE_TURN, MAX_TURN = np.radians(35), np.radians(65)
"""Views within the first should match, and beyond the second their matches are mostly repeats of a pattern."""
JUMP = 3
"""A jump is this many usual steps long."""


class Neighbours:
    """The gaps between `poses` [N, 3, 4], which are in the order of their names.

    The turn between two views is the same in every convention, and close views have close translations in every one.
    """

    def __init__(self, poses: Array) -> None:
        self._rotations, positions = poses[:, :, :3], poses[:, :, 3]
        positions = positions - np.median(positions, axis=0)
        spread = np.median(np.linalg.norm(positions, axis=-1))
        # World-to-camera matrices of an orbit all have one translation, but for rounding.
        self._positions = positions / max(spread, 1e-9 * np.abs(poses[:, :, 3]).max(), 1e-300)
        self._all = np.arange(len(poses))

    def turns(self, first: ArrayLike, second: ArrayLike) -> Array:
        """In radians."""
        traces = (self._rotations[np.asarray(first)] * self._rotations[np.asarray(second)]).sum(axis=(-1, -2))
        return np.arccos(np.clip((traces - 1) / 2, -1, 1))

    def gaps(self, first: ArrayLike, second: ArrayLike) -> Array:
        """The turn, plus the distance as a share of the rig's radius."""
        ways = self._positions[np.asarray(first)] - self._positions[np.asarray(second)]
        return self.turns(first, second) + np.linalg.norm(ways, axis=-1)

    def close_pairs(self, num_photos: int, among: Sequence[int] = ()) -> list[Pair]:
        """Pairs that should look alike, of about `num_photos` views. Each pair has a view of `among`, if given."""
        count, among = len(self._all), among or range(len(self._all))
        pairs = set()
        for view in spread_evenly(among, count if count <= num_photos else num_photos // (1 + len(PARTNERS))):
            gaps = self.gaps(view, self._all)
            gaps[view] = -1
            order, rank = np.argsort(gaps, kind="stable"), 0
            for gap, most in PARTNERS:
                rank = min(max(rank + 1, min(int((gaps < gap).sum()), most)), count - 1)
                partner = int(order[rank])
                pairs.add((min(view, partner), max(view, partner)))
        return [pair for pair in sorted(pairs) if self.turns(*pair) < MAX_TURN]

    @cached_property
    def _strides(self) -> Array:
        return self.gaps(self._all[:-1], self._all[1:])

    @cached_property
    def steps(self) -> list[Pair]:
        """Each view with the next, if the order of the names is that of a path, as in a video. Otherwise none."""
        shuffled = np.random.default_rng(0).permutation(self._all)
        is_path = np.median(self._strides) < 0.5 * np.median(self.gaps(self._all, shuffled))
        return list(pairwise(range(len(self._all)))) if is_path else []

    @cached_property
    def jumps(self) -> list[Pair]:
        """The steps that are far longer than usual, from the longest down."""
        jumps = [step for step in self.steps if self._strides[step[0]] > JUMP * self._usual_stride]
        return sorted(jumps, key=lambda step: -self._strides[step[0]])

    @cached_property
    def _usual_stride(self) -> float:
        return float(np.median(self._strides))
