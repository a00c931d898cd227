"""nerfacto with CamP in place of its pose refiner."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes
from nerfstudio.models.nerfacto import NerfactoModel
from nerfstudio.utils.rich_utils import CONSOLE
from torch import Tensor
from torchmetrics.image import lpip

from camp_ns.model import CampModel
from camp_ns.optimizer import CampOptimizer
from core_ns.viewing.metrics import score_view


@contextmanager
def _without_lpips() -> Iterator[None]:
    """nerfacto builds an LPIPS network with no way to decline it, which needs a download and fills the checkpoint."""
    names, name = vars(lpip), "LearnedPerceptualImagePatchSimilarity"
    stock, names[name] = names[name], lambda **_: None
    try:
        yield
    finally:
        names[name] = stock


class NerfactoCampModel(CampModel, NerfactoModel):
    camera_optimizer: CampOptimizer

    def populate_modules(self) -> None:
        with _without_lpips(), CONSOLE.capture():  # its eight warnings that tiny-cuda-nn would be faster
            super().populate_modules()
        if backdrop := (self.kwargs.get("metadata") or {}).get("backdrop"):
            self.renderer_rgb.background_color = torch.tensor(backdrop) / 255

    def get_training_callbacks(self, attributes: TrainingCallbackAttributes) -> list[TrainingCallback]:
        # tiny-cuda-nn's modules compute in half precision with autocast off too. A sample's gradient is rounded to
        # that before their own scaling, and most would become zero. Stock nerfacto's scaler comes with its autocast.
        if any(getattr(module, "dtype", None) == torch.half for module in self.modules()):
            cast(Any, attributes.trainer).grad_scaler = torch.amp.GradScaler(self.device.type)
        return super().get_training_callbacks(attributes)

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
