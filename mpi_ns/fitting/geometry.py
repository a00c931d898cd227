"""Fits alpha and base colour to all views, from coarse to fine."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpi_ns.config import MPIModelConfig
from mpi_ns.field import MPIField
from mpi_ns.fitting.photos import Photo
from mpi_ns.fitting.rectify import rectify
from mpi_ns.ops import tiles
from mpi_ns.ops.gradients import Gradient, sparse_gradient
from mpi_ns.ops.planes import in_whole_tiles
from mpi_ns.ops.rules import TILE_WIDTH
from mpi_ns.ops.spans import Window, add_photo_gradient
from mpi_ns.placement.planes import Placement


@dataclass(frozen=True)
class Level:
    reduction: int
    share: float
    """Of the steps."""
    updates: int
    """In each step, so that all steps take about as long."""
    views: int
    """In each update, or more at the full size for a capture with many photos."""
    colour_rate: float
    alpha_smoothing: float
    distortion_weight: float
    """Of the distortion loss. It rises with the levels: early on it would fix surfaces at wrong depths."""


LEVELS = (
    Level(16, 0.04, 16, 4, 0.03, 4e-3, 0.0),
    Level(8, 0.08, 8, 4, 0.02, 4e-3, 3.5e-3),
    Level(4, 0.15, 4, 3, 0.02, 4e-3, 7e-3),
    Level(2, 0.28, 2, 2, 0.02, 3e-3, 1.4e-2),
    Level(1, 0.45, 1, 2, 0.015, 2e-3, 2.1e-2),
)
_ALPHA_RATE = 0.3
_COLOUR_SMOOTHING = 6e-4
_FEW_VIEWS = 16
"""The smoothing stands in for missing views, so it weakens with the root of their number beyond this."""
_MOST_VIEWS = 4
"""An update at the full size draws a view for every `_FEW_VIEWS` photos up to this, or enough to reach them all."""
_NARROWEST_VIEW = 48
"""No level reduces the photos below so many pixels."""
_FEWEST_PLANES = 16
_PLANES_POWER = 0.5
"""Planes are dropped more slowly than pixels, since coarse depth costs more quality than coarse colour."""
_PLANES_PER_COLOUR = 3
_MOMENTUM = 0.5
_MEMORY = 0.95
_EPS = 2e-3
"""Large, so that texels which few rays reach move slowly."""
_FINAL_RATE = 0.1
_ALPHA_KNEE, _COLOUR_KNEE = 0.05, 0.02
_L1 = 0.03
"""As a share of the smoothing. It empties what no view needs, except next to a surface."""
_UPDATES_PER_REFRESH = 16
_GRADIENT_SHARE = 0.6
"""The gradients' memory as a share of the planes', at a generous guess of the tiles in use."""


def _colour_groups(planes: int, config: MPIModelConfig) -> int:
    return min(config.colour_groups, -(-planes // _PLANES_PER_COLOUR))


def geometry_bytes(place: Placement, config: MPIModelConfig) -> tuple[float, float]:
    """Of the finest level's planes, and about those of their gradients."""
    planes = 4 * place.height * place.width * (place.planes + 3 * _colour_groups(place.planes, config))
    return planes, _GRADIENT_SHARE * planes


class _Moments(NamedTuple):
    """What the updates of alpha or of the colours keep for the tiles in use."""

    gradient: Gradient
    squares: Tensor


