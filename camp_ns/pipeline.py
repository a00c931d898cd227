"""Hands the cameras to the optimizer, and scores held-out views both before and after fitting their cameras."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes, TrainingCallbackLocation

from camp_ns.geometry.silhouettes import aimed_poses, hull_coverage, silhouette
from camp_ns.model import CampModel
from camp_ns.relocation import relocated_poses
from core_ns.cameras.rays import to_cameras, to_table
from core_ns.cameras.table import CameraTable
from core_ns.datamanager import FastDataManager
from core_ns.pipeline import FastPipeline
from core_ns.system.console import say
from core_ns.training import ranks
from core_ns.viewing.lazy import evaluating
from core_ns.viewing.next_commands import ExportCommand

_SCORES = ("psnr", "ssim", "lpips")
_LEAST_COVERAGE = 0.9
"""Cameras are far out if the visual hull covers less of the silhouettes than this."""
_RELOCATIONS, _LEAST_SETTLING_STEPS = (1, 2), 200
"""Stuck cameras are looked for after so many times the lead-in, unless the field has had too few steps to tell."""


class CampPipeline(FastPipeline):
    """For a `CampModel`. List it before a pipeline class of the model's own, if there is one."""

    datamanager: FastDataManager
    model: CampModel

    def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
        config.datamanager.refines_cameras = True
        super().__init__(config, *args, **kwargs)
        optimizer, dataset = self.model.camera_optimizer, self.datamanager.train_dataset
        optimizer.attach(dataset.cameras, dataset.is_cut_out)
        self.datamanager.refine_rays = optimizer.apply_to_raybundle

    def start(self) -> None:
        dataset = self.datamanager.train_dataset
        self.datamanager.train_batches()  # refuses broken cameras
        self.model.camera_optimizer.precondition(dataset.scene_box.aabb)
        if dataset.is_cut_out and not self.model.camera_optimizer.recipe.hold:
            self._consult_silhouettes()
        super().start()

    def _consult_silhouettes(self) -> None:
        """Finds out whether the cameras are far out, and if so aims them at the subject."""
        optimizer, dataset = self.model.camera_optimizer, self.datamanager.train_dataset
        silhouettes = torch.stack([silhouette(dataset.get_numpy_image(index)) for index in range(len(dataset))])
        given = to_table(optimizer.training_cameras().to("cpu"))
        if (coverage := ranks.agreed(lambda: hull_coverage(given, silhouettes))) >= _LEAST_COVERAGE:
            return
        say(f"The cameras are far out: they agree on only {coverage:.0%} of the subject's silhouette.")
        optimizer.expect_large_errors()
        aimed = replace(given, poses=aimed_poses(given, silhouettes))
        # Centroids mislead where the pictures crop the subject.
        if ranks.agreed(lambda: hull_coverage(aimed, silhouettes)) > coverage:
            optimizer.place(torch.arange(len(aimed)), aimed.poses)

    def get_training_callbacks(self, attributes: TrainingCallbackAttributes) -> list[TrainingCallback]:
        callbacks = super().get_training_callbacks(attributes)
        lead_in_steps = self.model.camera_optimizer.recipe.lead_in * cast(Any, attributes.trainer).plan.first_steps
        steps = tuple(step for times in _RELOCATIONS if (step := int(times * lead_in_steps)) >= _LEAST_SETTLING_STEPS)
        before = [TrainingCallbackLocation.BEFORE_TRAIN_ITERATION]
        return [TrainingCallback(before, lambda step: self._relocate(), iters=steps), *callbacks]

    def _relocate(self) -> None:
        with evaluating(self.model):
            poses = ranks.agreed(lambda: relocated_poses(self.model, self.datamanager.train_dataset))
        if poses:
            self.model.camera_optimizer.place(torch.tensor(list(poses)), torch.stack(list(poses.values())))

    def resolved_settings(self) -> dict[str, Any]:
        recipe = vars(self.model.camera_optimizer.recipe)
        return super().resolved_settings() | {f"pipeline.model.camera_optimizer.{k}": v for k, v in recipe.items()}

    def training_cameras(self) -> Cameras:
        return self.model.camera_optimizer.training_cameras()

    def as_scored(self, cameras: Cameras) -> Cameras:
        refined, cameras = self.model.camera_optimizer.refined, cameras.to(self.device)
        rows = [vars(to_table(refined(cameras[view : view + 1]))) for view in range(len(cameras))]
        return to_cameras(CameraTable(**{name: torch.cat([row[name] for row in rows]) for name in rows[0]}))

    def export_commands(self) -> list[ExportCommand]:
        about = "A capture with the refined poses and lenses, which any method accepts."
        return [ExportCommand("Refined cameras", about, "ns-camp cameras", "cameras"), *super().export_commands()]

    def get_average_image_metrics(
        self,
        data_loader: Any,
        image_prefix: str,
        step: int | None = None,
        output_path: Path | None = None,
        get_std: bool = False,
    ) -> dict[str, float]:
        score = super().get_average_image_metrics
        metrics = score(data_loader, image_prefix, step, output_path, get_std)
        refined = score(_FittedViews(self.model, data_loader), f"{image_prefix}_refined", step, output_path, get_std)
        for name, value in refined.items():
            if (plain := name.removesuffix("_std")) in _SCORES:
                metrics[name.replace(plain, f"{plain}_refined")] = value
        return metrics


@dataclass
class _FittedViews:
    model: CampModel
    views: Any

    def __len__(self) -> int:
        return len(self.views)

    def __iter__(self) -> Iterator[tuple[Cameras, dict[str, Any]]]:
        return ((self.model.fitted(camera, batch), batch) for camera, batch in self.views)
