"""CamP as a nerfstudio camera optimizer."""

from __future__ import annotations

import torch
from nerfstudio.cameras.camera_optimizers import CameraOptimizer
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor, nn

from camp_ns.config import CampOptimizerConfig
from camp_ns.geometry import frustum, gauge, lenses
from camp_ns.geometry.parameterisations import (
    FOCAL,
    POSE_SIZE,
    PRINCIPAL_POINT,
    RADIAL,
    SIZE,
    Parameterisation,
    corrected,
    pose_deltas,
    split_poses,
)
from camp_ns.geometry.preconditioner import pixel_covariances, preconditioners
from core_ns.cameras.ray_kernels import EQUIRECTANGULAR, LENS, TYPE
from core_ns.cameras.rays import PixelRays
from core_ns.datamanager import VIEW_INDEX
from core_ns.errors import UserError

_STEP_SHARE, _LEAST_LENGTH = 0.05, 2e-4
"""A camera's step is at most this share of its correction so far, or of the usual one, plus so many image sides."""
_ANCHOR_REACH = 1e-3
"""In image sides. Corrections well beyond this are plainly needed, and the pull on them fades."""
_PHOTOS_HOLD = 0.04
"""A field of haze pulls good cameras a degree away, and then sets around them. Outlines guide them from the start."""
_BLURRED_SHARE = 0.4
"""The part of the run over which the blur fades."""


