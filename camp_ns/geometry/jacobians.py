"""How a camera's residuals move the pixels of what it sees."""

import torch
from torch import Tensor

from camp_ns.geometry.parameterisations import SIZE, Parameterisation, corrected
from core_ns.cameras.projection import project
from core_ns.cameras.table import CameraTable


def pixel_jacobians(kind: Parameterisation, cameras: CameraTable, pivot_depths: Tensor, points: Tensor) -> Tensor:
    """The Jacobians [N, M, 2, 11] of the pixels of fixed `points` [N, M, 3] in the residuals, or 0 where not finite."""

    def pixels(residuals: Tensor) -> Tensor:
        return project(corrected(kind, cameras, residuals.expand(len(cameras), SIZE), pivot_depths), points)

    return torch.func.jacfwd(pixels)(points.new_zeros(SIZE)).nan_to_num(0.0, 0.0, 0.0)
