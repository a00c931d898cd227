"""The multi-plane image as a nerfstudio model."""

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
from core_ns.cameras.table import FISHEYE
from core_ns.viewing.lazy import LazyOutputs
from core_ns.viewing.metrics import psnr, score_view
from mpi_ns.config import MPIModelConfig
from mpi_ns.field import MPIField
from mpi_ns.ops.planes import lines
from mpi_ns.ops.rays import render_rays

_LEAST_DISPARITY = 0.04
"""Depth stops at 25 times the first plane's. What lies beyond counts as sky, and gives no points."""
_NORMAL_REACH = 3.0
"""Normals come from the depths so many texels to the side."""


class MPIModel(Model):
    """The pipeline fits the planes, so the model only renders them."""

    config: MPIModelConfig

    def populate_modules(self) -> None:
        self.field = MPIField()

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        return {}

    def _render(self, origins: Tensor, directions: Tensor, bounds: Tensor | None = None) -> dict[str, Tensor]:
        """Rays [R, 3], which see only what lies between the distances `bounds` [R, 2]."""
        field, limits = self.field, None
        if bounds is not None:
            starts, headings = lines(field.to_planes, origins, directions)[2:]
            depths = (starts[:, None] + bounds * headings[:, None]).clamp(min=1e-6)
            limits = (len(field.planes.alpha) - 1) * (1 - 1 / depths)
            limits[:, 0].masked_fill_(bounds[:, 0] >= bounds[:, 1], torch.inf)
        colours, opacities, medians = render_rays(field.planes, field.view_dependence, origins, directions, limits)
        return self._as_outputs(
            origins, directions, colours.addr_(1 - opacities, self._background()), opacities, medians
        )

    def _as_outputs(
        self, origins: Tensor, directions: Tensor, colours: Tensor, opacities: Tensor, medians: Tensor
    ) -> dict[str, Tensor]:
        depth_row, gaps = self.field.to_planes[2], len(self.field.planes.alpha) - 1
        starts, headings = origins @ depth_row[:3] + depth_row[3], directions @ depth_row[:3]
        depths = (1 / (1 - medians / gaps).clamp_(min=_LEAST_DISPARITY) - starts).div_(headings.clamp_(min=1e-3))
        return {
            "rgb": colours.clamp(0, 1).contiguous(),
            "accumulation": opacities[:, None],
            "depth": depths.relu_()[:, None],
        }

    def _background(self) -> Tensor:
        override = renderers.BACKGROUND_COLOR_OVERRIDE  # the crop box's colour
        return torch.zeros(3, device=self.device) if override is None else override.to(self.device, torch.float32)

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        rays = frame_rays(camera.to(self.device), obb_box)
        if obb_box is None and int(camera.camera_type) <= FISHEYE:
            position, directions = rays.origins[0, 0], rays.directions
            seen = self.field.render_camera(position, directions, float(camera.fx.maximum(camera.fy)))
            outputs = self._as_outputs(position, directions.flatten(0, 1), *seen)
        else:
            outputs = self._render(*_flat(rays))
        return {name: values.view(*rays.shape, -1) for name, values in outputs.items()}

    @torch.no_grad()
    def get_outputs(self, ray_bundle: RayBundle) -> Any:  # type: ignore[override]
        """Exporters come this way, and also get `normals` and `surface`: the opacity short of the backdrop."""
        origins, directions, bounds = _flat(ray_bundle)
        outputs, place = self._render(origins, directions, bounds), self.field.placement
        far_places, parallax, starts, headings = lines(self.field.to_planes, origins, directions)
        disparity = 1 / (starts + outputs["depth"][:, 0] * headings)
        is_inside = (far_places + parallax * disparity[:, None] - 0.5).abs().amax(1) < 0.5
        if bounds is None:  # views that the fit left out would find points where the planes are only guesses
            is_inside &= (origins - origins.new_tensor(place.pose)[:, 3]).norm(dim=1) <= 1.01 * place.reach
        surface = outputs["accumulation"] * (is_inside & (disparity > 1.01 * _LEAST_DISPARITY))[:, None]
        return LazyOutputs(
            outputs, surface=surface, normals=lambda: self._normals(origins, directions, outputs["depth"])
        )

    def _normals(self, origins: Tensor, directions: Tensor, depths: Tensor) -> Tensor:
        place, sides = self.field.placement, []
        for axis in directions.new_tensor(place.pose)[:, :2].T:
            beside = directions + _NORMAL_REACH / place.focal * axis
            sides.append(self._render(origins, beside)["depth"] * beside - depths * directions)
        normals = nn.functional.normalize(sides[0].cross(sides[1], dim=1), dim=1, eps=1e-30)
        return (normals.nan_to_num(0.0) / 2 + 0.5).clamp(0, 1)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        return torch.cat([outputs[output_name], outputs.get("surface", outputs["accumulation"])], -1)

    def get_metrics_dict(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Tensor]:
        return {"psnr": psnr(outputs["rgb"], _on_white(batch["image"]))}

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Any], metrics_dict: dict[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        return {"rgb_loss": (outputs["rgb"] - _on_white(batch["image"])).square().mean()}

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        return score_view(outputs, batch, self.config.lpips)


def _flat(rays: RayBundle) -> tuple[Tensor, Tensor, Tensor | None]:
    bounds = None if rays.nears is None or rays.fars is None else torch.cat([rays.nears, rays.fars], -1).view(-1, 2)
    return rays.origins.reshape(-1, 3), rays.directions.reshape(-1, 3), bounds


def _on_white(colours: Tensor) -> Tensor:
    return colours if colours.shape[1] == 3 else 1 + (colours[:, :3] - 1) * colours[:, 3:]
