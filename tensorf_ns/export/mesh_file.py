"""Writes a scene's mesh as PLY, OBJ or GLB."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from nerfstudio.data.scene_box import OrientedBox
from trimesh import Trimesh
from trimesh.transformations import rotation_matrix

from core_ns.errors import UserError
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from core_ns.system.destination import Destination
from tensorf_ns.export.mesh import Frame, extract_mesh, moved

_SAMPLED_FACES = 1000


def _make_matt(tree: dict[str, Any]) -> None:
    """Without a material, glTF shows a mesh as metal."""
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0.0}, "doubleSided": True}]
    tree["meshes"][0]["primitives"][0]["material"] = 0


FORMATS: dict[str, dict[str, Any]] = {
    "ply": {"vertex_normal": True},
    "obj": {"include_normals": True},
    "glb": {"include_normals": True, "tree_postprocessor": _make_matt},
}


def export_mesh(
    scene: Scene,
    output: Path,
    resolution: int | None = None,
    max_faces: int | None = None,
    frame: Frame = "input",
    crop: OrientedBox | None = None,
) -> None:
    """Writes what `extract_mesh` gives, in the format that `output` ends in."""
    if (kind := output.suffix[1:].lower()) not in FORMATS:
        raise UserError(f"--output must end in .ply, .obj or .glb, and {output} does not.")
    with Destination.of_file(output, "ns-tensorf mesh", scene.capture_files).staged() as staging:
        mesh = extract_mesh(scene, resolution, max_faces, "model", crop)
        mesh = moved(mesh, _placement(scene, frame, is_y_up=kind == "glb"))
        if kind != "obj":
            _require_precision(mesh, kind)
        if kind == "glb":
            _make_colours_linear(mesh)
        with (staging / output.name).open("wb") as file:
            mesh.export(file, kind, **FORMATS[kind])
    say(f"Wrote {len(mesh.faces):,} faces to {output}")


def _placement(scene: Scene, frame: Frame, is_y_up: bool) -> np.ndarray:
    """[4, 4] from the model's frame, whose z is up, to the file's."""
    matrix = scene.to_input_frame.numpy() if frame == "input" else np.eye(4)
    if not is_y_up:
        return matrix
    upright = np.eye(4)
    upright[:3, :3] = matrix[:3, :3].T / np.linalg.norm(matrix[0, :3])
    return rotation_matrix(-math.pi / 2, [1, 0, 0]) @ upright @ matrix


def _require_precision(mesh: Trimesh, kind: str) -> None:
    corners = mesh.vertices[mesh.faces[:: len(mesh.faces) // _SAMPLED_FACES + 1]]
    edge = np.median(np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1))
    if np.spacing(np.float32(np.abs(corners).max())) > edge / 4:
        raise UserError(
            f"The scene lies so far from its origin that the 32-bit numbers of a .{kind} would ruin the mesh. "
            "Write an .obj, or add --frame model."
        )


def _make_colours_linear(mesh: Any) -> None:
    """As glTF's vertex colours are."""
    srgb = np.arange(256) / 255
    linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    mesh.visual.vertex_colors = (255 * linear).round().astype(np.uint8)[mesh.visual.vertex_colors]
