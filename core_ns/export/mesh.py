"""A triangle mesh with its colours, as the exports pass it on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

if TYPE_CHECKING:
    from trimesh import Trimesh


@dataclass(frozen=True, eq=False)
class Mesh:
    """It has either `colours`, or `coordinates` and a `texture`. Both are sRGB."""

    vertices: NDArray[np.floating]
    """[V, 3]"""
    faces: NDArray[np.integer]
    """[F, 3], anticlockwise from outside."""
    normals: NDArray[np.floating]
    """[V, 3], unit vectors that point outward."""
    colours: NDArray[np.uint8] | None = None
    """[V, 3]"""
    coordinates: NDArray[np.floating] | None = None
    """[F, 3, 2]: each face's corners, as shares of the texture's width and height, with y down."""
    texture: NDArray[np.uint8] | None = None
    """[H, W, 3]"""

    def moved(self, similarity: NDArray[np.float64]) -> Mesh:
        """A copy under a similarity [4, 4], whose faces still wind outward after a mirroring."""
        linear = similarity[:3, :3]
        order = slice(None, None, 1 if np.linalg.det(linear) > 0 else -1)
        return replace(
            self,
            vertices=self.vertices @ linear.T + similarity[:3, 3],
            faces=self.faces[:, order],
            normals=self.normals @ linear.T / np.linalg.norm(linear[0]),
            coordinates=None if self.coordinates is None else self.coordinates[:, order],
        )

    def split_at_seams(self) -> tuple[Mesh, NDArray[np.floating]]:
        """A copy of a textured mesh in which each vertex has one place in the texture, and those places [V, 2]."""
        assert self.coordinates is not None
        corners = np.column_stack([self.faces.ravel(), self.coordinates.reshape(-1, 2)])
        distinct, faces = np.unique(corners, axis=0, return_inverse=True)
        used = distinct[:, 0].astype(np.int64)
        split = replace(self, vertices=self.vertices[used], faces=faces.reshape(-1, 3), normals=self.normals[used])
        return split, distinct[:, 1:]

    def to_trimesh(self) -> Trimesh:
        """The same mesh as trimesh's, where a texture's seams split the vertices."""
        from trimesh import Trimesh
        from trimesh.visual import TextureVisuals
        from trimesh.visual.material import PBRMaterial

        if self.texture is None:
            colours = self.colours
            return Trimesh(self.vertices, self.faces, vertex_normals=self.normals, vertex_colors=colours, process=False)
        mesh, places = self.split_at_seams()
        material = PBRMaterial(baseColorTexture=Image.fromarray(self.texture), metallicFactor=0, roughnessFactor=1)
        visual = TextureVisuals(places * [1, -1] + [0, 1], material)
        return Trimesh(mesh.vertices, mesh.faces, vertex_normals=mesh.normals, visual=visual, process=False)
