"""Which images share a lens."""

from typing import Literal

import torch
from torch import Tensor

from core_ns.cameras.ray_kernels import DISTORTION, LENS, TYPE

Sharing = Literal["same", "each", "all"]


def lens_keys(table: Tensor, sizes: Tensor, sharing: Sharing) -> Tensor:
    """A row [N, K] for each camera, equal where two may share a lens. `sizes` [N, 2] is width and height."""
    if sharing == "each":
        return torch.full_like(table[:, :1], torch.nan)  # which equals nothing
    kinds = torch.cat([sizes, table[:, TYPE:]], 1)
    if sharing == "all":
        return kinds
    return torch.cat([kinds, table[:, LENS:DISTORTION] / sizes.repeat(1, 2), table[:, DISTORTION:TYPE]], 1)


def first_users(keys: Tensor) -> Tensor:
    """For each camera, the first camera [N] that has its lens."""
    own = torch.arange(len(keys), device=keys.device)
    if keys.isnan().any():
        return own
    groups = keys.unique(dim=0, return_inverse=True)[1]
    return own.scatter_reduce(0, groups, own, "amin", include_self=False)[groups]


def with_shared_lenses(table: Tensor, lenses: Tensor) -> Tensor:
    """The table with each lens's median intrinsics given to all the cameras that share it."""
    table = table.clone()
    for lens in (lenses.bincount() > 1).nonzero()[:, 0]:
        table[lenses == lens, LENS:TYPE] = table[lenses == lens, LENS:TYPE].quantile(0.5, dim=0)
    return table
