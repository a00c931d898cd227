"""The ways in which a capture's files may be meant, and the one that fits its photos."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from core_ns.cameras.lens import Lens, whole_ratio
from core_ns.capture.checks.conventions import CONVENTIONS, Convention
from core_ns.capture.checks.epipolar import EXACT, GROSS, NOISE, MatchedRays, poses_of
from core_ns.capture.checks.matching import Matches, Pair
from core_ns.capture.views import View

MIN_PAIRS = 3
CLEARLY_BETTER = 2.0
_FOR_SIZE = "with a lens that is for {:.2g} times their size"


@dataclass(frozen=True)
class Reading:
    """One way to take the capture's files, with its views in the natural order of their names."""

    views: list[View]
    changes: tuple[str, ...] = ()
    """Each goes on from "The poses fit the photos only"."""
    is_paired_anew: bool = False

    def changed(self, views: list[View], how: str) -> "Reading":
        return replace(self, views=views, changes=(*self.changes, how))

    def decoded(self, convention: Convention) -> "Reading":
        if convention == CONVENTIONS[0]:
            return self
        poses = convention.decode(poses_of(self.views))
        views = [replace(view, pose=pose) for view, pose in zip(self.views, poses, strict=True)]
        return self.changed(views, f"as {convention}")

    def with_lenses(self, change: Callable[[Lens], Lens], how: str) -> "Reading":
        return self.changed([replace(view, lens=change(view.lens)) for view in self.views], how)

    def describe(self) -> list[str]:
        """One line, unless the files are taken as written."""
        changes = " and ".join(self.changes)
        return [f"The poses fit the photos only {changes}, and were read so."] if changes else []


def list_readings(views: list[View], other_pairing: list[View] | None) -> list[Reading]:
    """`views` as written, and then each other meaning that the files allow."""
    readings = [Reading(views)]
    if other_pairing:
        readings.append(Reading(other_pairing, ("in the order of the images' numbers, 2 before 10",), True))
    if any(view.displayed_lens for view in views):
        how = "as the photos are displayed, turned by their EXIF data"
        readings += [each.changed([view.as_displayed() for view in each.views], how) for each in readings]
    # A crop can have its principal point anywhere, so only the photos can tell.
    across, down = np.median([_centre(view.lens) for view in views], axis=0)
    if scale := next((view.lens.other_scale for view in views if view.lens.other_scale), None):
        how = "as crops, with the lens as written" if is_centred(views) else _FOR_SIZE.format(scale)
        readings.append(readings[0].with_lenses(lambda lens: _for_size(lens, lens.other_scale or 1), how))
    elif max(abs(across), abs(down)) < 0.1:
        readings.append(readings[0].with_lenses(_from_middle, "with cx and cy counted from the image's middle"))
    elif min(across, down) > 0 and max(abs(across - 0.5), abs(down - 0.5)) > 0.1:
        factor = whole_ratio(across + down)
        readings.append(readings[0].with_lenses(lambda lens: _for_size(lens, factor), _FOR_SIZE.format(factor)))
    return readings


def is_centred(views: list[View]) -> bool:
    """Whether the usual principal point lies where an uncropped photo has it."""
    return bool(np.abs(np.median([_centre(view.lens) for view in views], axis=0) - 0.5).max() < 0.1)


def _centre(lens: Lens) -> tuple[float, float]:
    return lens.cx / lens.size[0], lens.cy / lens.size[1]


def _from_middle(lens: Lens) -> Lens:
    return replace(lens, cx=lens.cx + lens.size[0] / 2, cy=lens.cy + lens.size[1] / 2)


def _for_size(lens: Lens, factor: float) -> Lens:
    return replace(lens, fx=lens.fx / factor, fy=lens.fy / factor, cx=lens.cx / factor, cy=lens.cy / factor)


def best_reading(readings: list[Reading], matches: dict[Pair, Matches]) -> Reading:
    """The first reading, unless another, or one in another convention, fits clearly better."""
    rays, poses = [MatchedRays(each.views, matches) for each in readings], [poses_of(each.views) for each in readings]
    written = rays[0].errors(poses[0], 0.5)
    conventions = CONVENTIONS if np.median(written) > CLEARLY_BETTER * NOISE else CONVENTIONS[:1]
    options = [(convention, index) for convention in conventions for index in range(len(readings))]
    errors = np.array([rays[index].errors(convention.decode(poses[index]), 0.5) for convention, index in options])
    is_exact = np.median(errors, axis=1) < EXACT
    # Among so many conventions, one may fit rough poses better by chance.
    is_common = np.array([convention.is_common for convention, _ in options])
    is_rough_fit = is_common & (np.median(errors, axis=1) < min(2 * GROSS, np.median(written) / 3))
    scores = np.where(is_exact | is_rough_fit, np.log(errors).mean(axis=1), np.inf)
    # A regular rig can fit several conventions. The commonest of those is taken, or the first if none fits.
    best = int(np.argmax(scores <= scores.min() + 0.05))
    (convention, index), gains = options[best], written / errors[best]
    # Another pairing or picture may change only a few views, but a convention changes them all.
    needed = max(MIN_PAIRS, 4 * (gains < 1 / CLEARLY_BETTER).sum(), (convention != CONVENTIONS[0]) * len(gains) / 2)
    return readings[index].decoded(convention) if (gains > CLEARLY_BETTER).sum() >= needed else readings[0]
