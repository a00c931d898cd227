"""Checks a capture's poses against its photos, and mends what has one clear explanation."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from core_ns.cameras.rig import Rig
from core_ns.capture.checks.conventions import CONVENTIONS, Convention
from core_ns.capture.checks.epipolar import GROSS, NOISE, TIGHT, MatchedRays, poses_of
from core_ns.capture.checks.matching import Matches, Pair, PhotoMatcher
from core_ns.capture.checks.misplaced import JUMPS_AT_ONCE, MIN_CONTRADICTING_MATCHES, find_misplaced
from core_ns.capture.checks.neighbours import Neighbours
from core_ns.capture.files import natural_key
from core_ns.capture.images import spread_evenly
from core_ns.capture.views import MIN_VIEWS, Capture, View
from core_ns.errors import UserError

MOST_PHOTOS, FEWEST_PHOTOS = 48, 18
DECODED_PIXELS = 300e6
"""Of JPEG, which decodes about six times as fast as other formats because it can skip the detail."""
MIN_PAIRS = 3
CLEARLY_BETTER = 2.0
EXACT = 0.005
"""Only the true cameras bring most matches this near, as a share of the picture."""
ALIKE_TURN, MAX_TURN = np.radians(35), np.radians(65)
"""Views within the first should match, and beyond the second their matches are mostly repeats of a pattern."""
MISPLACED = "its pose disagrees with the photos next to it"


@dataclass(frozen=True)
class _Reading:
    """One way to take the capture's files, with its views in the order of their names."""

    views: list[View]
    notes: tuple[str, ...] = ()

    def decoded(self, convention: Convention) -> "_Reading":
        if convention == CONVENTIONS[0]:
            return self
        poses = convention.decode(poses_of(self.views))
        note = f"The poses fit the photos only as {convention}, and were read so."
        return _Reading(
            [replace(view, pose=pose) for view, pose in zip(self.views, poses, strict=True)], (*self.notes, note)
        )


def check_poses(capture: Capture, data: Path) -> Capture:
    """The capture in the reading that fits its photos, with misplaced views marked. Raises UserError if none fits.

    It is returned as it is where the photos have too little texture to tell. `data` is what the user named.
    """
    order = [index for index, view in enumerate(capture.views) if not view.fault]
    order.sort(key=lambda index: natural_key(capture.views[index].image))
    if len(order) < MIN_VIEWS:
        return capture
    readings = _readings(capture, [capture.views[index] for index in order])
    matcher = PhotoMatcher(readings[0].views)
    pairs = [pair for reading in readings for pair in _close_pairs(reading.views)]
    matches = matcher.match(pairs)

    reading, error = readings[0], np.inf
    if len(matches) >= MIN_PAIRS:
        reading = _best_reading(readings, matches)
        _require_right_focal_length(capture, data, reading.views, matches)
        error = float(np.median(MatchedRays(reading.views, matches).errors(poses_of(reading.views))))
    views, notes = list(reading.views), list(reading.notes)
    if error < TIGHT:
        for index in find_misplaced(views, matcher, pairs):
            views[index] = replace(views[index], fault=MISPLACED)
    else:
        _require_some_fit(capture, data, views, matcher, pairs)
        if len(matches) >= 2 * MIN_PAIRS and error > 1.5 * TIGHT:
            notes.append(f"The poses are rough: {_miss(error, views)}. tensorf-camp refines them as it trains.")
        elif capture.other_pairing and not reading.notes:
            notes.append("The photos cannot confirm that the poses are in LLFF's order of names, 10.jpg before 2.jpg.")
    checked = dict(zip(order, views, strict=True))
    views = [checked.get(index, view) for index, view in enumerate(capture.views)]
    return replace(capture, views=views, notes=capture.notes + notes)


def _readings(capture: Capture, views: list[View]) -> list[_Reading]:
    readings = [_Reading(views)]
    if capture.other_pairing and not any(view.fault for view in capture.other_pairing):
        note = "The poses fit the photos only in the order of their numbers, 2 before 10, and were paired so."
        readings.append(_Reading(capture.other_pairing, (note,)))
    if any(view.displayed_lens for view in views):
        note = "The poses fit the photos only as they are displayed, turned by their EXIF data, and were read so."
        readings += [_Reading([view.as_displayed() for view in each.views], (*each.notes, note)) for each in readings]
    return readings


