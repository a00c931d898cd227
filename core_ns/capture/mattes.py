"""Alpha for photos of an isolated object that were saved without it."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from core_ns.capture.images import UNSURE_ALPHA

_FLAT_LEVELS = 3
"""What compression leaves of noise in a flat area."""

_UNSURE_LEVELS = 32  # JPEG's ripples around an outline
_MASK_WEIGHT = 60.0**2
"""Where subject and background differ by fewer levels than its root, the mask says more than the colours."""
_MISFIT_LEVELS = 40
_NEIGHBOURS = np.mgrid[-2:3, -2:3].reshape(2, -1)

Bytes = NDArray[np.uint8]


def grown(region: Bytes, pixels: int = 1) -> Bytes:
    return np.asarray(cv2.dilate(region, np.ones((2 * pixels + 1,) * 2, np.uint8)))


def border_of(image: NDArray) -> NDArray:
    """The outermost pixels of [H, W, ...], as [P, ...]."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def reaching_border(region: NDArray[np.bool_], top_only: bool = False) -> NDArray[np.bool_]:
    """The connected parts of `region` [H, W] that reach the picture's border."""
    canvas = np.pad(region.view(np.uint8), 1, constant_values=not top_only)
    canvas[0] = 1
    cv2.floodFill(canvas, np.zeros(np.add(canvas.shape, 2), np.uint8), (0, 0), (2,))
    return np.asarray(canvas[1:-1, 1:-1] == 2)


def backdrop_alpha(photo: Bytes, colour: Sequence[int]) -> Bytes:
    """[H, W]: 0 on the flat backdrop around the subject, 255 on the subject, and `UNSURE_ALPHA` where it may be either.

    A patch of the backdrop's colour within the outline may be a hole or a part of the subject. Only other views tell.
    """

    def within(levels: int) -> Bytes:
        return np.asarray(cv2.inRange(photo, np.subtract(colour, levels), np.add(colour, levels)))

    # Narrow gaps are closed first, so that the backdrop does not leak into a part of its own colour.
    around = reaching_border(grown(~within(_FLAT_LEVELS)) == 0)
    alpha = np.where(grown(within(_UNSURE_LEVELS)), np.uint8(UNSURE_ALPHA), np.uint8(255))
    alpha[around] = 0
    return alpha


def cut_along_mask(photo: Bytes, coverage: Bytes) -> Bytes:
    """[H, W, 4] with straight alpha, from a photo and the share of each pixel that its mask keeps, up to 255.

    A pixel on the outline mixes subject and background. It is unmixed by the colours on its two sides, or the
    background would stay as a fringe.
    """
    near_subject, near_background = grown(coverage) > 0, grown(~coverage) > 0
    rows, columns = np.nonzero(near_subject & near_background)
    around = (
        (rows[:, None] + _NEIGHBOURS[0]).clip(0, photo.shape[0] - 1),
        (columns[:, None] + _NEIGHBOURS[1]).clip(0, photo.shape[1] - 1),
    )
    neighbours, kept = photo[around].astype(np.float32), coverage[around] / np.float32(255)

    def mean_colour(weights: NDArray) -> NDArray:
        return np.einsum("pn,pnc->pc", weights, neighbours) / (weights.sum(1, keepdims=True) + 1e-9)

    # Pixels that are on the outline themselves count only where there are no others, as on a thin part.
    subject = mean_colour(~near_background[around] + 0.01 * kept)
    background = mean_colour(~near_subject[around] + 0.01 * (1 - kept))
    contrast, excess = subject - background, photo[rows, columns] - background
    stated = coverage[rows, columns] / 255
    alpha = ((excess * contrast).sum(1) + _MASK_WEIGHT * stated) / (np.square(contrast).sum(1) + _MASK_WEIGHT)
    # A pixel that is no mix of the two has a colour of its own.
    misfit = np.square(excess - alpha.clip(0, 1)[:, None] * contrast).sum(1)
    alpha = stated + (alpha.clip(0, 1) - stated).clip(-0.5, 0.5) * np.exp(-misfit / _MISFIT_LEVELS**2)
    alpha = alpha[:, None]
    cut = np.dstack([photo, coverage])
    colours = background + excess / alpha.clip(min=1 / 255)
    cut[rows, columns] = np.hstack([colours, 255 * alpha]).clip(0, 255).round()
    return cut
