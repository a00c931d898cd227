"""From weighed samples to what a picture shows."""

from dataclasses import dataclass

import torch
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from core_ns.viewing.lazy import LazyOutputs
from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops import composite
from tensorf_ns.ops.follow import world_points
from tensorf_ns.ops.march import Samples
from tensorf_ns.ops.march_kernels import BACKDROP_FEATURE
from tensorf_ns.ops.space import NDC
from tensorf_ns.rendering.depth_normals import depth_normals

_DEPTH_REACH = 4
"""Depth stops at this many times the distance past the subject, or the sky would take all of a picture's range."""
_SURFACE_REACH = 2
"""Exporters get no points from beyond this many times that distance, where a voxel holds hills and sky alike."""
_SHADING_WEIGHT = 0.02
"""Pictures shade lighter samples than training does, since nothing averages out their noise."""
_MERGED_WEIGHT, _MERGED_GAP = 0.2, 3
"""Samples within so many voxels of the next share one colour, up to this weight. It halves the work for 0.02 dB."""


@dataclass
class View:
    """Some rays [R] outside training. Each output is worked out only if it is read."""

    field: TensoRFField
    rays: RayBundle
    samples: Samples
    weights: Tensor
    opacities: Tensor
    background: Tensor
    # Not a cached_property, whose lock the legacy viewer's interrupts could leave taken.
    _known_shaded: tuple[composite.Choice, Tensor] | None = None

    def outputs(self) -> LazyOutputs:
        return LazyOutputs(
            rgb=self._rgb,
            accumulation=self.opacities[:, None],
            depth=self._depth,
            normals=self._normals,
            surface=self._surface,
        )

    def _shaded(self) -> tuple[composite.Choice, Tensor]:
        """The samples that are shaded, and the points [S, 3] at which."""
        if self._known_shaded is None:
            weights, samples, offsets = self.weights, self.samples, torch.full_like(self.opacities, 0.5)
            choice = composite.choose(weights, self.opacities, samples, offsets, _SHADING_WEIGHT)
            scales = self.field.density.layout.on(weights.device)[:3] / _MERGED_GAP
            choice, shifts = composite.merge(weights, samples, choice, _MERGED_WEIGHT, scales)
            self._known_shaded = choice, samples.points + shifts
        return self._known_shaded

    def _distances(self) -> tuple[Tensor, Tensor]:
        """To each ray's end, and past the subject. An empty ray ends there, so the fusion sees only air along it."""
        past_subject = self.rays.origins.detach().norm(dim=1) + 2
        medians = composite.median_distance(self.weights, self.opacities, self.samples)
        return torch.where(self.opacities > 0.5, medians, past_subject), past_subject

    def _rgb(self) -> Tensor:
        choice, points = self._shaded()
        colours = self.field.shade(points, self.weights, choice, self.rays.directions)
        return torch.lerp(self.background, colours, self.opacities[:, None]).clamp(0, 1)

    def _depth(self) -> Tensor:
        ends, past_subject = self._distances()
        return torch.minimum(ends, _DEPTH_REACH * past_subject)[:, None]

    @torch.no_grad()
    def _normals(self) -> Tensor:
        field, rays, samples = self.field, self.rays, self.samples
        if field.space.kind == NDC:
            normals = depth_normals(field, rays)
        else:
            choice, points = self._shaded()
            chosen = choice.indices
            points, owners, distances = (
                each.index_select(0, chosen) for each in (points, samples.rays, samples.distances)
            )
            normals = field.normals(points, world_points(rays.origins, rays.directions, owners, distances))
            normals = torch.nn.functional.normalize(composite.blend(self.weights, normals, choice), dim=1)
        return (normals * (self.opacities > 0.5)[:, None] / 2 + 0.5).clamp(0, 1)

    @torch.no_grad()
    def _surface(self) -> Tensor:
        """Opacity of the samples nearer than the backdrop."""
        ends, past_subject = self._distances()
        surface, samples = self.opacities * (ends < _SURFACE_REACH * past_subject), self.samples
        if self.field.space.has_backdrop:
            surface = surface.scatter_add(
                0, samples.rays, -self.weights * (samples.features == BACKDROP_FEATURE)
            ).relu()
        return surface[:, None]
