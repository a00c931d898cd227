"""Finds second copies of a shot, which would put held-out views into training."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from core_ns.capture.images import read_photo
from core_ns.capture.posing.frames import Frame, Report, for_each

SIDE = 128
MOST_LEVELS = 32
"""Coding a picture anew changes no pixel of its reduction by so much. A step of the camera does, at some edge."""


def without_copies(frames: Sequence[Frame], report: Report) -> tuple[list[Frame], list[str]]:
    """The largest frame of each shot, or its first, and the names of the others."""
    reduced = for_each("Comparing photos", _reduced, frames, report)
    kept: list[int] = []
    copies = []
    for view in sorted(range(len(frames)), key=lambda view: -math.prod(frames[view].size)):
        limit = min(MOST_LEVELS, reduced[view].std())  # dim pictures all differ little
        twin = next((other for other in kept if cv2.norm(reduced[view], reduced[other], cv2.NORM_INF) < limit), None)
        if twin is None:
            kept.append(view)
        else:
            copies.append(f"{frames[view].label} (a copy of {frames[twin].label})")
    return [frames[view] for view in sorted(kept)], copies


def _reduced(frame: Frame) -> NDArray[np.uint8]:
    grey = Image.fromarray(read_photo(frame.path, 2 * SIDE, "L"))
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
