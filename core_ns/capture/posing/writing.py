"""Writes a solution as nerfstudio's `transforms.json`, with its points."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from core_ns.capture.posing.frames import POINTS, TRANSFORMS, Frame
from core_ns.capture.posing.graph import ViewGraph
from core_ns.capture.posing.mapping import Model


def write_capture(model: Model, views: list[int], graph: ViewGraph, folder: Path, left_out: list[str]) -> None:
    """The capture of `views`, whose frames lie below `folder`. It changes `model`."""
    for image in set(model.reg_image_ids()).difference(view + 1 for view in views):
        model.deregister_frame(model.images[image].frame_id)
    model.normalize()
    _stand_upright(model)
    for point in model.points3D.values():
        seen = point.track.elements[0]
        point.color = graph.features[seen.image_id - 1].colors[seen.point2D_idx]
    model.export_PLY(folder / POINTS)

    views = sorted(views, key=lambda view: graph.frames[view].path.parts)
    lenses = [_lens_keys(model.images[view + 1].camera, graph.frames[view]) for view in views]
    is_shared = all(lens == lenses[0] for lens in lenses)
    frames = []
    for view, lens in zip(views, lenses, strict=True):
        # COLMAP's cameras have y down and look along +z.
        pose = model.images[view + 1].cam_from_world().inverse().matrix() * [1, -1, -1, 1]
        frame = {
            "file_path": graph.frames[view].path.relative_to(folder).as_posix(),
            "transform_matrix": [*pose.tolist(), [0.0, 0.0, 0.0, 1.0]],
        }
        frames.append(frame if is_shared else frame | lens)
    content = {"camera_model": "OPENCV", **(lenses[0] if is_shared else {}), "ply_file_path": POINTS}
    (folder / TRANSFORMS).write_text(json.dumps(content | {"left_out": left_out, "frames": frames}, indent=1))


def _stand_upright(model: Model) -> None:
    """Turns the world so that z is up. People hold cameras level, however far they tilt them."""
    rotations = np.array([model.images[image].cam_from_world().rotation.matrix() for image in model.reg_image_ids()])
    rights, mean_up = rotations[:, 0], -rotations[:, 1].mean(axis=0)
    up = np.linalg.solve(rights.T @ rights / len(rights) + 0.01 * np.eye(3), mean_up)
    axes = np.linalg.svd(up[None])[2][::-1]
    axes[2] *= np.sign(axes[2] @ up) or 1
    axes[0] = np.cross(axes[1], axes[2])
    model.transform(pycolmap.Sim3d(1.0, pycolmap.Rotation3d(axes), np.zeros(3)))


def _lens_keys(camera: pycolmap.Camera, frame: Frame) -> dict[str, Any]:
    width, height = frame.size
    across, down = width / camera.width, height / camera.height
    focal_length, cx, cy, k1, k2 = [*camera.params.tolist(), 0.0][:5]
    # Pixels are square, though the working size was rounded.
    focal_length *= (across + down) / 2
    keys = {"w": width, "h": height, "fl_x": focal_length, "fl_y": focal_length, "cx": cx * across, "cy": cy * down}
    return keys | {"k1": k1, "k2": k2, "p1": 0.0, "p2": 0.0}
