"""Writes the demo scene as ordinary capture folders."""

import json
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from core_ns.cameras.lens import parse_lens
from core_ns.capture.images import Size
from core_ns.demo.photos import Photographer
from core_ns.demo.scene import DemoKind, DemoScene
from core_ns.demo.shapes import Array

CameraModel = Literal["pinhole", "distorted", "fisheye", "equirectangular"]

DEFAULT_VIEWS = {"orbit": 40, "forward": 17, "unbounded": 41}
DEFAULT_SIZES = {"orbit": (200, 200), "forward": (256, 192), "unbounded": (200, 150)}
# The orbit has the distance and the field of view of the Blender scenes.
ORBIT_RADIUS = 4.0311
HALF_TANGENTS = {"orbit": 0.36, "forward": 0.48, "unbounded": 0.6}
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
POINTS_PER_VIEW = 200
MAX_DEPTH_MM = np.iinfo(np.uint16).max


def write_demo_capture(
    folder: Path,
    kind: DemoKind = "orbit",
    *,
    num_views: int | None = None,
    size: Size | None = None,
    camera_model: CameraModel = "pinhole",
) -> Path:
    """Writes a capture of `DemoScene(kind)` to `folder`, and returns `folder`.

    - `orbit`: Blender's format, RGBA, with `num_views` training views, an eighth as many test views and one for val.
    - `forward`: `transforms.json`, facing a wall, with sparse points and depth files in millimetres.
    - `unbounded`: `transforms.json`, circling under a sky, with sparse points.

    `size` is the images' width and height.
    """
    num_views, size = num_views or DEFAULT_VIEWS[kind], size or DEFAULT_SIZES[kind]
    lens_keys = _lens_keys(size, HALF_TANGENTS[kind], camera_model)
    photographer = Photographer(DemoScene(kind), parse_lens(lens_keys, size))
    if kind == "orbit":
        for split, count, phase in (("train", num_views, 0), ("val", 1, 5), ("test", max(2, num_views // 8), 4)):
            poses = _dome_poses(count, phase, ORBIT_RADIUS, (-5, 70) if split == "train" else (10, 50))
            frames = []
            for number, pose in enumerate(poses):
                _save(photographer.photo(pose), folder / split / f"r_{number}.png")
                frames.append({"file_path": f"./{split}/r_{number}", "transform_matrix": pose.tolist()})
            _save_json(lens_keys | {"frames": frames}, folder / f"transforms_{split}.json")
    else:
        poses = _facing_poses(num_views) if kind == "forward" else _dome_poses(num_views, 0, 3.2, (3, 35))
        _write_scenery(folder, photographer, poses, lens_keys, with_depth=kind == "forward")
    return folder


def look_at(position: Array, target: Array) -> Array:
    """The level camera-to-world matrix [4, 4] at `position` that faces `target`."""
    backward = (position - target) / np.linalg.norm(position - target)
    right = np.cross([0, 0, 1], backward)
    right /= np.linalg.norm(right)
    return np.vstack([np.column_stack([right, np.cross(backward, right), backward, position]), [0, 0, 0, 1]])


def _dome_poses(count: int, phase: float, radius: float, elevations_degrees: tuple[float, float]) -> list[Array]:
    low, high = np.sin(np.radians(elevations_degrees))
    heights = low + (high - low) * (np.arange(count) + 0.5) / count
    angles, spans = phase + GOLDEN_ANGLE * np.arange(count), np.sqrt(1 - heights**2)
    positions = radius * np.column_stack([spans * np.cos(angles), spans * np.sin(angles), heights])
    return [look_at(position, np.zeros(3)) for position in positions]


def _facing_poses(count: int) -> list[Array]:
    # A spiral from the middle outward, turned so that the outermost view is not among those held out.
    order = np.roll(np.arange(count), -1)
    angles, spans = GOLDEN_ANGLE * order, np.sqrt(order / count)
    positions = np.column_stack([0.6 * spans * np.cos(angles), np.full(count, -3.8), 1 + 0.4 * spans * np.sin(angles)])
    return [look_at(position, np.array([0, 1, -0.2])) for position in positions]


def _lens_keys(size: Size, half_tangent: float, camera_model: CameraModel) -> dict[str, Any]:
    width, height = size
    focal_length = width / 2 / half_tangent
    keys: dict[str, Any] = {"w": width, "h": height, "cx": width / 2, "cy": height / 2}
    if camera_model == "equirectangular":
        return keys | {"camera_model": "EQUIRECTANGULAR", "fl_x": width / 2, "fl_y": height}
    if camera_model == "fisheye":
        return keys | {
            "camera_model": "OPENCV_FISHEYE",
            "fl_x": 0.7 * focal_length,
            "fl_y": 0.7 * focal_length,
            "k1": 0.03,
        }
    keys |= {"camera_angle_x": 2 * math.atan(half_tangent), "fl_x": focal_length, "fl_y": focal_length}
    return keys | ({"k1": -0.15, "k2": 0.05, "p1": 0.004, "p2": -0.003} if camera_model == "distorted" else {})


def _write_scenery(
    folder: Path, photographer: Photographer, poses: list[Array], lens_keys: dict[str, Any], with_depth: bool
) -> None:
    from trimesh import PointCloud  # Slow to import, and the default demo does without.

    random = np.random.default_rng(0)
    frames, positions, colors = [], [], []
    for number, pose in enumerate(poses):
        frame: dict[str, Any] = {"file_path": f"images/frame_{number:05d}.png", "transform_matrix": pose.tolist()}
        photo = photographer.photo(pose)[..., :3]
        _save(photo, folder / frame["file_path"])
        points, depth = photographer.surface(pose)
        if with_depth:
            frame["depth_file_path"] = f"depths/frame_{number:05d}.png"
            millimetres = np.where((depth > 0) & (1000 * depth < MAX_DEPTH_MM), 1000 * depth, 0)
            _save(millimetres.round().astype(np.uint16), folder / frame["depth_file_path"])
        chosen = random.permutation(np.flatnonzero(np.isfinite(depth)))[:POINTS_PER_VIEW]
        positions.append(points.reshape(-1, 3)[chosen])
        colors.append(photo.reshape(-1, 3)[chosen])
        frames.append(frame)
    PointCloud(np.concatenate(positions), np.concatenate(colors)).export(folder / "sparse_pc.ply")
    _save_json(lens_keys | {"ply_file_path": "sparse_pc.ply", "frames": frames}, folder / "transforms.json")


def _save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def _save_json(content: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(content, indent=1), encoding="utf-8")
