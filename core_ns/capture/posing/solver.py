"""Poses frames: cheaply at first, and with more effort only where views are missing or doubtful."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from core_ns.capture.posing.calibration import guess_focal_lengths
from core_ns.capture.posing.diagnosis import (
    require_moving_camera,
    require_still_scene,
    require_texture,
    too_few_placed,
    usual_baseline,
)
from core_ns.capture.posing.frames import Frame, Report
from core_ns.capture.posing.graph import Pair, ViewGraph, largest_group
from core_ns.capture.posing.mapping import Mapper, Model
from core_ns.capture.posing.retrieval import similarities
from core_ns.capture.posing.review import Solution, has_impossible_lens, jumps, review
from core_ns.capture.posing.sources import MIN_PHOTOS
from core_ns.capture.posing.zooms import other_focal_lengths


@dataclass(frozen=True)
class Effort:
    """What is spent on a view."""

    side: int
    """The long side at which its features are found."""
    features: int
    neighbours: int
    """It is matched with so many of the views that look most like it, or that follow it."""


QUICK, THOROUGH = Effort(800, 1600, 5), Effort(1100, 4000, 10)
FOR_FEW_VIEWS = Effort(1000, 3200, 5)
"""Few views hold each other only loosely, and cost little."""
FEW_VIEWS, MOST_FOR_ALL_PAIRS = 24, 12
WIDE_BASELINE, MOST_WIDENINGS = 0.15, 4
NEAR = 3
"""Frames so few steps apart in a sequence show the same place, whatever others look like."""
FIRM_INLIERS = 30
ENOUGH_PLACED = 0.98
LENS_ROUNDS = 3
"""A model bends to fit views at another zoom, so that one may hide the next."""
FOCAL_TOLERANCE = 1.15


class Solver:
    """Poses one set of frames. `name` stands for them in messages, and `scratch` takes temporary files."""

    def __init__(self, frames: Sequence[Frame], name: str, scratch: Path, report: Report) -> None:
        self.graph = ViewGraph(frames, report)
        self._name, self._scratch, self._report = name, scratch, report
        self._count = len(frames)
        self._is_video = frames[0].seconds is not None
        self._thorough_views: set[int] = set()

    def solve(self) -> Solution:
        """Raises UserError, with the cause, unless at least half of the frames can be placed."""
        graph = self.graph
        effort = FOR_FEW_VIEWS if self._count <= FEW_VIEWS else QUICK
        graph.describe(range(self._count), effort.side, effort.features, "Finding features")
        require_texture(graph, self._name)
        self._likeness = similarities([graph.features[view] for view in range(self._count)])
        np.fill_diagonal(self._likeness, -np.inf)
        self._is_ordered = self._is_video or self._names_follow_the_path()
        self._match_quickly(effort)
        require_moving_camera(graph, self._name)
        self._look_closer(~largest_group(graph.strengths() >= FIRM_INLIERS))
        needed = max(MIN_PHOTOS, self._count / 2)
        if len(related := np.flatnonzero(largest_group(graph.strengths() > 0))) < needed:
            raise too_few_placed(graph, related.tolist(), self._name)

        guess_focal_lengths(graph)
        best = Solution(None, [])
        for number, attempt in enumerate(self._attempts()):
            best = max(attempt, best, key=lambda solution: len(solution.views) - len(solution.doubtful) / 2)
            # Strays that match nothing are not worth another attempt. Doubts are worth one: things that move also
            # cause them.
            settled = len(best.views) - (0 if number else len(best.doubtful))
            if settled >= ENOUGH_PLACED * largest_group(graph.strengths() > 0).sum():
                break
        if len(best.views) < needed:
            raise too_few_placed(graph, best.views, self._name)
        require_still_scene(graph, best, self._name)
        return best

    def _names_follow_the_path(self) -> bool:
        """Whether the next view is usually among the most alike. In a random order, half of all views beat it."""
        next_likeness = np.diagonal(self._likeness, 1)[:, None]
        return bool(np.median((self._likeness[:-1] > next_likeness).sum(axis=1)) < self._count / 5)

    def _match_quickly(self, effort: Effort) -> None:
        views = range(self._count)
        if self._count <= MOST_FOR_ALL_PAIRS:
            self.graph.match(combinations(views, 2), "Matching")
            return
        self.graph.match(self._nearest(views, effort.neighbours), "Matching")
        # The likeliest views that are not yet two links away close loops, and join separate groups. Each round also
        # doubles the reach, which a slow camera needs before depth shows.
        for _ in range(MOST_WIDENINGS):
            linked = csr_array(self.graph.strengths() > 0)
            is_far = ~(linked @ linked + linked).toarray()
            self.graph.match(_best_of(np.where(is_far, self._likeness, -np.inf), views, 2), "Closing loops")
            if usual_baseline(self.graph) > WIDE_BASELINE:
                break

    def _nearest(self, views: Sequence[int], count: int) -> list[Pair]:
        if not self._is_ordered:
            return _best_of(self._likeness, views, count)
        steps = range(-(count // 2 + 1), count // 2 + 2)
        in_order = [(view, view + step) for view in views for step in steps if 0 <= view + step < self._count]
        return in_order + _best_of(self._likeness, views, count // 2)

    def _look_closer(self, is_weak: NDArray[np.bool_]) -> bool:
        """Spends more on the views that are weak, and on their likely neighbours. False if all have had that."""
        weak = sorted(set(np.flatnonzero(is_weak).tolist()) - self._thorough_views)
        if not weak:
            return False
        views = {view for pair in self._nearest(weak, 2) for view in pair} - self._thorough_views
        self._thorough_views |= views
        lost = self.graph.describe(views, THOROUGH.side, THOROUGH.features, "Finding more features")
        # A group that hangs together may still have to find the rest.
        outward = _best_of(np.where(is_weak, -np.inf, self._likeness), weak, 2)
        self.graph.match([*lost, *self._nearest(weak, THOROUGH.neighbours), *outward], "Matching weak views")
        return True

    def _attempts(self) -> Iterator[Solution]:
        """Ever more costly ones."""
        yield (first := self._map("quickly"))
        self._look_closer(~np.isin(np.arange(self._count), np.setdiff1d(first.views, first.doubtful)))
        yield self._map("thoroughly")
        yield self._map("one by one")

    def _map(self, manner: str) -> Solution:
        pairs = self._pairs_by_trust()
        solution = self._map_pairs(pairs, manner)
        for _ in range(LENS_ROUNDS):
            if not solution.model or not self._learn_lenses(solution.model):
                break
            solution = self._map_pairs(pairs, manner)
        if self._is_video and solution.model and (breaks := jumps(solution.model, solution.views)):
            # Only the order can be believed where look-alikes have tied the wrong parts together.
            def holds(first: int, second: int) -> bool:
                return second - first <= NEAR or not any(first <= before < second for before, _ in breaks)

            solution = self._map_pairs([pair for pair in pairs if holds(*pair)], manner)
            if solution.model and (breaks := jumps(solution.model, solution.views)):
                parts = np.split(solution.views, np.searchsorted(solution.views, [after for _, after in breaks]))
                return replace(solution, views=max(parts, key=len).tolist())
        return solution

    def _learn_lenses(self, model: Model) -> bool:
        """Takes over the model's focal lengths. True if it was made from ones so wrong that it must be made again."""
        zooms, is_far_off = other_focal_lengths(model, self.graph), False
        for image in model.reg_image_ids():
            guess, found = self.graph.cameras[image - 1], model.images[image].camera
            if not has_impossible_lens(model.images[image]):
                is_far_off |= not 1 / FOCAL_TOLERANCE < found.focal_length / guess.focal_length < FOCAL_TOLERANCE
                guess.focal_length = found.focal_length
        for view, focal_length in zooms.items():
            self.graph.give_own_lens(view, focal_length)
        return is_far_off or bool(zooms)

    def _pairs_by_trust(self) -> list[Pair]:
        strengths = {pair: link.strength for pair, link in self.graph.links.items() if link.strength}

        def is_vouched_for(pair: Pair) -> bool:
            # A photographer may walk off between two photos, which then match only by chance.
            is_near = self._is_ordered and pair[1] - pair[0] <= NEAR
            return is_near and (self._is_video or strengths[pair] >= 2 * FIRM_INLIERS)

        return sorted(strengths, key=lambda pair: (is_vouched_for(pair), self.graph.coverage(pair)), reverse=True)

    def _map_pairs(self, pairs: list[Pair], manner: str) -> Solution:
        if not pairs:
            return Solution(None, [])
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            mapper = Mapper(self.graph, pairs, Path(folder))
            self._report(f"Placing the cameras {manner}", 0, 0)
            model = mapper.map_incrementally() if manner == "one by one" else mapper.map_globally(manner == "quickly")
        return review(model, self.graph, mapper.pairs) if model else Solution(None, [])


def _best_of(likeness: NDArray[np.floating], views: Iterable[int], count: int) -> list[Pair]:
    """Each of `views` with the `count` others most like it, of those whose likeness is finite."""
    ranked = ((view, other) for view in views for other in np.argsort(-likeness[view], kind="stable")[:count].tolist())
    return [pair for pair in ranked if np.isfinite(likeness[pair])]
