"""Joins the capture to the planes: places them, builds the geometry, freezes it, and fits the view basis."""

from __future__ import annotations

import math
import time
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackAttributes
from torch import Tensor

from core_ns.data.dataset import check_dataset
from core_ns.datamanager import FastDataManager
from core_ns.errors import UserError
from core_ns.pipeline import FastPipeline
from core_ns.system.console import say
from core_ns.system.memory import require_memory
from core_ns.viewing.next_commands import POINT_CLOUD, SWAY, ExportCommand
from core_ns.viewing.opening import OpeningView, view_of_photo
from mpi_ns.depth import lifting
from mpi_ns.depth.files import depth_of_view
from mpi_ns.depth.monocular import load_depth_network
from mpi_ns.fitting.coefficients import CoefficientFit, coefficient_bytes
from mpi_ns.fitting.geometry import LEVELS, GeometryFit, geometry_bytes
from mpi_ns.fitting.photos import MOST_OVERSAMPLING, Photo, load_photos
from mpi_ns.model import MPIModel
from mpi_ns.placement.planes import place_planes

_BYTES_PER_PIXEL = 4 * MOST_OVERSAMPLING**2 + 5
"""A photo and its rectified copy, for each texel that it covers."""


class MPIPipeline(FastPipeline):
    datamanager: FastDataManager
    model: MPIModel

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._geometry_fit: GeometryFit | None = None
        self._coefficient_fit: CoefficientFit | None = None
        self._photos: list[Photo] = []
        self._steps = self._geometry_steps = self._skipped_steps = 0

    def start(self) -> None:
        field, config, outputs = self.model.field, self.model.config, self.datamanager.train_dataparser_outputs
        check_dataset(self.datamanager.train_dataset)
        field.start(place_planes(outputs, self.datamanager.train_dataset.cameras, config))
        say(field.placement.describe(outputs.image_filenames))
        self._require_memory()
        if config.geometry != "fitted":
            self._lift_reference()

    def _require_memory(self) -> None:
        """Both stages are checked now: a run that is refused later could not be resumed with other settings."""
        place, config = self.model.field.placement, self.model.config
        photos = _BYTES_PER_PIXEL * len(place.views) * math.prod(place.view_size)
        frozen, gradients = geometry_bytes(place, config)
        geometry = frozen + gradients if config.geometry == "fitted" else frozen
        remedy = "Lower --pipeline.model.megatexels, or use fewer photos with --pipeline.model.nearby-views."
        require_memory(photos + geometry, "Fitting these planes", remedy, self.device)
        remedy = "Raise --pipeline.model.basis-stride, or lower --pipeline.model.basis-groups."
        require_memory(
            photos + frozen + coefficient_bytes(place, config), "Fitting their view basis", remedy, self.device
        )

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
            disparity = place.near / torch.from_numpy(depth).to(self.device)
        else:
            disparity, clarity = lifting.sweep_disparity(field, reference, others)
            if network is not None:
                disparity = lifting.fit_to_sweep(network(reference.pixels[..., :3]), disparity, clarity)
        lifting.lift_photo(field, reference, disparity)

    def opening_view(self) -> OpeningView:
        place = self.model.field.placement
        return view_of_photo(np.array(place.pose), np.array(place.view_size) / 2 / place.focal)

    def export_commands(self) -> list[ExportCommand]:
        about = "A page that shows the scene with no server, and the planes as images."
        return [ExportCommand("Web page", about, "ns-mpi export", "web"), SWAY, POINT_CLOUD]

    def get_training_callbacks(self, attributes: TrainingCallbackAttributes) -> list[TrainingCallback]:
        assert attributes.trainer is not None
        plan = cast(Any, attributes.trainer).plan
        self._steps, restart = plan.steps, plan.restart_step
        self._geometry_steps = restart + self._geometry_share(plan.steps - restart)
        if restart >= plan.first_steps and plan.steps - restart < 2 * self.model.config.basis_steps:
            self._geometry_steps = restart  # too few to fit the view basis anew, so they go to the one that is there
        if restart and self._geometry_steps > restart:
            # The added steps take up the levels where they stood, or else repeat the finest one.
            done = min(restart / max(self._geometry_share(plan.first_steps), 1), 1 - LEVELS[-1].share)
            self._skipped_steps = math.ceil((self._geometry_steps - restart) * done / (1 - done)) - restart
        return super().get_training_callbacks(attributes)

    def _geometry_share(self, steps: int) -> int:
        """How many of so many steps fit the geometry."""
        config = self.model.config
        if config.geometry != "fitted":
            return 0
        return steps - (0 if config.basis == "none" else min(config.basis_steps, steps // 2))

    def get_train_loss_dict(self, step: int) -> tuple[dict[str, Any], dict[str, Tensor], dict[str, Tensor]]:
        """Takes the whole step. The fits own their gradients, so the trainer's backward pass finds nothing to do."""
        field, config, photos = self.model.field, self.model.config, self._used_photos()
        if step < self._geometry_steps:
            if self._geometry_fit is None:
                field.remove_view_dependence()  # a run that trains on has one, which fits the old planes
                self._geometry_fit = GeometryFit(field, photos, config, self._geometry_steps + self._skipped_steps)
            error = self._geometry_fit.step(step + self._skipped_steps)
        elif config.basis != "none":
            if self._coefficient_fit is None:
                self._coefficient_start, self._coefficient_fit = time.monotonic(), CoefficientFit(field, photos, config)
            error = self._coefficient_fit.step()
            if step == self._steps - 1:
                say(f"Fitted the view basis in {time.monotonic() - self._coefficient_start:.1f} s")
                self._coefficient_fit, self._photos = None, []  # saving needs their memory
        else:
            error = self._diffuse_error
        return {}, {"rgb_loss": error.clone().requires_grad_()}, {"psnr": -10 * error.log10()}

    @cached_property
    def _diffuse_error(self) -> Tensor:
        """With a depth map and no basis there is nothing to fit."""
        photo = self._used_photos()[0]
        return (self.model.field.render_photo(photo) - photo.pixels[..., :3] / 255).square().mean()

    def check_health(self) -> None:
        field = self.model.field
        if not field.view_dependence.coefficients.sum().isfinite():  # the geometry's steps are bounded
            raise UserError(
                "The view basis turned NaN or infinite. Start a new run with a higher --pipeline.model.ridge."
            )
