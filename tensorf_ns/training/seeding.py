"""Starts a field with haze where features of its training photos meet.

From an even start, photos that overlap little are each painted on a patch of the backdrop, and no surface ever forms.
"""

import math

import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from scipy import ndimage
from torch import Tensor

from core_ns.space.choose_layout import matched_points
from core_ns.space.subject import MIN_POINTS
from tensorf_ns.field.factors import Factors
from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops.space import WHOLE

_RESOLUTION = 64
_BLUR = 2.0
"""In voxels of that grid. It bridges shadows and other plain patches, which have no points."""
_FULL_POINTS = 2.0
"""The haze is thickest near so many voxels with a point. A lone point may be an outlier."""
_FEATURE = 6.0
"""That of the thickest haze. A ray passes a voxel or two of it, so the photos can still move or clear it."""
_STEPS, _RATE = 60, 0.08


def seed_density(field: TensoRFField, outputs: DataparserOutputs) -> None:
    """For a field that has just started. The capture's own points will not do: held-out photos helped to find them."""
    if len(points := torch.from_numpy(matched_points(outputs))) < MIN_POINTS:
        return
    density, size = field.density, field.size
    coarse = field.space.grid_size(_RESOLUTION)
    density.randomize(coarse)
    _fit(density, _haze(field.space.to_unit(points.float()), coarse).to(density.values.device))
    density.resample(size, *WHOLE)


def _haze(points: Tensor, size: tuple[int, ...]) -> Tensor:
    """The density features [z, y, x] around points [P, 3] of the unit cube."""
    x, y, z = (points.clamp(0, 1) * (torch.tensor(size) - 1)).round().long().unbind(1)
    has_point = torch.zeros(size[::-1])
    has_point[z, y, x] = 1
    nearby = torch.from_numpy(ndimage.gaussian_filter(has_point.numpy(), _BLUR)) * (2 * math.pi * _BLUR**2) ** 1.5
    return _FEATURE * (nearby / _FULL_POINTS).clamp(max=1)


@torch.enable_grad()
def _fit(density: Factors, features: Tensor) -> None:
    adam = torch.optim.Adam([density.values], _RATE)
    for _ in range(_STEPS):
        (density.dense_sums(slice(None)) - features).square().sum().backward()
        adam.step()
        adam.zero_grad()
