"""Points that stand for what each camera sees, before there is a scene to ask."""

import torch
from torch import Tensor

from camp_ns.geometry.parameterisations import split_poses
from core_ns.cameras.ray_kernels import EQUIRECTANGULAR, TYPE
from core_ns.cameras.rays import PixelRays

POINTS = 256
_NEAREST_PIVOT = 0.5
"""In half-sizes of the scene box. Cameras inside a room stand at its centre, and look at its walls."""
_DEPTH_RATIOS = {True: 1.2, False: 2.0}
"""How many times nearer and farther than the pivot the points lie, for cut-outs and for photos."""


def pivot_depths(table: Tensor, box: Tensor) -> Tensor:
    """The depth [N] of each camera's subject, from the corners [2, 3] of the box that holds it."""
    positions = split_poses(table)[1]
    return (positions - box.mean(0)).norm(dim=1).clamp(min=_NEAREST_PIVOT * float(box.diff(dim=0).max()) / 2)


def frustum_points(rays: PixelRays, table: Tensor, depths: Tensor, is_cut_out: bool) -> tuple[Tensor, Tensor]:
    """Points [N, M, 3] spread over each image and, evenly in the logarithm, around `depths`; and their pixels."""
    shares = torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(POINTS).to(table)
    sizes = torch.cat([rays.cameras.height, rays.cameras.width], 1)
    # A panorama's poles stretch sideways without bound, and would outweigh all the rest.
    spans = torch.where(table[:, None, TYPE:] == EQUIRECTANGULAR, table.new_tensor([2 / 3, 1]), 1.0)
    places = ((0.5 + spans * (shares[:, :2] - 0.5)) * sizes[:, None]).long()
    owners = torch.arange(len(table), device=table.device).view(-1, 1, 1).expand(-1, POINTS, 1)
    bundle = rays(torch.cat([owners, places], 2).flatten(0, 1), table)
    distances = depths[:, None] * _DEPTH_RATIOS[is_cut_out] ** (2 * shares[:, 2] - 1)
    points = bundle.origins + distances.view(-1, 1) * bundle.directions
    return points.view(-1, POINTS, 3), places.flip(2) + 0.5
