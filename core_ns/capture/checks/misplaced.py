"""Finds the views whose poses disagree with the rest, in a capture whose other poses are right.

Views whose matches agree with their poses form groups. A group is misplaced if its photos match those of a larger one
where the poses say they cannot. Photos of a symmetric scene do that too, so a contradiction counts only if it has more
matches than those that arise within a group.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from core_ns.capture.checks.epipolar import GROSS, TIGHT, MatchedRays, poses_of
from core_ns.capture.checks.matching import Pair, PhotoMatcher
from core_ns.capture.checks.neighbours import ALIKE_TURN, MAX_TURN, Neighbours
from core_ns.capture.images import spread_evenly
from core_ns.capture.views import View

JUMPS_AT_ONCE = 6
MIN_CONTRADICTING_MATCHES = 18
ABOVE_SYMMETRY = 1.5
AGREES, DISAGREES = 4, 12
"""As multiples of the capture's usual error."""
PROBES = 6
NEAR_TEAR = 12
CLEARLY_LARGER = 1.5
AMONG = 0.9
"""The gap of views that lie about 25 degrees apart on an orbit."""


class _Evidence:
    """The pairs that were compared so far and that clearly agree or disagree, with their numbers of matches."""

    def __init__(self, views: list[View], matcher: PhotoMatcher, usual_error: float) -> None:
        self._views, self._poses, self._matcher, self._usual_error = views, poses_of(views), matcher, usual_error
        self.neighbours = Neighbours(self._poses)
        self.errors: dict[Pair, float] = {}
        self.agree: dict[Pair, int] = {}
        self.disagree: dict[Pair, int] = {}

    def compare(self, pairs: list[Pair]) -> None:
        if matches := {pair: found for pair, found in self._matcher.match(pairs).items() if pair not in self.errors}:
            self.errors |= zip(matches, MatchedRays(self._views, matches).errors(self._poses), strict=True)
        for pair, found in matches.items():
            # Cameras that face a small subject from opposite sides agree with almost any matches.
            if self.errors[pair] < min(TIGHT, AGREES * self._usual_error) and self.neighbours.turns(*pair) < MAX_TURN:
                self.agree[pair] = found.count
            elif self.errors[pair] > DISAGREES * self._usual_error:
                self.disagree[pair] = found.count

    @property
    def usual_count(self) -> float:
        return float(np.median(list(self.agree.values())))

    def is_strong(self, pair: Pair) -> bool:
        """Whether the pair disagrees, and has nearly as much in common as neighbours have."""
        count = self.disagree.get(pair, 0)
        return count >= MIN_CONTRADICTING_MATCHES and count >= 0.4 * self.usual_count

    def find_tears(self) -> list[Pair]:
        """The steps at which the poses of a path jump and its photos do not."""
        jumps = self.neighbours.jumps
        for start in range(0, len(jumps), JUMPS_AT_ONCE):
            self.compare(some := jumps[start : start + JUMPS_AT_ONCE])
            if not any(map(self.is_strong, some)):
                break
        tears = list(filter(self.is_strong, jumps))
        # A short run may come back to the path by a step that is no jump.
        near = [step for step in self.neighbours.steps if any(abs(step[0] - tear[0]) < NEAR_TEAR for tear in tears)]
        self.compare(near + [(first - 1, second) for first, second in near if first])
        return tears

    def groups(self, tears: list[Pair]) -> DisjointSet:
        """The views that hold together. The two sides of a tear stay apart, though a fold may make them agree."""
        groups = DisjointSet(range(len(self._views)))
        # The photos show a path that goes on past these.
        strays = {view for tear in tears for view in tear if (view - 1, view + 1) in self.agree}
        for step in set(self.neighbours.steps) - set(self.neighbours.jumps) - self.disagree.keys():
            if strays.isdisjoint(step):
                groups.merge(*step)
        # Long stretches join first. Otherwise one stray view that fits by chance could set them against each other.
        for first, second in sorted(self.agree, key=lambda p: (-min(map(groups.subset_size, p)), -self.agree[p])):
            if all({groups[first], groups[second]} != {groups[before], groups[after]} for before, after in tears):
                groups.merge(first, second)
        return groups

    def compare_between_groups(self, tears: list[Pair], left_out: Iterable[int] = ()) -> None:
        """Seeks, for each group but the largest, the photos outside it that look most like its own."""
        read, pairs = set(self._matcher.photos_read).difference(left_out), []
        for group in sorted(self.groups(tears).subsets(), key=len)[:-1]:
            if probes := spread_evenly(sorted(group & read), PROBES):
                pairs += self._matcher.lookalikes(probes, sorted(read - group), 3)
        self.compare(pairs)

    def conflicts(self, groups: DisjointSet, min_turn: float) -> list[Pair]:
        """The strong pairs that lie in two groups, and whose views are turned `min_turn` or more apart."""
        strong = filter(self.is_strong, self.disagree)
        return [pair for pair in strong if not groups.connected(*pair) and self.neighbours.turns(*pair) >= min_turn]

    def faint_conflicts(self, groups: DisjointSet, min_turn: float) -> list[Pair]:
        """As `conflicts`, for groups that barely overlap: several pairs with fewer matches, one grossly out."""
        least = max(MIN_CONTRADICTING_MATCHES, 0.25 * self.usual_count)
        between = defaultdict(list)
        for pair, count in self.disagree.items():
            if count >= least and self.neighbours.turns(*pair) >= min_turn:
                between[frozenset(groups[view] for view in pair)].append(pair)
        several = [pairs for sides, pairs in between.items() if len(sides) == 2 and len(pairs) >= 3]
        return [pair for pairs in several if any(self.errors[each] > GROSS for each in pairs) for pair in pairs]

    def have_agreeing_pair(self, group: set[int], other: set[int]) -> bool:
        return any(not group.isdisjoint(pair) and not other.isdisjoint(pair) for pair in self.agree)

    def holds_together(self, group: set[int]) -> bool:
        """Whether the photos confirm `group`. One that was never compared may be joined by its names alone."""
        against = sum(group.issuperset(pair) and self.is_strong(pair) for pair in self.disagree)
        return sum(map(group.issuperset, self.agree)) > max(1, against)

    def is_telling(self, pair: Pair, tears: list[Pair], by_symmetry: int) -> bool:
        """Whether the pair disagrees by more than symmetry explains."""
        if self.disagree[pair] > ABOVE_SYMMETRY * by_symmetry:
            return True
        # Where symmetry never gives as many matches as a usual step has, it does not explain a tear.
        step_counts = [self.agree[step] for step in self.neighbours.steps if step in self.agree]
        return pair in tears and bool(step_counts) and bool(by_symmetry < np.median(step_counts))

    def _gap(self, group: set[int], other: set[int]) -> float:
        """How far a usual view of `group` is from the nearest different view of `other`."""
        some = spread_evenly(sorted(group), PROBES)
        return float(np.median([self.neighbours.gaps(view, list(other - {view})).min() for view in some]))

    def may_only_look_alike(self, group: set[int], other: set[int]) -> bool:
        """Whether `group` may show a part of the scene that `other` does not cover, as a can's far side."""
        if self._gap(group, other) < max(AMONG, 2 * self._gap(other, other)):
            return False
        # A run that has strayed breaks with the photos before or after it, and agrees with no others.
        breaks = any(self.is_strong((v, v + 1)) and (v in group) != (v + 1 in group) for v in range(len(self._views)))
        return not breaks or self.have_agreeing_pair(group, other)

    def matches_by_symmetry(self, trusted: set[int]) -> int:
        """The most matches that two of the `trusted` views have against their poses."""
        read = np.array(sorted(trusted.intersection(self._matcher.photos_read)))
        pairs = []
        for view in spread_evenly(read.tolist(), 2 * PROBES):
            pairs += self._matcher.lookalikes([view], read[self.neighbours.turns(view, read) > ALIKE_TURN].tolist(), 3)
        self.compare(pairs)
        false = [
            pair for pair in self.disagree if self.errors[pair] > GROSS or self.neighbours.turns(*pair) > ALIKE_TURN
        ]
        return max((self.disagree[pair] for pair in false if trusted.issuperset(pair)), default=0)


