"""The methods `tensorf-camp` and `nerfacto-camp`, as nerfstudio finds them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nerfstudio.engine.optimizers import AdamOptimizerConfig
from nerfstudio.models.nerfacto import NerfactoModelConfig
from nerfstudio.plugins.types import MethodSpecification

from camp_ns.config import CampOptimizerConfig, CampPipelineConfig, camera_optimizer_group
from core_ns.config import FastTrainerConfig
from core_ns.datamanager import FastDataManagerConfig
from core_ns.deferred import Deferred, Target
from core_ns.runs.settings import UsualSteps
from core_ns.schedules import GeometricScheduleConfig
from tensorf_ns.config import TensoRFModelConfig, TensoRFPipelineConfig
from tensorf_ns.method import VM_STEPS, field_optimizers


@dataclass
class TensoRFCampModelConfig(TensoRFModelConfig):
    """TensoRF, with poses and lenses refined by CamP. Settings left at None follow the kind of capture."""

    _target: Target = Deferred("camp_ns.tensorf:TensoRFCampModel")
    camera_optimizer: CampOptimizerConfig = field(default_factory=CampOptimizerConfig)
    """How the cameras are refined."""


@dataclass
class TensoRFCampPipelineConfig(TensoRFPipelineConfig):
    """The capture, the field and the cameras."""

    _target: Target = Deferred("camp_ns.tensorf:TensoRFCampPipeline")
    model: TensoRFCampModelConfig = field(default_factory=TensoRFCampModelConfig)


@dataclass
class NerfactoCampModelConfig(NerfactoModelConfig):
    """nerfacto, with poses and lenses refined by CamP."""

    _target: Target = Deferred("camp_ns.nerfacto:NerfactoCampModel")
    camera_optimizer: CampOptimizerConfig = field(default_factory=lambda: CampOptimizerConfig(blur=0.01))
    """How the cameras are refined."""


def _nerfacto_group() -> dict[str, Any]:
    return {"optimizer": AdamOptimizerConfig(lr=1e-2, eps=1e-15), "scheduler": GeometricScheduleConfig(final=0.5)}


tensorf_camp = MethodSpecification(
    FastTrainerConfig(
        method_name="tensorf-camp",
        max_num_iterations=UsualSteps(VM_STEPS),
        pipeline=TensoRFCampPipelineConfig(),
        optimizers={**field_optimizers(), "camera_opt": camera_optimizer_group()},
    ),
    "tensorf-vm that also repairs poses, focal lengths and distortion.",
)
nerfacto_camp = MethodSpecification(
    FastTrainerConfig(
        method_name="nerfacto-camp",
        max_num_iterations=UsualSteps(30000),
        pipeline=CampPipelineConfig(
            datamanager=FastDataManagerConfig(train_num_rays_per_batch=4096),
            # Cut-outs are scored on white.
            model=NerfactoCampModelConfig(average_init_density=0.01, background_color="white"),
        ),
        optimizers={
            "proposal_networks": _nerfacto_group(),
            "fields": _nerfacto_group(),
            "camera_opt": camera_optimizer_group(),
        },
    ),
    "nerfacto with CamP in place of its pose refiner.",
)
