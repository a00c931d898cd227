"""nerfacto with CamP in place of its pose refiner."""

from __future__ import annotations

from dataclasses import dataclass, field

from nerfstudio.models.nerfacto import NerfactoModel, NerfactoModelConfig
from torch import Tensor

from camp_ns.config import CampOptimizerConfig
from camp_ns.model import CampModel
from camp_ns.optimizer import CampOptimizer
from core_ns.metrics import score_view


@dataclass
class NerfactoCampModelConfig(NerfactoModelConfig):
    """nerfacto, with poses and lenses refined by CamP."""

    _target: type = field(default_factory=lambda: NerfactoCampModel)
    camera_optimizer: CampOptimizerConfig = field(default_factory=lambda: CampOptimizerConfig(blur=0.01))
    """How the cameras are refined."""


class NerfactoCampModel(CampModel, NerfactoModel):
    camera_optimizer: CampOptimizer

    def populate_modules(self) -> None:
        from unittest import mock  # slow to import

        # nerfacto builds an LPIPS network with no way to decline it, which needs a download and fills the checkpoint.
        with mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", lambda **_: None):
            super().populate_modules()

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        return score_view(outputs, batch)