def find_misplaced(
    views: list[View], matcher: PhotoMatcher, close_pairs: list[Pair], usual_error: float, min_turn: float = 0
) -> set[int] | Literal["torn", "torn or symmetric"]:
    """The indices of the misplaced `views`, which are in the order of their names.

    A capture is torn if its parts contradict each other, and none is large enough to speak for it.
    Views that look within `min_turn` radians of the same way are not held against each other.
    """
    evidence = _Evidence(views, matcher, usual_error)
    neighbours, read = evidence.neighbours, set(matcher.photos_read)
    evidence.compare(close_pairs + [step for step in neighbours.steps if read.issuperset(step)])
    if not evidence.agree:
        return set()
    tears = evidence.find_tears()
    evidence.compare_between_groups(tears)
    unconfirmed = {view for pair in close_pairs if pair not in evidence.agree for view in pair}
    doubts = [pair for pair in evidence.disagree if evidence.is_strong(pair) and not unconfirmed.isdisjoint(pair)]
    if len(read) < len(views) and not neighbours.steps and doubts:
        # Without a path, a sample tells nothing about the other views.
        evidence.compare(neighbours.close_pairs(len(views)))
        evidence.compare_between_groups(tears)
    evidence.compare_between_groups(tears)  # groups that have just merged have new neighbours

    misplaced = _outvoted(evidence, tears, min_turn, len(matcher.photos_read))
    while more := _still_contradicted(evidence, tears, min_turn, misplaced):
        misplaced |= more
    groups = evidence.groups(tears).subsets()
    rival = max(len(group & misplaced) for group in groups)
    if len(views) - len(misplaced) >= max(CLEARLY_LARGER * rival, len(views) / 3):
        return misplaced
    by_symmetry = max(map(evidence.matches_by_symmetry, groups))
    return "torn or symmetric" if ABOVE_SYMMETRY * by_symmetry > evidence.usual_count else "torn"


