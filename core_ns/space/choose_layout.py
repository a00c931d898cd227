"""Chooses the scene space from the cameras, sparse points, depth bounds and silhouettes."""

from typing import Literal

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray

from core_ns.cameras.poses import Array, find_strays
from core_ns.cameras.rig import Rig
from core_ns.cameras.turning import upright_cameras
from core_ns.capture.triangulate import triangulate_points
from core_ns.data.reader import ViewReader
from core_ns.errors import UserError
from core_ns.space.forward import fit_forward_layout, suits_forward_layout
from core_ns.space.layout import SceneLayout
from core_ns.space.subject import MIN_POINTS, Box, box_around_subject, guess_points, nearest_content

NEAR_SHARE = 0.4
"""The part of the way to the nearest known content that is left empty: floaters gather there."""


def choose_layout(
    outputs: DataparserOutputs,
    kind: Literal["auto", "box", "contract", "forward"] = "auto",
    scale: float = 1.0,
) -> SceneLayout:
    """The layout for the training `outputs` of any dataparser, with `Background.metadata` among theirs.

    `scale` enlarges the region. For `forward` it widens the frustum and brings its near plane closer. A capture with
    no points or bounds has some of its photos matched, which takes seconds and may differ a little between machines:
    keep the result in the checkpoint.
    """
    if not 0 < scale < np.inf:
        raise UserError(f"--pipeline.datamanager.scene-scale must be above 0, not {scale:g}.")
    kept = np.flatnonzero(~find_strays(Rig.from_cameras(outputs.cameras).origins))
    cameras = upright_cameras(outputs)[torch.from_numpy(kept)]
    rig = Rig.from_cameras(cameras)

    if kind in ("auto", "box") and outputs.metadata.get("is_cut_out"):
        kind = "box"
        if stored := outputs.metadata["subject_box"]:
            box = Box(np.array(stored[0]), np.array(stored[1]), np.eye(3))
            return _box_layout("box", box, scale, near=0.1 * box.reach)

    points, bounds = known_content(outputs, kept)
    if len(points) < MIN_POINTS:
        points = guess_points(rig, bounds)

    if kind in ("auto", "forward"):
        nearest_depths = nearest_content(rig, points, along_axis=True) if bounds is None else bounds[:, 0]
        layout = fit_forward_layout(cameras, nearest_depths, scale)
        if kind == "forward":
            if layout is None:
                raise UserError(
                    "These cameras do not all face the scene from one side, so a forward-facing space cannot hold "
                    "what they see. Use --pipeline.datamanager.scene-space contract."
                )
            return layout
        # The choice must not change with `scale`.
        unscaled = fit_forward_layout(cameras, nearest_depths, 1)
        if layout and unscaled and suits_forward_layout(rig, unscaled):
            return layout

    near = NEAR_SHARE * float(np.quantile(nearest_content(rig, points, along_axis=False), 0.05))
    subject = box_around_subject(rig, points, may_turn=True)
    return _box_layout("box" if kind == "box" else "contract", subject, scale, near)


def known_content(outputs: DataparserOutputs, views: NDArray[np.intp]) -> tuple[Array, Array | None]:
    """Sparse points [P, 3], and the depth bounds [N, 2] of some `views`. With neither, their photos are matched."""
    bounds = outputs.metadata["depth_bounds"].double().numpy()[views] if "depth_bounds" in outputs.metadata else None
    points = outputs.metadata.get("points3D_xyz", torch.zeros(0, 3)).double().numpy()
    points = points[np.isfinite(points).all(axis=-1)]
    if len(points) < MIN_POINTS and bounds is None:
        points = matched_points(outputs, views)
    return points, bounds


def matched_points(outputs: DataparserOutputs, views: NDArray[np.intp] | None = None) -> Array:
    """[P, 3] from features that the photos of some `views` share. Those of all views are kept in the metadata."""
    if views is not None and len(views) < len(outputs.cameras):
        return _match(outputs, views)
    if "points3D_matched" not in outputs.metadata:
        outputs.metadata["points3D_matched"] = torch.from_numpy(_match(outputs, np.arange(len(outputs.cameras))))
    return outputs.metadata["points3D_matched"].numpy()


def _match(outputs: DataparserOutputs, views: NDArray[np.intp]) -> Array:
    cameras, reader = outputs.cameras[torch.from_numpy(views)], ViewReader(outputs)
    return triangulate_points(cameras, lambda index, size: reader.photo(views[index], size, "L"))


def matched_subject(outputs: DataparserOutputs) -> tuple[Box, Array] | None:
    """The subject's box and points [P, 3] from the photos, where neither the capture nor its cameras' aim places it."""
    rig, metadata = Rig.from_cameras(outputs.cameras), outputs.metadata
    if len(metadata.get("points3D_xyz", ())) >= MIN_POINTS or "depth_bounds" in metadata or rig.focus() is not None:
        return None
    points = known_content(outputs, np.arange(len(rig)))[0]
    return (box_around_subject(rig, points), points) if len(points) >= MIN_POINTS else None


def _box_layout(kind: Literal["box", "contract"], box: Box, scale: float, near: float) -> SceneLayout:
    extent = scale * box.half_size
    linear = box.axes / extent[:, None]
    to_canonical = np.column_stack([linear, -linear @ box.center])
    return SceneLayout(kind, torch.from_numpy(to_canonical).float(), torch.from_numpy(extent).float(), near)
