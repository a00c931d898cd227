"""Chooses how far a page's camera moves and how much it shows, so that it shows only what the photos saw."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from core_ns.cameras.projection import project
from core_ns.cameras.rays import to_table
from core_ns.runs.scene import Scene
from mpi_ns.ops.rays import render_rays

_RANGE_SHARES = 1.0, 0.85, 0.7, 0.55, 0.4, 0.25
_RIM_POSITIONS = 16
_CELLS, _FEWEST_CELLS = 64, 54
"""A picture is judged in so many cells a side. The range shrinks rather than the crop keep fewer."""
_MOST_UNSEEN = 0.001
_SIGHTINGS = 3
"""Two photos fix a depth, but a third makes it sharp. A small capture has to do with two."""


@dataclass(frozen=True)
class Framing:
    """Cameras that slide in the reference's own plane, and shift their picture so that the subject stays in place."""

    pose: Tensor
    """[3, 4]: the reference's."""
    size: tuple[int, int]
    focal: float
    centre: Tensor
    """[2]: the principal point of the camera at the reference's position."""
    range: Tensor
    """[2, 2]: the least and the greatest position, right and up. The cameras keep to the ellipse within."""
    focus_disparity: float

    def camera(self, position: Tensor) -> Cameras:
        """The camera at a `position` [2]."""
        pose = self.pose.clone()
        pose[:, 3] += pose[:, :2] @ position
        cx, cy = (self.centre + self.shift(position)).tolist()
        return Cameras(pose[None], self.focal, self.focal, cx, cy, *self.size)

    def shift(self, position: Tensor) -> Tensor:
        """How far the principal point has moved at a `position` [2]."""
        return self.focal * self.focus_disparity * position * torch.tensor([1, -1])


def choose_framing(scene: Scene) -> Framing:
    """The widest range, with the least crop, from whose whole rim the photos saw what is in the picture."""
    field = scene.model.field
    place = field.placement
    pose = torch.tensor(place.pose)
    positions = (scene.cameras.camera_to_worlds[place.views, :, 3] - pose[:, 3]) @ pose[:, :2]
    corners, size = torch.stack(tuple(positions.aminmax(dim=0))), torch.tensor(place.view_size)
    whole = Framing(pose, place.view_size, place.focal, size / 2, corners, field.typical_disparity() / place.near)
    for share in _RANGE_SHARES:
        framing = replace(whole, range=corners.lerp(positions.mean(0), 1 - share))
        unseen = _unseen_cells(scene, framing)
        for cells in range(_CELLS, _FEWEST_CELLS - 1, -1):
            shares = avg_pool2d(unseen[None], cells, 1)[0]
            if shares.min() <= _MOST_UNSEEN:
                return _cropped(framing, cells, shares)
    return _cropped(framing, cells, shares)


def _cropped(framing: Framing, cells: int, unseen_shares: Tensor) -> Framing:
    """The crop of so many cells a side with the least unseen, and of those the most central."""
    corners = (unseen_shares == unseen_shares.min()).nonzero().flip(1)
    corner = corners[(corners - (_CELLS - cells) / 2).norm(dim=1).argmin()]
    size = torch.tensor(framing.size)
    width, height = (size * cells // _CELLS).clamp(min=1).tolist()
    return replace(framing, size=(width, height), centre=framing.centre - (size * corner / _CELLS).round())


def _unseen_cells(scene: Scene, framing: Framing) -> Tensor:
    """[rows, columns]: 1 where a camera on the rim of the range shows a place that too few photos saw."""
    field, pose = scene.model.field, framing.pose
    place = field.placement
    # A depth map lifts one photo, and the margins only repeat its border.
    is_fitted = scene.model.config.geometry == "fitted"
    photos = to_table(scene.cameras[torch.tensor(place.views if is_fitted else [place.reference])])
    needed = min(_SIGHTINGS, 2 + len(photos) // 8, len(photos))
    angles = torch.arange(_RIM_POSITIONS) * (2 * torch.pi / _RIM_POSITIONS)
    positions = framing.range[0].lerp(framing.range[1], (1 + torch.stack([angles.cos(), angles.sin()], 1)) / 2)
    pixels = torch.cartesian_prod(*[torch.linspace(0, 1, _CELLS)] * 2).flip(1) * torch.tensor(framing.size)
    tangents = (pixels - (framing.centre + framing.shift(positions))[:, None]) * torch.tensor([1, -1]) / framing.focal
    directions = (tangents @ pose[:, :2].T - pose[:, 2]).flatten(0, 1)
    origins = (pose[:, 3] + positions @ pose[:, :2].T).repeat_interleave(len(pixels), 0)
    rays = origins.to(scene.device), normalize(directions).to(scene.device)
    planes = render_rays(field.planes, field.view_dependence, *rays)[2].cpu()
    disparities = (1 - planes / (len(field.planes.alpha) - 1)).clamp(min=1e-3) / place.near
    points = origins + directions / disparities[:, None]
    sightings = torch.zeros(len(points))
    for view in range(len(photos)):
        photo = photos[view : view + 1]
        landings = project(photo, points[None])[0]
        sightings += ((landings >= 0) & (landings <= photo.sizes)).all(1)
    return (sightings < needed).view(-1, _CELLS, _CELLS).any(0).float()
