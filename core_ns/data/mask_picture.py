"""Tells which picture of a turned photo its mask was drawn on, where both have the same shape.

COLMAP poses the stored picture, and most tools that make masks look at the displayed one.
"""

from dataclasses import replace

import cv2
import numpy as np
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs

from core_ns.cameras.rig import some_views
from core_ns.capture.images import read_orientation, size_within
from core_ns.capture.mattes import grown
from core_ns.data.reader import ViewReader

_LONG_SIDE = 200
_HEADERS, _PROBES = 40, 4
_CLEARLY_BETTER = 1.3


def masks_fit_other_picture(outputs: DataparserOutputs) -> bool:
    """Whether the masks' outlines follow the photos' edges clearly better on the picture that was not posed."""
    if not outputs.mask_filenames:
        return False
    as_posed = ViewReader(outputs)
    as_other = ViewReader(replace(outputs, metadata={**outputs.metadata, "masks_fit_other_picture": True}))

    def is_in_doubt(view: int) -> bool:
        (width, height), orientation = as_posed.sizes[view], read_orientation(outputs.image_filenames[view])
        return orientation > 1 and (orientation <= 4 or width == height)

    edges = np.zeros(2)
    for view in list(filter(is_in_doubt, some_views(len(as_posed.sizes), _HEADERS).tolist()))[:_PROBES]:
        size = size_within(as_posed.sizes[view], _LONG_SIDE)
        contrast = cv2.morphologyEx(as_posed.photo(view, size), cv2.MORPH_GRADIENT, np.ones((3, 3))).max(axis=-1)
        edges += [_mean_on_outline(contrast, reader.mask(view, size)) for reader in (as_posed, as_other)]
    return bool(edges[1] > _CLEARLY_BETTER * edges[0])


def _mean_on_outline(contrast: np.ndarray, mask: np.ndarray) -> float:
    on_outline = contrast[(grown(mask.view(np.uint8)) > 0) & (grown((~mask).view(np.uint8)) > 0)]
    return float(on_outline.sum() / max(len(on_outline), 1))