def _close_pairs(views: list[View]) -> list[Pair]:
    neighbours = Neighbours(poses_of(views))
    pixels = [np.prod(view.lens.size) * (1 if view.image.suffix.lower() in (".jpg", ".jpeg") else 6) for view in views]
    num_photos = int(np.clip(DECODED_PIXELS / np.mean(pixels), FEWEST_PHOTOS, MOST_PHOTOS))
    if len(views) > num_photos:
        num_photos -= min(2 * min(len(neighbours.jumps), JUMPS_AT_ONCE), num_photos // 4)
    return [pair for pair in neighbours.close_pairs(num_photos) if neighbours.turns(*pair) < MAX_TURN]


def _best_reading(readings: list[_Reading], matches: dict[Pair, Matches]) -> _Reading:
    """The first reading, unless another, or one in another convention, fits clearly better."""
    rays, poses = [MatchedRays(each.views, matches) for each in readings], [poses_of(each.views) for each in readings]
    written = rays[0].errors(poses[0], 0.5)
    conventions = CONVENTIONS if np.median(written) > CLEARLY_BETTER * NOISE else CONVENTIONS[:1]
    options = [(convention, index) for convention in conventions for index in range(len(readings))]
    errors = np.array([rays[index].errors(convention.decode(poses[index]), 0.5) for convention, index in options])
    scores = np.log(errors).mean(axis=1)
    # A regular rig can fit several conventions. The commonest of those is taken.
    best = int(np.argmax(scores < scores.min() + 0.05))
    convention, index = options[best]
    gains, error = written / errors[best], np.median(errors[best])
    # Another pairing or picture may change only a few views, but a convention changes them all.
    needed = max(
        MIN_PAIRS, 4 * (gains < 1 / CLEARLY_BETTER).sum(), 0 if convention == CONVENTIONS[0] else len(gains) / 2
    )
    fits = error < EXACT or (error < GROSS and np.median(gains) > 3 * CLEARLY_BETTER)
    return readings[index].decoded(convention) if fits and (gains > CLEARLY_BETTER).sum() >= needed else readings[0]


def _require_right_focal_length(capture: Capture, data: Path, views: list[View], matches: dict[Pair, Matches]) -> None:
    """Refuses a focal length if one far from it fits exactly. The fit is too coarse to train with."""
    some, poses = dict(spread_evenly(list(matches.items()), 16)), poses_of(views)

    def error(zoom: float) -> float:
        zoomed = list(views)
        for index in {index for pair in some for index in pair}:
            lens = views[index].lens
            zoomed[index] = replace(views[index], lens=replace(lens, fx=zoom * lens.fx, fy=zoom * lens.fy))
        # Most matches must fit, because a very short lens suits those near the middle whatever the poses.
        return float(np.median(MatchedRays(zoomed, some).errors(poses, 0.7)))

    if (written := error(1)) < 2 * CLEARLY_BETTER * NOISE:
        return
    zoom = 1.0
    for reach, count in ((16, 21), (1.25, 7), (1.05, 5)):
        zoom = float(min(zoom * np.geomspace(1 / reach, reach, count), key=error))
    if not 0.75 < zoom < 1.33 and error(zoom) < min(EXACT, written / CLEARLY_BETTER):
        lens = views[0].lens
        raise UserError(
            f"{capture.source}: the poses fit the photos only with a focal length of about {zoom * lens.fx:.0f} pixels "
            f"at their width of {lens.size[0]}, not {lens.fx:.4g}. It may be in millimetres, or for images of another "
            f"size. Correct it in the file.\n{_advice(data)}"
        )


def _require_some_fit(
    capture: Capture, data: Path, views: list[View], matcher: PhotoMatcher, pairs: list[Pair]
) -> None:
    """Refuses poses that close views did not confirm, if the photos that look most alike contradict them."""
    poses = poses_of(views)
    neighbours = Neighbours(poses)
    num_alike = len({frozenset(pair) for pair in pairs if neighbours.turns(*pair) < ALIKE_TURN})
    if num_alike < 2 * MIN_PAIRS and Rig(poses, np.full((len(views), 2), np.pi / 6)).focus() is not None:
        return  # A few views around a subject may have nothing in common but its symmetry.
    anchors = spread_evenly(matcher.photos_read or range(len(views)), FEWEST_PHOTOS // 2)
    others = {*matcher.photos_read, *(view + 1 if view + 1 < len(views) else view - 1 for view in anchors)}
    best: dict[Pair, Matches] = {}
    for anchor in anchors:
        found = matcher.match((anchor, other) for other in others)
        best.update(sorted(found.items(), key=lambda item: item[1].count)[-2:])
    if (
        len(best := {pair: each for pair, each in best.items() if each.count >= MIN_CONTRADICTING_MATCHES})
        < 2 * MIN_PAIRS
    ):
        return
    errors = MatchedRays(views, best).errors(poses)
    if np.median(errors) > GROSS and (errors < TIGHT).mean() < 0.25:
        summary = f"the poses do not fit the photos, in any convention: {_miss(np.median(errors), views)}."
        raise UserError("\n".join([f"{capture.source}: {summary}", *capture.notes, _advice(data)]))


def _miss(error: float, views: list[View]) -> str:
    return f"matching features lie about {error * max(views[0].lens.size):.0f} pixels from where they should"


def _advice(data: Path) -> str:
    return (
        f"To find new poses from the photos, run: ns-camp poses --data {shlex.quote(str(data))} --output-dir FOLDER\n"
        "To train on these regardless, end the command with: auto-data --check-poses False"
    )
