"""Fits a frustum around all that forward-facing cameras see."""

from typing import NamedTuple

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

from core_ns.cameras.poses import Array, clean_pose
from core_ns.cameras.rig import Rig, rays_through
from core_ns.space.layout import SceneLayout

NEAR_MARGIN = 0.85
"""Bounds come from sparse points, which miss the very nearest surfaces."""
SIDE_MARGIN = 1.05
"""Room for new views a little outside the training views."""
MIN_RAY_COSINE = 0.1
MAX_TURN = np.radians(35)
MAX_WIDENING = 3.5
"""Beyond this many single views across, a frustum spends most of its cells on space that no camera sees."""


def fit_forward_layout(cameras: Cameras, nearest_depths: Array, scale: float) -> SceneLayout | None:
    """The frustum beyond each camera's `nearest_depths` [N], or None if no frustum holds that."""
    rig = Rig.from_cameras(cameras)
    try:
        middle = clean_pose(mean_pose(rig))
    except ValueError:
        return None
    if (outline := outline_of_views(cameras, nearest_depths, middle)) is None:
        return None
    to_mean, origins, directions, nearest = outline
    # Along a ray x / depth is monotonic, so its nearest point and its direction bound it.
    ends = np.concatenate([nearest, directions]).reshape(-1, 3)
    tangents = scale * SIDE_MARGIN * np.abs(ends[:, :2] / ends[:, 2:]).max(axis=0)
    near_depth = nearest[..., 2].min() / scale
    headings = np.radians(np.arange(0, 180, 5))
    baseline = np.ptp(origins[:, :2] @ np.stack([np.cos(headings), np.sin(headings)]), axis=0).max()
    # Moving along the axis gives parallax too, at the frame's edge.
    baseline = max(baseline, np.ptp(origins[:, 2]) * rig.half_tangents.max())
    linear = to_mean / (near_depth * np.append(tangents, 1)[:, None])
    return SceneLayout(
        "forward",
        torch.from_numpy(np.column_stack([linear, -linear @ middle[:, 3]])).float(),
        torch.from_numpy(np.append(tangents, baseline / near_depth / 2)).float(),
        near=float(0.5 * min(near_depth, nearest_depths.min())),
    )


class Outline(NamedTuple):
    """What cameras see, in one camera's frame: x right, y up, and depth."""

    to_own: Array
    """[3, 3], from the world's axes."""
    origins: Array
    """[N, 3]"""
    directions: Array
    """[N, 8, 3]: the rays around each picture's border."""
    nearest: Array
    """[N, 8, 3]: where the content may start along them."""


def outline_of_views(cameras: Cameras, nearest_depths: Array, pose: Array) -> Outline | None:
    """All that the cameras see beyond their `nearest_depths` [N], from `pose`; or None if some is not ahead of it."""
    rig, to_own, rays = Rig.from_cameras(cameras), pose[:, :3].T * [[1], [1], [-1]], _border_rays(cameras)
    origins = (rig.origins - pose[:, 3]) @ to_own.T
    directions, own_cosines = rays @ to_own.T, np.einsum("nki,ni->nk", rays, rig.axes)
    if min(directions[..., 2].min(), own_cosines.min()) < MIN_RAY_COSINE:
        return None
    nearest = origins[:, None] + directions * (NEAR_MARGIN * nearest_depths[:, None] / own_cosines)[..., None]
    return Outline(to_own, origins, directions, nearest) if nearest[..., 2].min() > 0 else None


def turns_from(rig: Rig, pose: Array) -> Array:
    """[N]: the angle between each camera's axis and that of `pose`."""
    return np.arccos(np.clip(-rig.axes @ pose[:, 2], -1, 1))


def suits_forward_layout(rig: Rig, layout: SceneLayout) -> bool:
    """Whether the cameras look one way from one side of the scene, so that `layout` serves them well."""
    turns = turns_from(rig, mean_pose(rig))
    widening = layout.extent[:2].numpy() / np.median(np.tan(rig.half_angles), axis=0)
    to_depth = layout.to_canonical[2].double().numpy()
    stands_before_scene = (rig.origins @ to_depth[:3] + to_depth[3]).max() < 1
    return bool(turns.max() < MAX_TURN and widening.max() < MAX_WIDENING and stands_before_scene)


def mean_pose(rig: Rig) -> Array:
    """[3, 4]. Its axes are zero where the cameras' own cancel."""
    _, up, backward, origin = rig.poses.mean(axis=0).T
    right = np.cross(up, backward)
    axes = np.column_stack([right, np.cross(backward, right), backward])
    return np.column_stack([axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-30), origin])


def _border_rays(cameras: Cameras) -> Array:
    """[N, 8, 3]: world directions through each image's corners and the middles of its edges."""
    fractions = torch.tensor([[0, 0], [0, 0.5], [0, 1], [0.5, 0], [0.5, 1], [1, 0], [1, 0.5], [1, 1]])
    coords = fractions * torch.cat([cameras.height, cameras.width], dim=-1)[:, None]
    indices = torch.arange(len(cameras))[:, None, None].expand(-1, len(fractions), 1)
    return rays_through(cameras, indices, coords).directions.double().numpy()
