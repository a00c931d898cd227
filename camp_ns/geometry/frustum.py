"""Points that stand for what each camera sees, before there is a scene to ask."""

import torch
from torch import Tensor

from core_ns.cameras.rays import cast_rays
from core_ns.cameras.table import EQUIRECTANGULAR, CameraTable

POINTS = 256
_NEAREST_PIVOT = 0.5
"""In half-sizes of the scene box. Cameras inside a room stand at its centre, and look at its walls."""
_DEPTH_RATIOS = {True: 1.2, False: 2.0}
"""How many times nearer and farther than the pivot the points lie, for cut-outs and for photos."""


def pivot_depths(cameras: CameraTable, box: Tensor) -> Tensor:
    """The depth [N] of each camera's subject, from the corners [2, 3] of the box that holds it."""
    box = box.to(cameras.poses)
    return (cameras.positions - box.mean(0)).norm(dim=1).clamp(min=_NEAREST_PIVOT * float(box.diff(dim=0).max()) / 2)


def frustum_points(cameras: CameraTable, depths: Tensor, is_cut_out: bool) -> tuple[Tensor, Tensor]:
    """Points [N, M, 3] spread over each image and log-uniformly around `depths` [N], and their pixels [N, M, 2]."""
    shares = torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(POINTS).to(depths)
    # A panorama's poles stretch sideways without bound, and would outweigh all the rest.
    spans = torch.where(cameras.models[:, None, None] == EQUIRECTANGULAR, depths.new_tensor([2 / 3, 1]), 1.0)
    places = ((0.5 + spans * (shares[:, :2] - 0.5)) * cameras.sizes.flip(1)[:, None]).long()
    owners = torch.arange(len(cameras), device=depths.device).view(-1, 1, 1).expand(-1, POINTS, 1)
    origins, directions = cast_rays(cameras, torch.cat([owners, places], 2).flatten(0, 1))
    distances = depths[:, None] * _DEPTH_RATIOS[is_cut_out] ** (2 * shares[:, 2] - 1)
    return (origins + distances.view(-1, 1) * directions).view(-1, POINTS, 3), places.flip(2) + 0.5
