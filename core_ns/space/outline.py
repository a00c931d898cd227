"""Tells a subject from its ground and surroundings, among points on the surfaces that photos show.

The subject is the largest thing that the photographer kept in the picture. So a vase on a table that leaves the
photos stands on that table, and a table that they show whole is part of the subject.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig, some_views
from core_ns.space.ground import ground_planes, heights

_REACH = 0.8
"""The subject lies within this share of the cameras' distance from their focus."""
_CELL = 1 / 64
"""Points are joined through cells of this share of that distance, or of two voxels if that is more."""
_CLEARANCES = 1, 2, 4
"""In cells. Rough ground, such as grass, joins all that stands on it up to some height."""
_MOST_CAMERAS, _MOST_TESTED_CELLS, _MOST_PIECES = 64, 2000, 12
_WHOLE, _WHOLE_SHARE = 0.95, 1 / 3
"""A piece is framed if this much of it is in the picture, in this share of the photos."""
_LEAST_SHARE = 0.02
"""Of the points within reach. A smaller piece is no subject."""
_COMPANION_SHARE = 0.15
"""Of the main piece's points. A framed piece of this size belongs with it, as the second shoe of a pair does."""
_LOOSE_SHARE, _LOOSE_MARGIN = 0.001, 0.1
"""A piece of this size belongs to the subject if it hangs in the air within its box and this margin. What holds it
may be too thin for any ray to have ended there."""


@dataclass(frozen=True)
class Outline:
    """A subject, roughly."""

    points: Array
    """[P, 3], on its surface, from `clearance` above the ground."""
    ground: Array | None = None
    """[4]: a unit normal that points up, and an offset."""
    clearance: float = 0.0


def outline_of_cut_out(points: Array, voxel: float) -> Outline:
    """All but the floaters, since the photos show nothing else."""
    pieces = _pieces(points, max(_CELL * float(np.ptp(points, axis=0).max()), 2 * voxel))[0]
    return Outline(points[np.bincount(pieces)[pieces] >= _LOOSE_SHARE * len(points)])


def outline_in_scene(points: Array, rig: Rig, focus: Array, voxel: float) -> Outline | None:
    """None if the photos keep no one thing in the picture. `voxel` is the size of the finest detail."""
    distance = float(np.median(np.linalg.norm(rig.origins - focus, axis=1)))
    points = points[np.linalg.norm(points - focus, axis=1) < _REACH * distance]
    cell, least = max(_CELL * distance, 2 * voxel), max(_LEAST_SHARE * len(points), 1)
    views = some_views(len(rig), _MOST_CAMERAS).numpy()
    rig, found = Rig(rig.poses[views], rig.half_angles[views]), []
    for plane in ground_planes(points, rig.origins, focus, cell / 2):
        for clearance in cell * np.array(_CLEARANCES):
            above = points[heights(points, plane) > clearance]
            if len(chosen := _framed_part(above, rig, cell, least, heights(above, plane) < clearance + cell / 2)):
                found.append(Outline(chosen, plane, clearance))
                break
    # A plain floor may have left no surface, or the subject may hang.
    if not found and len(chosen := _framed_part(points, rig, cell, least)):
        found.append(Outline(chosen))
    return max(found, key=lambda outline: len(outline.points), default=None)


def _framed_part(
    points: Array, rig: Rig, cell: float, least: float, is_grounded: NDArray[np.bool_] | bool = False
) -> Array:
    """The points of the largest framed piece that has at least `least`, and of those that belong with it."""
    if len(points) < least:
        return points[:0]
    pieces, firsts = _pieces(points, cell)
    sizes = np.bincount(pieces)
    large = [piece for piece in np.argsort(-sizes)[:_MOST_PIECES] if sizes[piece] >= _COMPANION_SHARE * least]
    framed = [piece for piece in large if _is_framed(points[firsts[pieces[firsts] == piece]], rig)]
    if not framed or sizes[framed[0]] < least:
        return points[:0]
    is_kept = np.isin(pieces, [piece for piece in framed if sizes[piece] >= _COMPANION_SHARE * sizes[framed[0]]])
    low, high = points[is_kept].min(0), points[is_kept].max(0)
    is_outside = (np.abs(points - (low + high) / 2) > (high - low) / 2 + _LOOSE_MARGIN * (high - low).max()).any(1)
    is_loose = (np.bincount(pieces, is_outside | is_grounded) == 0) & (sizes >= _LOOSE_SHARE * is_kept.sum())
    return points[is_kept | is_loose[pieces]]


def _pieces(points: Array, cell: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each point's connected piece [P], and the index of one point in each cell."""
    cells = ((points - points.min(0)) / cell).astype(np.intp).T
    is_hit = np.zeros(cells.max(1) + 1, bool)
    is_hit[*cells] = True
    firsts = np.unique(np.ravel_multi_index(cells, is_hit.shape), return_index=True)[1]
    return ndimage.label(is_hit, np.ones((3, 3, 3)))[0][*cells].astype(np.intp), firsts


def _is_framed(points: Array, rig: Rig) -> bool:
    points = points[:: len(points) // _MOST_TESTED_CELLS + 1]
    shares = np.array([len(rig.in_view(view, points)) for view in range(len(rig))]) / len(points)
    return bool((shares >= _WHOLE).mean() >= _WHOLE_SHARE)
