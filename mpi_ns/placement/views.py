"""Chooses the views that the planes are fitted to and the pose that they face, or says why there are none."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray

from core_ns.cameras.poses import Array, find_strays
from core_ns.cameras.rig import Rig
from core_ns.cameras.turning import upright_cameras
from core_ns.errors import UserError
from core_ns.space.choose_layout import known_content
from core_ns.space.forward import MAX_TURN, mean_pose, turns_from
from core_ns.space.subject import MIN_POINTS, nearest_content
from mpi_ns.config import MPIModelConfig
from mpi_ns.depth.files import depth_of_view, views_with_depth

REFERENCE_FLAG = "--pipeline.model.reference-view"
FARTHEST_SHIFT = 0.75
"""How far a camera may stand from the reference, as a share of the depth of the nearest content."""
_NEARBY_TURN = math.radians(25)
_LEAST_DEPTH_SHARE = 0.5
"""A view's nearest content is taken to lie at least this share of the usual depth away. Less is a stray point."""


class Views(NamedTuple):
    indices: NDArray[np.intp]
    nearest_depths: Array
    pose: Array
    reference: int | None
    """The view whose pose it is, if any."""


def choose_views(outputs: DataparserOutputs, config: MPIModelConfig) -> Views:
    rig = Rig.from_cameras(upright_cameras(outputs))
    views, reference = np.flatnonzero(~find_strays(rig.origins)), None
    if config.reference_view is not None:
        reference = _find_view(outputs.image_filenames, config.reference_view)
        pose = rig.poses[reference]
        views = np.flatnonzero(turns_from(rig, pose) < _NEARBY_TURN)
        _require_neighbours(views, config)
    else:
        pose = _middle_pose(outputs, rig, views, config)
        if config.geometry != "fitted":
            candidates = np.array(views_with_depth(outputs)) if config.geometry == "depth-files" else views
            reference = int(candidates[np.linalg.norm(rig.origins[candidates] - pose[:, 3], axis=1).argmin()])
            pose = rig.poses[reference]
    distances = np.linalg.norm(rig.origins - pose[:, 3], axis=1)
    views = np.sort(views[np.argsort(distances[views], kind="stable")][: config.nearby_views])
    nearest = _nearest_depths(outputs, views, reference if config.geometry == "depth-files" else None)
    if config.reference_view is not None:
        is_near = distances[views] < FARTHEST_SHIFT * np.median(nearest)
        views, nearest = views[is_near], nearest[is_near]
        _require_neighbours(views, config)
    return Views(views, nearest.clip(min=_LEAST_DEPTH_SHARE * np.median(nearest)), pose, reference)


def _middle_pose(outputs: DataparserOutputs, rig: Rig, views: NDArray[np.intp], config: MPIModelConfig) -> Array:
    poses = rig.poses[views]
    # Photos that were taken with the camera on its side must not tilt the planes.
    alike = poses[:, :, 1] @ poses[:, :, 1].T > math.cos(math.pi / 4)
    poses[:, :, 1] = poses[alike[alike.sum(1).argmax()], :, 1].mean(0)
    pose = mean_pose(Rig(poses, rig.half_angles[views]))
    if not (turns := turns_from(rig, pose)[views]).max() < MAX_TURN:
        worst, degrees = outputs.image_filenames[views[turns.argmax()]].name, math.degrees(turns.max())
        raise not_forward_facing(outputs, config, f"{worst} looks {degrees:.0f} degrees away from their mean direction")
    return pose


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


def not_forward_facing(outputs: DataparserOutputs, config: MPIModelConfig, cause: str) -> UserError:
    part = f"{REFERENCE_FLAG} {outputs.image_filenames[0].name}, or any other photo, to use only the views near it"
    if config.reference_view is not None:
        part = f"{REFERENCE_FLAG} with a photo that has closer neighbours"
    return UserError(
        f"These cameras do not face the scene from one side, as a multi-plane image needs. {cause}. "
        f"Train tensorf-vm for the whole scene, or add {part}."
    )
