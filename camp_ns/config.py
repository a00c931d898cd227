"""The settings of the camera optimizer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import tyro
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig

from camp_ns.geometry.lenses import Sharing
from camp_ns.geometry.parameterisations import Parameterisation
from camp_ns.geometry.preconditioner import Preconditioning
from core_ns.config import FastPipelineConfig
from core_ns.datamanager import FastDataManagerConfig
from core_ns.deferred import Deferred, Target
from core_ns.runs.ranges import within
from core_ns.schedules import AdamConfig, GeometricScheduleConfig


@dataclass(frozen=True)
class CameraRecipe:
    """The settings whose best value depends on the kind of capture."""

    parameterisation: Parameterisation
    principal_point: bool
    distortion: bool
    hold: float
    lead_in: float = 0.0


CUT_OUT = CameraRecipe("focal-pose", principal_point=False, distortion=False, hold=0.0)
"""Outlines guide the cameras from the start."""
PHOTOS = CameraRecipe("se3-focal", principal_point=True, distortion=True, hold=0.04)
"""A field of haze would pull good cameras a degree away, and then set around them."""
FAR_OUT_LEAD_IN = 0.2


@dataclass
class CampOptimizerConfig(CameraOptimizerConfig):
    """Refines poses and lenses. Settings left at None follow the kind of capture."""

    _target: Target = Deferred("camp_ns.optimizer:CampOptimizer")
    parameterisation: Parameterisation | None = None
    """The pose alone, or with the focal length. By default focal-pose for cut-outs, and se3-focal for photos."""
    principal_point: bool | None = None
    """Also refine the principal point. By default for photos."""
    distortion: bool | None = None
    """Also refine the radial distortion k1 and k2. By default for photos."""
    share_lens: Sharing = "same"
    """Which images share a lens: those that start with the same one, none, or all of one size."""
    preconditioner: Preconditioning = "full"
    """Whether to untangle and rescale the parameters by their effect on the image, only rescale them, or neither."""
    damping: float = within(0.01, 0, 100)
    """Added to the preconditioner's diagonal, as a share of it. More holds back changes that the image hardly shows."""
    anchoring: float = within(0.1, 0, 1)
    """The pull, as a share of the rate, that takes back corrections of under a pixel or so."""
    hold: float | None = within(None, 0, 1)
    """The part of the run for which cameras stay as given. By default 0 for cut-outs, and 0.04 to 0.3 for photos."""
    lead_in: float | None = within(None, 0, 0.9)
    """The part of the run in which poses that are far out settle at the full rate, while lenses stay as given.
    By default 0.2 where the silhouettes of cut-outs contradict their cameras, and else 0."""
    blur: float = within(0.0, 0, 1)
    """Blur at the start of the run, in image sides, for fields that do not grow from coarse to fine themselves."""

    # The stock optimizer's settings would do nothing here, so they get no flags.
    mode: tyro.conf.Suppress[Literal["off"]] = "off"
    trans_l2_penalty: tyro.conf.Suppress[float] = 0.0
    rot_l2_penalty: tyro.conf.Suppress[float] = 0.0

    def recipe(self, is_cut_out: bool) -> CameraRecipe:
        """The recipe for this kind of capture, with whatever the user has set."""
        usual = CUT_OUT if is_cut_out else PHOTOS
        return replace(usual, **{name: value for name in vars(usual) if (value := getattr(self, name)) is not None})


@dataclass
class CampPipelineConfig(FastPipelineConfig):
    """The capture, and a model whose cameras are refined."""

    _target: Target = Deferred("camp_ns.pipeline:CampPipeline")
    datamanager: FastDataManagerConfig = field(default_factory=FastDataManagerConfig)


def camera_optimizer_group() -> dict[str, Any]:
    """The entry `camera_opt` of a method's optimizers. The rate is in image sides, whatever the scene's units."""
    return {"optimizer": AdamConfig(lr=2e-3, eps=1e-15), "scheduler": GeometricScheduleConfig(warmup=0.02, final=0.005)}
