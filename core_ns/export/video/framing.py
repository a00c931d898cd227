"""Chooses a video's cameras: their motion, and a lens that shows the object whole, or no more than the photos do."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

from core_ns.cameras.poses import Array
from core_ns.cameras.rays import frame_rays
from core_ns.cameras.rig import Rig
from core_ns.errors import nothing_to_export
from core_ns.export.video.motion import UP, Motion, circling, facing_one_way, middle_view, swaying
from core_ns.runs.scene import Scene

_SIDE, _LONGEST_SIDE = 720, 1280
_PROBE_VIEWS, _PROBE_SIDE = 8, 128
_LEAST_DISTANCE = 3.0
"""In radii of an object. From nearer, it looks distorted."""
_FILL = 0.88
"""The share of the picture that an object takes at most."""
_SWAY_ZOOM = 0.88
"""Only few photos show what lies at the edge of the middle one."""


@dataclass(frozen=True)
class Stage:
    """What a video needs to know of a method's scene."""

    scene: Scene
    rig: Rig
    """The cameras that the model has learnt from."""
    is_isolated: bool = False
    """Whether it shows an object in empty space, within the model's `scene_box`."""
    surrounds_cameras: bool = False
    """Whether what is isolated reaches round the cameras, as a wide crop of a room does. No photo shows its outside."""
    may_circle: bool = True
    up: Array = field(default_factory=UP.copy)
    subject: Scene | None = None
    """The subject alone, if one was found. It is then kept whole and in the middle."""
    marches_rays: bool = True
    """Whether a picture costs by the ray, so that it pays to leave some out."""

    @property
    def centre(self) -> Array | None:
        """The middle of the subject, if one was found."""
        return None if self.subject is None else _corners(self.subject).mean(0)


def choose_cameras(stage: Stage, frames: int, size: tuple[int, int] | None) -> tuple[Cameras, str]:
    """The cameras [frames], and the name of their motion."""
    motion = _motion(stage, frames)
    if stage.is_isolated and not stage.surrounds_cameras:
        size = size or (_SIDE, _SIDE)
        points = _surface_points(stage.scene, _motion(stage, _PROBE_VIEWS))
        motion = _centred(motion, points)
        return _framing(motion, points, size), motion.kind
    across, upward = motion.half_tangents
    if motion.kind == "sway":
        scale = min(_SIDE / min(across, upward), _LONGEST_SIDE / max(across, upward))
        size = size or (2 * round(scale * across / 2), 2 * round(scale * upward / 2))
        focal = max(size[0] / across, size[1] / upward) / 2 / _SWAY_ZOOM
    else:
        size = size or (_SIDE, _SIDE)
        # Other photos show what lies beside a narrow one, but none what lies above it.
        focal = min(size[1] / upward, size[0] / min(across, upward)) / 2
        if stage.subject is not None:
            points = _surface_points(stage.subject, _motion(stage, _PROBE_VIEWS))
            return _framing(motion, points, size, focal), motion.kind
    return _pinholes(motion.poses, size, focal), motion.kind


def _motion(stage: Stage, frames: int) -> Motion:
    if stage.may_circle and (motion := circling(stage.rig, frames, stage.up, stage.centre)):
        return motion
    rig = facing_one_way(stage.rig)
    view = middle_view(rig)
    # The middle half of the picture is what should stand still.
    camera = _pinholes(rig.poses[view : view + 1], (32, 32), 32 / rig.half_tangents[view].min())
    depths = stage.scene.model.get_outputs_for_camera(camera.to(stage.scene.device))["depth"]
    return swaying(rig, frames, max(float(depths.median()), 1e-3))


def _corners(scene: Scene) -> Array:
    return scene.model.scene_box.aabb.double().numpy(force=True)


def _surface_points(scene: Scene, motion: Motion) -> Array:
    """Points [P, 3] on an isolated object, as seen along the motion."""
    model, corners = scene.model, _corners(scene)
    radius = float(np.linalg.norm(np.ptp(corners, axis=0))) / 2
    motion, points = motion.around(corners.mean(0), _LEAST_DISTANCE * radius), []
    focal = _PROBE_SIDE / 2 * np.sqrt(np.square(motion.offsets).sum(1).min() / radius**2 - 1)
    cameras = _pinholes(motion.poses, (_PROBE_SIDE, _PROBE_SIDE), focal).to(model.device)
    for index in range(len(cameras)):
        rays = frame_rays(cameras[index : index + 1])
        outputs = model.get_outputs_for_camera(cameras[index : index + 1])
        points.append((rays.origins + outputs["depth"] * rays.directions)[outputs["accumulation"][..., 0] > 0.5])
    if not len(found := torch.cat(points)):
        raise nothing_to_export(is_cropped=True)
    return found.double().numpy(force=True)


def _centred(motion: Motion, points: Array) -> Motion:
    centre = (points.min(0) + points.max(0)) / 2
    return motion.around(centre, _LEAST_DISTANCE * float(np.linalg.norm(points - centre, axis=1).max()))


def _framing(motion: Motion, points: Array, size: tuple[int, int], longest_focal: float = np.inf) -> Cameras:
    """Cameras whose one lens shows all the points in every frame, midway between top and bottom."""
    poses, low, high = motion.poses, np.full(2, np.inf), np.full(2, -np.inf)
    for pose in poses[:: len(poses) // 72 + 1]:
        local = (points - pose[:, 3]) @ pose[:, :3]
        tangents = local[:, :2] / -local[:, 2:]
        low, high = np.minimum(low, tangents.min(0)), np.maximum(high, tangents.max(0))
    spans = np.array([2 * max(-low[0], high[0]), high[1] - low[1]]).clip(min=1e-3)
    focal = min(_FILL * float((size / spans).min()), longest_focal)
    return _pinholes(poses, size, focal, rise=focal * (low[1] + high[1]) / 2)


def _pinholes(poses: Array, size: tuple[int, int], focal: float, rise: float = 0.0) -> Cameras:
    """`rise` shifts the picture upward by so many pixels, as a view camera's front does."""
    width, height = map(int, size)
    lens = float(focal), float(focal), width / 2, float(height / 2 + rise)
    return Cameras(torch.tensor(poses, dtype=torch.float32), *lens, width, height)
