"""Closes an object: what no camera saw inside it is filled, and its unseen underside is spanned.

Lengths are in cubes of a grid [X, Y, Z] whose z points up.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool3d, grid_sample, interpolate

from core_ns.export.texturing import Seen
from tensorf_ns.export.surface import Grid

_SPREADS_PER_SIDE, _LEAST_SPREAD = 96, 2
"""Seen air spreads by this share of the grid, to close the gaps between rays. It does not pass through matter."""
_SPREADS_PER_RAY = 6
"""The last stretch of a ray that is marked as air. Farther out, the winding number says so too."""
_THICKENING = 0.5
"""In units of the density feature. A ray that grazes a surface gathers its haze, so outlines lie outside the level."""
_STEEPEST = 6.0
"""Values are cut off here, or the depth of empty space would pull the surface toward the matter."""
_COARSE_SIDE = 64
_STEEPNESS = 20.0
"""Makes a winding number's distance from one half comparable to a density feature's from its level."""
_SMALLEST_PIECE = 0.003
"""As a share of the seen surface. A loose piece with less is a floater."""


def close(grid: Grid, hits: Tensor, directions: Tensor) -> tuple[Grid, Seen]:
    """A grid whose surface is closed and has no cavities or floaters, with a flat floor at z = 0.5.

    `hits` [R, 3] are where the cameras' rays end, along unit `directions` [R, 3]. Both are in the model's frame.
    """
    values = (grid.values + _THICKENING).clamp_(-_STEEPEST, _STEEPEST)
    is_matter, spread = values > 0, max(round(max(values.shape) / _SPREADS_PER_SIDE), _LEAST_SPREAD)
    is_air = _seen_air(is_matter, grid.places(hits), directions.cpu() @ grid.axes, spread)
    unseen = _winding_numbers(is_air, is_matter).sub_(0.5).mul_(_STEEPNESS)
    is_near = _grown(is_air, max(spread - 1, _LEAST_SPREAD))
    values = torch.where(is_air | (is_matter & is_near), values, unseen)
    for axis in range(3):
        for end in (0, -1):
            values.select(axis, end).fill_(-1)
    values[:, :, 1] = torch.where(values[:, :, 1] > 0, 1, values[:, :, 1])
    _drop_floaters_and_cavities(values.numpy(), (is_matter & _grown(is_air, 1)).numpy())
    is_near[:, :, :2] = is_air[:, :, :2]  # the floor is unseen, however thin the object on it
    nearness = avg_pool3d(is_near[None, None].float(), 2, ceil_mode=True)

    def seen(points: Tensor) -> Tensor:
        places = ((grid.places(points) + 0.5) / torch.tensor(nearness.shape[2:]) - 1).flip(1)
        found = grid_sample(nearness, places[None, None, None], padding_mode="border", align_corners=False)
        return (3 * found.flatten()).clamp(max=1).to(points.device)

    return replace(grid, values=values), seen


def on_floor(grid: Grid, vertices: Tensor) -> Tensor:
    """The vertices of a closed grid's surface, with those that simplifying pushed below its floor put back."""
    places = grid.places(vertices)
    places[:, 2].clamp_(min=0.5)
    return grid.points(places)


def _drop_floaters_and_cavities(values: np.ndarray, is_seen: np.ndarray) -> None:
    pieces, count = ndimage.label(values > 0)
    areas = np.bincount(pieces[is_seen], minlength=count + 1)
    is_floater = areas <= _SMALLEST_PIECE * areas.sum()
    is_floater[0] = False
    values[is_floater[pieces]] = -1
    ndimage.label(values <= 0, output=pieces)
    values[(pieces != pieces[0, 0, 0]) & (pieces > 0)] = 1
    values[values == 0] = -1e-3  # marching cubes would give faces with no area


def _grown(mask: Tensor, steps: int, within: Tensor | None = None) -> Tensor:
    for _ in range(steps):
        before, mask = mask, mask.clone()
        for axis, side in enumerate(mask.shape):
            mask.narrow(axis, 1, side - 1).bitwise_or_(before.narrow(axis, 0, side - 1))
            mask.narrow(axis, 0, side - 1).bitwise_or_(before.narrow(axis, 1, side - 1))
        if within is not None:
            mask &= within
    return mask


def _seen_air(is_matter: Tensor, ends: Tensor, directions: Tensor, spread: int) -> Tensor:
    is_crossed, last = torch.zeros_like(is_matter), torch.tensor(is_matter.shape) - 1
    for back in range(1, _SPREADS_PER_RAY * spread):
        is_crossed[(ends - back * directions).round().long().clamp(min=0).minimum(last).unbind(1)] = True
    return _grown(is_crossed & ~is_matter, spread, ~is_matter)


def _winding_numbers(is_air: Tensor, is_matter: Tensor) -> Tensor:
    """The generalised winding number of the seen surface: 1 inside it, 0 outside, and one half across its openings.

    It solves a Poisson equation on a coarse grid. The surface is mirrored in its floor, so an opening there is closed
    by a column that reaches the floor.
    """
    shape = is_air.shape
    stride = math.ceil(max(shape) / _COARSE_SIDE)
    coarse = [math.ceil(side / stride) for side in shape]
    inward = torch.zeros(3, *coarse)
    for axis, side in enumerate(shape):
        for sign, (first, second) in ((1, (is_air, is_matter)), (-1, (is_matter, is_air))):
            places = (first.narrow(axis, 0, side - 1) & second.narrow(axis, 1, side - 1)).nonzero() // stride
            inward[axis].index_put_(places.unbind(1), torch.tensor(sign / stride**2), accumulate=True)
    inward = torch.cat([inward.flip(3) * torch.tensor([1, 1, -1]).view(3, 1, 1, 1), inward], 3)
    padded = [2 * side for side in inward.shape[1:]]
    rates = torch.meshgrid(*map(torch.fft.fftfreq, padded[:2]), torch.fft.rfftfreq(padded[2]), indexing="ij")
    angles = 2 * math.pi * torch.stack(rates)
    spectrum = (angles.sin() * torch.fft.rfftn(inward, padded, (1, 2, 3))).sum(0) * -1j
    numbers = torch.fft.irfftn(spectrum / (2 - 2 * angles.cos()).sum(0).clamp(min=1e-9), padded)
    numbers = numbers - numbers[tuple(3 * side // 4 for side in padded)]
    numbers = numbers[: coarse[0], : coarse[1], coarse[2] : 2 * coarse[2]]
    return interpolate(numbers[None, None], scale_factor=stride, mode="trilinear")[
        0, 0, : shape[0], : shape[1], : shape[2]
    ]
