"""Our march and nerfstudio's samplers, behind one interface."""

from __future__ import annotations

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.model_components.ray_samplers import (
    PDFSampler,
    UniformLinDispPiecewiseSampler,
    UniformSampler,
    VolumetricSampler,
)
from torch import Tensor, nn

from core_ns.errors import UserError
from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops.march import Samples, backdrop_samples, clip_to_grid, pack_samples
from tensorf_ns.ops.space import BOX

_VIEW_STEP, _DEFERRED_VIEW_STEP = 0.7, 0.85
"""Pictures take shorter steps than training, which averages over random offsets instead."""
_COARSE_SAMPLES, _FINE_SAMPLES = 128, 64
_NERFACC_RESOLUTION = 128


class Sampler(nn.Module):
    """Called with a field, rays [R] and their near and far distances [R], it gives their samples."""

    def check(self, field: TensoRFField, device: torch.device) -> None:
        """Refuses a field or device that this sampler cannot serve."""


class FusedSampler(Sampler):
    def forward(self, field: TensoRFField, rays: RayBundle, near: Tensor, far: Tensor) -> Samples:
        view_step = _DEFERRED_VIEW_STEP if field.defers_shading else _VIEW_STEP
        offsets, length = (torch.rand_like(near), 1.0) if self.training else (torch.full_like(near, 0.5), view_step)
        return field.march(rays.origins, rays.directions, torch.stack([near, far, offsets], 1), length)


def _within_grid(field: TensoRFField, rays: RayBundle, near: Tensor, far: Tensor) -> RayBundle:
    origins, directions = rays.origins.detach(), rays.directions.detach()
    near, far = clip_to_grid(field.space, origins, directions, near, far)
    is_hit = near < far
    near, far = torch.where(is_hit, near, 0)[:, None], torch.where(is_hit, far, 0)[:, None]
    return RayBundle(origins, directions, torch.ones_like(near), nears=near, fars=far)


def _pack(field: TensoRFField, rays: RayBundle, spans: Tensor, owners: Tensor, starts: Tensor, ends: Tensor) -> Samples:
    """Intervals [S] along rays as samples, less those that the march would leave out."""
    distances, directions = (starts + ends) / 2, rays.directions[owners]
    positions = rays.origins[owners] + distances[:, None] * directions
    points = field.space.to_unit(positions)
    features = field.density(points, summed=True)
    kept = ((features > field.rule.least_feature) & (ends > starts)).nonzero()[:, 0]
    lengths = (ends - starts)[kept] * field.stretch(positions[kept], directions[kept])[:, 0] / field.step_length
    backdrop = backdrop_samples(field.space, rays.origins, rays.directions, spans)
    samples, order = pack_samples([(owners[kept], distances[kept], points[kept], features[kept]), backdrop], len(rays))
    samples.lengths = torch.cat([lengths, torch.ones_like(backdrop[1])])[order]
    return samples


class UniformPdfSampler(Sampler):
    """Even samples, then more where those found matter. Unbounded spaces get them even in disparity far out."""

    def __init__(self) -> None:
        super().__init__()
        self.bounded = UniformSampler(_COARSE_SAMPLES, single_jitter=True)
        self.unbounded = UniformLinDispPiecewiseSampler(_COARSE_SAMPLES, single_jitter=True)
        self.fine = PDFSampler(_FINE_SAMPLES, single_jitter=True, histogram_padding=1e-3)

    @torch.no_grad()
    def forward(self, field: TensoRFField, rays: RayBundle, near: Tensor, far: Tensor) -> Samples:
        rays = _within_grid(field, rays, near, far)
        coarse = (self.bounded if field.space.kind == BOX else self.unbounded)(rays)
        positions = coarse.frustums.get_positions()
        density = field.density_fn(positions) * field.stretch(positions, coarse.frustums.directions)
        fine = self.fine(rays, coarse, coarse.get_weights(density)).frustums
        owners = torch.arange(len(rays), device=near.device).repeat_interleave(fine.shape[1])
        return _pack(field, rays, torch.stack([near, far], 1), owners, fine.starts.flatten(), fine.ends.flatten())


class NerfaccSampler(FusedSampler):
    """nerfstudio's `VolumetricSampler`, on a copy of the occupancy. Where it cannot run, pictures are marched."""

    def __init__(self) -> None:
        super().__init__()
        self._built: tuple[Tensor, VolumetricSampler] | None = None

    def check(self, field: TensoRFField, device: torch.device) -> None:
        if reason := _why_not_nerfacc(field, device):
            raise UserError(f"The volumetric sampler cannot run: {reason}. The pdf sampler runs everywhere.")

    @torch.no_grad()
    def forward(self, field: TensoRFField, rays: RayBundle, near: Tensor, far: Tensor) -> Samples:
        if not self.training and _why_not_nerfacc(field, near.device):
            return super().forward(field, rays, near, far)
        if self._built is None or self._built[0] is not field.distance_grid:
            self.check(field, near.device)
            self._built = field.distance_grid, _volumetric_sampler(field)
        rays = _within_grid(field, rays, near, far)
        # nerfacc's grid follows the world's axes and ours need not, so it marches in the unit cube.
        origins = field.space.to_unit(rays.origins)
        velocities = field.space.to_unit(rays.origins + rays.directions) - origins
        in_cube = RayBundle(origins, velocities, rays.pixel_area, nears=rays.nears, fars=rays.fars)
        step = field.step_length / float(field.stretch(rays.origins[:1], rays.directions[:1]))
        found, owners = self._built[1].train(self.training)(in_cube, render_step_size=step, alpha_thre=0.0)
        return _pack(
            field, rays, torch.stack([near, far], 1), owners, found.frustums.starts[:, 0], found.frustums.ends[:, 0]
        )


def _why_not_nerfacc(field: TensoRFField, device: torch.device) -> str | None:
    if device.type != "cuda":
        return "nerfacc marches only on CUDA devices"
    if field.space.kind != BOX:
        return "nerfacc marches only through a bounded box, and this scene is unbounded or forward-facing"
    try:
        from nerfacc.cuda._backend import _C
    except (ImportError, OSError, RuntimeError) as error:
        return f"nerfacc's CUDA code does not build here ({str(error).splitlines()[0][:200]})"
    return "nerfacc found no CUDA toolkit (nvcc) to build its code with" if _C is None else None


def _volumetric_sampler(field: TensoRFField) -> VolumetricSampler:
    from nerfacc import OccGridEstimator

    grid = OccGridEstimator([0, 0, 0, 1, 1, 1], resolution=_NERFACC_RESOLUTION).to(field.distance_grid.device)
    is_near_matter = (field.distance_grid <= 1).permute(2, 1, 0)[None].float()
    grid.binaries = torch.nn.functional.adaptive_max_pool3d(is_near_matter, (_NERFACC_RESOLUTION,) * 3) > 0
    return VolumetricSampler(grid)


SAMPLERS: dict[str, type[Sampler]] = {"fused": FusedSampler, "pdf": UniformPdfSampler, "volumetric": NerfaccSampler}
