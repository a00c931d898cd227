"""Measures how far matched features lie from where the cameras say they can be."""

import numpy as np
import torch

from core_ns.cameras.lens import make_cameras
from core_ns.cameras.poses import Array
from core_ns.cameras.rig import rays_through
from core_ns.capture.checks.matching import Matches, Pair
from core_ns.capture.images import read_orientation
from core_ns.capture.views import View

# Errors are shares of the picture's long side.
NOISE = 0.0008
"""What exact cameras give, with features found at a small size."""
EXACT = 0.005
"""Only the true cameras bring most matches this near."""
TIGHT = 0.008
GROSS = 0.05
"""Nothing can be learnt from cameras that are this far out, unless they are refined."""
MIN_PARALLAX = np.radians(2)
TRUE_SHARE = 0.3
"""Cameras pass if this share of a pair's matches fits. The others may be repeats of a pattern, or things that move."""


def poses_of(views: list[View]) -> Array:
    """[N, 3, 4]"""
    return np.stack([view.pose for view in views])


class MatchedRays:
    """The matches of some pairs of `views`, as rays in each camera's own frame."""

    def __init__(self, views: list[View], matches: dict[Pair, Matches]) -> None:
        self._pairs = np.array(list(matches))
        used, rows = np.unique(self._pairs, return_inverse=True)
        rows = rows.reshape(-1, 2)
        places = np.stack([each.places for each in matches.values()])
        for row, view in enumerate(views[index] for index in used):
            if view.picture == "displayed":
                places[rows == row] = _displayed(places[rows == row], read_orientation(view.image))
        lenses = [views[index].lens for index in used]
        sizes = np.array([lens.size for lens in lenses])[rows, None]
        cameras = make_cameras(np.tile(np.eye(4)[:3], (len(used), 1, 1)), lenses)
        indices = torch.from_numpy(rows)[:, :, None, None].expand(*places.shape[:3], 1).contiguous()
        rays = rays_through(cameras, indices, torch.from_numpy(places * sizes).float().flip(-1))
        self._directions = rays.directions.double().numpy()
        self._picture_angles = (rays.pixel_area[..., 0].sqrt().numpy() * sizes.max(axis=-1)).mean(axis=1)

    def errors(self, poses: Array, share: float = TRUE_SHARE) -> Array:
        """[P]: with `poses` [N, 3, 4], how near to their epipolar segments a `share` of each pair's matches lie.

        A segment runs from where the ray's far end appears to where its camera does. Unlike the whole line, it
        leaves out points behind the cameras.
        """
        first, second = poses[self._pairs.T]
        far = self._directions[:, 0] @ first[:, :, :3].swapaxes(1, 2)
        seen = self._directions[:, 1] @ second[:, :, :3].swapaxes(1, 2)
        near = _unit(first[:, None, :, 3] - second[:, None, :, 3])
        far_near, far_seen, near_seen = _dot(far, near), _dot(far, seen), _dot(near, seen)
        is_beside = (near_seen > far_near * far_seen) & (far_seen > far_near * near_seen)
        to_line = np.abs(_dot(seen, _unit(np.cross(far, near))))
        to_end = np.minimum(np.linalg.norm(seen - far, axis=-1), np.linalg.norm(seen - near, axis=-1))
        errors = np.nan_to_num(np.where(is_beside, to_line, to_end) / self._picture_angles.clip(1e-9), nan=1.0)
        return np.sort(errors, axis=1)[:, int(share * errors.shape[1])].clip(NOISE)

    def triangulate(self, poses: Array) -> tuple[Array, Array]:
        """The points [M, 3] of the matches that have parallax, and their distances [M] from the first camera."""
        first, second = poses[self._pairs.T]
        a = self._directions[:, 0] @ first[:, :, :3].swapaxes(1, 2)
        b = self._directions[:, 1] @ second[:, :, :3].swapaxes(1, 2)
        baseline, cosine = second[:, None, :, 3] - first[:, None, :, 3], _dot(a, b)
        distances = (_dot(a, baseline) - cosine * _dot(b, baseline)) / (1 - cosine**2).clip(1e-12)
        is_known = (cosine < np.cos(MIN_PARALLAX)) & (distances > 0)
        return (first[:, None, :, 3] + distances[..., None] * a)[is_known], distances[is_known]


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...i,...i->...", a, b)


def _unit(vectors: Array) -> Array:
    return vectors / np.sqrt(_dot(vectors, vectors)).clip(1e-300)[..., None]


def _displayed(places: Array, orientation: int) -> Array:
    """Fractions [..., 2] of the stored picture, as those of the displayed one."""
    is_flipped = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
    places = places[..., ::-1] if orientation > 4 else places
    return np.where(is_flipped, 1 - places, places)
