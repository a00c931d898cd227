"""Learning rates: Adam with all its settings, and schedules that stretch to the length of the run."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import tyro
from nerfstudio.engine.optimizers import OptimizerConfig
from nerfstudio.engine.schedulers import Scheduler, SchedulerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

_RESTART_WARMUP = 0.02
"""Of the added steps. A finished run has lost Adam's moments, whose first estimates are wild."""


@dataclass
class AdamConfig(OptimizerConfig):
    """PyTorch's Adam."""

    eps: float = 1e-10
    """Added to the root of the second moment."""
    betas: tuple[float, float] = (0.9, 0.99)
    """How slowly the two moments forget."""
    fused: tyro.conf.Suppress[bool] = True


@dataclass
class CosineScheduleConfig(SchedulerConfig):
    """A linear warm-up, then half a cosine down to a fraction of the rate."""

    _target: type = field(default_factory=lambda: CosineSchedule)
    warmup: float = 0.0
    """Fraction of the run over which the rate rises to its full value."""
    final: float = 0.05
    """Fraction of the rate that is left at the end of the run."""
    planned_steps: tyro.conf.Suppress[int] = 1
    """Length of the run, which the trainer fills in."""
    restart_step: tyro.conf.Suppress[int] = 0
    """The step at which the run was made longer, which the trainer fills in. The scheduler counts from there."""

    def rate_factor(self, step: int) -> float:
        """The fraction of the full rate at a step.

        A Python float: a numpy scalar would end up in the checkpoint, which `weights_only` then refuses.
        """
        if self.restart_step:
            rise = min((step + 1) / (_RESTART_WARMUP * (self.planned_steps - self.restart_step)), 1.0)
            return rise * self._decay(min((self.restart_step + step) / self.planned_steps, 1.0))
        warmup_steps = self.warmup * self.planned_steps
        if step < warmup_steps:
            return min((step + 1) / warmup_steps, 1.0)
        return self._decay(min((step - warmup_steps) / max(self.planned_steps - warmup_steps, 1), 1.0))

    def _decay(self, progress: float) -> float:
        return self.final + (1 - self.final) * (1 + math.cos(math.pi * progress)) / 2


@dataclass
class GeometricScheduleConfig(CosineScheduleConfig):
    """A linear warm-up, then a fall by equal ratios down to a fraction of the rate."""

    def _decay(self, progress: float) -> float:
        return self.final**progress


class CosineSchedule(Scheduler):
    """Adapts the schedule to nerfstudio's optimizers."""

    config: CosineScheduleConfig

    def get_scheduler(self, optimizer: Optimizer, lr_init: float) -> LambdaLR:
        # LambdaLR saves the attributes of any callable but a plain function, and the config must stay out of the state.
        return LambdaLR(optimizer, lambda step: self.config.rate_factor(step))
