"""TensoRF as a nerfstudio model."""

from __future__ import annotations

from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import Model
from torch import Tensor, nn

from core_ns.cameras.rays import frame_rays
from core_ns.viewing.lazy import LazyOutputs, evaluating, render_in_chunks
from core_ns.viewing.metrics import score_view
from tensorf_ns.config import Recipe, TensoRFModelConfig
from tensorf_ns.field.factors import Factors
from tensorf_ns.field.heads import HarmonicsHead, Head, MlpHead
from tensorf_ns.field.occupancy import cell_counts
from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops import composite
from tensorf_ns.ops.follow import follow_rays
from tensorf_ns.ops.losses import FloaterPenalties, Prediction, Truth, losses
from tensorf_ns.ops.space import CONTRACT, FAR
from tensorf_ns.rendering.plane_view import PlaneView
from tensorf_ns.rendering.samplers import SAMPLERS
from tensorf_ns.rendering.view import View

_NEAR_ZONE = 3
"""In an unbounded scene, matter within this many times `near` of a camera is penalised: floaters gather there."""


class TensoRFModel(Model):
    """Marches rays through the field, shades the samples that matter, and blends them."""

    config: TensoRFModelConfig
    background: Tensor

    def populate_modules(self) -> None:
        config = self.config
        density = Factors(config.decomposition, config.density_rank)
        appearance = Factors(config.decomposition, config.appearance_rank)
        components = appearance.layout.components
        view_octaves = config.view_octaves_for(self.num_train_data)
        head: Head = (
            HarmonicsHead(components)
            if config.head == "sh"
            else MlpHead(components, config.features, config.hidden_width, config.feature_octaves, view_octaves)
        )
        self.field = TensoRFField(density, appearance, head)
        self.sampler = SAMPLERS[config.sampler]()
        self.log_gains = nn.Parameter(torch.zeros(self.num_train_data, 3))
        self.register_buffer("background", torch.ones(3))
        self.progress = 0.0
        """The part of the run that is done."""
        self._were_normals_read = False
        self.plane_view = PlaneView(density)
        self.register_load_state_dict_post_hook(_restore_occupancy)

    @property
    def recipe(self) -> Recipe:
        return self.config.recipe(self.field.space.has_backdrop)

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        return {
            "factors": [self.field.density.values, self.field.appearance.values],
            "network": [*self.field.head.parameters(), self.log_gains],
        }

    def get_outputs(self, ray_bundle: RayBundle) -> Any:  # type: ignore[override]
        field, origins, directions = self.field, ray_bundle.origins, ray_bundle.directions
        # Rays that bring their own bounds, such as the texture exporter's, need not start at a camera.
        near, far = field.space.whole_spans(len(origins), origins.device)
        near = near if ray_bundle.nears is None else ray_bundle.nears.flatten().float()
        far = far if ray_bundle.fars is None else ray_bundle.fars.flatten().float().clamp(max=FAR)
        samples = self.sampler(field, ray_bundle, near, far)
        if origins.requires_grad or directions.requires_grad:
            samples.points = follow_rays(samples, field.space, origins, directions)

        weights, opacities, distortions = field.weigh(samples)
        if not self.training:
            return View(field, ray_bundle, samples, weights, opacities, self._background()).outputs()

        # Against a random background, only what is opaque in a cut-out can be opaque in the field.
        noise = torch.rand(len(origins) * (1 if field.space.has_backdrop else 4), device=origins.device)
        offsets, background = noise[: len(origins)], noise[len(origins) :].view(-1, 3)
        choice = composite.choose(weights, opacities, samples, offsets, self.config.shading_weight)
        prediction = Prediction(
            field.shade(samples.points, weights, choice, directions),
            opacities,
            distortions,
            weights,
            samples,
            self.background if field.space.has_backdrop else background,
            self.log_gains if self.recipe.exposure else None,
            None if ray_bundle.camera_indices is None else ray_bundle.camera_indices[:, 0],
        )
        return LazyOutputs(rgb=prediction.rgb, accumulation=opacities[:, None], prediction=prediction)

    def _background(self) -> Tensor:
        override = renderers.BACKGROUND_COLOR_OVERRIDE  # the crop box's colour
        return self.background if override is None else override.to(self.device)

    @torch.no_grad()
    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: RayBundle) -> Any:
        """Normals take a pass of their own when read, unless the last picture's were read too."""
        names = ["rgb", "accumulation", "depth"] + ["normals"] * self._were_normals_read
        pictures, self._were_normals_read = render_in_chunks(self, camera_ray_bundle, *names), False

        def normals() -> Tensor:
            self._were_normals_read = True
            if "normals" in pictures:
                return pictures["normals"]
            with evaluating(self):  # a log reads its pictures once training has gone on
                return render_in_chunks(self, camera_ray_bundle, "normals")["normals"]

        return LazyOutputs(pictures, normals=normals)

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        rays = frame_rays(camera, obb_box)
        if rays.nears is not None:
            rays.nears = rays.nears.clamp(min=self.field.space.near)
        return self.get_outputs_for_camera_ray_bundle(rays)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        """The colour without the background, and the opacity short of the backdrop: the sky must give no points."""
        opacity = outputs["accumulation"]
        colour = (outputs[output_name] - (1 - opacity) * self._background()) / opacity.clamp(min=1e-4)
        return torch.cat([colour.clamp(0, 1), outputs.get("surface", opacity)], -1)

    def get_metrics_dict(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Tensor]:
        """Also leaves the `losses`, and each ray's `squared_errors`, among the outputs."""
        truth = Truth(batch["image"], batch["probabilities"], batch.get("is_unsure"), self.background)
        if "prediction" not in outputs:
            errors = truth.squared_errors(outputs["rgb"], outputs["accumulation"][:, 0], self.background)
            outputs["losses"] = {"rgb_loss": errors @ truth.shares()}
            return {"psnr": truth.psnr(errors)}
        space, recipe = self.field.space, self.recipe
        # The distortion loss rises over the run: at the start it would fix surfaces wherever the haze first thickens.
        near_weight = self.config.near_weight if space.kind == CONTRACT else 0.0
        penalties = FloaterPenalties(recipe.spread_weight * self.progress, near_weight, _NEAR_ZONE * space.near)
        found = losses(outputs["prediction"], truth, penalties)
        used = {"rgb_loss": True, "distortion_loss": recipe.spread_weight, "near_loss": near_weight}
        used["exposure_loss"] = recipe.exposure
        outputs["losses"] = {name: getattr(found, name) for name, is_used in used.items() if is_used}
        outputs["squared_errors"] = found.squared_errors
        return {"psnr": found.psnr}

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Any], metrics_dict: dict[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        if "losses" not in outputs:
            self.get_metrics_dict(outputs, batch)
        return outputs["losses"]

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        metrics, images = score_view(outputs, batch, self.config.lpips)
        return metrics, images | {"normals": lambda: outputs["normals"]}


def _restore_occupancy(model: TensoRFModel, _: Any) -> None:
    if model.field.distance_grid.shape != cell_counts(model.field.size):
        model.field.refresh_occupancy()
