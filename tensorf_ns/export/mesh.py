"""From a scene to a coloured mesh."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from trimesh import Trimesh

from core_ns.errors import UserError
from core_ns.export.texturing import surface_colours
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from tensorf_ns.export.surface import extract_surface
from tensorf_ns.export.tidy import seen_part, simplified, vertex_normals
from tensorf_ns.export.visibility import Visibility
from tensorf_ns.model import TensoRFModel

Frame = Literal["input", "model"]
Triple = tuple[float, float, float]

RESOLUTIONS = 8, 2048
_FEWEST_FACES = 4
_REACH = 2.0
"""How far the field's surface may be from the mesh's: in cubes, or in the field's voxels if those are larger."""


def crop_box(center: Triple | None, rotation: Triple | None, scale: Triple | None) -> OrientedBox | None:
    """The box that the flags --obb-center, --obb-rotation and --obb-scale describe, if any is given."""
    if center is None and rotation is None and scale is None:
        return None
    if scale is None or not all(0 < side < math.inf for side in scale):
        raise UserError("A crop box needs --obb-scale, with three sides above 0.")
    return OrientedBox.from_params(center or (0.0, 0.0, 0.0), rotation or (0.0, 0.0, 0.0), scale)


@torch.no_grad()
def extract_mesh(
    scene: Scene,
    resolution: int | None = None,
    max_faces: int | None = None,
    frame: Frame = "input",
    crop: OrientedBox | None = None,
) -> Trimesh:
    """The surface that the training cameras see, with sRGB vertex colours and outward normals. It writes nothing.

    Args:
        scene: Of a TensoRF method.
        resolution: Cubes along the longest side. By default 512, or fewer where the field is too coarse for that.
        max_faces: Simplifies the mesh to at most so many triangles.
        frame: The capture's own frame and scale, or the model's.
        crop: A box in the model's frame. By default, the subject.
    """
    if not isinstance(scene.model, TensoRFModel):
        raise UserError("This run has no TensoRF field. ns-export poisson serves other methods.")
    if resolution is not None and not RESOLUTIONS[0] <= resolution <= RESOLUTIONS[1]:
        raise UserError(f"The resolution must lie between {RESOLUTIONS[0]} and {RESOLUTIONS[1]}, not {resolution}.")
    if max_faces is not None and max_faces < _FEWEST_FACES:
        raise UserError(f"A mesh needs at least {_FEWEST_FACES} faces, not {max_faces}.")
    visibility = Visibility(scene)
    vertices, faces, cube = extract_surface(visibility, resolution, crop)
    reach = _REACH * max(cube, visibility.voxel)
    say(f"Keeping what the cameras see of {len(faces):,} faces")
    vertices, faces = seen_part(vertices, faces, visibility, cube, reach)
    if max_faces is not None and len(faces) > max_faces:
        say(f"Simplifying {len(faces):,} faces")
        vertices, faces = simplified(vertices, faces, max_faces)
    say(f"Colouring {len(vertices):,} vertices")
    normals = vertex_normals(vertices, faces)
    colours = surface_colours(scene, vertices.to(scene.device), normals.to(scene.device), reach)
    levels = colours.mul(255).round().byte().numpy(force=True)
    mesh = Trimesh(vertices.numpy(), faces.numpy(), vertex_normals=normals.numpy(), vertex_colors=levels, process=False)
    return moved(mesh, scene.to_input_frame.numpy()) if frame == "input" else mesh


def moved(mesh: Trimesh, similarity: np.ndarray) -> Trimesh:
    """A copy under a similarity [4, 4], whose faces still wind outward after a mirroring."""
    linear = similarity[:3, :3]
    return Trimesh(
        mesh.vertices @ linear.T + similarity[:3, 3],
        mesh.faces if np.linalg.det(linear) > 0 else mesh.faces[:, ::-1],
        vertex_normals=mesh.vertex_normals @ linear.T / np.linalg.norm(linear[0]),
        visual=mesh.visual.copy() if mesh.visual is not None else None,
        process=False,
    )
