"""Turns a capture into what nerfstudio expects of a dataparser."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.scene_box import SceneBox
from torch import Tensor

from core_ns.cameras.lens import make_cameras
from core_ns.cameras.poses import Array, find_strays
from core_ns.cameras.rig import Rig
from core_ns.cameras.turning import turned, turned_poses
from core_ns.capture.split import assign_splits, select_split
from core_ns.capture.views import MIN_VIEWS, MIRROR, Capture, View
from core_ns.data.background import Background, find_background
from core_ns.errors import UserError
from core_ns.space.choose_layout import matched_subject
from core_ns.space.frame import Frame, choose_frame
from core_ns.space.upright import choose_turns


@dataclass
class CaptureOutputs(DataparserOutputs):
    """Outputs whose transform is in double precision, as a scene far from the origin needs."""

    def transform_poses_to_original_space(
        self, poses: Tensor, camera_convention: Literal["opengl", "opencv"] = "opencv"
    ) -> Tensor:
        """Returns `poses` [N, 3, 4] in the input's frame, in double precision."""
        return super().transform_poses_to_original_space(poses.double(), camera_convention)


class PreparedCapture:
    """A capture with its split and frame decided. A saved run passes the `stored_frame` that it was trained in."""

    def __init__(
        self,
        capture: Capture,
        eval_interval: int,
        train_on_all: bool,
        stored_frame: Frame | None = None,
        is_cut_out: bool | None = None,
        quarter_turns: int | None = None,
    ) -> None:
        self.capture = capture
        views = assign_splits(capture.views, eval_interval, train_on_all, capture.is_ordered)
        # Faulty views and strays go after the split, so that they do not change which others are held out.
        self.faulty = [view for view in views if view.fault]
        views = [view for view in views if not view.fault]
        _require_enough_views(capture, views)
        is_stray = find_strays(_poses(views)[:, :, 3])
        self.strays = [view for view, stray in zip(views, is_stray, strict=True) if stray]
        self.views = [view for view, stray in zip(views, is_stray, strict=True) if not stray]
        _require_enough_views(capture, self.views)
        self.points = capture.points and capture.points.without_strays()

        self._upright = choose_turns(self.views, capture.is_upright, quarter_turns)
        poses, turns = _poses(self.views), self._upright.counts
        self._turns = {view.image: count for view, count in zip(self.views, turns, strict=True)}
        cameras = turned(make_cameras(poses, [view.lens for view in self.views]), turns)
        rig = replace(Rig.from_cameras(cameras), poses=turned_poses(poses, turns))
        if np.ptp(rig.origins, axis=0).max() <= 1e-12 * np.abs(rig.origins).max():
            raise UserError(f"{capture.source}: all cameras stand at one point. With no baseline, depth is unknown.")
        positions = self.points.positions if self.points else None
        self.frame = stored_frame or choose_frame(rig, positions, _bounds(self.views), capture.is_upright)
        self.background: Background | None = None
        self._matched_points: Array | None = None
        if stored_frame is None:
            self.background = find_background(training := self.outputs("train"), is_cut_out)
            if box := self.background.box:
                self.frame, self.background = self.frame.around(box), replace(self.background, box=box.normalised())
            elif matched := matched_subject(training):
                box, points = matched
                self.frame, self._matched_points = self.frame.around(box), (points - box.center) / box.reach

    def describe(self) -> list[str]:
        """What was read and what was left out, a line each."""
        capture = self.capture
        held_out, is_held_out = select_split(self.views, "test")
        lines = [
            f"Capture: {capture.source} ({capture.format_name}), {len(select_split(self.views, 'train')[0])} training "
            f"views, {len(held_out) if is_held_out else 'none'} held out"
        ]
        if capture.missing:
            lines.append(f"Skipped {len(capture.missing)} listed frame(s) with no file, such as {capture.missing[0]}")
        if self.strays:
            lines.append(f"Skipped {len(self.strays)} camera(s) far from all others, such as {self.strays[0].image}")
        lines += capture.notes + _describe_faults(self.faulty) + self._upright.describe()
        return lines + (self.background.describe() if self.background else [])

    def outputs(self, split: str) -> CaptureOutputs:
        """The outputs for "train", "val" or "test"."""
        views, is_held_out = select_split(self.views, split)
        cameras = make_cameras(self.frame.map_poses(_poses(views)), [view.lens for view in views])
        if self.capture.fisheye_crop_radius is not None:
            cameras.metadata = {"fisheye_crop_radius": self.capture.fisheye_crop_radius}
        metadata: dict[str, Any] = {
            "held_out": is_held_out,
            "depth_filenames": [view.depth for view in views] if any(view.depth for view in views) else None,
            "depth_unit_scale_factor": self.capture.depth_unit,
        }
        if any(view.mask_is_inverted for view in views):
            metadata["inverted_masks"] = [view.mask_is_inverted for view in views]
        if any(view.lens.source for view in views):
            metadata["source_lenses"] = [view.lens.source for view in views]
        if (bounds := _bounds(views)) is not None:
            metadata["depth_bounds"] = torch.from_numpy(self.frame.scale * bounds).float()
        if self.points:
            metadata["points3D_xyz"] = torch.from_numpy(self.frame.map_points(self.points.positions)).float()
            metadata["points3D_rgb"] = torch.from_numpy(self.points.colors)
        if self._matched_points is not None:
            metadata["points3D_matched"] = torch.from_numpy(self._matched_points)
        if any(view.picture for view in views):
            metadata["pictures"] = [view.picture for view in views]
            metadata["upright_turns"] = [self._turns[view.image] for view in views]
            metadata["quarter_turns"] = [0] * len(views)
        metadata |= self.background.metadata() if self.background else {}
        masks: list[Any] = [view.mask for view in views]
        transform = self.frame.transform * [*MIRROR, 1] if self.capture.is_mirrored else self.frame.transform
        return CaptureOutputs(
            image_filenames=[view.image for view in views],
            cameras=cameras,
            alpha_color=self.background.colour if self.background else None,
            scene_box=SceneBox(aabb=torch.tensor([[-1.0] * 3, [1.0] * 3])),
            mask_filenames=masks if any(masks) else None,
            metadata=metadata,
            dataparser_transform=torch.from_numpy(transform),
            dataparser_scale=self.frame.scale,
        )


def _poses(views: list[View]) -> Array:
    return np.stack([view.pose for view in views])


def _bounds(views: list[View]) -> Array | None:
    return np.array([view.bounds for view in views]) if all(view.bounds for view in views) else None


def _describe_faults(views: list[View]) -> list[str]:
    """A line for each fault, with the names of the views that have it."""
    names: dict[str, list[str]] = {}
    for view in views:
        if view.fault:
            names.setdefault(view.fault, []).append(view.image.name)
    return [
        f"Left out {len(found)} view(s), each because {fault}: {', '.join(found)}" for fault, found in names.items()
    ]


def _require_enough_views(capture: Capture, views: list[View]) -> None:
    count = sum("train" in view.splits for view in views)
    if count >= MIN_VIEWS:
        return
    message = f"{capture.source} gives too few views: {count} to train on, where at least {MIN_VIEWS} are needed."
    if capture.missing:
        message += f" {len(capture.missing)} listed image(s) have no file, such as {capture.missing[0]}."
    if faulty := next((view for view in capture.views if view.fault), None):
        message += f" Others were left out, such as {faulty.image} because {faulty.fault}."
    if len(views) >= MIN_VIEWS:
        message += " To hold none out, end the command with: auto-data --train-on-all True"
    raise UserError(message)
