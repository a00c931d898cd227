"""How a camera's residuals move the pixels of what it sees."""

import torch
from torch import Tensor

from camp_ns.geometry.parameterisations import SIZE, Parameterisation, corrected
from core_ns.cameras.projection import project


def pixel_jacobians(kind: Parameterisation, table: Tensor, pivot_depths: Tensor, points: Tensor) -> Tensor:
    """How each residual moves the pixels of fixed `points` [N, M, 3]: [N, M, 2, 11]. It is 0 where not finite."""

    def pixels(residuals: Tensor) -> Tensor:
        return project(corrected(kind, table, residuals.expand(len(table), SIZE), pivot_depths), points)

    return torch.func.jacfwd(pixels)(table.new_zeros(SIZE)).nan_to_num(0.0, 0.0, 0.0)
