"""Fits alpha and base colour to all views, from coarse to fine."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from core_ns.kernels.buffers import aligned_zeros
from mpi_ns.config import MPIModelConfig
from mpi_ns.field import MPIField, live_colours
from mpi_ns.fitting.photos import Photo
from mpi_ns.fitting.rectify import rectify
from mpi_ns.ops import tiles
from mpi_ns.ops.planes import in_whole_tiles
from mpi_ns.ops.rules import TILE_HEIGHT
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
    """In each update, or more at the full size where some photo would never be drawn."""
    colour_rate: float
    alpha_smoothing: float
    distortion_weight: float
    """Of the distortion loss. It rises with the levels: early on it would fix surfaces at wrong depths."""


LEVELS = (
    Level(16, 0.04, 16, 4, 0.03, 4e-3, 0.0),
    Level(8, 0.08, 8, 4, 0.02, 4e-3, 5e-3),
    Level(4, 0.15, 4, 3, 0.02, 4e-3, 1e-2),
    Level(2, 0.28, 2, 2, 0.02, 3e-3, 2e-2),
    Level(1, 0.45, 1, 2, 0.015, 2e-3, 3e-2),
)
_ALPHA_RATE = 0.3
_COLOUR_SMOOTHING = 3e-4
_NARROWEST_VIEW = 48
"""No level reduces the photos below so many pixels."""
_FEWEST_PLANES = 16
_PLANES_POWER = 0.5
"""Planes are dropped more slowly than pixels, since coarse depth costs more quality than coarse colour."""
_PLANES_PER_COLOUR = 4
_MOMENTUM = 0.5
_MEMORY = 0.95
_EPS = 2e-3
"""Large, so that texels which few rays reach move slowly."""
_FINAL_RATE = 0.1
_ALPHA_KNEE, _COLOUR_KNEE = 0.05, 0.02
_L1 = 0.03
"""As a share of the smoothing. It empties what no view needs, except next to a surface."""
_UPDATES_PER_REFRESH = 16
_BYTES_PER_VALUE = 9


def _colour_groups(planes: int, config: MPIModelConfig) -> int:
    return min(config.colour_groups, -(-planes // _PLANES_PER_COLOUR))


def geometry_bytes(place: Placement, config: MPIModelConfig) -> int:
    """The finest level's planes, with their gradients and squares."""
    return _BYTES_PER_VALUE * place.height * place.width * (place.planes + 3 * _colour_groups(place.planes, config))


class GeometryFit:
    """It keeps nothing that a checkpoint needs: a resumed fit forgets only its running squares."""

    def __init__(self, field: MPIField, photos: list[Photo], config: MPIModelConfig, steps: int) -> None:
        self._field, self._photos, self._config = field, photos, config
        # Rounded so that even a single step is spent at the full size.
        self._starts = [int(steps * sum(level.share for level in LEVELS[:index])) for index in range(len(LEVELS))]
        self._ends = [*self._starts[1:], steps]
        self._level: Level | None = None
        self._rectified: list[tuple[Window, Tensor]] = []
        self._moments: list[tuple[Tensor, Tensor]] = []

    def step(self, step: int) -> Tensor:
        """Returns the mean squared error of the views that it drew."""
        index = next(index for index, end in enumerate(self._ends) if step < end)
        level, done, length = LEVELS[index], step - self._starts[index], self._ends[index] - self._starts[index]
        if level is not self._level:
            self._enter(level, is_first=step == 0)
        views = level.views
        if level is LEVELS[-1]:
            views = max(views, math.ceil(len(self._photos) / (length * level.updates)))
        for update in range(done * level.updates, (done + 1) * level.updates):
            progress = update / (length * level.updates)
            rate = _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2
            error = self._update(level, range(update * views, (update + 1) * views), rate)
        if done + 1 == length:
            self._moments, self._rectified = [], []
            self._refresh_tiles()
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
        self._level, self._updates = level, 0
        phases = np.random.default_rng(level.reduction).random((len(self._photos), 2)).tolist()
        self._rectified = [
            rectify(photo.reduced(place.focal / reduction) if reduction > 1 else photo, field.planes, phase)
            for photo, phase in zip(self._photos, phases, strict=True)
        ]
        self._values = [3 * pixels[3].count_nonzero() for _, pixels in self._rectified]
        self._moments = [
            (aligned_zeros(values.shape, values.device), aligned_zeros(values[:, ::TILE_HEIGHT].shape, values.device))
            for values in self._alpha_and_colours()
        ]
        self._refresh_tiles()

    def _refresh_tiles(self) -> None:
        planes = self._field.planes
        planes.live = tiles.live_tiles(planes.alpha)
        self._live = planes.live, live_colours(planes.live, len(planes.colours))

    def _alpha_and_colours(self) -> tuple[Tensor, Tensor]:
        return self._field.planes.alpha, self._field.planes.colours.flatten(0, 1)

    def _update(self, level: Level, draws: range, rate: float) -> Tensor:
        field, count = self._field, len(self._rectified)
        gradients = self._moments[1][0].view_as(field.planes.colours), self._moments[0][0]
        errors = []
        for draw in draws:
            # Each round takes every view once.
            view = np.random.default_rng([level.reduction, draw // count]).permutation(count)[draw % count]
            window, pixels = self._rectified[view]
            error = add_photo_gradient(field.planes, window, pixels, *gradients, level.distortion_weight)
            errors.append(error / self._values[view].clamp(min=1))

        self._updates += 1
        forgetting = (1 - _MEMORY) / (1 - _MEMORY**self._updates)
        smoothing = self._config.smoothing * len(draws)
        for values, live, (gradient, squares), is_alpha in zip(
            self._alpha_and_colours(), self._live, self._moments, (True, False), strict=True
        ):
            weight = smoothing * (level.alpha_smoothing if is_alpha else _COLOUR_SMOOTHING)
            knee, l1 = (_ALPHA_KNEE, _L1 * weight) if is_alpha else (_COLOUR_KNEE, 0.0)
            tiles.add_smoothing_gradient(values, live, gradient, weight, knee, l1)
            own_rate = rate * (_ALPHA_RATE if is_alpha else level.colour_rate)
            tiles.update(values, live, gradient, squares, tiles.Update(own_rate, _MOMENTUM, forgetting, _EPS, is_alpha))
        if self._updates % _UPDATES_PER_REFRESH == 0:
            self._refresh_tiles()
        return torch.stack(errors).mean()
