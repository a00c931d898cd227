"""Fits a frustum around all that forward-facing cameras see."""

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

from core_ns.capture.poses import Array, clean_pose
from core_ns.capture.rig import Rig, rays_through
from core_ns.layout import SceneLayout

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
        mean_pose = clean_pose(_mean_pose(rig))
    except ValueError:
        return None
    to_mean = mean_pose[:, :3].T * [[1], [1], [-1]]
    origins = (rig.origins - mean_pose[:, 3]) @ to_mean.T
    rays = _border_rays(cameras)
    directions, own_cosines = rays @ to_mean.T, np.einsum("nki,ni->nk", rays, rig.axes)
    if min(directions[..., 2].min(), own_cosines.min()) < MIN_RAY_COSINE:
        return None
    nearest = origins[:, None] + directions * (NEAR_MARGIN * nearest_depths[:, None] / own_cosines)[..., None]
    if nearest[..., 2].min() <= 0:
        return None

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
        torch.from_numpy(np.column_stack([linear, -linear @ mean_pose[:, 3]])).float(),
        torch.from_numpy(np.append(tangents, baseline / near_depth / 2)).float(),
        near=float(0.5 * min(near_depth, nearest_depths.min())),
    )


def suits_forward_layout(rig: Rig, layout: SceneLayout) -> bool:
    """Whether the cameras look one way from one side of the scene, so that `layout` serves them well."""
    turns = np.arccos(np.clip(-rig.axes @ _mean_pose(rig)[:, 2], -1, 1))
    widening = layout.extent[:2].numpy() / np.median(np.tan(rig.half_angles), axis=0)
    to_depth = layout.to_canonical[2].double().numpy()
    stands_before_scene = (rig.origins @ to_depth[:3] + to_depth[3]).max() < 1
    return bool(turns.max() < MAX_TURN and widening.max() < MAX_WIDENING and stands_before_scene)


def _mean_pose(rig: Rig) -> Array:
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
