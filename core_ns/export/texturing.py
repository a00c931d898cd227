"""Gives the points of a mesh the scene's colours, at its vertices or in a texture."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.models.base_model import Model
from PIL import Image
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from core_ns.cameras.rig import some_views
from core_ns.export.stock_outputs import MATERIAL, MESH, TEXTURE
from core_ns.runs.scene import Scene
from core_ns.system.console import say

_CAMERAS = 24
_REACHES = (1, 1), (2, 3), (2, 9)
"""A mesh lies a little off the field's surface, so a ray that finds too little is tried again, longer. It grows mostly
inward, since farther out it could start behind another surface."""
_ENOUGH_OPACITY = 0.5
_SUBPIXEL_BITS = 4
_FACES_PER_PIECE = 2000
"""xatlas can take most of a minute over a whole mesh with flat ground in it, and a second over its pieces."""


@torch.no_grad()
def surface_colours(scene: Scene, points: Tensor, normals: Tensor, reach: float) -> Tensor:
    """The colours [N, 3] of the matter within about `reach` of `points`. Grey where there is none."""
    positions = scene.cameras.camera_to_worlds[:, :, 3].to(points)
    positions, count = positions[some_views(len(positions), _CAMERAS)], scene.model.config.eval_num_rays_per_chunk
    colours = [
        _colours(scene.model, part, _typical_directions(positions, part, outward), reach)
        for part, outward in zip(points.split(count), normals.split(count), strict=True)
    ]
    return torch.cat(colours)


def _typical_directions(positions: Tensor, points: Tensor, normals: Tensor) -> Tensor:
    """The mean direction in which the cameras that face a point look at it. The field knows no others."""
    offsets = points.T - positions[:, :, None]
    directions = offsets * offsets.square().sum(1, keepdim=True).rsqrt_()
    weights = (directions * normals.T).sum(1, keepdim=True).clamp_(max=0).square_()
    return torch.nn.functional.normalize((weights * directions).sum(0).T - 1e-2 * normals, dim=1).contiguous()


def _colours(model: Model, points: Tensor, directions: Tensor, reach: float) -> Tensor:
    colours, opacities = torch.full_like(points, 0.5), torch.full_like(points[:, 0], 0.01)
    for before, after in _REACHES:
        if not len(wanted := (opacities < _ENOUGH_OPACITY).nonzero()[:, 0]):
            break
        origins, near = points[wanted] - before * reach * directions[wanted], points.new_zeros(len(wanted), 1)
        rays = RayBundle(origins, directions[wanted], near + 1, near.long(), near, near + (before + after) * reach)
        found = model.get_rgba_image(model(rays))
        is_better = found[:, 3] > opacities[wanted]
        colours[wanted[is_better]], opacities[wanted[is_better]] = found[is_better, :3], found[is_better, 3]
    return colours


def _pieces(centres: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
    """Halves the faces `members`, whose `centres` are given, along their longest side until they are few."""
    if len(members) <= _FACES_PER_PIECE:
        return [members]
    order = centres[members, np.ptp(centres[members], axis=0).argmax()].argsort()
    return [piece for half in np.array_split(members[order], 2) for piece in _pieces(centres, half)]


def _texture_coordinates(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Each face's texture coordinates [F, 3, 2]."""
    import xatlas  # nerfstudio's exporters need it anyway

    atlas, pieces = xatlas.Atlas(), _pieces(vertices[faces].mean(1), np.arange(len(faces)))
    for piece in pieces:
        used, corners = np.unique(faces[piece], return_inverse=True)
        atlas.add_mesh(vertices[used], corners.reshape(-1, 3), normals[used])
    atlas.generate()
    triangles = np.empty((len(faces), 3, 2), np.float32)
    for number, piece in enumerate(pieces):
        _, corners, places = atlas[number]
        triangles[piece] = places[corners]
    return triangles


@dataclass
class Atlas:
    """Where a mesh's faces lie in a texture, and where its texels lie on the mesh."""

    coordinates: Tensor
    """[F, 3, 2]: each face's corners, as shares of the texture's width and height, with y down."""
    points: Tensor
    """[T, 3], for the texels that lie on a face."""
    normals: Tensor
    sources: Tensor
    """[H, W]: for every texel the closest of those, so that no seam shows."""


def chart(vertices: Tensor, faces: Tensor, normals: Tensor, side: int) -> Atlas:
    """An atlas of `side` texels each way, charted by xatlas."""
    triangles = _texture_coordinates(*(each.numpy(force=True) for each in (vertices, faces, normals)))
    owners = np.full((side, side), -1, np.int32)
    for face, triangle in enumerate(((triangles * side - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)):
        cv2.fillConvexPoly(owners, triangle, (face,), shift=_SUBPIXEL_BITS)
    closest = tuple(distance_transform_edt(owners < 0, return_distances=False, return_indices=True))
    found = (owners >= 0).cumsum().reshape(side, side)[closest] - 1, np.flatnonzero(owners >= 0), owners[owners >= 0]
    sources, charted, owned = (torch.from_numpy(each).to(faces) for each in found)

    coordinates = torch.from_numpy(triangles).to(vertices)
    centres = (torch.stack([charted % side, charted // side], 1) + 0.5) / side
    to_corners = coordinates[owned] - centres[:, None]
    (x, y), (next_x, next_y) = to_corners.roll(-1, 1).unbind(2), to_corners.roll(-2, 1).unbind(2)
    areas = x * next_y - y * next_x
    shares = (areas * areas.sum(1, keepdim=True).sign()).relu() + 1e-20
    shares = (shares / shares.sum(1, keepdim=True))[..., None]
    points, outward = ((values[faces[owned]] * shares).sum(1) for values in (vertices, normals))
    return Atlas(coordinates, points, torch.nn.functional.normalize(outward, dim=1), sources)


def bake_texture(scene: Scene, vertices: Tensor, faces: Tensor, atlas: Atlas) -> Tensor:
    """The texture [H, W, 3]. The scene's surface is looked for within an edge's length of the mesh's."""
    edge = float((vertices[faces[:, 1]] - vertices[faces[:, 0]]).norm(dim=1).mean())
    say(f"Colouring {len(atlas.points):,} texels")
    return surface_colours(scene, atlas.points, atlas.normals, edge)[atlas.sources]


def write_textured_obj(
    folder: Path, vertices: Tensor, faces: Tensor, normals: Tensor, coordinates: Tensor, texture: Tensor
) -> None:
    """Writes the three files that nerfstudio's exporter would."""
    Image.fromarray(texture.mul(255).round().byte().numpy(force=True)).save(folder / TEXTURE)
    (folder / MATERIAL).write_text(
        f"newmtl material_0\nKa 1 1 1\nKd 1 1 1\nKs 0 0 0\nd 1\nillum 2\nNs 1\nmap_Kd {TEXTURE}\n"
    )
    across, down = coordinates.flatten(0, 1).T
    corners = torch.stack([faces, torch.arange(faces.numel()).to(faces).view(-1, 3), faces], 2).flatten(1) + 1
    with (folder / MESH).open("w") as file:
        file.write(f"mtllib {MATERIAL}\nusemtl material_0\n")
        for line, rows in (
            ("v %.8g %.8g %.8g", vertices),
            ("vt %.7f %.7f", torch.stack([across, 1 - down], 1)),
            ("vn %.5f %.5f %.5f", normals),
            ("f" + " %d/%d/%d" * 3, corners),
        ):
            np.savetxt(file, rows.numpy(force=True), line)
    say(f"Wrote {len(faces):,} faces to {folder / MESH}, with {MATERIAL} and {TEXTURE}")
