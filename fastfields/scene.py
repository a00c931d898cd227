"""A trained scene, in the capture's own frame and units."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

import fastfields_warnings
from core_ns.errors import UserError
from core_ns.export.video.settings import USUAL_VIDEO, VideoSettings
from core_ns.runs import scene as stored
from core_ns.space.crop import Crop
from fastfields.camera import Camera, model_camera, public_cameras
from fastfields.factors import Factors, factored_grid
from fastfields.quiet import quietly
from fastfields.splats import Splats
from tensorf_ns.field.radiance import TensoRFField

if TYPE_CHECKING:
    from trimesh import Trimesh

_POINTS_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class Picture:
    """What a camera sees.

    Attributes:
        rgb: [height, width, 3], sRGB from 0 to 1. An isolated object stands on the backdrop of its photos, or on white.
        opacity: [height, width], from 0 to 1.
        depth: [height, width], the distance along each pixel's ray. It is NaN where the opacity is below a half.
    """

    rgb: NDArray[np.float32]
    opacity: NDArray[np.float32]
    depth: NDArray[np.float32]


class Scene:
    """What `load` and `train` return. It needs no photo. Positions and lengths are those of the capture."""

    def __init__(self, scene: stored.Scene, path: Path | None) -> None:
        self.path = path
        """What `load` opens this scene from, or None if it was not saved."""
        self._scene = scene
        self._to_input = scene.to_input_frame.numpy()
        self._to_model = np.linalg.inv(self._to_input)
        self._unit = float(np.linalg.norm(self._to_input[0, :3]))

    def __repr__(self) -> str:
        return f"<fastfields.Scene of {self._scene.data.name}, {len(self._scene.names)} training views>"

    @cached_property
    def cameras(self) -> list[Camera]:
        """The training cameras, upright and at the size that training used. CamP's are the refined ones."""
        return public_cameras(self._scene.cameras, self._scene.names, self._to_input)

    @cached_property
    def held_out_cameras(self) -> list[Camera]:
        """The cameras of the photos that training never saw, as ns-eval scores them."""
        return public_cameras(self._scene.held_out_cameras, self._scene.held_out_names, self._to_input)

    @property
    def center(self) -> NDArray[np.float64]:
        """[3], the middle of the subject."""
        return self._to_input[:3] @ [*self._scene.model.scene_box.aabb.mean(0).tolist(), 1]

    @property
    def radius(self) -> float:
        """Half the side of an upright cube about `center` that holds the subject."""
        return self._unit * float(self._scene.model.scene_box.aabb.diff(dim=0).max()) / 2

    @property
    def up(self) -> NDArray[np.float64]:
        """[3], the unit vector that points upward."""
        return self._to_input[:3, 2] / self._unit

    @torch.no_grad()
    @fastfields_warnings.hidden()
    def render(self, camera: Camera) -> Picture:
        """Draws what any camera sees."""
        outputs = self._scene.model.get_outputs_for_camera(model_camera(camera, self._to_model).to(self._scene.device))
        rgb, opacity, depth = (outputs[name].numpy(force=True) for name in ("rgb", "accumulation", "depth"))
        return Picture(rgb, opacity[..., 0].clip(0, 1), np.where(opacity > 0.5, self._unit * depth, np.nan)[..., 0])

    @torch.no_grad()
    @fastfields_warnings.hidden()
    def density(self, points: ArrayLike) -> NDArray[np.float32]:
        """The density [...] at `points` [..., 3], per unit of length: a stretch `d` lets `exp(-density * d)` through.

        Where the grid is warped, that holds along the line from the nearest training camera. `mpi-fast` has no density.
        """
        field, positions = self._scene.model.field, self._in_model_frame(points)
        if not hasattr(field, "density_fn"):
            raise UserError("A multi-plane image has planes and no density. Its pictures have depth: see render().")
        parts = [self._density(field, part) for part in positions.view(-1, 3).split(_POINTS_AT_ONCE) if len(part)]
        densities = torch.cat(parts) if parts else positions.new_zeros(0)
        return densities.view(positions.shape[:-1]).numpy(force=True) / np.float32(self._unit)

    def _density(self, field: Any, positions: Tensor) -> Tensor:
        if not isinstance(field, TensoRFField):
            return field.density_fn(positions)[:, 0]
        from scipy.spatial import KDTree

        origins = self._scene.cameras.camera_to_worlds[:, :, 3].to(positions)
        nearest = torch.from_numpy(KDTree(origins.cpu()).query(positions.cpu())[1])
        return field.world_density(positions, torch.nn.functional.normalize(positions - origins[nearest], dim=1))

    @property
    def factors(self) -> Factors:
        """The vectors and matrices of `tensorf-vm`, `tensorf-cp` or `tensorf-camp`."""
        if not isinstance(field := self._scene.model.field, TensoRFField):
            raise UserError("Only a scene of tensorf-vm, tensorf-cp or tensorf-camp has factors.")
        return Factors(
            factored_grid(field.density),
            factored_grid(field.appearance),
            field.head.appearance_matrix.weight.numpy(force=True).copy(),
            lambda points: field.space.to_unit(self._in_model_frame(points)).numpy(force=True),
        )

    def cropped(self, *, subject: bool = False, box: ArrayLike | None = None) -> Scene:
        """A scene that draws and exports only a part of this one, which stays as it is.

        Args:
            subject: Keep only the object that the cameras circle, as `--subject` does.
            box: [2, 3], the lowest and the highest corner of a box along the capture's axes. It is applied first.

        Raises:
            UserError: If there is no single subject, or the scene is not of a TensoRF method.
        """
        from tensorf_ns.export.cropping import cropped

        with quietly():
            return Scene(cropped(self._scene, Crop(subject, *(() if box is None else self._box_flags(box)))), None)

    def _box_flags(self, box: ArrayLike) -> tuple[Any, ...]:
        from scipy.spatial.transform import Rotation

        corners = np.asarray(box, dtype=np.float64)
        if corners.shape != (2, 3) or not (corners[0] < corners[1]).all():
            raise UserError("A box is two corners of three numbers each, the lowest first.")
        axes = self._to_model[:3, :3] * self._unit
        angles = Rotation.from_matrix(axes * np.sign(np.linalg.det(axes))).as_euler("xyz", suppress_warnings=True)
        centre = self._in_model_frame(corners).mean(0).tolist()
        return tuple(centre), tuple(angles), tuple((corners[1] - corners[0]) / self._unit)

    def video(
        self,
        path: str | os.PathLike[str],
        *,
        size: tuple[int, int] | None = None,
        seconds: float = USUAL_VIDEO.seconds,
        fps: int = USUAL_VIDEO.fps,
        background: str | None = None,
        verbose: bool = False,
    ) -> None:
        """Writes a looping turntable or sway, as `ns-tensorf video` and `ns-mpi video` do.

        Args:
            path: A file that ends in .mp4, or a folder for PNGs with alpha.
            size: Width and height. By default 720 by 720, and for a sway through a whole scene the photos' shape.
            seconds: The length of one loop.
            fps: Frames a second.
            background: The colour behind an object, as in CSS. By default white in an MP4, and none in PNGs.
            verbose: Print the progress.
        """
        from mpi_ns.export.video import export_video as export_sway
        from tensorf_ns.export.video import export_video

        export = export_video if hasattr(self._scene.model.field, "density_fn") else export_sway
        with quietly(not verbose):
            export(self._scene, Path(path).expanduser(), VideoSettings(size, seconds, fps, background))

    def mesh(
        self,
        resolution: int | None = None,
        max_faces: int | None = None,
        verbose: bool = False,
        *,
        textured: bool = False,
    ) -> Trimesh:
        """The surface that the training cameras see, with vertex colours in sRGB, as `ns-tensorf mesh` makes it.

        Args:
            resolution: Cubes along the subject's longest side. By default 512, or 384 if textured, or fewer for a
                coarse field.
            max_faces: Simplify it to at most so many triangles.
            verbose: Print the progress.
            textured: Give the light mesh with a texture instead. That of a subject or a cut-out is closed.
        """
        from tensorf_ns.export.mesh import dense_mesh, light_mesh

        with quietly(not verbose):
            mesh = (light_mesh if textured else dense_mesh)(self._scene, resolution, max_faces)
        return mesh.moved(self._to_input).to_trimesh()

    def save_mesh(
        self,
        path: str | os.PathLike[str],
        *,
        height: float | None = None,
        dense: bool = False,
        resolution: int | None = None,
        max_faces: int | None = None,
        texture_size: int | None = None,
        frame: Literal["input", "model", "standing"] | None = None,
        verbose: bool = False,
    ) -> None:
        """Writes the .glb, .obj or .ply that `ns-tensorf mesh` does with the flags of these names."""
        from tensorf_ns.export.mesh_file import MeshOptions, export_mesh

        options = MeshOptions(dense, height, resolution, max_faces, texture_size, frame)
        with quietly(not verbose):
            export_mesh(self._scene, Path(path).expanduser(), options)

    def pack(self, path: str | os.PathLike[str], megabytes: float | None = None, verbose: bool = False) -> None:
        """Writes the scene as one small file that `load` opens and that is safe to send, as `ns-tensorf pack` does.

        Args:
            path: A file that ends in .ffscene.
            megabytes: The most that it may take. By default 2.5 for an object, and 4 for a scene with surroundings.
            verbose: Print the progress.
        """
        from tensorf_ns.export.packing.packer import export_packed

        with quietly(not verbose):
            export_packed(self._scene, Path(path).expanduser(), megabytes)

    def splats(
        self, max_splats: int | None = None, steps: int | None = None, degree: int = 3, verbose: bool = False
    ) -> Splats:
        """Gaussian splats, as `ns-tensorf splats` fits them: to the photos, or to the field where those are gone.

        Args:
            max_splats: By default 200,000 for an object and 300,000 for a whole scene, or fewer for small photos.
            steps: Of the fit. By default 3,000 for an object and 2,000 for a whole scene, or fewer for few photos.
            degree: Of the spherical harmonics, from 0 to 3.
            verbose: Print the progress.
        """
        from tensorf_ns.export.splats.make import make_splats

        with quietly(not verbose):
            return Splats(make_splats(self._scene, max_splats, steps, degree), self._scene)

    def _in_model_frame(self, points: ArrayLike) -> Tensor:
        given = np.asarray(points, dtype=np.float64)
        if given.shape[-1:] != (3,) or not np.isfinite(given).all():
            raise UserError(f"Points must be finite and have the shape [..., 3]. These have {list(given.shape)}.")
        moved = given @ self._to_model[:3, :3].T + self._to_model[:3, 3]
        return torch.tensor(moved, dtype=torch.float32, device=self._scene.device).contiguous()
