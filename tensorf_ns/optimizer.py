"""The optimizer of the factor tables."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.tables import as_table, table_zeros
from core_ns.training.sparse_adam import sparse_adam


class TableAdam(torch.optim.Optimizer):
    """Adam that skips the texels which a batch did not touch.

    It owns each table's gradient buffer, which kernels add to and `step` clears. A table that was resized has lost
    its buffer, and starts again with new moments.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, eps: float, beta2: float) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "beta2": beta2})
        self.momentum = 0.0
        """The first beta, which the model's recipe sets before the first step."""

    def _tables(self) -> list[Tensor]:
        return [table for group in self.param_groups for table in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for table in self._tables():
            if table.grad is None:
                table.grad = table_zeros(table.shape, table.device)
                mean = table_zeros(table.shape, table.device) if self.momentum else table.new_zeros(0)
                self.state[table] = {"steps": 0, "mean": mean, "square": table_zeros(table.shape, table.device)}

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            beta1, beta2 = self.momentum, group["beta2"]
            for table in group["params"]:
                state = self.state[table]
                steps = state["steps"] = state["steps"] + 1
                rate = group["lr"] * math.sqrt(1 - beta2**steps) / (1 - beta1**steps)
                sparse_adam(table, table.grad, state["mean"], state["square"], rate, (beta1, beta2), group["eps"])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for table in self._tables():
            table.grad = table_zeros(table.shape, table.device)
            self.state[table]["square"] = as_table(self.state[table]["square"])
