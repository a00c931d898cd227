"""Finds the views whose poses disagree with the rest, in a capture whose other poses are right.

Photos of a symmetric scene also match where their poses say they cannot. So a contradiction counts only if it has more
matches than those that arise among the views that are in place.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from core_ns.capture.checks.epipolar import GROSS, TIGHT, MatchedRays, poses_of
from core_ns.capture.checks.matching import Pair, PhotoMatcher
from core_ns.capture.checks.neighbours import Neighbours
from core_ns.capture.images import spread_evenly
from core_ns.capture.views import View

JUMPS_AT_ONCE = 6
MAX_SUSPECTS = 8
MIN_CONTRADICTING_MATCHES = 20
ABOVE_SYMMETRY = 1.3


class _Verdicts:
    """The pairs that were compared so far and that clearly agree or disagree, with their numbers of matches."""

    def __init__(self, views: list[View], matcher: PhotoMatcher, jumps: list[Pair]) -> None:
        self._views, self._poses, self._matcher, self._jumps = views, poses_of(views), matcher, set(jumps)
        self.agree: dict[Pair, int] = {}
        self.disagree: dict[Pair, int] = {}

    def compare(self, pairs: list[Pair]) -> None:
        if matches := self._matcher.match(pairs):
            errors = MatchedRays(self._views, matches).errors(self._poses)
            for (pair, found), error in zip(matches.items(), errors, strict=True):
                if error < TIGHT:
                    self.agree[pair] = found.count
                # A view moved along an orbit hardly moves its epipolar lines, so less will do where the path jumps.
                elif error > (2 * TIGHT if pair in self._jumps else GROSS):
                    self.disagree[pair] = found.count

    def compare_with_all(self, views: list[int]) -> None:
        self.compare([(view, other) for view in views for other in self._matcher.photos_read])


def find_misplaced(views: list[View], matcher: PhotoMatcher, close_pairs: list[Pair]) -> set[int]:
    """The indices of the misplaced `views`, which are in the order of their names."""
    neighbours = Neighbours(poses_of(views))
    verdicts = _Verdicts(views, matcher, neighbours.jumps)
    read = set(matcher.photos_read)
    steps = [(view, view + 1) for view in range(len(views) - 1)] if neighbours.is_path else []
    verdicts.compare(close_pairs + [step for step in steps if read.issuperset(step)])
    if not verdicts.agree:
        return set()
    enough = max(MIN_CONTRADICTING_MATCHES, 0.4 * float(np.median(list(verdicts.agree.values()))))
    for start in range(0, len(neighbours.jumps), JUMPS_AT_ONCE):
        verdicts.compare(jumps := neighbours.jumps[start : start + JUMPS_AT_ONCE])
        if all(verdicts.disagree.get(jump, 0) < enough for jump in jumps):
            break

    # Where the poses jump and the photos do not, the path has been folded or torn.
    tears = [jump for jump in neighbours.jumps if verdicts.disagree.get(jump, 0) >= enough]
    walked = set(steps) - set(neighbours.jumps) - verdicts.disagree.keys()
    groups = _join(len(views), walked, verdicts.agree, tears)
    loners = [sorted(group & read) for group in groups.subsets() if group & read and len(group) <= len(views) / 4]
    suspects = [group[len(group) // 2] for group in sorted(loners, key=len)[:MAX_SUSPECTS]]
    verdicts.compare_with_all(suspects)
    groups = _join(len(views), walked, verdicts.agree, tears)
    conflicts = tears + [pair for view in suspects if (pair := _best_match(view, groups, verdicts))]
    conflicts = [pair for pair in conflicts if verdicts.disagree.get(pair, 0) >= enough]
    if not conflicts:
        return set()

    largest = sorted(max(groups.subsets(), key=len) & read)
    verdicts.compare_with_all(spread_evenly(largest, 4))
    by_symmetry = max((count for pair, count in verdicts.disagree.items() if groups.connected(*pair)), default=0)
    misplaced: set[int] = set()
    for pair in sorted(conflicts, key=lambda pair: -max(map(groups.subset_size, pair))):
        if verdicts.disagree[pair] > ABOVE_SYMMETRY * by_symmetry and misplaced.isdisjoint(pair):
            misplaced |= groups.subset(min(pair[::-1], key=groups.subset_size))
    return misplaced if len(misplaced) <= len(views) / 2 else set()


def _join(count: int, walked: set[Pair], agree: dict[Pair, int], tears: list[Pair]) -> DisjointSet:
    """Groups of views that hold together. The two sides of a tear stay apart, though a fold may make them agree."""
    groups = DisjointSet(range(count))
    for step in walked:
        groups.merge(*step)
    for first, second in sorted(agree, key=lambda pair: -agree[pair]):
        if all({groups[first], groups[second]} != {groups[before], groups[after]} for before, after in tears):
            groups.merge(first, second)
    return groups


def _best_match(view: int, groups: DisjointSet, verdicts: _Verdicts) -> Pair | None:
    """The strongest contradiction between `view` and a group at least three times as large as its own."""
    size = groups.subset_size(view)
    pairs = [pair for pair in verdicts.disagree if view in pair and max(map(groups.subset_size, pair)) >= 3 * size]
    return max(pairs, key=verdicts.disagree.__getitem__, default=None)
