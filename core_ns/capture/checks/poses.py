"""Checks a capture's poses against its photos, and mends what has one clear explanation."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from core_ns.cameras.rig import Rig
from core_ns.capture.checks.advice import new_poses_advice
from core_ns.capture.checks.epipolar import EXACT, GROSS, NOISE, TIGHT, MatchedRays, poses_of
from core_ns.capture.checks.matching import Matches, Pair, PhotoMatcher
from core_ns.capture.checks.misplaced import JUMPS_AT_ONCE, find_misplaced
from core_ns.capture.checks.neighbours import ALIKE_TURN, MAX_TURN, Neighbours
from core_ns.capture.checks.points import lie_elsewhere
from core_ns.capture.checks.readings import CLEARLY_BETTER, MIN_PAIRS, Reading, best_reading, is_centred, list_readings
from core_ns.capture.files import natural_key
from core_ns.capture.images import spread_evenly
from core_ns.capture.views import MIN_VIEWS, Capture, View
from core_ns.errors import UserError

MOST_PHOTOS, FEWEST_PHOTOS = 50, 18
DECODED_PIXELS = 300e6
"""Of JPEG, which decodes about six times as fast as other formats because it can skip the detail."""
THUMBNAIL_SIDE = 64
"""Such photos have few features. They are matched only if the cameras give reason for doubt."""
TELLING_MATCHES = 12
MISPLACED = "its pose disagrees with the photos next to it"
IN_DOUBT = "The poses fall into parts that contradict each other, unless the scene repeats itself. All were kept."
IN_PARTS = (
    "the poses fall into parts that contradict each other, as if each had its own frame or axes, and no part is "
    "clearly the largest."
)


def check_poses(capture: Capture, data: Path, is_refined: bool = False) -> Capture:
    """The capture in the reading that fits its photos, with misplaced views marked. Raises UserError if none fits.

    It is returned as it is where the photos have too little texture to tell. `data` is what the user named.
    If the cameras are to be refined, only what refining cannot repair is refused or left out.
    """
    if capture.other_pairing and any(view.fault for view in capture.views):
        return _check_with_gaps(capture, capture.other_pairing, data, is_refined)
    order = [index for index, view in enumerate(capture.views) if not view.fault]
    order.sort(key=lambda index: natural_key(capture.views[index].image))
    if len(order) < MIN_VIEWS:
        return capture
    readings = list_readings([capture.views[index] for index in order], capture.other_pairing)
    reading, notes, error = readings[0], [], np.inf
    are_thumbnails = all(max(view.lens.size) <= THUMBNAIL_SIDE for view in reading.views)
    if are_thumbnails and len(readings) == 1 and _face_a_subject(reading.views):
        return capture
    matcher = PhotoMatcher(reading.views)
    pairs = _sample_pairs(readings)
    if len(matches := matcher.match(pairs)) >= MIN_PAIRS:
        reading = best_reading(readings, matches)
        error = float(np.median(MatchedRays(reading.views, matches).errors(poses_of(reading.views))))

    views = list(reading.views)
    if not is_refined and (zoom := _better_zoom(views, matches)):
        lens = views[0].lens
        better = f"a focal length of about {zoom * lens.fx:.0f} pixels at their width of {lens.size[0]}"
        if not 0.75 < zoom < 1.33:
            raise _refusal(
                capture,
                data,
                f"the poses fit the photos only with {better}, not {lens.fx:.4g}. It may be in millimetres, or for "
                "images of another size. Correct it in the file.",
            )
        notes.append(
            f"The poses fit the photos clearly better with {better}. The file's {lens.fx:.4g} was used: correct it "
            "there, or train tensorf-camp, which refines it."
        )
    if error < TIGHT and len(matches) >= len(pairs) / 5:
        misplaced = find_misplaced(views, matcher, pairs, error, MAX_TURN if is_refined else 0)
        if misplaced == "torn":
            raise _refusal(capture, data, IN_PARTS)
        if misplaced == "torn or symmetric":
            notes.append(f"{IN_DOUBT} {new_poses_advice(data)}")
        else:
            views = [replace(view, fault=MISPLACED) if i in misplaced else view for i, view in enumerate(views)]
        if capture.points and lie_elsewhere(capture.points, views, matches):
            capture = replace(capture, points=None)
            notes.append("The sparse points were left out, because they are not in the frame of the poses.")
    elif cause := _contradiction(views, matcher, pairs, is_refined):
        raise _refusal(capture, data, f"the poses do not fit the photos, in any convention: {cause}")
    elif len(matches) >= 2 * MIN_PAIRS and error > 1.5 * TIGHT:
        advice = "" if is_refined else f" tensorf-camp refines them as it trains. {new_poses_advice(data)}"
        notes.append(f"The poses are rough: {_miss(error, views)}{advice}")
    elif capture.other_pairing and not reading.changes:
        notes.append(
            "The photos have too little texture to confirm that the poses follow LLFF's order of names, with 10.jpg "
            "before 2.jpg. If they follow the numbers, pad those with zeros."
        )
    elif views[0].lens.other_scale and not is_centred(views):
        notes.append(
            "w and h are missing, and cx and cy lie far from the middle. The photos have too little texture to tell "
            "why, and were taken as crops. If they were resized, write the size that the lens is for as w and h."
        )

    if not reading.is_paired_anew:
        checked = dict(zip(order, views, strict=True))
        views = [checked.get(index, view) for index, view in enumerate(capture.views)]
    notes = capture.notes + reading.describe() + notes
    return replace(capture, views=views, notes=notes, is_ordered=reading.is_paired_anew)


def _check_with_gaps(capture: Capture, other_pairing: list[View], data: Path, is_refined: bool) -> Capture:
    """A faulty pose costs each pairing another photo, so the photos that both have choose between them."""
    gaps = {view.image for view in capture.views + other_pairing if view.fault}
    by_name, by_number = ([view for view in each if view.image not in gaps] for each in (capture.views, other_pairing))
    trial = check_poses(replace(capture, views=by_name, other_pairing=by_number), data, is_refined)
    chosen = replace(capture, views=other_pairing if trial.is_ordered else capture.views, other_pairing=None)
    return replace(check_poses(chosen, data, is_refined), notes=trial.notes, is_ordered=trial.is_ordered)


def _face_a_subject(views: list[View]) -> bool:
    return Rig(poses_of(views), np.full((len(views), 2), np.pi / 6)).focus() is not None


def _sample_pairs(readings: list[Reading]) -> list[Pair]:
    """Pairs that should look alike in one of `readings`, of as many photos as can be read in about two seconds."""
    views = readings[0].views
    pixels = [np.prod(view.lens.size) * (1 if view.image.suffix.lower() in (".jpg", ".jpeg") else 6) for view in views]
    num_photos = int(np.clip(DECODED_PIXELS / np.mean(pixels), FEWEST_PHOTOS, MOST_PHOTOS))
    neighbours = Neighbours(poses_of(views))
    if len(views) > num_photos:
        num_photos -= min(2 * min(len(neighbours.jumps), JUMPS_AT_ONCE), num_photos // 4)
    pairs = neighbours.close_pairs(num_photos)
    if 0 < len(turned := [index for index, view in enumerate(views) if view.displayed_lens]) < len(views) / 2:
        pairs += neighbours.close_pairs(FEWEST_PHOTOS // 2, turned)
    if renamed := next((each for each in readings if each.is_paired_anew), None):
        pairs += Neighbours(poses_of(renamed.views)).close_pairs(num_photos)
    return sorted(set(pairs))


def _better_zoom(views: list[View], matches: dict[Pair, Matches]) -> float | None:
    """A factor on the focal lengths that fits clearly better, if there is one. It is too coarse to train with."""
    some, poses = dict(spread_evenly(list(matches.items()), 16)), poses_of(views)

    def error(zoom: float) -> float:
        zoomed = list(views)
        for index in {index for pair in some for index in pair}:
            lens = views[index].lens
            zoomed[index] = replace(views[index], lens=replace(lens, fx=zoom * lens.fx, fy=zoom * lens.fy))
        # Most matches must fit, because a very short lens suits those near the middle whatever the poses.
        return float(np.median(MatchedRays(zoomed, some).errors(poses, 0.7)))

    if len(some) < MIN_PAIRS or (written := error(1)) < 2 * CLEARLY_BETTER * NOISE:
        return None
    zoom = 1.0
    for reach, count in ((16, 21), (1.25, 7), (1.05, 5)):
        zoom = float(min(zoom * np.geomspace(1 / reach, reach, count), key=error))
    return zoom if error(zoom) < min(EXACT, written / CLEARLY_BETTER) else None


def _contradiction(views: list[View], matcher: PhotoMatcher, pairs: list[Pair], is_refined: bool) -> str | None:
    """How the photos that look most alike contradict the poses, if they do."""
    poses = poses_of(views)
    neighbours = Neighbours(poses)
    is_sparse = sum(neighbours.turns(*pair) < ALIKE_TURN for pair in pairs) < 2 * MIN_PAIRS
    if is_sparse and _face_a_subject(views):
        return None  # A few views around a subject may have nothing in common but its symmetry.
    matcher.read(view + step for view in spread_evenly(range(len(views) - 1), FEWEST_PHOTOS // 2) for step in (0, 1))
    found = matcher.match(matcher.lookalikes(matcher.photos_read, matcher.photos_read, 2))
    if len(alike := {pair: each for pair, each in found.items() if each.count >= TELLING_MATCHES}) < 2 * MIN_PAIRS:
        return None
    errors = MatchedRays(views, alike).errors(poses)
    axes = poses[np.array(list(alike)), :, 2]
    are_apart = ((axes[:, 0] * axes[:, 1]).sum(axis=-1) < np.cos(MAX_TURN)) & (errors > EXACT)
    if are_apart.mean() > 0.5:
        return "photos that look alike are posed as looking in different directions."
    if not is_refined and np.median(errors) > GROSS and (errors < TIGHT).mean() < 0.25:
        return f"{_miss(float(np.median(errors)), views)} If they are only rough, tensorf-camp can repair them."
    return None


def _miss(error: float, views: list[View]) -> str:
    return f"matching features lie about {error * max(views[0].lens.size):.0f} pixels from where they should."


def _refusal(capture: Capture, data: Path, cause: str) -> UserError:
    regardless = "To train on these regardless, end the command with: auto-data --check-poses False"
    return UserError("\n".join([f"{capture.source}: {cause}", *capture.notes, new_poses_advice(data), regardless]))
