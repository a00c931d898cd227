"""nerfacto with CamP in place of its pose refiner."""

from __future__ import annotations

from typing import Any
from unittest import mock

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.models.nerfacto import NerfactoModel
from torch import Tensor

from camp_ns.model import CampModel
from camp_ns.optimizer import CampOptimizer
from core_ns.viewing.metrics import score_view


class NerfactoCampModel(CampModel, NerfactoModel):
    camera_optimizer: CampOptimizer

    def populate_modules(self) -> None:
        # nerfacto builds an LPIPS network with no way to decline it, which needs a download and fills the checkpoint.
        with mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", lambda **_: None):
            super().populate_modules()
        if backdrop := (self.kwargs.get("metadata") or {}).get("backdrop"):
            self.renderer_rgb.background_color = torch.tensor(backdrop) / 255

    def get_outputs(self, ray_bundle: RayBundle) -> dict[str, Any]:  # type: ignore[override]
        """A picture must not count as an update of the proposals, or a rank with a viewer would fall out of step."""
        waited = self.proposal_sampler._steps_since_update
        try:
            return super().get_outputs(ray_bundle)
        finally:
            if not self.training:
                self.proposal_sampler._steps_since_update = waited

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        """On white, nerfacto would call every ray opaque, and exporters would take the background for a surface."""
        return torch.cat([outputs[output_name], outputs["accumulation"]], -1)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        return score_view(outputs, batch)
