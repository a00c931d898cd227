"""The optimizer of the factors."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.buffers import aligned_copy, aligned_zeros
from core_ns.training.sparse_adam import sparse_adam


class TableAdam(torch.optim.Optimizer):
    """Adam that skips the texels which a batch did not touch.

    It owns the factors' gradient buffers, which kernels add to and `step` clears. Factors that were resized have lost
    their buffer, and start again with new moments. A saved config.yml pins this class's name.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, eps: float, beta2: float) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "beta2": beta2})
        self.momentum = 0.0
        """The first beta, which the model's recipe sets before the first step."""

    def _all_factors(self) -> list[Tensor]:
        return [factors for group in self.param_groups for factors in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for factors in self._all_factors():
            if factors.grad is None:
                factors.grad = aligned_zeros(factors.shape, factors.device)
                mean = aligned_zeros(factors.shape, factors.device) if self.momentum else factors.new_zeros(0)
                self.state[factors] = {"steps": 0, "mean": mean, "square": aligned_zeros(factors.shape, factors.device)}

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            beta1, beta2 = self.momentum, group["beta2"]
            for factors in group["params"]:
                state = self.state[factors]
                steps = state["steps"] = state["steps"] + 1
                rate = group["lr"] * math.sqrt(1 - beta2**steps) / (1 - beta1**steps)
                sparse_adam(factors, factors.grad, state["mean"], state["square"], rate, (beta1, beta2), group["eps"])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for factors in self._all_factors():
            factors.grad = aligned_zeros(factors.shape, factors.device)
            self.state[factors]["square"] = aligned_copy(self.state[factors]["square"])
