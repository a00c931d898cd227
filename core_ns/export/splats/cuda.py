"""Draws and fits splats with gsplat's CUDA rasteriser."""

from __future__ import annotations

import gsplat
import torch
from torch import Tensor

from core_ns.export.splats.cloud import COLOUR, Splats
from core_ns.export.splats.harmonics import basis
from core_ns.export.splats.optimizer import COVERAGE, Target, adam_step, picture_loss
from core_ns.export.splats.pinhole import NEAR, Pinhole


class GsplatRasteriser:
    """Does what `CpuRasteriser` does, on the device of `rows`."""

    def __init__(self, rows: Tensor, state: Tensor | None = None) -> None:
        self._rows, self._state, self.device = rows, state, rows.device

    def contents(self) -> tuple[Tensor, Tensor]:
        assert self._state is not None
        return self._rows, self._state

    @torch.no_grad()
    def draw(self, camera: Pinhole) -> Tensor:
        return self._rasterise(self._rows, self._colours(camera)[0].relu(), camera)

    def step(self, target: Target, background: Tensor, rates: Tensor) -> None:
        rows, state = self.contents()
        colours, harmonics = self._colours(target.camera)
        # Two more channels carry nothing to the picture, but bring back each splat's coverage and error.
        inputs = torch.cat([rows[:, :COLOUR], colours.relu(), torch.zeros_like(colours[:, :2])], 1).requires_grad_()
        with torch.enable_grad():
            picture = self._rasterise(inputs, inputs[:, COLOUR:], target.camera)
            loss, tallies = picture_loss(picture[..., [0, 1, 2, 5]], target, background.to(self.device))
            (grads,) = torch.autograd.grad(loss + (picture[..., 3:5] * tallies).sum(), inputs)
        grads, tallies = grads.nan_to_num(0.0, 0.0, 0.0).split([COLOUR + 3, 2], 1)
        stepped, new_state = adam_step(rows, state, grads, colours, harmonics, rates.to(self.device))
        new_state[:, COVERAGE:] += tallies
        has_shown = tallies[:, :1] > 0
        self._rows, self._state = torch.where(has_shown, stepped, rows), torch.where(has_shown, new_state, state)

    def _colours(self, camera: Pinhole) -> tuple[Tensor, Tensor]:
        """The unclamped colours [N, 3] as seen, and the basis [N, K] along the lines of sight."""
        splats = Splats.from_rows(self._rows)
        harmonics = basis(splats.means - camera.pose[:, 3].to(self.device), splats.harmonics.shape[1])
        return 0.5 + (harmonics[..., None] * splats.harmonics).sum(1), harmonics

    def _rasterise(self, rows: Tensor, channels: Tensor, camera: Pinhole) -> Tensor:
        """[H, W, D + 1]: `channels` [N, D] blended by the geometry in `rows`, and then alpha."""
        splats = Splats.from_rows(rows[:, :COLOUR])
        lens = rows.new_tensor([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        blended, alpha, _ = gsplat.rasterization(
            splats.means,
            splats.rotations,
            splats.log_scales.exp(),
            splats.opacity_logits.sigmoid(),
            channels,
            camera.world_to_camera[None].to(self.device),
            lens[None],
            camera.width,
            camera.height,
            near_plane=NEAR,
            eps2d=camera.dilation,
            packed=False,
        )
        return torch.cat([blended[0], alpha[0]], -1)
