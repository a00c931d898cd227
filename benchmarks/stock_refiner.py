"""The method `tensorf-so3xr3`: our field and our scoring, with nerfstudio's pose refiner as nerfacto sets it up."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.engine.optimizers import AdamOptimizerConfig
from nerfstudio.plugins.types import MethodSpecification
from torch import Tensor, nn

from camp_ns.config import CampOptimizerConfig
from camp_ns.method import TensoRFCampModelConfig, tensorf_camp
from camp_ns.optimizer import CampOptimizer
from camp_ns.tensorf import TensoRFCampModel
from core_ns.cameras.table import CameraTable
from core_ns.schedules import GeometricScheduleConfig


class StockRefiner(CampOptimizer):
    def __init__(self, config: CampOptimizerConfig, num_cameras: int, device: torch.device | str) -> None:
        super().__init__(config, num_cameras, device)
        self.stock = CameraOptimizerConfig(mode="SO3xR3").setup(num_cameras=num_cameras, device=device)

    def apply_to_raybundle(self, raybundle: RayBundle) -> None:
        self.stock.apply_to_raybundle(raybundle)

    def _corrected(self) -> CameraTable:
        poses, moves = self._start.poses, self.stock.get_correction_matrices()
        poses = torch.cat([moves[..., :3] @ poses[..., :3], poses[..., 3:] + moves[..., 3:]], 2)
        return replace(self._start, poses=poses)

    def get_param_groups(self, param_groups: dict[str, list[nn.Parameter]]) -> None:
        self.stock.get_param_groups(param_groups)


@dataclass
class StockRefinedModelConfig(TensoRFCampModelConfig):
    _target: type = field(default_factory=lambda: StockRefinedModel)


class StockRefinedModel(TensoRFCampModel):
    camera_optimizer: StockRefiner

    def get_loss_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        losses = super().get_loss_dict(*args, **kwargs)
        self.camera_optimizer.stock.get_loss_dict(losses)
        return losses


_config: Any = copy.deepcopy(tensorf_camp.config)
_config.method_name = "tensorf-so3xr3"
_config.pipeline.model = StockRefinedModelConfig(camera_optimizer=CampOptimizerConfig(_target=StockRefiner))
_config.optimizers["camera_opt"] = {
    "optimizer": AdamOptimizerConfig(lr=1e-3, eps=1e-15),
    "scheduler": GeometricScheduleConfig(final=0.1),
}
method = MethodSpecification(_config, "A peer in the benchmarks.")
