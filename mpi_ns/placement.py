"""Chooses the views, the reference camera, the depth range, the margins and the number of planes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray
from torch import Tensor

from core_ns.capture.choose_layout import known_content
from core_ns.capture.forward import MAX_TURN, mean_pose, outline_of_views, turns_from
from core_ns.capture.poses import Array
from core_ns.capture.rig import Rig
from core_ns.capture.subject import MIN_POINTS, nearest_content
from core_ns.errors import UserError
from mpi_ns.config import MPIModelConfig
from mpi_ns.depth_files import depth_of_view, views_with_depth
from mpi_ns.ops.planes import in_whole_tiles
from mpi_ns.ops.rules import TILE_WIDTH

REFERENCE_FLAG = "--pipeline.model.reference-view"
LONGEST_SIDE = 4096
"""What phones allow a texture."""
_MOST_TEXELS = 222e6
_PARALLAX_PER_PLANE = 2.5
"""In pixels, between the two cameras that are farthest apart."""
_FEWEST_PLANES, _ENOUGH_PLANES, _MOST_CHOSEN_PLANES = 16, 64, 192
_MOST_WIDENING = 5
"""The planes are at most this many views wide."""
_BORDER = 0.03
"""Room beyond all that the cameras see, as a share of a view. The coarse levels lose their outermost texels."""
_NEARBY_TURN = math.radians(25)
_NEARBY_SHIFT = 0.75
"""As a share of the depth of the nearest content."""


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


def place_planes(outputs: DataparserOutputs, cameras: Cameras, config: MPIModelConfig) -> Placement:
    """The placement for a capture whose training `cameras` are at the size that is fitted."""
    rig = Rig.from_cameras(cameras)
    views, reference = _facing_views(outputs, rig, config)
    pose = mean_pose(rig) if reference is None else rig.poses[reference]
    distances = np.linalg.norm(rig.origins - pose[:, 3], axis=1)
    views = np.sort(views[np.argsort(distances[views], kind="stable")][: config.nearby_views])
    nearest = _nearest_depths(outputs, views, reference if config.geometry == "depth-files" else None)
    if config.reference_view is not None:
        is_near = distances[views] < _NEARBY_SHIFT * np.median(nearest)
        views, nearest = views[is_near], nearest[is_near]
        _require_neighbours(views, config)

    cameras = cameras[torch.from_numpy(views)]
    outline = outline_of_views(cameras, nearest, pose)
    if outline is None or outline.origins[:, 2].max() > _NEARBY_SHIFT * (near := float(outline.nearest[..., 2].min())):
        raise _not_forward_facing(outputs, config, "They move too far into the scene")
    # Where the pictures' borders meet the last plane and the first, in tangents with y down.
    on_last = outline.directions[..., :2] / outline.directions[..., 2:] * [1, -1]
    shifts = (outline.origins[:, None, :2] * [1, -1] - on_last * outline.origins[:, None, 2:]) / near
    tangents, view_spans = (
        np.concatenate([on_last, on_last + shifts]).reshape(-1, 2),
        np.median(np.ptp(on_last, axis=1), axis=0),
    )
    low, spans = tangents.min(axis=0) - _BORDER * view_spans, np.ptp(tangents, axis=0) + 2 * _BORDER * view_spans
    if (spans > _MOST_WIDENING * view_spans).any():
        raise _not_forward_facing(
            outputs, config, f"Together they see {(spans / view_spans).max():.1f} pictures across"
        )
    focal = float(torch.cat([cameras.fx, cameras.fy]).median())
    parallax = focal * float(np.ptp(shifts, axis=0).max())
    if parallax < 1:
        raise UserError(
            f"The cameras have no baseline: the nearest content shifts by {parallax:.1f} pixels between them, so its "
            "depth is unknown. Step sideways between photos, instead of turning on the spot."
        )

    affordable = max(_MOST_TEXELS / (spans.prod() * focal**2), _ENOUGH_PLANES)
    planes = config.planes or int(
        np.clip(parallax / _PARALLAX_PER_PLANE, _FEWEST_PLANES, min(affordable, _MOST_CHOSEN_PLANES))
    )
    focal = min(focal, math.sqrt(_MOST_TEXELS / (planes * spans.prod())), (LONGEST_SIDE - 3 * TILE_WIDTH) / spans.max())
    # A whole number of texels from the reference photo's own principal point, so that it is copied without blur.
    own = np.zeros(2) if reference is None else _principal_point(cameras[int(np.searchsorted(views, reference))])
    centre = own + np.ceil(-low * focal - own)
    height, width = in_whole_tiles(*(centre + (low + spans) * focal)[::-1])
    across, down = centre.tolist()
    return Placement(
        pose.tolist(), float(focal), (across, down), width, height, planes, near, views.tolist(), reference
    )


def _principal_point(camera: Cameras) -> Array:
    return np.array([float(camera.cx), float(camera.cy)])


def _facing_views(outputs: DataparserOutputs, rig: Rig, config: MPIModelConfig) -> tuple[NDArray[np.intp], int | None]:
    """The views that look the planes' way, and the reference among them if a photo has to be one."""
    if config.reference_view is not None:
        reference = _find_view(outputs.image_filenames, config.reference_view)
        views = np.flatnonzero(turns_from(rig, rig.poses[reference]) < _NEARBY_TURN)
        _require_neighbours(views, config)
        return views, reference
    middle, views = mean_pose(rig), np.arange(len(rig))
    if not (turn := turns_from(rig, middle).max()) < MAX_TURN:
        cause = f"They look up to {math.degrees(turn):.0f} degrees from their mean, as around a subject"
        raise _not_forward_facing(outputs, config, cause)
    if config.geometry == "fitted":
        return views, None
    candidates = np.array(views_with_depth(outputs)) if config.geometry == "depth-files" else views
    return views, int(candidates[np.linalg.norm(rig.origins[candidates] - middle[:, 3], axis=1).argmin()])


