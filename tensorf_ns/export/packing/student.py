"""A copy of the field that takes on the coded factors, and makes up for their errors with those that are still free."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from core_ns.kernels.buffers import aligned_zeros
from core_ns.runs.scene import Scene
from core_ns.training.sparse_adam import sparse_adam
from tensorf_ns.export.packing.images import WhitenedPlane
from tensorf_ns.export.packing.rays import SceneRays
from tensorf_ns.rendering.samplers import FusedSampler

PlaneKey = tuple[int, int]
"""The grid, 0 for density and 1 for appearance, and which of its planes."""

RAYS_PER_STEP = 4096
_STEPS_PER_ROUND = 16
"""Gradients with random signs are summed over so many steps before they are squared, which takes a pass of its own."""
_LINE_RATE, _HEAD_RATE = 0.025, 0.005
"""Adam's rates, as shares of the typical error that the coding left in a plane."""
_PLANE_RATE = 0.018
"""As a share of the quantiser's step. Such a move is along what the pictures depend on, so it counts for much more."""
_STEPS_PER_PLANE_STEP = 4
"""Each takes three passes over the planes."""
_WARM_UP_STEPS = 5
_BETA_2 = 0.9


@dataclass(frozen=True)
class Sensitivity:
    """The mean square of the derivative of a ray's colour by the values of one grid. All is on the CPU."""

    lines: list[Tensor]
    """[size, rank] for each line."""
    by_texel: list[Tensor]
    """[rows, columns] for each plane: summed over the channels."""
    by_channel: list[Tensor]
    """[rank, rank] for each plane: the products of two channels' derivatives, summed over the texels."""


class _Correction:
    """Adam on a plane's strong channels, in quantiser steps. A correction in the weak ones would be lost in coding."""

    def __init__(self, plane: WhitenedPlane, values: Tensor, gradient: Tensor, quantum: float) -> None:
        self._channels, self._quantum = plane.strong.values.flatten(1), quantum
        self._values, self._gradient = values.flatten(0, 1), gradient.flatten(0, 1)
        self._mixing, self._gains = quantum * plane.strong.mixing.to(values), plane.gains.view(-1, 1).to(values)
        self._squares = values.new_zeros(len(self._values))

    def descend(self, rate: float) -> None:
        gradient = self._gradient @ self._mixing.T
        change = torch.zeros_like(gradient)
        self._gradient.zero_()
        sparse_adam(change, gradient, change.new_zeros(0), self._squares, rate, (0.0, _BETA_2), 1e-15)
        self._channels.add_(change.T.cpu(), alpha=self._quantum)
        self._values.addmm_(change.div_(self._gains), self._mixing)


