"""Writes a textured mesh as Wavefront OBJ."""

from pathlib import Path

import numpy as np
from PIL import Image

from core_ns.export.mesh import Mesh


def write_textured_obj(path: Path, mesh: Mesh, material: str, texture: str) -> None:
    """Writes the files `material` and `texture` beside it. Their names must hold no white space."""
    assert mesh.texture is not None and mesh.coordinates is not None
    Image.fromarray(mesh.texture).save(path.with_name(texture), compress_level=3)
    path.with_name(material).write_text(
        f"newmtl material_0\nKa 1 1 1\nKd 1 1 1\nKs 0 0 0\nd 1\nillum 2\nNs 1\nmap_Kd {texture}\n", "utf-8"
    )
    places, indices = np.unique(mesh.coordinates.reshape(-1, 2), axis=0, return_inverse=True)
    corners = np.stack([mesh.faces, indices.reshape(-1, 3), mesh.faces], 2).reshape(-1, 9) + 1
    with path.open("w", encoding="utf-8") as file:
        file.write(f"mtllib {material}\nusemtl material_0\n")
        for line, rows in (
            ("v %.12g %.12g %.12g", mesh.vertices),  # enough for a scene on a map's grid
            ("vt %.7f %.7f", places * [1, -1] + [0, 1]),
            ("vn %.5f %.5f %.5f", mesh.normals),
            ("f" + " %d/%d/%d" * 3, corners),
        ):
            np.savetxt(file, rows, line)
