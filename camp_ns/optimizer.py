"""CamP as a nerfstudio camera optimizer."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch
from nerfstudio.cameras.camera_optimizers import CameraOptimizer
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor, nn

from camp_ns.config import FAR_OUT_LEAD_IN, CampOptimizerConfig
from camp_ns.geometry import frustum, gauge, lenses
from camp_ns.geometry.parameterisations import (
    FOCAL,
    POSE_SIZE,
    PRINCIPAL_POINT,
    RADIAL,
    SIZE,
    corrected,
    pose_deltas,
    pose_residuals,
)
from camp_ns.geometry.preconditioner import pixel_covariances, preconditioners
from camp_ns.ops.correct import corrected_rows
from camp_ns.ops.temper import temper_step
from core_ns.cameras.ray_kernels import pack
from core_ns.cameras.rays import cast_packed_rays, cast_rays, has_common_models, to_cameras, to_table
from core_ns.cameras.table import EQUIRECTANGULAR, CameraTable
from core_ns.datamanager import VIEW_INDEX
from core_ns.errors import UserError
from core_ns.kernels.launch import has_kernels

_BLURRED_SHARE = 0.4
"""The part of the run over which the blur fades."""
_LEAST_HELD_STEPS, _LONGEST_HOLD = 200, 0.3
"""The first haze takes as many steps to clear in a short run as in a long one."""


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
        if not has_common_models(cameras):
            raise UserError("CamP refines only perspective, fisheye and equirectangular cameras.")
        self.recipe = self.config.recipe(is_cut_out)
        self.kind = self.recipe.parameterisation
        given = to_table(cameras.to(self.device))
        self._keys = lenses.lens_keys(given, self.config.share_lens)
        self._lenses = lenses.first_users(self._keys)
        own = torch.arange(len(given), device=self.device)
        self._sources = torch.stack([own] * POSE_SIZE + [self._lenses] * (SIZE - POSE_SIZE), 1)
        self._start = lenses.with_shared_lenses(given, self._lenses)
        self._start_rows = pack(self._start)

    def precondition(self, box: Tensor) -> None:
        """Prepares a new run, whose subject lies between the corners of `box` [2, 3]."""
        cameras, config = self._start, self.config
        depths = self.pivot_depths = frustum.pivot_depths(cameras, box)
        seen = frustum.frustum_points(cameras, depths, self._is_cut_out)
        covariances = pixel_covariances(self.kind, cameras, depths, *seen)
        self.preconditioners = preconditioners(
            covariances, self.free_residuals(cameras), self._lenses, config.preconditioner, config.damping
        )
        self.similarities = gauge.similarity_latents(self.kind, cameras, depths, self.preconditioners)

    def expect_large_errors(self) -> None:
        """Gives a new run a lead-in, unless the user has set its length."""
        if self.config.lead_in is None:
            self.recipe = replace(self.recipe, lead_in=FAR_OUT_LEAD_IN)

    def expect_steps(self, steps: int) -> None:
        """Holds the cameras for a larger part of a short run, unless the user has set that part."""
        if self.config.hold is None and self.recipe.hold:
            least = min(_LEAST_HELD_STEPS / steps, _LONGEST_HOLD)
            self.recipe = replace(self.recipe, hold=max(self.recipe.hold, least))

    @torch.no_grad()
    def place(self, views: Tensor, poses: Tensor) -> None:
        """Gives the training cameras `views` [M] the `poses` [M, 3, 4]. Their lenses stay as they are."""
        views, poses = views.to(self.device), poses.to(self.device)
        start = self._start[views]
        deltas = start.rotations.mT @ (poses - nn.functional.pad(start.positions[..., None], (3, 0)))
        now = self._residuals()[views]
        changes = pose_residuals(self.kind, deltas, now[:, FOCAL], self.pivot_depths[views]) - now[:, :POSE_SIZE]
        inverses = torch.linalg.pinv(self.preconditioners[views, :POSE_SIZE, :POSE_SIZE])
        self.latents[views, :POSE_SIZE] += (inverses @ changes[..., None])[..., 0]

    def free_residuals(self, cameras: CameraTable) -> Tensor:
        """A mask [N, 11] of the residuals that may change. A panorama has no lens to refine."""
        is_free = torch.ones(len(cameras), SIZE, dtype=torch.bool, device=self.device)
        is_free[:, FOCAL] = self.kind != "se3"
        is_free[:, PRINCIPAL_POINT], is_free[:, RADIAL] = self.recipe.principal_point, self.recipe.distortion
        is_free[:, POSE_SIZE:] &= cameras.models[:, None] != EQUIRECTANGULAR
        return is_free

    def _shared(self, latents: Tensor) -> Tensor:
        """Each camera's whole latent [N, 11]: that of its own pose, then that of the lens that it shares."""
        return latents.gather(0, self._sources)

    def _residuals(self) -> Tensor:
        return (self.preconditioners @ self._shared(self.latents)[..., None])[..., 0]

    def _corrected(self) -> CameraTable:
        return corrected(self.kind, self._start, self._residuals(), self.pivot_depths)

    def forward(self, indices: Tensor) -> Tensor:
        """Each refined pose [n, 3, 4] in the frame of the given one, which is how the viewer applies it."""
        return pose_deltas(self.kind, self._residuals(), self.pivot_depths)[indices]

    def apply_to_raybundle(self, raybundle: RayBundle) -> None:
        """Makes the rays anew from the `indices` in their metadata, so that a second call does no harm."""
        pixels = raybundle.metadata["indices"]
        if self._blur and self.training:
            # A field that is given each colour along a nearby ray learns the blurred image.
            deviations = self._blur * self._start.longer_sides[pixels[:, :1]]
            offsets = torch.randn(len(pixels), 2, device=pixels.device) * deviations
            pixels = pixels + nn.functional.pad(offsets.round().long(), (1, 0))
        origins, directions = raybundle.origins, raybundle.directions = self._rays(pixels)
        if origins.requires_grad:
            # Sliding a ray along itself changes no pixel, but a sampled field says otherwise, with a bias. Next to the
            # faint true effect of a dolly zoom that would be enough to drive cameras away, so it gets no gradient.
            origins.register_hook(partial(_across, directions.detach()))

    def _rays(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        if not has_kernels(self.latents):
            return cast_rays(self._corrected(), pixels)
        fixed = self._lenses, self.preconditioners, self._start_rows, self.pivot_depths
        return cast_packed_rays(corrected_rows(self.kind, self.latents, *fixed), pixels)

    def apply_to_camera(self, camera: Cameras) -> Tensor:
        return self.refined(camera).camera_to_worlds

    @torch.no_grad()
    def training_cameras(self) -> Cameras:
        """The refined cameras of all training views."""
        return to_cameras(self._corrected())

    @torch.no_grad()
    def refined(self, camera: Cameras) -> Cameras:
        """A dataset's camera [1] in the refined frame. Any other, such as the viewer's, is in it already."""
        if camera.metadata is None or VIEW_INDEX not in camera.metadata:
            return camera
        index = int(camera.metadata[VIEW_INDEX])
        if index < 0:
            return to_cameras(self._with_refined_lens(to_table(camera.to(self.device))))
        return to_cameras(self._corrected()[index : index + 1].resized(int(camera.width), int(camera.height)))

    def _with_refined_lens(self, camera: CameraTable) -> CameraTable:
        """A held-out camera with the refined lens that it shares, and the change of pose that came with that."""
        users = (self._keys == lenses.lens_keys(camera, self.config.share_lens)).all(1).nonzero()[:, 0]
        if not len(users):
            return camera
        nearest = users[(self._start.positions[users] - camera.positions).norm(dim=1).argmin(0, keepdim=True)]
        residuals = self.preconditioners[nearest, :, POSE_SIZE:] @ self._shared(self.latents)[nearest, POSE_SIZE:, None]
        start = replace(self._start[nearest], poses=camera.poses)
        return corrected(self.kind, start, residuals[..., 0], self.pivot_depths[nearest])

    def before_step(self, progress: float) -> None:
        """`progress` is the part of the run that is done."""
        self._blur = self.config.blur * max(1 - progress / _BLURRED_SHARE, 0) ** 2
        self._progress = progress
        self._latents_before = self.latents.detach().clone()

    def rate(self, scheduled: float, full: float) -> float:
        """This step's rate. A lead-in keeps the `full` one, and the `scheduled` geometric fall takes the rest."""
        lead_in, progress = self.recipe.lead_in, self._progress
        if not lead_in or not full:
            return scheduled
        return full * (scheduled / full) ** (max(progress - lead_in, 0) / (1 - lead_in) / max(progress, lead_in))

    @torch.no_grad()
    def after_step(self, rate: float) -> None:
        """Tempers the step that Adam has just taken at this `rate`, and holds the frame."""
        if self._progress < self.recipe.hold:
            self.latents.copy_(self._latents_before)
            return
        if self._progress < self.recipe.lead_in:
            # Views that disagree look most alike through a long lens, and the field would set around that.
            self.latents[:, POSE_SIZE:] = 0
        lengths = self._shared(self._latents_before).norm(dim=1)
        temper_step(self.latents, self._latents_before, lengths, rate, self.config.anchoring)
        poses = self.latents[:, :POSE_SIZE]
        poses -= gauge.common_similarity(poses, self.similarities)

    def get_param_groups(self, param_groups: dict[str, list[nn.Parameter]]) -> None:
        param_groups["camera_opt"] = [self.latents]


def _across(directions: Tensor, vectors: Tensor) -> Tensor:
    """`vectors` [R, 3] less their parts along the unit `directions` [R, 3]."""
    return vectors.addcmul((vectors * directions).sum(1, keepdim=True), directions, value=-1)
