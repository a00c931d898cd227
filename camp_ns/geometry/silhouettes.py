"""What the outlines of cut-outs say about their cameras, before there is a field to ask."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, grid_sample, max_pool2d, normalize

from core_ns.cameras.projection import project
from core_ns.cameras.rays import cast_rays
from core_ns.cameras.rig import some_views
from core_ns.cameras.table import CameraTable

_CELLS = 64
"""Along each side of a silhouette. Errors of a cell or so pass unnoticed."""
_VIEWS, _RAYS, _SAMPLES = 24, 768, 128
_QUORUM = 0.9
"""The share of the views that must show a point as opaque, so that a stray camera does not carve the hull away."""


def silhouette(image: NDArray[np.uint8]) -> Tensor:
    """The mean opacity [64, 64] in each cell of a grid over an RGBA image."""
    stride = max(min(image.shape[:2]) // (4 * _CELLS), 1)
    return adaptive_avg_pool2d(torch.tensor(image[None, ::stride, ::stride, 3]) / 255, _CELLS)[0]


def hull_coverage(cameras: CameraTable, silhouettes: Tensor, box: Tensor) -> float:
    """The share of the `silhouettes` [N, 64, 64] that their visual hull covers, which is 1 with true cameras.

    The hull is looked for around the box with the corners `box` [2, 3].
    """
    views = some_views(len(cameras), _VIEWS)
    cameras, silhouettes = cameras[views], silhouettes[views]
    cells = (silhouettes > 0.5).nonzero()
    if not len(cells):
        return 1.0
    cells = cells[some_views(len(cells), _RAYS)]
    origins, directions = cast_rays(cameras.resized(_CELLS, _CELLS), cells)
    middles = ((box.mean(0) - origins) * directions).sum(1, keepdim=True)
    distances = middles + box.diff(dim=0).norm() * torch.linspace(-0.5, 0.5, _SAMPLES)
    points = origins[:, None] + distances[..., None] * directions[:, None]
    places = project(cameras.resized(2, 2), points.view(1, -1, 3)).view(len(cameras), *distances.shape, 2) - 1
    widened = max_pool2d((silhouettes[:, None] > 0).float(), 3, stride=1, padding=1)
    # Past the edge of a picture, the subject goes on where it touches that edge.
    votes = grid_sample(widened, places.nan_to_num(0.0), "nearest", "border", align_corners=False)
    return float((votes.mean((0, 1)).amax(1) >= _QUORUM).float().mean())


def aiming_turns(cameras: CameraTable, silhouettes: Tensor) -> Tensor:
    """Rotation vectors [N, 3], each in its camera's frame, after which the silhouettes' centroids show one point."""
    cells = torch.cartesian_prod(torch.arange(_CELLS), torch.arange(_CELLS)) + 0.5
    places = _CELLS * normalize(silhouettes.flatten(1), p=1, dim=1) @ cells  # in cells of cells
    pixels = torch.cat([torch.arange(len(cameras))[:, None], places.long()], 1)
    is_shown = silhouettes.amax((1, 2))[:, None] > 0
    centroids = cast_rays(cameras.resized(_CELLS**2, _CELLS**2), pixels)[1] * is_shown
    across = centroids.square().sum(1)[:, None, None] * torch.eye(3) - centroids[:, :, None] * centroids[:, None]
    subject = torch.linalg.pinv(across.sum(0)) @ (across @ cameras.positions[..., None]).sum(0)[:, 0]
    wanted = normalize(subject - cameras.positions, dim=1)
    axes = torch.linalg.cross(centroids, wanted)
    turns = normalize(axes, dim=1) * axes.norm(dim=1, keepdim=True).clamp(max=1).asin()
    return (turns[:, None] @ cameras.rotations)[:, 0]
