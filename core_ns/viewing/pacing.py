"""Decides when the viewer draws a picture, and how large."""

from __future__ import annotations

import math
from dataclasses import dataclass

_COARSE_SECONDS = 0.05
_FEWEST_PIXELS = 32 * 32
_REFINEMENT = 8
"""Each picture of a still camera has this many times the pixels of the one before."""
_QUICK_SECONDS = 0.6
"""A full picture that takes less follows the coarse one directly."""
_MOST_SECONDS_WHILE_TRAINING = 1.5
_SHORTEST_WAIT, _LONGEST_WAIT = 2.0, 20.0
"""A young model changes quickly and has no detail, so at first it gets many small pictures."""
_WAIT_PER_RUN_SECOND = 0.25
_FULL_PICTURES_PER_SECOND = 2


@dataclass
class Pace:
    """The pace of one browser's pictures. Sizes are numbers of pixels, and `full` is the largest that is wanted."""

    seconds_per_pixel: float = 2e-5
    shown: int = 0
    """The size of the picture on the screen."""
    is_refining: bool = False

    def record(self, pixels: int, seconds: float) -> None:
        """Take note of a picture that was sent."""
        self.shown, self.seconds_per_pixel = pixels, seconds / pixels

    def affordable(self, seconds: float, full: int) -> int:
        """The size that takes so long to draw."""
        return int(min(max(seconds / self.seconds_per_pixel, _FEWEST_PIXELS), full))

    def after_change(self, full: int) -> int:
        """The size of the picture that answers a move of the camera or a control."""
        self.is_refining = True
        return self.affordable(_COARSE_SECONDS, full)

    def at_rest(self, full: int, is_stale: bool, longest: float = math.inf) -> int:
        """The next size on the way to a sharp picture, or 0 once that is shown or would take over `longest` seconds."""
        pixels = max(_REFINEMENT * self.shown, self.affordable(_QUICK_SECONDS, full))
        pixels = min(pixels, self.affordable(longest, full))
        self.is_refining = pixels > self.shown and (pixels == full or pixels > 2 * self.shown)
        return pixels if is_stale or self.is_refining else 0

    def while_training(self, full: int, is_stale: bool, share: float, waited: float, run_seconds: float) -> int:
        """The size of the picture that is due, or 0. Once a still camera's is sharp, new ones take `share` of the time.

        `waited` is the number of seconds since the last picture.
        """
        if self.is_refining:
            return self.at_rest(full, False, _MOST_SECONDS_WHILE_TRAINING)
        if not is_stale or share <= 0 or waited < 1 / _FULL_PICTURES_PER_SECOND:
            return 0
        earned = waited * share / max(1 - share, 1e-3)
        pixels = self.affordable(earned, full)
        patience = min(max(_WAIT_PER_RUN_SECOND * run_seconds, _SHORTEST_WAIT), _LONGEST_WAIT)
        is_paid_for = earned >= _FEWEST_PIXELS * self.seconds_per_pixel
        return pixels if pixels == full or (waited >= patience and is_paid_for) else 0
