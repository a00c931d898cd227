"""Gaussian splats of a scene."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from core_ns.runs.scene import Scene
from fastfields.camera import Camera, model_camera
from fastfields.quiet import quietly

if TYPE_CHECKING:
    from core_ns.export.splats import cloud


class Splats:
    """What `Scene.splats` returns: N Gaussians, in the capture's frame and units. The arrays are read-only."""

    def __init__(self, splats: cloud.Splats, scene: Scene) -> None:
        self._splats, self._scene = splats, scene
        to_input = scene.to_input_frame
        moved = splats.moved(to_input)
        self.means: NDArray[np.float64] = (splats.means.double() @ to_input[:3, :3].T + to_input[:3, 3]).numpy()
        """[N, 3]"""
        self.scales: NDArray[np.float32] = moved.log_scales.exp().numpy()
        """[N, 3], the standard deviations along a splat's own axes."""
        self.rotations: NDArray[np.float32] = torch.nn.functional.normalize(moved.rotations, dim=1).numpy()
        """[N, 4], unit quaternions (w, x, y, z)."""
        self.opacities: NDArray[np.float32] = moved.opacity_logits.sigmoid().numpy()
        """[N], from 0 to 1."""
        self.harmonics: NDArray[np.float32] = moved.harmonics.numpy()
        """[N, (degree + 1)^2, 3], the coefficients of sRGB colour, as 3D Gaussian Splatting and gsplat take them."""
        for array in (self.means, self.scales, self.rotations, self.opacities, self.harmonics):
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.means)

    def __repr__(self) -> str:
        return f"<fastfields.Splats of {self._scene.data.name}, {len(self):,} Gaussians>"

    def render(self, camera: Camera) -> NDArray[np.float32]:
        """What a camera sees [height, width, 3], in sRGB from 0 to 1, on the scene's background."""
        from core_ns.export.splats.drawing import draw_splats

        scene = self._scene
        with quietly():
            seen_from = model_camera(camera, scene.to_input_frame.inverse().numpy())
            return draw_splats(self._splats.to(scene.device), seen_from, scene.model.background)[0].numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .ply or an .spz as `ns-tensorf splats` does: upright, with the subject about the origin."""
        from core_ns.export.splats.files import write_splats
        from tensorf_ns.export.splats.make import splats_destination

        output = Path(path).expanduser()
        with splats_destination(self._scene, output).staged() as staging:
            write_splats(self._splats, staging / output.name)

    def save_page(self, folder: str | os.PathLike[str]) -> None:
        """Writes an index.html on which anyone can orbit them, as `ns-tensorf export` does."""
        from tensorf_ns.export.page import page_destination, write_page

        with quietly(), page_destination(self._scene, Path(folder).expanduser()).staged() as staging:
            write_page(self._scene, self._splats, staging)
