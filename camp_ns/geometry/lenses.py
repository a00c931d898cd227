"""Which images share a lens."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from core_ns.cameras.table import CameraTable

Sharing = Literal["same", "each", "all"]

_INTRINSICS = ("focal_lengths", "principal_points", "distortion")


def lens_keys(cameras: CameraTable, sharing: Sharing) -> Tensor:
    """A key [N, K] for each camera, equal where two may share a lens."""
    if sharing == "each":
        return cameras.poses.new_full((len(cameras), 1), torch.nan)  # which equals nothing
    formats = torch.cat([cameras.sizes, cameras.models[:, None]], 1).float()
    if sharing == "all":
        return formats
    return torch.cat([formats, *(getattr(cameras, name) for name in _INTRINSICS)], 1)


def first_users(keys: Tensor) -> Tensor:
    """For each camera, the index [N] of the first camera that has its lens."""
    own = torch.arange(len(keys), device=keys.device)
    if keys.isnan().any():
        return own
    groups = keys.unique(dim=0, return_inverse=True)[1]
    return own.scatter_reduce(0, groups, own, "amin", include_self=False)[groups]


def with_shared_lenses(cameras: CameraTable, lenses: Tensor) -> CameraTable:
    """The cameras, each with the median intrinsics of all that have its number in `lenses` [N]."""
    intrinsics = {name: getattr(cameras, name).clone() for name in _INTRINSICS}
    for lens in (lenses.bincount() > 1).nonzero()[:, 0]:
        for values in intrinsics.values():
            values[lenses == lens] = values[lenses == lens].quantile(0.5, dim=0)
    return replace(cameras, **intrinsics)
