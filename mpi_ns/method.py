"""The method `mpi-fast`, as nerfstudio finds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import tyro
from nerfstudio.configs.dataparser_configs import AnnotatedDataParserUnion
from nerfstudio.plugins.types import MethodSpecification

from core_ns.config import FastPipelineConfig, FastTrainerConfig
from core_ns.datamanager import FastDataManagerConfig
from core_ns.dataparser import CaptureDataParserConfig
from core_ns.deferred import Deferred, Target
from core_ns.runs.settings import UsualSteps
from mpi_ns.config import MPIModelConfig


@dataclass
class MPIDataManagerConfig(FastDataManagerConfig):
    """The capture."""

    dataparser: AnnotatedDataParserUnion = field(default_factory=lambda: CaptureDataParserConfig(demo="forward"))
    """Reads the capture."""

    # The planes are fitted to whole photos, and place themselves.
    scene_space: tyro.conf.Suppress[Literal["auto"]] = "auto"
    scene_scale: tyro.conf.Suppress[float] = 1.0
    train_num_rays_per_batch: tyro.conf.Suppress[int] = 1024


@dataclass
class MPIPipelineConfig(FastPipelineConfig):
    """The capture and the planes."""

    _target: Target = Deferred("mpi_ns.pipeline:MPIPipeline")
    datamanager: MPIDataManagerConfig = field(default_factory=MPIDataManagerConfig)
    model: MPIModelConfig = field(default_factory=MPIModelConfig)

    shares_work: ClassVar[bool] = False


mpi_fast = MethodSpecification(
    FastTrainerConfig(
        method_name="mpi-fast", max_num_iterations=UsualSteps(200), pipeline=MPIPipelineConfig(), optimizers={}
    ),
    "A view-dependent multi-plane image of forward-facing photos, which renders in real time.",
)
