"""What the outlines of cut-outs say about their cameras, before there is a field to ask."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from camp_ns.geometry.parameterisations import cross_matrices
from core_ns.cameras.rays import cast_rays, to_cameras
from core_ns.cameras.rig import some_views
from core_ns.cameras.table import CameraTable
from core_ns.space.silhouettes import Silhouettes, find_hull

_CELLS = 64
"""Along each side of a silhouette. Errors of a cell or so pass unnoticed."""
_VIEWS = 24


def silhouette(image: NDArray[np.uint8]) -> Tensor:
    """The mean opacity [64, 64] in each cell of a grid over an RGBA image."""
    stride = max(min(image.shape[:2]) // (4 * _CELLS), 1)
    return adaptive_avg_pool2d(torch.tensor(image[None, ::stride, ::stride, 3]) / 255, _CELLS)[0]


def hull_coverage(cameras: CameraTable, silhouettes: Tensor) -> float:
    """The share of the `silhouettes` [N, 64, 64] that their visual hull covers, which is 1 with true cameras."""
    views = some_views(len(cameras), _VIEWS)
    alphas = silhouettes[views].numpy()
    hull = find_hull(Silhouettes(to_cameras(cameras[views]), empty=list(alphas == 0), filled=list(alphas > 0.5)))
    return 1.0 if hull is None else hull.explained


def aimed_poses(cameras: CameraTable, silhouettes: Tensor) -> Tensor:
    """The poses [N, 3, 4] of the cameras, each turned on the spot so that the silhouettes' centroids show one point."""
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
    return torch.cat([torch.linalg.matrix_exp(cross_matrices(turns)) @ cameras.rotations, cameras.poses[..., 3:]], 2)
