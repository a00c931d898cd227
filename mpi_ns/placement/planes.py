"""Chooses the depth range, the margins and the number of planes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from torch import Tensor

from core_ns.cameras.poses import Array
from core_ns.errors import UserError
from core_ns.space.forward import outline_of_views
from mpi_ns.config import MPIModelConfig
from mpi_ns.ops.planes import in_whole_tiles
from mpi_ns.ops.resample import Resampling
from mpi_ns.ops.rules import TILE_WIDTH
from mpi_ns.placement.views import FARTHEST_SHIFT, choose_views, not_forward_facing

LONGEST_SIDE = 4096
"""In texels. It bounds the frame that a page draws."""
_PARALLAX_PER_PLANE = 2.0
"""In pixels, between the two cameras that are farthest apart."""
_FEWEST_PLANES, _MOST_CHOSEN_PLANES = 16, 192
_DEPTH_SHARE = 0.26
"""Where texels are short, planes are dropped down to this share of their cube root, and then pixels."""
_FINEST = 1.25
"""Texels along a pixel's side, where there are enough. Bilinear samples of finer planes blur the picture less."""
_GOOD_WIDENING, _MOST_WIDENING = 3, 5
"""How many views wide the planes may be."""
_BORDER = 0.03
"""Room beyond all that the cameras see, as a share of a view. The coarse levels lose their outermost texels."""


@dataclass(frozen=True)
class Placement:
    """The reference camera, a pinhole whose picture is the planes at their final size."""

    pose: list[list[float]]
    focal: float
    centre: tuple[float, float]
    """The principal point, x and y, in texels."""
    width: int
    height: int
    planes: int
    near: float
    """The first plane's depth."""
    views: list[int]
    """The training views that are used."""
    reference: int | None
    """The one whose pose this is, if any."""
    view_size: tuple[int, int]
    """The width and height of a usual photo, in texels."""
    reach: float
    """The farthest that a used view stands from the pose."""
    resampling: Resampling = "bicubic"
    """The filter between photos or frames and rectified pictures. Runs of release 0.1.0 name none."""

    def to_planes(self) -> Tensor:
        """`Planes.to_planes`"""
        pose, (across, down) = torch.tensor(self.pose, dtype=torch.float64), self.centre
        lens = pose.new_tensor([[self.focal, 0, -across], [0, -self.focal, -down], [0, 0, -1]])
        linear = lens @ pose[:, :3].T / (self.near * pose.new_tensor([[self.width], [self.height], [1]]))
        return torch.cat([linear, -linear @ pose[:, 3:]], 1).float()

    def describe(self, images: list[Path]) -> str:
        """One line for the start of a run."""
        facing = "the mean camera" if self.reference is None else images[self.reference].name
        return f"Planes: {self.planes} of {self.width} x {self.height}, facing {facing}, from {len(self.views)} views"


class _Cover(NamedTuple):
    """The planes that some views need, in tangents with y down."""

    near: float
    low: Array
    spans: Array
    parallax: float
    reach: float


def _cover(cameras: Cameras, nearest_depths: Array, pose: Array, most_widening: float) -> _Cover | str:
    """Or why no planes can serve these cameras."""
    if (outline := outline_of_views(cameras, nearest_depths, pose)) is None:
        return "Some pictures reach almost sideways, as with a very wide lens, or lie behind others' content"
    if outline.origins[:, 2].max() > FARTHEST_SHIFT * (near := float(outline.nearest[..., 2].min())):
        return "They move too far into the scene"
    # Where the pictures' borders meet the last plane, and how far from there they meet the first.
    on_last = outline.directions[..., :2] / outline.directions[..., 2:] * [1, -1]
    shifts = (outline.origins[:, None, :2] * [1, -1] - on_last * outline.origins[:, None, 2:]) / near
    tangents = np.concatenate([on_last, on_last + shifts]).reshape(-1, 2)
    view_spans = np.median(np.ptp(on_last, axis=1), axis=0)
    low, spans = tangents.min(axis=0) - _BORDER * view_spans, np.ptp(tangents, axis=0) + 2 * _BORDER * view_spans
    if (widening := (spans / view_spans).max()) > most_widening:
        return f"Together they see {widening:.1f} pictures across"
    return _Cover(
        near, low, spans, float(np.ptp(shifts, axis=0).max()), float(np.linalg.norm(outline.origins, axis=1).max())
    )


def place_planes(outputs: DataparserOutputs, cameras: Cameras, config: MPIModelConfig) -> Placement:
    """The placement for a capture whose training `cameras` are at the size that is fitted."""
    views, nearest, pose, reference = choose_views(outputs, config)
    while True:
        # Around a named view, the farthest others are left out until the rest fit.
        may_drop = config.reference_view is not None and len(views) > 2
        cover = _cover(cameras[torch.from_numpy(views)], nearest, pose, _GOOD_WIDENING if may_drop else _MOST_WIDENING)
        if not isinstance(cover, str):
            break
        if not may_drop:
            raise not_forward_facing(outputs, config, cover + _unit_note(config))
        farthest = np.linalg.norm(cameras.camera_to_worlds[views, :, 3].numpy() - pose[:, 3], axis=1).argmax()
        views, nearest = np.delete(views, farthest), np.delete(nearest, farthest)
    cameras, (near, low, spans) = cameras[torch.from_numpy(views)], cover[:3]
    focal = float(torch.cat([cameras.fx, cameras.fy]).median())
    parallax = focal * cover.parallax
    if parallax < 1:
        raise UserError(
            f"The cameras have no baseline: the nearest content shifts by {parallax:.1f} pixels between them, so its "
            "depth is unknown. Step sideways between photos, instead of turning on the spot."
        )

    texels = 1e6 * config.megatexels
    affordable = max(texels / (spans.prod() * focal**2), _DEPTH_SHARE * math.cbrt(texels))
    planes = config.planes or int(
        max(min(parallax / _PARALLAX_PER_PLANE, affordable, _MOST_CHOSEN_PLANES), _FEWEST_PLANES)
    )
    focal *= _FINEST if config.geometry == "fitted" else 1
    focal = min(focal, math.sqrt(texels / (planes * spans.prod())), (LONGEST_SIDE - 3 * TILE_WIDTH) / spans.max())
    # A whole number of texels from the reference photo's own principal point, so that it is copied without blur.
    own = np.zeros(2) if reference is None else _principal_point(cameras[int(np.searchsorted(views, reference))])
    centre = own + np.ceil(-low * focal - own)
    height, width = in_whole_tiles(*(centre + (low + spans) * focal)[::-1])
    across, down = centre.tolist()
    sizes = torch.cat([cameras.width / cameras.fx, cameras.height / cameras.fy], 1).median(0).values * focal
    view_width, view_height = sizes.round().long().clamp(min=1).tolist()
    return Placement(
        *(pose.tolist(), float(focal), (across, down), width, height, planes, near, views.tolist(), reference),
        view_size=(view_width, view_height),
        reach=cover.reach,
        resampling="lanczos",
    )


def _unit_note(config: MPIModelConfig) -> str:
    if config.geometry != "depth-files":
        return ""
    return " (or the depth files are not in thousandths of the poses' unit: set integer_depth_scale in transforms.json)"


def _principal_point(camera: Cameras) -> Array:
    return np.array([float(camera.cx), float(camera.cy)])
