"""Gives any ray-based model the camera optimizer."""

from __future__ import annotations

from typing import Any, cast

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation
from nerfstudio.models.base_model import Model
from torch import Tensor, nn

from camp_ns.geometry.fitting import CameraFit
from camp_ns.geometry.frustum import pivot_depths
from camp_ns.optimizer import CampOptimizer
from core_ns.cameras.rays import ray_bundle, to_cameras, to_table
from core_ns.cameras.table import CameraTable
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
        cameras.expect_steps(plan.first_steps)
        attributes.optimizers.after_step.append(lambda: cameras.after_step(adam.param_groups[0]["lr"]))

        def prepare(step: int) -> None:
            cameras.before_step(plan.progress(step))
            group = adam.param_groups[0]
            group["lr"] = cameras.rate(group["lr"], group.get("initial_lr", group["lr"]))

        before = TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], prepare)
        return [*super().get_training_callbacks(attributes), before]

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        return super().get_outputs_for_camera(self.camera_optimizer.refined(camera), obb_box)

    def render_pixels(self, camera: CameraTable, places: Tensor) -> tuple[dict[str, Tensor], RayBundle]:
        """The model's outputs [R, ...] and the rays at rows and columns [R, 2] of one camera."""
        bundle = ray_bundle(camera, torch.nn.functional.pad(places, (1, 0)))
        outputs = self.get_outputs_for_camera_ray_bundle(bundle.reshape((len(places), 1)))
        return {name: outputs[name][:, 0] for name in ("rgb", "depth", "accumulation")}, bundle

    @torch.no_grad()
    def fitted(self, camera: Cameras, batch: dict[str, Any]) -> Cameras:
        """A dataset's camera [1], fitted to its photo against the frozen field."""
        start = to_table(self.camera_optimizer.refined(camera))
        return to_cameras(self.camera_fit(start, batch).solve(start))

    def camera_fit(self, camera: CameraTable, batch: dict[str, Any]) -> CameraFit:
        """The problem of fitting one camera to the `image` and any `mask` in `batch`."""
        optimizer, photo = self.camera_optimizer, batch["image"].to(self.device)
        depth = pivot_depths(camera, self.scene_box.aabb)

        def render(tried: CameraTable, places: Tensor) -> tuple[Tensor, Tensor]:
            outputs, bundle = self.render_pixels(tried, places)
            # Empty pixels matter only beside an outline, which moves as the subject does.
            distances = torch.where(outputs["accumulation"] > 0.5, outputs["depth"], depth)
            return outputs["rgb"], bundle.origins + distances * bundle.directions

        mask = batch["mask"].to(photo) if "mask" in batch else torch.ones_like(photo[..., :1])
        return CameraFit(render, photo, mask, optimizer.kind, depth, optimizer.free_residuals(camera)[0])
