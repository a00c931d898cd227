"""Gives the points of a mesh the scene's colours."""

import cv2
import numpy as np
import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.models.base_model import Model
from scipy.ndimage import distance_transform_edt
from torch import Tensor

_REACHES = (1, 3, 9)
"""A mesh lies a little off the field's surface, so a ray that finds too little is tried again, longer."""
_ENOUGH_OPACITY = 0.5
_SUBPIXEL_BITS = 4


@torch.no_grad()
def surface_colours(model: Model, points: Tensor, directions: Tensor, reach: float) -> Tensor:
    """The colours [N, 3] of the matter within about `reach` of `points`, seen along `directions`. Grey if none."""
    colours, opacities = torch.full_like(points, 0.5), torch.full_like(points[:, 0], 0.01)
    for factor in _REACHES:
        wanted = (opacities < _ENOUGH_OPACITY).nonzero()[:, 0]
        for part in wanted.split(model.config.eval_num_rays_per_chunk) if len(wanted) else ():
            zeros = points.new_zeros(len(part), 1)
            # Only the far end moves much: starting farther out would risk starting behind another surface.
            origins = points[part] - reach * min(factor, 2) * directions[part]
            far = zeros + reach * (min(factor, 2) + factor)
            found = model.get_rgba_image(
                model(RayBundle(origins, directions[part], zeros + 1, zeros.long(), zeros, far))
            )
            is_better = found[:, 3] > opacities[part]
            colours[part[is_better]], opacities[part[is_better]] = found[is_better, :3], found[is_better, 3]
    return colours


def unwrap(vertices: Tensor, faces: Tensor, normals: Tensor, num_pixels_per_side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each face's texture coordinates [F, 3, 2], and each texel's point and inward direction [side, side, 3].

    A texel between the charts takes the closest face, so that no seam shows.
    """
    import xatlas  # nerfstudio's exporters need it anyway

    side = num_pixels_per_side
    _, corners, places = xatlas.parametrize(*(each.numpy(force=True) for each in (vertices, faces, normals)))
    triangles = places[corners]
    owners = np.full((side, side), -1, np.int32)
    for face, triangle in enumerate(((triangles * side - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)):
        cv2.fillConvexPoly(owners, triangle, (face,), shift=_SUBPIXEL_BITS)
    owners = owners[tuple(distance_transform_edt(owners < 0, return_distances=False, return_indices=True))]

    coordinates, owned = torch.from_numpy(triangles).to(vertices), torch.from_numpy(owners).to(faces)
    centres = (torch.arange(side, device=vertices.device) + 0.5) / side
    to_corners = coordinates[owned] - torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)[:, :, None]
    (x, y), (next_x, next_y) = to_corners.roll(-1, 2).unbind(3), to_corners.roll(-2, 2).unbind(3)
    areas = x * next_y - y * next_x
    shares = (areas * areas.sum(2, keepdim=True).sign()).relu() + 1e-20
    shares = (shares / shares.sum(2, keepdim=True))[..., None]
    points, outward = ((values[faces[owned]] * shares).sum(2) for values in (vertices, normals))
    return coordinates, points, -torch.nn.functional.normalize(outward, dim=2)