def _find_view(images: list[Path], name: str) -> int:
    parts = Path(name).parts
    for spelling in (images, [image.with_suffix("") for image in images]):
        found = [index for index, image in enumerate(spelling) if image.parts[-len(parts) :] == parts]
        if len(found) > 1:
            raise UserError(f"{len(found)} training photos are called {name}. Give {REFERENCE_FLAG} its folder too.")
        if found:
            return found[0]
    raise UserError(
        f"No training photo is called {name}, and a held-out one cannot be the reference. One is {images[0].name}."
    )


def _nearest_depths(outputs: DataparserOutputs, views: NDArray[np.intp], depth_view: int | None) -> Array:
    if depth_view is not None:
        return np.full(len(views), np.nanquantile(depth_of_view(outputs, depth_view), 0.001))
    points, bounds = known_content(outputs, views)
    if bounds is not None:
        return bounds[:, 0]
    if len(points) < MIN_POINTS:
        raise UserError(
            "The capture has no sparse points or depth bounds, and its photos show no parallax from which to find "
            "any. Either the cameras have no baseline, or their poses are wrong, or the scene has no texture."
        )
    return nearest_content(Rig.from_cameras(outputs.cameras[torch.from_numpy(views)]), points, along_axis=True)


def _require_neighbours(views: NDArray[np.intp], config: MPIModelConfig) -> None:
    if len(views) < 2:
        raise UserError(
            f"No other training view stands near {config.reference_view} and looks within "
            f"{math.degrees(_NEARBY_TURN):.0f} degrees of it. Name another, or train tensorf-vm."
        )


def _not_forward_facing(outputs: DataparserOutputs, config: MPIModelConfig, cause: str) -> UserError:
    part = f"{REFERENCE_FLAG} {outputs.image_filenames[0].name}, or any other photo, to use only the views near it"
    if config.reference_view is not None:
        part = "--pipeline.model.nearby-views with a small number"
    return UserError(
        f"These cameras do not face the scene from one side, as a multi-plane image needs. {cause}. "
        f"Train tensorf-vm for the whole scene, or add {part}."
    )
