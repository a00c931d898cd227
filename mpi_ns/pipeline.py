"""Joins the capture to the planes: places them, builds the geometry, freezes it, and fits the view basis."""

from __future__ import annotations

import time
from typing import Any

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes
from torch import Tensor

from core_ns.datamanager import FastDataManager
from core_ns.dataset import check_dataset
from core_ns.memory import require_memory
from core_ns.pipeline import FastPipeline, require_finite
from core_ns.progress import say
from mpi_ns import depth_geometry
from mpi_ns.depth_files import depth_of_view
from mpi_ns.fit_geometry import GeometryFit, bytes_needed
from mpi_ns.fit_gloss import GlossFit
from mpi_ns.model import MPIModel
from mpi_ns.monocular import load_depth_network
from mpi_ns.photos import Photo, load_photos
from mpi_ns.placement import place_planes


class MPIPipeline(FastPipeline):
    datamanager: FastDataManager
    model: MPIModel

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._geometry_fit: GeometryFit | None = None
        self._gloss_fit: GlossFit | None = None
        self._photos: list[Photo] = []
        self._steps = self._geometry_steps = 0

    def start(self) -> None:
        field, config, outputs = self.model.field, self.model.config, self.datamanager.train_dataparser_outputs
        check_dataset(self.datamanager.train_dataset)
        field.start(place_planes(outputs, self.datamanager.train_dataset.cameras, config))
        say(field.placement.describe(outputs.image_filenames))
        remedy = "Lower --pipeline.model.planes, or raise --pipeline.datamanager.downscale-factor."
        require_memory(bytes_needed(field, config), "Fitting these planes", remedy, self.device)
        if config.geometry != "fitted":
            self._lift_reference()

    def _used_photos(self) -> list[Photo]:
        if not self._photos:
            place = self.model.field.placement
            self._photos = load_photos(self.datamanager.train_dataset, place.views, place.focal, self.device)
        return self._photos

    def _lift_reference(self) -> None:
        field, config, place = self.model.field, self.model.config, self.model.field.placement
        assert place.reference is not None
        network = load_depth_network(config.depth_model, self.device) if config.geometry == "monocular" else None
        others = list(self._used_photos())
        reference = others.pop(place.views.index(place.reference))
        if config.geometry == "depth-files":
            depth = depth_of_view(self.datamanager.train_dataparser_outputs, place.reference)
            nearness = place.near / torch.from_numpy(depth).to(self.device)
        else:
            nearness, clarity = depth_geometry.sweep_nearness(field, reference, others)
            if network is not None:
                nearness = depth_geometry.fit_to_sweep(network(reference.pixels[..., :3]), nearness, clarity)
        depth_geometry.lift_photo(field, reference, nearness)

    def opening_pose(self) -> Tensor:
        return torch.tensor(self.model.field.placement.pose)

    def get_training_callbacks(self, attributes: TrainingCallbackAttributes) -> list[TrainingCallback]:
        assert attributes.trainer is not None
        config, steps = self.model.config, attributes.trainer.config.max_num_iterations
        self._steps = steps
        if config.geometry == "fitted":
            self._geometry_steps = steps - (0 if config.basis == "none" else min(config.basis_steps, steps // 2))
        return super().get_training_callbacks(attributes)

    def get_train_loss_dict(self, step: int) -> tuple[dict[str, Any], dict[str, Tensor], dict[str, Tensor]]:
        """Takes the whole step. The fits own their gradients, so the trainer's backward pass finds nothing to do."""
        field, config, photos = self.model.field, self.model.config, self._used_photos()
        if step < self._geometry_steps:
            self._geometry_fit = self._geometry_fit or GeometryFit(field, photos, config, self._geometry_steps)
            error = self._geometry_fit.step(step)
        elif config.basis != "none":
            if self._gloss_fit is None:
                self._gloss_start, self._gloss_fit = time.monotonic(), GlossFit(field, photos, config)
            error = self._gloss_fit.step()
            if step == self._steps - 1:
                say(f"Fitted the view basis in {time.monotonic() - self._gloss_start:.1f} s")
        else:
            photo = photos[step % len(photos)]
            error = (field.render_photo(photo) - photo.pixels[..., :3] / 255).square().mean()
        return {}, {"rgb_loss": error.clone().requires_grad_()}, {"psnr": -10 * error.log10()}

    def check_health(self) -> None:
        field = self.model.field
        require_finite([field.planes.alpha, field.planes.colours, field.gloss.coefficients])
