"""Reads a COLMAP model.

Binary files go to nerfstudio's readers. Its text readers cut a name at its first space and stop at a byte-order mark.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from nerfstudio.process_data.colmap_utils import parse_colmap_camera_params

from core_ns.cameras.poses import Array
from core_ns.capture.files import FileFinder, reading
from core_ns.capture.images import read_size
from core_ns.capture.views import Capture, SparsePoints, describing, make_view
from core_ns.errors import UserError

MODEL_FOLDERS = ("sparse/0", "colmap/sparse/0", "sparse", "colmap/sparse")


def find_model(folder: Path) -> Path | None:
    """The cameras file of the model below `folder`."""
    paths = (folder / model / f"cameras{suffix}" for model in MODEL_FOLDERS for suffix in (".bin", ".txt"))
    return next((path for path in paths if path.is_file()), None)


def read_colmap(folder: Path, cameras_path: Path) -> Capture:
    """Reads the model around `cameras_path`, with `images/`, `masks/` and `depths/` from `folder`."""
    is_binary = cameras_path.suffix == ".bin"
    images_path = cameras_path.with_stem("images")
    with reading(cameras_path, "COLMAP cameras"):
        cameras = (colmap.read_cameras_binary if is_binary else _read_cameras_text)(cameras_path)
        lenses = {number: _lens_keys(cameras_path, camera) for number, camera in cameras.items()}
    with reading(images_path, "COLMAP images"):
        records = list(colmap.read_images_binary(images_path).values()) if is_binary else _read_images_text(images_path)

    finder = FileFinder(folder)
    views, missing = [], []
    for record in records:
        image = finder.find(f"images/{record.name}") or finder.find(record.name)
        if image is None:
            missing.append(f"images/{record.name}")
            continue
        if record.camera_id not in lenses:
            raise UserError(f"{images_path}: {record.name} uses camera {record.camera_id}, not in {cameras_path.name}.")
        with describing(image, images_path):
            pose = _camera_to_world(record.qvec, record.tvec)
        mask, depth = finder.find(f"masks/{record.name}"), finder.find(f"depths/{record.name}")
        views.append(
            make_view(images_path, image, pose, lenses[record.camera_id], read_size(image), mask=mask, depth=depth)
        )
    return Capture(images_path, "COLMAP", views, missing, _read_points(cameras_path.with_stem("points3D")))


def _lens_keys(path: Path, camera: Any) -> dict[str, Any]:
    try:
        return parse_colmap_camera_params(camera)
    except NotImplementedError:
        raise UserError(
            f"{path}: nerfstudio has no {camera.model} camera. Run `colmap image_undistorter` and train on its output."
        ) from None


def _read_cameras_text(path: Path) -> dict[int, Any]:
    rows = (line.split() for line in map(str.strip, _lines(path)) if line and not line.startswith("#"))
    return {
        int(number): colmap.Camera(int(number), model, int(width), int(height), np.array(params, dtype=np.float64))
        for number, model, width, height, *params in rows
    }


def _lines(path: Path) -> Iterator[str]:
    return iter(path.read_text(encoding="utf-8-sig").splitlines())


def _read_images_text(path: Path) -> list[Any]:
    records = []
    lines = _lines(path)
    for line in map(str.strip, lines):
        if line and not line.startswith("#"):
            number, *pose, camera, name = line.split(maxsplit=9)
            numbers = np.array(pose, dtype=np.float64).reshape(7)
            records.append(colmap.Image(int(number), numbers[:4], numbers[4:], int(camera), name, None, None))
            next(lines, None)  # The keypoints.
    return records


def _camera_to_world(quaternion: Array, translation: Array) -> Array:
    length = np.linalg.norm(quaternion)
    if length == 0:
        raise ValueError("its pose is singular")
    rotation = colmap.qvec2rotmat(quaternion / length).T
    # COLMAP's cameras have y down and look along +z.
    return np.column_stack([rotation * [1, -1, -1], -rotation @ translation])


def _read_points(path: Path) -> SparsePoints | None:
    if not path.is_file():
        return None
    with reading(path, "COLMAP points"):
        rows: list[Any]
        if path.suffix == ".bin":
            rows = [(*point.xyz, *point.rgb) for point in colmap.read_points3D_binary(path).values()]
        else:
            rows = [line.split(maxsplit=7)[1:7] for line in _lines(path) if line.strip() and not line.startswith("#")]
        table = np.array(rows, dtype=np.float64).reshape(-1, 6)
    return SparsePoints(table[:, :3], table[:, 3:].astype(np.uint8))