class CampOptimizer(CameraOptimizer):
    """Learns a latent for each training camera, which a fixed preconditioner turns into its residuals.

    nerfstudio gives a camera optimizer only the number of cameras, so the pipeline must `attach` them.
    """

    config: CampOptimizerConfig
    preconditioners: Tensor
    pivot_depths: Tensor
    similarities: Tensor

    def __init__(self, config: CampOptimizerConfig, num_cameras: int, device: torch.device | str) -> None:
        super().__init__(config, num_cameras, device)
        self.latents = nn.Parameter(torch.zeros(num_cameras, SIZE))
        """A shared lens's latent is in the row of its first camera."""
        self.register_buffer("preconditioners", torch.zeros(num_cameras, SIZE, SIZE))
        self.register_buffer("pivot_depths", torch.ones(num_cameras))
        self.register_buffer("similarities", torch.zeros(num_cameras, POSE_SIZE, 7))
        self._blur = 0.0

    def attach(self, cameras: Cameras, is_cut_out: bool) -> None:
        """Takes the training cameras, once the model is on its device."""
        self.device, self._is_cut_out = self.latents.device, is_cut_out
        self._rays = rays = PixelRays(cameras.to(self.device))
        if not rays.is_common_model:
            raise UserError("CamP refines only perspective, fisheye and equirectangular cameras.")
        self.kind: Parameterisation = self.config.parameterisation or ("focal-pose" if is_cut_out else "se3-focal")
        self._keys = self._lens_keys(rays)
        self._lenses = lenses.first_users(self._keys)
        self._start = lenses.with_shared_lenses(rays.table, self._lenses)
        self._sides = torch.maximum(rays.cameras.width, rays.cameras.height)[:, 0].float()

    def precondition(self, box: Tensor) -> None:
        """Prepares a new run, whose subject lies between the corners of `box` [2, 3]."""
        table, config = self._start, self.config
        depths = self.pivot_depths = frustum.pivot_depths(table, box.to(table))
        seen = frustum.frustum_points(self._rays, table, depths, self._is_cut_out)
        covariances = pixel_covariances(self.kind, table, self._sides, depths, *seen)
        is_free = self.free_residuals(table)
        self.preconditioners = preconditioners(
            covariances, is_free, self._lenses, config.preconditioner, config.damping
        )
        self.similarities = gauge.similarity_latents(self.kind, table, depths, self.preconditioners)

    def free_residuals(self, table: Tensor) -> Tensor:
        """Which residuals [N, 11] may change. A panorama has no lens to refine."""
        is_free = torch.ones(len(table), SIZE, dtype=torch.bool, device=table.device)
        is_free[:, FOCAL] = self.kind != "se3"
        for part, wanted in (PRINCIPAL_POINT, self.config.principal_point), (RADIAL, self.config.distortion):
            is_free[:, part] = not self._is_cut_out if wanted is None else wanted
        is_free[:, POSE_SIZE:] &= table[:, TYPE:] != EQUIRECTANGULAR
        return is_free

    def _lens_keys(self, rays: PixelRays) -> Tensor:
        sizes = torch.cat([rays.cameras.width, rays.cameras.height], 1)
        return lenses.lens_keys(rays.table, sizes, self.config.share_lens)

    def _shared(self, latents: Tensor) -> Tensor:
        """Each camera's own pose latent, beside that of its lens."""
        return torch.cat([latents[:, :POSE_SIZE], latents[:, POSE_SIZE:].index_select(0, self._lenses)], 1)

    def _residuals(self) -> Tensor:
        return (self.preconditioners @ self._shared(self.latents)[..., None])[..., 0]

    def _table(self) -> Tensor:
        return corrected(self.kind, self._start, self._residuals(), self.pivot_depths)

    def forward(self, indices: Tensor) -> Tensor:
        """Each refined pose [n, 3, 4] in the frame of the given one, which is how the viewer applies it."""
        return pose_deltas(self.kind, self._residuals(), self.pivot_depths)[indices]

    def apply_to_raybundle(self, raybundle: RayBundle) -> None:
        """Makes the rays anew from the `indices` in their metadata, so that a second call does no harm."""
        pixels = raybundle.metadata["indices"]
        if self._blur and self.training:
            # A field that is given each colour along a nearby ray learns the blurred image.
            offsets = torch.randn(len(pixels), 2, device=pixels.device) * (self._blur * self._sides[pixels[:, :1]])
            pixels = pixels + nn.functional.pad(offsets.round().long(), (1, 0))
        rays = self._rays(pixels, self._table())
        # Sliding a ray along itself changes no pixel, but a sampled field says otherwise, with a bias. Next to the
        # faint true effect of a dolly zoom that would be enough to drive cameras away, so it gets no gradient.
        along = rays.directions.detach()
        slides = ((rays.origins - rays.origins.detach()) * along).sum(1, keepdim=True)
        raybundle.origins, raybundle.directions = rays.origins - slides * along, rays.directions

    def apply_to_camera(self, camera: Cameras) -> Tensor:
        return self.refined(camera).camera_to_worlds

    @torch.no_grad()
    def training_cameras(self) -> Cameras:
        """All of them, refined."""
        return self._rays.cameras_from(self._table())

    @torch.no_grad()
    def refined(self, camera: Cameras) -> Cameras:
        """A dataset's camera [1] in the refined frame. Any other, such as the viewer's, is in it already."""
        if camera.metadata is None or VIEW_INDEX not in camera.metadata:
            return camera
        rays = PixelRays(camera.to(self.device))
        index = int(camera.metadata[VIEW_INDEX])
        return rays.cameras_from(self._table()[index : index + 1] if index >= 0 else self._carried(rays))

    def _carried(self, rays: PixelRays) -> Tensor:
        """A held-out camera takes the refined lens that it shares, with the change of pose that came with that."""
        table = rays.table.clone()
        users = (self._keys == self._lens_keys(rays)).all(1).nonzero()[:, 0]
        if not len(users):
            return table
        nearest = users[(split_poses(self._start[users])[1] - split_poses(table)[1]).norm(dim=1).argmin()]
        table[0, LENS:] = self._start[nearest, LENS:]
        residuals = self.preconditioners[nearest, :, POSE_SIZE:] @ self._shared(self.latents)[nearest, POSE_SIZE:]
        return corrected(self.kind, table, residuals[None], self.pivot_depths[nearest, None])

    def before_step(self, progress: float) -> None:
        """`progress` is the part of the run that is done."""
        self._blur = self.config.blur * max(1 - progress / _BLURRED_SHARE, 0) ** 2
        hold = self.config.hold
        self._is_held = progress < (_PHOTOS_HOLD * (not self._is_cut_out) if hold is None else hold)
        self._latents_before = self.latents.detach().clone()

    @torch.no_grad()
    def after_step(self, rate: float) -> None:
        """Tempers the step that Adam has just taken at this `rate`, and holds the frame."""
        # Adam steps at its full rate however little is wrong, which would shake good cameras and blur the field.
        lengths = self._shared(self._latents_before).norm(dim=1, keepdim=True)
        limit = 0 if self._is_held else rate
        rates = (_STEP_SHARE * (lengths.maximum(lengths.median()) + _LEAST_LENGTH)).clamp(max=limit)
        self.latents.copy_(self._latents_before.lerp(self.latents, rates / max(rate, 1e-30)))
        # Cameras and field can bend together at no cost to the training views, and so part from the held-out ones.
        pulls = rates * self.config.anchoring / (1 + (lengths / _ANCHOR_REACH).square())
        self.latents.mul_((1 - pulls / lengths.clamp(min=_LEAST_LENGTH)).relu())
        poses = self.latents[:, :POSE_SIZE]
        poses.copy_(gauge.without_similarity(poses, self.similarities))

    def get_param_groups(self, param_groups: dict[str, list[nn.Parameter]]) -> None:
        param_groups["camera_opt"] = [self.latents]
