"""How a camera's residuals move the pixels of what it sees."""

import torch
from torch import Tensor

from camp_ns.geometry.parameterisations import SIZE, Parameterisation, corrected
from core_ns.cameras.projection import project
from core_ns.cameras.table import CameraTable

_NUDGE = 1e-8


def pixel_jacobians(kind: Parameterisation, cameras: CameraTable, pivot_depths: Tensor, points: Tensor) -> Tensor:
    """The Jacobians [N, M, 2, 11] of the pixels of fixed `points` [N, M, 3] in the residuals, or 0 where not finite.

    Differences in float64 are as exact as float32 can hold, and several times as fast as forward-mode autograd.
    """
    rows = torch.arange(len(cameras), device=points.device).repeat(1 + SIZE)
    nudges = _NUDGE * torch.eye(1 + SIZE, SIZE, dtype=torch.float64, device=points.device)
    nudged = corrected(kind, cameras.double()[rows], nudges.repeat_interleave(len(cameras), 0), pivot_depths[rows])
    pixels = project(nudged, points.double()[rows]).unflatten(0, (1 + SIZE, len(cameras)))
    return ((pixels[:SIZE] - pixels[SIZE]).to(points) / _NUDGE).movedim(0, -1).nan_to_num(0.0, 0.0, 0.0)