class Student:
    """Draws as pictures are drawn and not as training does, so that it starts with no error at all."""

    def __init__(self, scene: Scene, on_step: Callable[[], None]) -> None:
        self._teacher, self._rays, self._on_step = scene.model, SceneRays(scene), on_step
        # A field that was trained in this process may still hand its gradients to its optimizer.
        hooks = {id(grid.defer): None for grid in (scene.model.field.density, scene.model.field.appearance)}
        self.model = copy.deepcopy(scene.model, hooks).eval()
        self.model.sampler = FusedSampler().eval()
        self.grids = self.model.field.density.train(), self.model.field.appearance.train()
        for grid in self.grids:
            grid.values.grad = aligned_zeros(grid.values.shape, scene.device)

    def factors(self, grid: int) -> list[Tensor]:
        """The lines and planes of the density (0) or the appearance (1), which may be changed in place."""
        return self.grids[grid].layout.split(self.grids[grid].values.data)

    def _gradients(self, grid: int) -> list[Tensor]:
        return self.grids[grid].layout.split(self.grids[grid].values.grad)

    @torch.enable_grad()
    def sensitivities(self, steps: int) -> list[Sensitivity]:
        """For both grids, by Hutchinson's estimate: with random signs, the squared sum is the sum of the squares."""
        rounds: list[list[list[Tensor]]] = [[], []]
        for step in range(1, steps + 1):
            colours = self.model(self._rays.draw(RAYS_PER_STEP))["rgb"]
            signs = 2 * torch.randint(2, colours.shape, generator=self._rays.random) - 1
            colours.backward(signs.to(colours) / math.sqrt(3 * RAYS_PER_STEP * steps))
            if step % _STEPS_PER_ROUND == 0 or step == steps:
                for grid, found in enumerate(rounds):
                    found.append(self._take_squares(grid))
            self._on_step()
        totals = ([torch.stack(parts).sum(0).cpu() for parts in zip(*found, strict=True)] for found in rounds)
        return [Sensitivity(total[:3], total[3:6], total[6:]) for total in totals]

    def _take_squares(self, grid: int) -> list[Tensor]:
        gradients = self._gradients(grid)
        lines, planes = gradients[:3], gradients[3:]
        squares = [line.square() for line in lines] + [plane.norm(dim=2).square() for plane in planes]
        squares += [plane.flatten(0, 1).T @ plane.flatten(0, 1) for plane in planes]
        self.grids[grid].values.grad.zero_()
        return squares

    def _squared_error(self) -> Tensor:
        rays = self._rays.draw(RAYS_PER_STEP)
        with torch.no_grad():
            wanted = self._teacher(rays)["rgb"]
        return (self.model(rays)["rgb"] - wanted).square().mean()

    def _typical_error(self, grid: int, sensitivity: Sensitivity) -> float:
        """The root mean square by which a grid's planes differ from the original's, where that counts."""
        original = (self._teacher.field.density, self._teacher.field.appearance)[grid]
        planes = zip(self.factors(grid)[3:], original.layout.split(original.values.data)[3:], strict=True)
        squares = torch.cat([(ours - theirs).square_().mean(2).flatten().cpu() for ours, theirs in planes])
        weights = torch.cat([each.flatten() for each in sensitivity.by_texel])
        return math.sqrt(squares @ weights / weights.sum().clamp(min=1e-30))

    @torch.enable_grad()
    def refit(
        self, steps: int, planes: Mapping[PlaneKey, WhitenedPlane], sensitivities: list[Sensitivity], quantum: float
    ) -> None:
        """Fits the lines, the head and the strong channels of `planes`, in place, to the original's colours.

        `quantum` is the step of the quantiser that will code those channels.
        """
        errors = [self._typical_error(grid, each) for grid, each in enumerate(sensitivities)]
        groups = [{"params": list(self.model.field.head.parameters()), "lr": _HEAD_RATE * errors[1]}]
        for grid, error in enumerate(errors):
            lines = self.factors(grid)[:3]
            for line, gradient in zip(lines, self._gradients(grid), strict=False):
                line.grad = gradient
            groups.append({"params": lines, "lr": _LINE_RATE * error})
        corrections = [
            _Correction(plane, self.factors(grid)[3 + index], self._gradients(grid)[3 + index], quantum)
            for (grid, index), plane in planes.items()
        ]

        def share(step: int) -> float:
            return min((step + 1) / _WARM_UP_STEPS, 1, 2 * (1 - step / steps))

        adam = torch.optim.Adam(groups, betas=(0.8, 0.99), eps=1e-15, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(adam, share)
        for step in range(steps):
            adam.zero_grad(set_to_none=False)
            (RAYS_PER_STEP * self._squared_error()).backward()
            adam.step()
            schedule.step()
            for correction in corrections if (step + 1) % _STEPS_PER_PLANE_STEP == 0 else ():
                correction.descend(_PLANE_RATE * share(step))
            self._on_step()

    @torch.no_grad()
    def psnr(self, steps: int) -> float:
        """Against the original, on fresh rays."""
        return -10 * math.log10(max(sum(float(self._squared_error()) for _ in range(steps)) / steps, 1e-12))
