"""Gives the points of a mesh the scene's colours."""

import cv2
import numpy as np
import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.models.base_model import Model
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from core_ns.cameras.rig import some_views
from core_ns.pipeline import FastPipeline

_CAMERAS = 24
_REACHES = (1, 1), (2, 3), (2, 9)
"""A mesh lies a little off the field's surface, so a ray that finds too little is tried again, longer. It grows mostly
inward, since farther out it could start behind another surface."""
_ENOUGH_OPACITY = 0.5
_SUBPIXEL_BITS = 4
_FACES_PER_PIECE = 2000
"""xatlas can take most of a minute over a whole mesh with flat ground in it, and a second over its pieces."""


@torch.no_grad()
def surface_colours(pipeline: FastPipeline, points: Tensor, normals: Tensor, reach: float) -> Tensor:
    """The colours [N, 3] of the matter within about `reach` of `points`. Grey where there is none."""
    positions = pipeline.training_cameras().camera_to_worlds[:, :, 3].to(points)
    positions, count = positions[some_views(len(positions), _CAMERAS)], pipeline.model.config.eval_num_rays_per_chunk
    colours = [
        _colours(pipeline.model, part, _typical_directions(positions, part, outward), reach)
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


def _chart(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> np.ndarray:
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


class Texturer:
    """Stands in for the rasteriser and the model of nerfstudio's texture exporter."""

    def __init__(self, pipeline: FastPipeline) -> None:
        self._pipeline = pipeline
        self._charted: Tensor | slice = slice(None)
        """The texels that lie on a face."""
        self._sources: Tensor | slice = slice(None)
        """For every texel the closest of those, so that no seam shows."""

    def unwrap(
        self, vertices: Tensor, faces: Tensor, normals: Tensor, num_pixels_per_side: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each face's texture coordinates [F, 3, 2], and each texel's point and inward direction [side, side, 3]."""
        side = num_pixels_per_side
        triangles = _chart(*(each.numpy(force=True) for each in (vertices, faces, normals)))
        owners = np.full((side, side), -1, np.int32)
        for face, triangle in enumerate(((triangles * side - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)):
            cv2.fillConvexPoly(owners, triangle, (face,), shift=_SUBPIXEL_BITS)
        closest = tuple(distance_transform_edt(owners < 0, return_distances=False, return_indices=True))
        sources, charted = (owners >= 0).cumsum().reshape(side, side)[closest].ravel() - 1, np.flatnonzero(owners >= 0)
        self._sources, self._charted = (torch.from_numpy(each).to(faces) for each in (sources, charted))

        coordinates, owned = torch.from_numpy(triangles).to(vertices), torch.from_numpy(owners.flat[charted]).to(faces)
        centres = (torch.stack([self._charted % side, self._charted // side], 1) + 0.5) / side
        to_corners = coordinates[owned] - centres[:, None]
        (x, y), (next_x, next_y) = to_corners.roll(-1, 1).unbind(2), to_corners.roll(-2, 1).unbind(2)
        areas = x * next_y - y * next_x
        shares = (areas * areas.sum(1, keepdim=True).sign()).relu() + 1e-20
        shares = (shares / shares.sum(1, keepdim=True))[..., None]
        points, outward = ((values[faces[owned]] * shares).sum(1) for values in (vertices, normals))
        inward = -torch.nn.functional.normalize(outward, dim=1)
        return coordinates, points[self._sources].view(side, side, 3), inward[self._sources].view(side, side, 3)

    def render(self, rays: RayBundle) -> Tensor:
        """The texture [H, W, 3], from the short rays [H, W] that the exporter sends through its texels."""
        assert rays.fars is not None
        origins, inward = (each.flatten(0, 1)[self._charted] for each in (rays.origins, rays.directions))
        reach = float(rays.fars.max()) / 2
        colours = surface_colours(self._pipeline, origins + reach * inward, -inward, reach)
        return colours[self._sources].view(*rays.shape, 3)
