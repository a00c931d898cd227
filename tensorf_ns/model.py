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

from core_ns.metrics import score_view
from core_ns.rays import frame_rays
from tensorf_ns.config import Recipe, TensoRFModelConfig
from tensorf_ns.factors import Factors
from tensorf_ns.field import TensoRFField
from tensorf_ns.heads import HarmonicsHead, Head, MlpHead
from tensorf_ns.losses import exposure_loss, floater_losses, ray_shares
from tensorf_ns.occupancy import cell_counts
from tensorf_ns.ops import composite
from tensorf_ns.ops.follow import follow_rays, world_points
from tensorf_ns.ops.march import Samples
from tensorf_ns.ops.march_kernels import BACKDROP_FEATURE
from tensorf_ns.ops.regularize import add_penalty_gradient
from tensorf_ns.ops.space import FAR, FORWARD
from tensorf_ns.plane_view import PlaneView
from tensorf_ns.samplers import SAMPLERS

_DEPTH_REACH = 4
"""Depth stops at this many times the distance past the subject, or the sky would take all of a picture's range."""
_SURFACE_REACH = 2
"""Exporters get no points from beyond this many times that distance, where a voxel holds hills and sky alike."""
_VIEW_SHADING_WEIGHT = 0.02
"""Pictures shade lighter samples than training does, since nothing averages out their noise."""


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
        self.plane_view = PlaneView(density)
        self.register_load_state_dict_post_hook(_restore_occupancy)

    @property
    def recipe(self) -> Recipe:
        return self.config.recipe(self.field.space.has_backdrop)

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        return {
            "factors": [self.field.density.table, self.field.appearance.table],
            "network": [*self.field.head.parameters(), self.log_gains],
        }

    def get_outputs(self, ray_bundle: RayBundle) -> dict[str, Any]:  # type: ignore[override]
        field, origins, directions = self.field, ray_bundle.origins, ray_bundle.directions
        # Rays that bring their own bounds, such as the texture exporter's, need not start at a camera.
        near = origins.new_full((len(origins),), field.space.near) if ray_bundle.nears is None else ray_bundle.nears
        far = torch.full_like(near, FAR) if ray_bundle.fars is None else ray_bundle.fars.clamp(max=FAR)
        samples, lengths = self.sampler(field, ray_bundle, near.flatten().float(), far.flatten().float())
        if origins.requires_grad or directions.requires_grad:
            samples.points = follow_rays(samples, field.space, origins, directions)

        depths = field.rule.optical_depth(field.density(samples.points, summed=True, known=samples.features))
        weights, opacities, spreads = composite.weigh(depths * lengths, samples)
        if self.training:
            offsets, quantum = torch.rand_like(opacities), self.config.shading_weight
        else:
            offsets, quantum = torch.full_like(opacities, 0.5), _VIEW_SHADING_WEIGHT
        choice = composite.choose(weights, opacities, samples, offsets, quantum)
        points, rays = samples.points.index_select(0, choice.indices), samples.rays.index_select(0, choice.indices)
        colours = composite.blend(weights, field.head(field.appearance(points), directions, rays), samples, choice)

        outputs: dict[str, Any] = {"accumulation": opacities[:, None]}
        if not self.training:
            rgb = torch.lerp(self._background(), colours, outputs["accumulation"]).clamp(0, 1)
            return {"rgb": rgb, **outputs, **self._geometry(ray_bundle, samples, choice, weights, opacities)}
        if self.recipe.exposure:
            assert ray_bundle.camera_indices is not None
            gains = (self.log_gains - self.log_gains.mean(0)).exp()
            colours = colours * gains.index_select(0, ray_bundle.camera_indices[:, 0])
        # Against a random background, only what is opaque in a cut-out can be opaque in the field.
        background = self.background if field.space.has_backdrop else torch.rand_like(colours)
        return outputs | {
            "rgb": torch.lerp(background, colours, outputs["accumulation"]),
            "background": background,
            "spreads": spreads,
            "weights": weights,
            "distances": samples.distances,
            "num_samples": len(weights),
            "num_shaded": len(rays),
        }

    def _background(self) -> Tensor:
        override = renderers.BACKGROUND_COLOR_OVERRIDE  # the crop box's colour
        return self.background if override is None else override.to(self.device)

    @torch.no_grad()
    def _geometry(
        self, rays: RayBundle, samples: Samples, choice: composite.Choice, weights: Tensor, opacities: Tensor
    ) -> dict[str, Tensor]:
        is_hit = opacities > 0.5
        # An empty ray ends past the subject, which tells the TSDF exporter that all it crossed is free.
        past_subject = rays.origins.norm(dim=1) + 2
        depth = torch.where(is_hit, composite.median_distance(weights, opacities, samples), past_subject)
        if self.field.space.kind == FORWARD:
            normals = self.field.broad_normals(rays.origins + depth[:, None] * rays.directions)
        else:
            owners, distances, points = (
                values.index_select(0, choice.indices) for values in (samples.rays, samples.distances, samples.points)
            )
            normals = self.field.normals(points, world_points(rays.origins, rays.directions, owners, distances))
            normals = nn.functional.normalize(composite.blend(weights, normals, samples, choice), dim=1)
        normals = normals * is_hit[:, None]
        surface = opacities * (depth < _SURFACE_REACH * past_subject)
        if self.field.space.has_backdrop:
            surface = surface.scatter_add(0, samples.rays, -weights * (samples.features == BACKDROP_FEATURE)).relu()
        depth = torch.minimum(depth, _DEPTH_REACH * past_subject)
        return {"depth": depth[:, None], "normals": (normals / 2 + 0.5).clamp(0, 1), "surface": surface[:, None]}

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        rays = frame_rays(camera, obb_box)
        if rays.nears is not None:
            rays.nears = rays.nears.clamp(min=self.field.space.near)
        outputs = self.get_outputs_for_camera_ray_bundle(rays)
        del outputs["surface"]  # only exporters want it
        return outputs | self.plane_view.pictures(*rays.shape)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        """The colour without the background, and the opacity of what has a place: the sky must give no points."""
        opacity = outputs["accumulation"]
        colour = (outputs[output_name] - (1 - opacity) * self._background()) / opacity.clamp(min=1e-4)
        return torch.cat([colour.clamp(0, 1), outputs.get("surface", opacity)], -1)

    def get_metrics_dict(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Tensor]:
        """Also leaves each ray's `squared_errors` among the outputs."""
        truth = batch["image"]
        if truth.shape[1] == 4:
            truth = torch.lerp(outputs.get("background", self.background), truth[:, :3], truth[:, 3:])
        outputs["squared_errors"] = errors = (outputs["rgb"] - truth).square() @ truth.new_full((3,), 1 / 3)
        evenness = 1 / batch["odds"]
        return {"psnr": -10 * torch.log10(errors.detach() @ evenness / evenness.sum())}

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Any], metrics_dict: dict[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        if "squared_errors" not in outputs:
            self.get_metrics_dict(outputs, batch)
        shares = ray_shares(batch["odds"])
        losses = {"rgb_loss": outputs["squared_errors"] @ shares}
        if self.training:
            space, recipe = self.field.space, self.recipe
            losses |= floater_losses(outputs, shares, space, recipe, self.config.near_weight, self.progress)
            if recipe.exposure:
                losses["exposure_loss"] = exposure_loss(self.log_gains)
        return losses

    def add_penalty_gradients(self, steps: int) -> None:
        """L1 and total variation for so many steps, added after the backward pass to the texels that it touched."""
        for factors, l1, tv in (
            (self.field.density, self.config.l1_weight, self.recipe.density_tv_weight),
            (self.field.appearance, 0.0, self.recipe.appearance_tv_weight),
        ):
            if (l1 or tv) and factors.table.grad is not None:
                add_penalty_gradient(factors.table, factors.layout, factors.table.grad, steps * l1, steps * tv)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        metrics, images = score_view(outputs, batch, self.config.lpips)
        return metrics, images | {"normals": outputs["normals"]}


def _restore_occupancy(model: TensoRFModel, _: Any) -> None:
    if model.field.clearances.shape != cell_counts(model.field.size):
        model.field.refresh_occupancy()
