"""Lays a mesh's faces out in a texture. Vertices and normals are [V, 3], and faces [F, 3]."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

_FACES_PER_PIECE = 4000
"""xatlas can take most of a minute over a whole mesh with flat ground in it, and a second over its pieces."""
_RELAXING_STEPS, _LONGEST_PULL = 4, 0.25
"""The pull is in median edges. Its limit lets large faces keep their share of the texture."""
_EDGE = 10.0
"""xatlas takes faces below a fixed area for degenerate, so a mesh is scaled to this median edge."""
_PADDING = 1
"""In texels, beyond those that bilinear filtering reads."""
_SUBPIXEL_BITS = 4
_TEXELS_AT_ONCE = 2**16


@dataclass
class Atlas:
    """Where a mesh's faces lie in a texture, and where its texels lie on the mesh."""

    coordinates: Tensor
    """[F, 3, 2]: each face's corners, as shares of the texture's width and height, with y down."""
    points: Tensor
    """[T, 3], for the texels that touch a face."""
    normals: Tensor
    sources: Tensor
    """[H, W]: for every texel the closest of those, so that no seam shows."""

    def to(self, device: torch.device) -> "Atlas":
        return Atlas(*(each.to(device) for each in vars(self).values()))


def unwrap(vertices: Tensor, faces: Tensor, side: int, scales: Tensor | None = None) -> Tensor:
    """`Atlas.coordinates` for a texture of `side` texels each way, charted by xatlas.

    `scales` [V] give a part of the mesh more or fewer texels to a unit of length. They must be alike within a part.
    """
    shape = _relaxed(vertices, faces) * (1 if scales is None else scales[:, None])
    return torch.from_numpy(_texture_coordinates(shape.numpy(force=True), faces.numpy(force=True), side)).to(vertices)


def rasterise(vertices: Tensor, faces: Tensor, normals: Tensor, coordinates: Tensor, side: int) -> Atlas:
    """The atlas of `side` texels each way in which the faces have those `coordinates`."""
    triangles = coordinates.numpy(force=True)
    owners = np.full((side, side), -1, np.int32)
    for face, triangle in enumerate(((triangles * side - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)):
        cv2.fillConvexPoly(owners, triangle, (face,), shift=_SUBPIXEL_BITS)
    is_free = (owners < 0).view(np.uint8)
    labels = cv2.distanceTransformWithLabels(is_free, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1]
    found = labels - 1, np.flatnonzero(owners >= 0), owners[owners >= 0]
    sources, charted, owned = (torch.from_numpy(each).to(faces) for each in found)

    corners = torch.cat([vertices, normals], 1)[faces]
    parts = []
    for texels, owner in zip(charted.split(_TEXELS_AT_ONCE), owned.split(_TEXELS_AT_ONCE), strict=True):
        centres = torch.stack([texels % side, texels // side], 1) + 0.5
        shares = _closest_shares(side * coordinates.index_select(0, owner) - centres[:, None])
        parts.append((corners.index_select(0, owner) * shares[..., None]).sum(1))
    points, outward = torch.cat(parts).split(3, 1)
    return Atlas(coordinates, points, torch.nn.functional.normalize(outward, dim=1), sources)


def _closest_shares(corners: Tensor) -> Tensor:
    """The barycentric coordinates [N, 3] of each triangle's [N, 3, 2] closest point to the origin."""
    starts, ends = corners.roll(-1, 1), corners.roll(-2, 1)
    areas = starts[..., 0] * ends[..., 1] - starts[..., 1] * ends[..., 0]
    shares = areas / areas.sum(1, keepdim=True)
    outside = (~((shares >= 0) & (shares <= 1)).all(1)).nonzero()[:, 0]
    starts, edges = starts[outside], (ends - starts)[outside]
    along = (-(starts * edges).sum(2) / edges.square().sum(2).clamp(min=1e-12)).clamp(0, 1)
    nearest = (starts + along[..., None] * edges).square().sum(2).argmin(1)
    along = along.gather(1, nearest[:, None])[:, 0]
    shares[outside, nearest] = 0
    shares[outside, (nearest + 1) % 3], shares[outside, (nearest + 2) % 3] = 1 - along, along
    return shares


def _relaxed(vertices: Tensor, faces: Tensor) -> Tensor:
    """The vertices with bumps and folds ironed out. xatlas would give each side of those a chart and vertices."""
    corners = faces.flatten()
    counts = corners.bincount(minlength=len(vertices)).clamp(min=1)[:, None]
    edge = (vertices[faces[:, 1]] - vertices[faces[:, 0]]).norm(dim=1).median()
    vertices = (vertices - vertices.mean(0)) / edge
    for _ in range(_RELAXING_STEPS):
        centres = vertices[faces].mean(1).repeat_interleave(3, 0)
        pulls = torch.zeros_like(vertices).index_add_(0, corners, centres) / counts - vertices
        vertices = vertices + pulls.renorm(2, 0, _LONGEST_PULL)
    return _EDGE * vertices


def _pieces(centres: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
    """Halves the faces `members`, whose `centres` are given, along their longest side until they are few."""
    if len(members) <= _FACES_PER_PIECE:
        return [members]
    order = centres[members, np.ptp(centres[members], axis=0).argmax()].argsort()
    return [piece for half in np.array_split(members[order], 2) for piece in _pieces(centres, half)]


def _texture_coordinates(vertices: np.ndarray, faces: np.ndarray, side: int) -> np.ndarray:
    """Each face's texture coordinates [F, 3, 2]."""
    import xatlas

    atlas, pieces = xatlas.Atlas(), _pieces(vertices[faces].mean(1), np.arange(len(faces)))
    for piece in pieces:
        used, corners = np.unique(faces[piece], return_inverse=True)
        atlas.add_mesh(vertices[used], corners.reshape(-1, 3))
    packing = xatlas.PackOptions()
    packing.resolution, packing.padding = side, _PADDING
    atlas.generate(pack_options=packing)
    triangles = np.empty((len(faces), 3, 2), np.float32)
    for number, piece in enumerate(pieces):
        _, corners, places = atlas[number]
        triangles[piece] = places[corners]
    return triangles