def _outvoted(evidence: _Evidence, tears: list[Pair], min_turn: float, num_read: int) -> set[int]:
    """The views of each group that a larger one contradicts, where symmetry does not explain it."""
    groups = evidence.groups(tears)
    conflicts = evidence.conflicts(groups, min_turn)
    by_symmetry = evidence.matches_by_symmetry(max(groups.subsets(), key=len)) if conflicts else 0

    suspects: set[int] = set()
    misplaced: set[int] = set()
    for pair in sorted(conflicts, key=lambda pair: -max(map(groups.subset_size, pair))):
        (group, other), count = sorted(map(groups.subset, pair), key=len), evidence.disagree[pair]
        is_outvoted = len(other) >= max(2, num_read / 4, 0 if pair in tears else 2 * len(group))
        if is_outvoted and evidence.is_telling(pair, tears, by_symmetry) and suspects.isdisjoint(other):
            suspects |= group
            is_certain = pair not in tears and not by_symmetry and count > ABOVE_SYMMETRY * evidence.usual_count
            if is_certain or not evidence.may_only_look_alike(group, other):
                misplaced |= group
    # With one fault proven and no sign of symmetry, the others lose the benefit of the doubt.
    return suspects if misplaced and not by_symmetry else misplaced


def _still_contradicted(evidence: _Evidence, tears: list[Pair], min_turn: float, misplaced: set[int]) -> set[int]:
    """The further views to leave out, so that those which remain do not contradict each other."""
    if not misplaced and not tears:
        return set()
    # The photos that looked most like the survivors' may have been those that are now left out.
    evidence.compare_between_groups(tears, misplaced)
    groups = evidence.groups(tears)
    conflicts = evidence.conflicts(groups, min_turn) + evidence.faint_conflicts(groups, min_turn)
    conflicts = [pair for pair in conflicts if misplaced.isdisjoint(pair)]
    # A view that looks like one which is turned beyond repair, and is turned as that is, cannot be repaired either.
    followers = [
        pair
        for pair in evidence.conflicts(groups, 0)
        if len(misplaced.intersection(pair)) == 1 and evidence.neighbours.turns(*pair) < min(min_turn, ALIKE_TURN)
    ]
    if not conflicts and not followers:
        return set()
    largest = max((group for group in groups.subsets() if not group <= misplaced), key=len)
    by_symmetry = evidence.matches_by_symmetry(largest)

    losers: list[set[int]] = [groups.subset(view) for pair in followers for view in pair]
    for pair in conflicts:
        group, other = sorted(map(groups.subset, pair), key=len)
        # Until one fault is proven, only a tear counts.
        is_telling = (bool(misplaced) or pair in tears) and evidence.is_telling(pair, tears, by_symmetry)
        if is_telling and not evidence.have_agreeing_pair(group, other):
            wins = len(other) >= CLEARLY_LARGER * len(group) and evidence.holds_together(other)
            losers += [group] if wins else [group, other]
    unconfirmed = {view for group in losers if not evidence.have_agreeing_pair(group, largest) for view in group}
    return unconfirmed - largest - misplaced
