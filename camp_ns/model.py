"""Gives any ray-based model the camera optimizer."""

from __future__ import annotations

from typing import Any, cast

from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from nerfstudio.models.base_model import Model
from torch import Tensor, nn

from camp_ns.optimizer import CampOptimizer
from core_ns.training.optimizers import FastOptimizers


class CampModel(Model):
    """List it before a model's own class. The config needs a field `camera_optimizer: CampOptimizerConfig`."""

    config: Any
    camera_optimizer: CampOptimizer

    def populate_modules(self) -> None:
        super().populate_modules()
        self.camera_optimizer = self.config.camera_optimizer.setup(num_cameras=self.num_train_data, device="cpu")

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        groups = super().get_param_groups()  # type: ignore[safe-super]
        self.camera_optimizer.get_param_groups(groups)
        return groups

    def get_training_callbacks(self, attributes: TrainingCallbackAttributes) -> list[TrainingCallback]:
        assert attributes.trainer is not None and isinstance(attributes.optimizers, FastOptimizers)
        plan = cast(Any, attributes.trainer).plan
        adam, cameras = attributes.optimizers.optimizers["camera_opt"], self.camera_optimizer
        attributes.optimizers.after_step.append(lambda: cameras.after_step(adam.param_groups[0]["lr"]))
        before = TrainingCallbackLocation.BEFORE_TRAIN_ITERATION
        blur = TrainingCallback([before], lambda step: cameras.before_step(plan.progress(step)))
        return [*super().get_training_callbacks(attributes), blur]

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        return super().get_outputs_for_camera(self.camera_optimizer.refined(camera), obb_box)