class GeometryFit:
    """It keeps nothing that a checkpoint needs: a resumed fit forgets only its running squares."""

    def __init__(self, field: MPIField, photos: list[Photo], config: MPIModelConfig, steps: int) -> None:
        self._field, self._photos, self._config = field, photos, config
        # Rounded so that even a single step is spent at the full size.
        self._starts = [int(steps * sum(level.share for level in LEVELS[:index])) for index in range(len(LEVELS))]
        self._ends = [*self._starts[1:], steps]
        self._level: Level | None = None
        self._rectified: list[tuple[Window, Tensor]] = []
        self._moments: list[_Moments] = []

    def step(self, step: int) -> Tensor:
        """Returns the mean squared error of the views that it drew."""
        index = next(index for index, end in enumerate(self._ends) if step < end)
        level, done, length = LEVELS[index], step - self._starts[index], self._ends[index] - self._starts[index]
        if level is not self._level:
            self._enter(level, is_first=step == 0)
        views = level.views
        if level is LEVELS[-1]:
            count = len(self._photos)
            views = max(views, min(count // _FEW_VIEWS, _MOST_VIEWS), math.ceil(count / (length * level.updates)))
        for update in range(done * level.updates, (done + 1) * level.updates):
            progress = update / (length * level.updates)
            rate = _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2
            error = self._update(level, range(update * views, (update + 1) * views), rate)
            if self._updates % _UPDATES_PER_REFRESH == 0:
                self._refresh_tiles()
        if done + 1 == length:
            self._moments, self._rectified = [], []
            self._field.freeze()
        return error

    def _enter(self, level: Level, is_first: bool) -> None:
        field, place = self._field, self._field.placement
        widest = max(max(photo.pixels.shape[:2]) for photo in self._photos)
        reduction = max(min(level.reduction, widest / _NARROWEST_VIEW), 1)
        planes = min(max(round(place.planes / reduction**_PLANES_POWER), _FEWEST_PLANES), place.planes)
        rows, columns = in_whole_tiles(place.height / reduction, place.width / reduction)
        shape, groups = (planes, rows, columns), _colour_groups(planes, self._config)
        if is_first:
            field.fill_evenly(shape, groups)
        elif shape != field.planes.alpha.shape:
            field.resize(shape, groups)
        field.thaw()
        self._level, self._updates = level, 0
        phases = np.random.default_rng(level.reduction).random((len(self._photos), 2)).tolist()
        self._rectified = [
            rectify(
                photo.reduced(place.focal / reduction) if reduction > 1 else photo,
                field.planes,
                place.resampling,
                phase,
            )
            for photo, phase in zip(self._photos, phases, strict=True)
        ]
        self._values = [3 * pixels[3].count_nonzero() for _, pixels in self._rectified]
        self._refresh_tiles()

    def _refresh_tiles(self) -> None:
        """Makes room for the tiles that are now in use. They keep their squares, and lose their momentum."""
        planes = self._field.planes
        planes.live = tiles.live_tiles(planes.alpha)
        earlier = [(gradient.tiles, squares) for gradient, squares in self._moments]
        self._moments = []  # so that two sets of gradients are never held at once
        for live, channels in ((planes.live, 1), (tiles.live_in_groups(planes.live, len(planes.colours)), 3)):
            gradient = sparse_gradient(live, channels)
            if earlier:
                known, squares = earlier.pop(0)
                places = torch.searchsorted(known, gradient.tiles).clamp_(max=len(known) - 1)
                squares = squares[places].mul_((known[places] == gradient.tiles).view(-1, 1, 1))
            else:
                squares = gradient.values.new_zeros(len(gradient.tiles), channels, TILE_WIDTH)
            self._moments.append(_Moments(gradient, squares))

    def _update(self, level: Level, draws: range, rate: float) -> Tensor:
        field, count = self._field, len(self._rectified)
        gradients = self._moments[1].gradient, self._moments[0].gradient
        errors = []
        for draw in draws:
            # Each round takes every view once.
            view = np.random.default_rng([level.reduction, draw // count]).permutation(count)[draw % count]
            window, pixels = self._rectified[view]
            error = add_photo_gradient(field.planes, window, pixels, *gradients, level.distortion_weight)
            errors.append(error / self._values[view].clamp(min=1))

        self._updates += 1
        forgetting = (1 - _MEMORY) / (1 - _MEMORY**self._updates)
        smoothing = self._config.smoothing * len(draws) * math.sqrt(min(_FEW_VIEWS / count, 1))
        weight = smoothing * level.alpha_smoothing
        tiles.smooth_and_update(
            field.planes.alpha[:, None],
            *self._moments[0],
            tiles.Smoothing(weight, _ALPHA_KNEE, _L1 * weight),
            tiles.Update(rate * _ALPHA_RATE, _MOMENTUM, forgetting, _EPS, is_alpha=True),
        )
        tiles.smooth_and_update(
            field.planes.colours,
            *self._moments[1],
            tiles.Smoothing(smoothing * _COLOUR_SMOOTHING, _COLOUR_KNEE, 0.0),
            tiles.Update(rate * level.colour_rate, _MOMENTUM, forgetting, _EPS, is_alpha=False),
        )
        return torch.stack(errors).mean()
