"""Gives the points of a mesh the scene's colours, at its vertices or in a texture."""

from collections.abc import Callable

import numpy as np
import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.models.base_model import Model
from numpy.typing import NDArray
from torch import Tensor

from core_ns.cameras.rig import some_views
from core_ns.export.atlas import Atlas
from core_ns.runs.scene import Scene
from core_ns.system.console import progress

Seen = Callable[[Tensor], Tensor]
"""Takes points [N, 3] to how well the cameras saw them [N], from 0 to 1."""

_CAMERAS = 24
_REACHES = (1, 1), (2, 3), (2, 9)
"""A mesh lies a little off the field's surface, so a ray that finds too little is tried again, longer. It grows mostly
inward, since farther out it could start behind another surface."""
_ENOUGH_OPACITY = 0.5
_POINTS_AT_ONCE = 2**15
_DONORS = 512
_DONOR_REACH = 0.1
"""As a share of the mesh's size: an unseen point blends the seen colours within about this distance."""


@torch.no_grad()
def surface_colours(scene: Scene, points: Tensor, normals: Tensor, reach: float, seen: Seen | None = None) -> Tensor:
    """The colours [N, 3] of the matter within about `reach` of `points`.

    Where there is none, or as far as `seen` gives less than 1 for a point, it takes a blend of the colours around.
    """
    positions = scene.cameras.camera_to_worlds[:, :, 3].to(points)
    positions = positions[some_views(len(positions), _CAMERAS)]
    count = min(scene.model.config.eval_num_rays_per_chunk, _POINTS_AT_ONCE)
    colours, trust = torch.empty_like(points), points.new_empty(len(points))
    for start in progress(range(0, len(points), count), f"Colouring {len(points):,} points"):
        part = slice(start, start + count)
        directions = _typical_directions(positions, points[part], normals[part])
        shares = torch.ones_like(trust[part]) if seen is None else seen(points[part])
        colours[part], opacities = _colours(scene.model, points[part], directions, reach, shares > 0)
        trust[part] = shares * (opacities / (_ENOUGH_OPACITY / 2)).clamp(max=1)
    _fill_in(colours, trust, points)
    return colours


def _typical_directions(positions: Tensor, points: Tensor, normals: Tensor) -> Tensor:
    """The mean direction in which the cameras that face a point look at it. The field knows no others."""
    inverses = torch.cdist(points, positions).clamp_(min=1e-6).reciprocal_()
    cosines = (normals @ positions.T).sub_((points * normals).sum(1, keepdim=True)).mul_(inverses)
    weights = cosines.relu_().square_().mul_(inverses)
    directions = weights.sum(1, keepdim=True) * points - weights @ positions
    return torch.nn.functional.normalize(directions - 1e-2 * normals, dim=1)


def _colours(
    model: Model, points: Tensor, directions: Tensor, reach: float, is_wanted: Tensor
) -> tuple[Tensor, Tensor]:
    """The colours [N, 3] and opacities [N] along short rays through the points."""
    colours, opacities = torch.full_like(points, 0.5), torch.zeros_like(points[:, 0])
    for before, after in _REACHES:
        if not len(wanted := (is_wanted & (opacities < _ENOUGH_OPACITY)).nonzero()[:, 0]):
            break
        origins, near = points[wanted] - before * reach * directions[wanted], points.new_zeros(len(wanted), 1)
        rays = RayBundle(origins, directions[wanted], near + 1, near.long(), near, near + (before + after) * reach)
        found = model.get_rgba_image(model(rays))
        is_better = found[:, 3] > opacities[wanted]
        colours[wanted[is_better]], opacities[wanted[is_better]] = found[is_better, :3], found[is_better, 3]
    return colours, opacities


def _fill_in(colours: Tensor, trust: Tensor, points: Tensor) -> None:
    """Blends each colour, as far as its `trust` [N] is below 1, with a smooth mean of the trusted ones around."""
    if not len(trusted := (trust >= 1).nonzero()[:, 0]):
        return
    donors = trusted[torch.linspace(0, len(trusted) - 1, _DONORS, dtype=torch.float64).long()]
    reach = (_DONOR_REACH * torch.stack(points[donors].aminmax(dim=0)).diff(dim=0).norm()).clamp(min=1e-6)
    for part in (trust < 1).nonzero()[:, 0].split(_POINTS_AT_ONCE // 16):
        weights = torch.cdist(points[part] / reach, points[donors] / reach).square_().add_(1).pow_(-2)
        means = weights @ colours[donors] / weights.sum(1, keepdim=True)
        colours[part] = means.lerp(colours[part], trust[part, None])


def bake_texture(scene: Scene, atlas: Atlas, reach: float, seen: Seen | None = None) -> NDArray[np.uint8]:
    """The texture [H, W, 3] of `surface_colours`. Charts agree where they meet, as only a point decides."""
    return as_bytes(surface_colours(scene, atlas.points, atlas.normals, reach, seen))[atlas.sources.numpy(force=True)]


def as_bytes(colours: Tensor) -> NDArray[np.uint8]:
    return colours.mul(255).round().byte().numpy(force=True)
