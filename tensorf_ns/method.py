"""The methods `tensorf-vm` and `tensorf-cp`, as nerfstudio finds them."""

from typing import Any

from nerfstudio.plugins.types import MethodSpecification

from core_ns.config import FastTrainerConfig
from core_ns.runs.settings import UsualSteps
from core_ns.schedules import AdamConfig, CosineScheduleConfig
from tensorf_ns.config import TableAdamConfig, TensoRFModelConfig, TensoRFPipelineConfig

VM_STEPS = 8000


def field_optimizers() -> dict[str, Any]:
    return {
        "factors": {"optimizer": TableAdamConfig(lr=0.04), "scheduler": CosineScheduleConfig(final=0.02)},
        "network": {"optimizer": AdamConfig(lr=8e-3), "scheduler": CosineScheduleConfig(final=0.02)},
    }


def _trainer(name: str, model: TensoRFModelConfig, steps: int) -> FastTrainerConfig:
    return FastTrainerConfig(
        method_name=name,
        max_num_iterations=UsualSteps(steps),
        pipeline=TensoRFPipelineConfig(model=model),
        optimizers=field_optimizers(),
    )


tensorf_vm = MethodSpecification(
    _trainer("tensorf-vm", TensoRFModelConfig(), steps=VM_STEPS),
    "TensoRF on fused kernels, factored into vectors and matrices. Fast on a CPU too.",
)
tensorf_cp = MethodSpecification(
    _trainer(
        "tensorf-cp",
        TensoRFModelConfig(
            decomposition="cp",
            density_rank=96,
            appearance_rank=288,
            resolution=500,
            density_tv_weight=0.0,
            appearance_tv_weight=0.0,
        ),
        steps=6000,
    ),
    "TensoRF factored into vectors alone: a model of a few megabytes.",
)
