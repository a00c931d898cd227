"""Places a scene's mesh, and writes it as PLY, OBJ or GLB."""

from __future__ import annotations

import math
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from scipy.spatial.transform import Rotation

from core_ns.errors import UserError
from core_ns.export.gltf import write_glb
from core_ns.export.mesh import Mesh
from core_ns.export.obj import write_textured_obj
from core_ns.runs.scene import Scene
from core_ns.space.crop import WHOLE, Crop
from core_ns.system.console import say
from core_ns.system.destination import Destination
from tensorf_ns.export.cropping import cropped, is_object
from tensorf_ns.export.mesh import LIGHT_FACES, USUAL_TEXTURE_SIZE, dense_mesh, light_mesh

Frame = Literal["input", "model", "standing"]

SHOP_BYTES = 3_000_000
"""The most that a GLB takes with the default number of faces and size of texture."""
_HEIGHTS = 1e-6, 1e6
_SAMPLED_FACES = 1000
_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


@dataclass(frozen=True)
class MeshOptions:
    """As the flags of `ns-tensorf mesh`."""

    dense: bool = False
    height: float | None = None
    resolution: int | None = None
    max_faces: int | None = None
    texture_size: int | None = None
    frame: Frame | None = None


def export_mesh(scene: Scene, output: Path, options: MeshOptions, crop: Crop = WHOLE) -> None:
    """Writes the format that `output` ends in. A textured OBJ gets a material and a picture beside it."""
    if (kind := output.suffix[1:].lower()) not in ("ply", "obj", "glb"):
        raise UserError(f"--output must end in .ply, .obj or .glb, and {output} does not.")
    is_dense = options.dense or kind == "ply"
    _check(options, is_dense)
    companions = _companions(output) if kind == "obj" and not is_dense else ()
    destination = Destination(output.parent, "ns-tensorf mesh", [output.name, *companions], reads=scene.capture_files)
    with destination.staged() as staging:
        scene, path = cropped(scene, crop), staging / output.name
        if is_dense:
            mesh = dense_mesh(scene, options.resolution, options.max_faces)
        else:
            mesh = light_mesh(scene, options.resolution, options.max_faces, options.texture_size)
        stands = options.height is not None or (kind == "glb" and not is_dense and is_object(scene))
        frame = options.frame or ("standing" if stands else "input")
        placement = _placement(scene, mesh, frame, options.height, is_y_up=kind == "glb")
        mesh = mesh.moved(placement)
        if kind != "obj":
            _require_precision(mesh, kind)
        if kind == "glb":
            extras = {"to_input_frame": (scene.to_input_frame.numpy() @ np.linalg.inv(placement)).tolist()}
            write_glb(path, mesh, extras, math.inf if _asks_for_more(options) else SHOP_BYTES)
        elif companions:
            write_textured_obj(path, mesh, *companions)
        else:
            with path.open("wb") as file:
                mesh.to_trimesh().export(file, kind, **{"vertex_normal" if kind == "ply" else "include_normals": True})
        megabytes = sum(each.stat().st_size for each in staging.iterdir()) / 1e6
    beside = f", with {' and '.join(companions)}" if companions else ""
    say(f"Wrote {len(mesh.faces):,} faces in {megabytes:.1f} MB to {output}{beside}")


def _asks_for_more(options: MeshOptions) -> bool:
    return (options.max_faces or 0) > LIGHT_FACES or (options.texture_size or 0) > USUAL_TEXTURE_SIZE


def _check(options: MeshOptions, is_dense: bool) -> None:
    if options.frame not in (None, *get_args(Frame)):
        raise UserError(f"There is no frame {options.frame!r}. Choose from {', '.join(get_args(Frame))}.")
    if options.height is not None and not _HEIGHTS[0] <= options.height <= _HEIGHTS[1]:
        raise UserError(f"--height takes the object's height in metres, such as 0.12, and not {options.height}.")
    if options.height is not None and options.frame not in (None, "standing"):
        raise UserError(f"--frame {options.frame} has a scale of its own, so it takes no --height. Leave one out.")
    if is_dense and options.texture_size is not None:
        raise UserError("A PLY or a dense mesh has vertex colours, so it takes no --texture-size.")


def _companions(output: Path) -> tuple[str, str]:
    """The names of an OBJ's material and texture. Readers split a name at its spaces, and guess its encoding."""
    stem = output.stem
    if (plain := re.sub(r"^-|[^\w.-]", "_", stem, flags=re.ASCII)) != stem:
        stem = f"{plain}-{zlib.crc32(os.fsencode(stem)):08x}"
    return f"{stem}.mtl", f"{stem}.png"


def _placement(scene: Scene, mesh: Mesh, frame: Frame, height: float | None, is_y_up: bool) -> np.ndarray:
    """[4, 4] from the model's frame, whose z is up, to the file's."""
    matrix = scene.to_input_frame.numpy() if frame != "model" else np.eye(4)
    unit = float(np.linalg.norm(matrix[0, :3]))
    if frame == "standing":
        matrix = _standing(scene, mesh, unit, height)
    elif is_y_up:
        upright = np.eye(4)
        upright[:3, :3] = matrix[:3, :3].T / unit
        matrix = upright @ matrix
    return _Y_UP @ matrix if is_y_up else matrix


def _standing(scene: Scene, mesh: Mesh, unit: float, height: float | None) -> np.ndarray:
    """[4, 4] that levels the mesh's ground, and puts the middle of its box's floor at the origin."""
    part, rotation = scene.model.field.part, np.eye(3)
    if part is not None and part.ground is not None:
        rotation = Rotation.align_vectors([0, 0, 1], part.ground[:3].double().numpy(force=True))[0].as_matrix()
    turned = mesh.vertices @ rotation.T
    low, high = turned.min(0), turned.max(0)
    scale = unit if height is None else height / (high[2] - low[2])
    matrix = np.eye(4)
    matrix[:3] = scale * np.column_stack([rotation, -np.append((low + high)[:2] / 2, low[2])])
    return matrix


def _require_precision(mesh: Mesh, kind: str) -> None:
    corners = mesh.vertices[mesh.faces[:: len(mesh.faces) // _SAMPLED_FACES + 1]]
    edge = np.median(np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1))
    if np.spacing(np.float32(np.abs(corners).max())) > edge / (4 if mesh.texture is None else 40):
        raise UserError(
            f"The scene lies so far from its origin that the 32-bit numbers of a .{kind} would ruin the mesh. "
            "Write an .obj, or add --frame model."
        )
