"""From a run to a coloured mesh in a file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.scene_box import OrientedBox
from trimesh import Trimesh
from trimesh.transformations import rotation_matrix

from core_ns.errors import UserError
from core_ns.export.texturing import surface_colours
from core_ns.runs.opening import open_run
from core_ns.runs.scene import to_input_frame
from core_ns.system.console import say
from core_ns.system.files import atomic_write
from tensorf_ns.commands import Triple
from tensorf_ns.export.surface import extract_surface
from tensorf_ns.export.tidy import seen_part, simplified, vertex_normals
from tensorf_ns.export.visibility import Visibility
from tensorf_ns.pipeline import TensoRFPipeline


def _make_matt(tree: dict[str, Any]) -> None:
    """Without a material, glTF shows a mesh as metal."""
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0.0}, "doubleSided": True}]
    tree["meshes"][0]["primitives"][0]["material"] = 0


FORMATS: dict[str, dict[str, Any]] = {
    "ply": {"vertex_normal": True},
    "obj": {"include_normals": True},
    "glb": {"include_normals": True, "tree_postprocessor": _make_matt},
}
RESOLUTIONS = 8, 2048
_FEWEST_FACES = 4
_REACH = 2.0
"""How far the field's surface may be from the mesh's: in cubes, or in the field's voxels if those are larger."""


def crop_box(center: Triple | None, rotation: Triple | None, scale: Triple | None) -> OrientedBox | None:
    if center is None and rotation is None and scale is None:
        return None
    if scale is None or not all(0 < side < math.inf for side in scale):
        raise UserError("A crop box needs --obb-scale, with three sides above 0.")
    return OrientedBox.from_params(center or (0.0, 0.0, 0.0), rotation or (0.0, 0.0, 0.0), scale)


@torch.no_grad()
def export_mesh(
    config_path: Path,
    output: Path,
    resolution: int | None,
    max_faces: int | None,
    frame: Literal["input", "model"],
    crop: OrientedBox | None,
) -> None:
    if (kind := output.suffix[1:].lower()) not in FORMATS:
        raise UserError(f"--output must end in .ply, .obj or .glb, and {output} does not.")
    if resolution is not None and not RESOLUTIONS[0] <= resolution <= RESOLUTIONS[1]:
        raise UserError(f"--resolution must lie between {RESOLUTIONS[0]} and {RESOLUTIONS[1]}, not {resolution}.")
    if max_faces is not None and max_faces < _FEWEST_FACES:
        raise UserError(f"--max-faces must be at least {_FEWEST_FACES}.")
    pipeline = open_run(config_path)
    if not isinstance(pipeline, TensoRFPipeline):
        raise UserError(f"The run of {config_path} has no TensoRF field. ns-export poisson serves other methods.")

    # Opened first, so that a target that cannot be written is refused before the work.
    with atomic_write(output) as file:
        visibility = Visibility(pipeline)
        vertices, faces, cube = extract_surface(visibility, resolution, crop)
        reach = _REACH * max(cube, visibility.voxel)
        matrix = _placement(pipeline.datamanager.train_dataparser_outputs, frame, is_y_up=kind == "glb")
        if (
            kind != "obj"
            and np.spacing(np.float32(np.abs(matrix[:3, 3]).max())) > cube * np.linalg.norm(matrix[0, :3]) / 4
        ):
            raise UserError(
                f"The scene lies so far from its origin that the 32-bit numbers of a .{kind} would ruin the mesh. "
                "Write an .obj, or add --frame model."
            )
        say(f"Keeping what the cameras see of {len(faces):,} faces")
        vertices, faces = seen_part(vertices, faces, visibility, cube, reach)
        if max_faces is not None and len(faces) > max_faces:
            say(f"Simplifying {len(faces):,} faces")
            vertices, faces = simplified(vertices, faces, max_faces)
        say(f"Colouring {len(vertices):,} vertices")
        normals = vertex_normals(vertices, faces)
        points, outward = vertices.to(pipeline.device), normals.to(pipeline.device)
        colours = surface_colours(pipeline, points, outward, reach).cpu()
        if kind == "glb":  # glTF's vertex colours are linear
            colours = torch.where(colours > 0.04045, ((colours + 0.055) / 1.055) ** 2.4, colours / 12.92)

        mesh = Trimesh(
            vertices.numpy() @ matrix[:3, :3].T + matrix[:3, 3],
            faces.numpy(),
            vertex_normals=normals.numpy() @ matrix[:3, :3].T / np.linalg.norm(matrix[0, :3]),
            vertex_colors=colours.mul(255).round().byte().numpy(),
            process=False,
        )
        mesh.export(file, kind, **FORMATS[kind])
    say(f"Wrote {len(faces):,} faces to {output}")


def _placement(outputs: DataparserOutputs, frame: Literal["input", "model"], is_y_up: bool) -> np.ndarray:
    """[4, 4] from the model's frame, whose z is up, to the file's."""
    matrix = to_input_frame(outputs).numpy() if frame == "input" else np.eye(4)
    if not is_y_up:
        return matrix
    upright = np.eye(4)
    upright[:3, :3] = matrix[:3, :3].T / np.linalg.norm(matrix[0, :3])
    return rotation_matrix(-math.pi / 2, [1, 0, 0]) @ upright @ matrix
