"""Finds the matter that stands for the sky. A plain sky has no parallax, so a field may paint it on a low ceiling."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from core_ns.cameras.rays import PixelRays
from core_ns.cameras.rig import some_views
from core_ns.runs.scene import Scene
from tensorf_ns.ops.space import NDC

_VIEWS, _SIDE = 64, 80
"""So many training views are drawn, with so many pixels along their longer side."""
_PLAIN = 0.08
"""The most by which a channel varies over 3 x 3 of those pixels."""
_LEAST_BLUE, _MOST_WARMTH = 0.5, 0.04
"""A sky is bright, and blue, grey or white: red and green exceed blue by no more than this."""
_HORIZON = math.sin(math.radians(-5))
"""The cameras give the upward direction only roughly."""
_MOST_BELOW = 0.05
"""A plain patch of which more lies below the horizon is a wall or a studio's backdrop."""
_NEIGHBOURS = 7


class Sky:
    """Where the rays of some training views end, and which of them show the sky."""

    def __init__(self, scene: Scene) -> None:
        field, found = scene.model.field, []
        # A forward-facing capture does not say where its horizon is, and a cropped field draws no whole picture.
        if field.space.has_backdrop and field.space.kind != NDC and field.part is None:
            rays = PixelRays(scene.cameras[some_views(len(scene.cameras), _VIEWS)].to(scene.device))
            found = [view for camera in range(len(rays.table)) if (view := _ray_ends(scene, rays, camera))]
        ends, self._is_sky = map(np.concatenate, zip(*found, (np.empty((0, 3)), np.empty(0, bool)), strict=True))
        self._lowest, self._tree = ends[self._is_sky, 2].min(initial=np.inf), KDTree(ends)

    def holds(self, points: Tensor) -> Tensor:
        """Whether most of the rays that end next to each point [N, 3] show the sky."""
        places = points.numpy(force=True)
        is_sky = places[:, 2] >= self._lowest
        if is_sky.any():
            is_sky[is_sky] = self._is_sky[self._tree.query(places[is_sky], _NEIGHBOURS)[1]].mean(1) > 0.5
        return torch.from_numpy(is_sky).to(points.device)


def _ray_ends(scene: Scene, make_rays: PixelRays, camera: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The ends [N, 3] of a view's rays, and whether each shows the sky. None if the view looks down."""
    width, height = make_rays.table.sizes[camera].tolist()
    stride = math.ceil(max(width, height) / _SIDE)
    rows, columns = (torch.arange(0, side, stride) for side in (height, width))
    rays = make_rays(torch.cartesian_prod(torch.tensor([camera]), rows, columns).to(scene.device))
    rises = rays.directions[:, 2].view(len(rows), -1).numpy(force=True)
    if rises.max() <= 0:
        return None
    outputs = scene.model(rays)
    is_sky, is_other = sky_pixels(outputs["rgb"].view(*rises.shape, 3).numpy(force=True), rises)
    is_known = (is_sky | is_other).ravel()
    return (rays.origins + outputs["depth"] * rays.directions).numpy(force=True)[is_known], is_sky.ravel()[is_known]


def sky_pixels(picture: np.ndarray, rises: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks [H, W] of what is surely sky in an upright picture [H, W, 3], and of what surely is not.

    The sky is a plain patch of its colour that reaches the top of the picture and stays above the horizon. `rises`
    [H, W] are the upward components of the pixels' directions.
    """
    has_colour = (picture[..., 2] >= _LEAST_BLUE) & (picture.max(2) <= picture[..., 2] + _MOST_WARMTH)
    is_plain = ndimage.morphological_gradient(picture, (3, 3, 1)).max(2) <= _PLAIN
    patches = ndimage.label(has_colour & is_plain)[0]
    is_open = np.bincount(patches.ravel(), rises.ravel() < _HORIZON) < _MOST_BELOW * np.bincount(patches.ravel())
    is_sky = (patches > 0) & is_open[patches] & np.isin(patches, patches[0]) & (rises >= _HORIZON)
    # Along an outline, a pixel with the sky's colour may show either.
    return is_sky, ~(has_colour & ndimage.binary_dilation(is_sky, iterations=2))
