"""nerfstudio's optimizers, with work before and after their step."""

from collections.abc import Callable
from typing import Any

from nerfstudio.engine.optimizers import Optimizers

from core_ns.training import ranks


class FastOptimizers(Optimizers):
    """PyTorch's own hooks will not do: 2.1 silently drops them once anything, nerfstudio too, calls `torch.compile`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.before_step: list[Callable[[], None]] = []
        self.after_step: list[Callable[[], None]] = []

    def optimizer_scaler_step_some(self, grad_scaler: Any, param_groups: list[str]) -> None:
        for optimizer in self.optimizers.values() if ranks.is_shared() else ():
            ranks.average_gradients(optimizer)
        for hook in self.before_step:
            hook()
        super().optimizer_scaler_step_some(grad_scaler, param_groups)
        for hook in self.after_step:
            hook()
