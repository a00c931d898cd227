"""The optimizer of the factors."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.buffers import aligned_zeros
from core_ns.training.sparse_adam import sparse_adam
from tensorf_ns.field.factors import Factors
from tensorf_ns.ops.regularize import add_penalty_gradient
from tensorf_ns.ops.scatter import AdamStep, SampleGrads, can_step_planes, scatter

_STEPS_PER_PENALTY = 4  # it reads every touched texel's neighbours, so each time counts for several steps


@dataclass
class PenalisedFactors:
    """Factors, with the weights of their mean magnitude and of their total variation."""

    factors: Factors
    l1: float
    tv: float
    deferred: list[SampleGrads] = field(default_factory=list)


class TableAdam(torch.optim.Optimizer):
    """Adam that skips the texels which a batch did not touch, and adds the penalties of those that it did.

    It owns the factors' gradient buffers, which kernels add to and `step` clears. Factors that were resized have lost
    their buffer, and start again with new moments. A saved config.yml pins this class's name.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, eps: float, beta2: float) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "beta2": beta2})
        self._grids: list[PenalisedFactors] = []
        self._momentum = 0.0

    def attach(self, grids: list[PenalisedFactors], momentum: float, keeps_gradient: bool) -> None:
        """Takes what nerfstudio does not tell an optimizer, before the first step.

        Unless someone else needs it and so it `keeps_gradient`, the planes' gradient is used where it is made, and
        their part of the buffer never takes memory.
        """
        self._grids, self._momentum = grids, momentum
        for grid in grids:
            if not keeps_gradient and can_step_planes(grid.factors.values, grid.factors.layout):
                grid.factors.defer = grid.deferred.append

    def zero_grad(self, set_to_none: bool = True) -> None:
        for factors in (grid.factors for grid in self._grids):
            if (values := factors.values).grad is None:
                values.grad = aligned_zeros(values.shape, values.device)
                mean = aligned_zeros(values.shape, values.device) if self._momentum else values.new_zeros(0)
                # The channels of CP grow at very different rates, and with one moment a texel it loses 4 dB.
                square = values.new_zeros(len(values) if factors.layout.decomposition == "vm" else values.shape)
                self.state[values] = {"steps": 0, "mean": mean, "square": square}

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for grid in self._grids:
            values, layout = grid.factors.values, grid.factors.layout
            gradient, step = values.grad, self._next_step(grid)
            assert gradient is not None
            if grid.deferred:
                scatter(values, layout, grid.deferred.pop(), gradient, step)
                gradient = gradient[: layout.starts[3]]
            if step.l1 or step.tv:
                add_penalty_gradient(values, layout, gradient, step.l1, step.tv)
            sparse_adam(values[: len(gradient)], gradient, step.mean, step.square, step.rate, step.betas, step.eps)

    def _next_step(self, grid: PenalisedFactors) -> AdamStep:
        group, state = self.param_groups[0], self.state[grid.factors.values]
        steps = state["steps"] = state["steps"] + 1
        beta1, beta2 = self._momentum, group["beta2"]
        rate = group["lr"] * math.sqrt(1 - beta2**steps) / (1 - beta1**steps)
        share = _STEPS_PER_PENALTY / grid.factors.values.numel() if steps % _STEPS_PER_PENALTY == 1 else 0.0
        return AdamStep(
            state["mean"],
            state["square"],
            rate,
            (beta1, beta2),
            group["eps"],
            share * grid.l1,
            share * grid.tv,
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for values in self.param_groups[0]["params"]:
            values.grad = aligned_zeros(values.shape, values.device)
