"""Reads a COLMAP model.

pycolmap knows the camera models, but its reader of files is not safe for ones that users bring. It drops every second
image of a text file without blank lines, refuses all for one NaN, and fills the memory on a truncated binary file.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nerfstudio.data.utils import colmap_parsing_utils as colmap

from core_ns.cameras.colmap_lenses import FITTED_MODELS, model_names, parameter_names
from core_ns.cameras.poses import Array
from core_ns.capture.files import FileFinder, reading
from core_ns.capture.readers.maker import ViewMaker
from core_ns.capture.views import Capture, SparsePoints, describing
from core_ns.errors import UserError

MODEL_FOLDERS = ("sparse/0", "colmap/sparse/0", "sparse", "colmap/sparse")
_LENS_KEYS = {"f": "fl_x", "fx": "fl_x", "fy": "fl_y", "k": "k1"}
_Model = tuple[dict[int, dict[str, Any]], list[Any]]
"""The keys of each lens by its number, and the records of the images."""


def find_models(folder: Path, numbered: bool = True) -> list[Path]:
    """The cameras file of each model below `folder`. Without `numbered`, only those in the usual places."""
    models = [folder / model for model in MODEL_FOLDERS]
    if numbered:
        models += sorted([*folder.glob("sparse/[1-9]*"), *folder.glob("colmap/sparse/[1-9]*")])
    found = (
        [path for suffix in (".bin", ".txt") if (path := model / f"cameras{suffix}").is_file()] for model in models
    )
    return [paths[0] for paths in found if paths]


def read_colmap(folder: Path, models: list[Path], mend: bool) -> Capture:
    """Reads the largest of `models`, or without `mend` the first, with `images/`, `masks/` and `depths/`."""
    cameras_path, (lenses, records), damage = _read_largest(models if mend else models[:1], mend)
    images_path = cameras_path.with_stem("images")

    finder, maker = FileFinder(folder, mend), ViewMaker(images_path, mend)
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
        views.append(maker.make_beside(finder, record.name, image, pose, lenses[record.camera_id]))
    if mend and len(models) > 1:
        maker.notes.append(f"Of {len(models)} COLMAP models, {cameras_path.parent} has the most images and was read.")
        maker.notes += [f"A damaged model was passed over: {error}" for error in damage]
    points = _read_points(cameras_path.with_stem("points3D"))
    return Capture(images_path, "COLMAP", maker.without_repeats(views), missing, points, notes=maker.notes)


def _read_largest(models: list[Path], mend: bool) -> tuple[Path, _Model, list[UserError]]:
    """The sound model with the most images, and what is wrong with those that were passed over."""
    # COLMAP numbers its models in the order in which it started them.
    counts, damage = {}, []
    for path in models:
        try:
            counts[path] = _count_images(path) if len(models) > 1 else 1
        except UserError as error:
            damage.append(error)
    for path in sorted(counts, key=lambda path: -counts[path]):
        if damage and not counts[path]:
            break
        try:
            return path, _read_model(path, mend), damage
        except UserError as error:
            damage.append(error)
    raise damage[0]


def _read_model(cameras_path: Path, mend: bool) -> _Model:
    is_binary = cameras_path.suffix == ".bin"
    images_path = cameras_path.with_stem("images")
    with reading(cameras_path, "COLMAP cameras"):
        cameras = (_read_cameras_binary if is_binary else _read_cameras_text)(cameras_path)
        lenses = {number: _lens_keys(*camera) for number, *camera in cameras}
    with reading(images_path, "COLMAP images"):
        records = colmap.read_images_binary(images_path).values() if is_binary else _read_images_text(images_path, mend)
    return lenses, list(records)


def _count_images(cameras_path: Path) -> int:
    path = cameras_path.with_stem("images")
    if not path.is_file():
        return 0
    with reading(path, "COLMAP images"), path.open("rb") as file:
        return int.from_bytes(file.read(8), "little") if path.suffix == ".bin" else len(_read_images_text(path, True))


def _lens_keys(model: str, width: int, height: int, params: Array) -> dict[str, Any]:
    names = parameter_names(model)
    if len(params) < len(names):
        raise ValueError(f"a {model} camera has {len(params)} parameters, not {len(names)}")
    keys = dict(zip(names, params, strict=False))
    keys |= {ours: keys[name] for name, ours in _LENS_KEYS.items() if name in keys}
    is_plain_fisheye = "FISHEYE" in model and model not in FITTED_MODELS
    return keys | {"w": width, "h": height, "camera_model": "OPENCV_FISHEYE" if is_plain_fisheye else model}


def _read_cameras_binary(path: Path) -> Iterator[tuple[Any, ...]]:
    with path.open("rb") as file:
        for _ in range(*struct.unpack("<Q", file.read(8))):
            number, model_number, width, height = struct.unpack("<iiQQ", file.read(24))
            model = model_names().get(model_number, f"number {model_number}")
            count = len(parameter_names(model))
            yield number, model, width, height, struct.unpack(f"<{count}d", file.read(8 * count))


def _read_cameras_text(path: Path) -> Iterator[tuple[Any, ...]]:
    for number, model, width, height, *params in map(str.split, _rows(path)):
        yield int(number), model, int(width), int(height), _numbers(params)


def _numbers(words: list[str]) -> Array:
    # Windows prints NaN as -nan(ind).
    return np.array([word.partition("(")[0] for word in words], dtype=np.float64)


def _lines(path: Path) -> Iterator[str]:
    return map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())


def _rows(path: Path) -> Iterator[str]:
    return (line for line in _lines(path) if line and not line.startswith("#"))


def _read_images_text(path: Path, mend: bool) -> list[Any]:
    records, after_image = [], False
    for line in _lines(path):
        # An image's keypoints follow it, but scripts and editors drop that line where it is empty.
        is_keypoints = after_image and not (mend and _names_an_image(line))
        after_image = not is_keypoints and bool(line) and not line.startswith("#")
        if after_image:
            number, *pose, camera, name = line.split(maxsplit=9)
            numbers = _numbers(pose).reshape(7)
            records.append(colmap.Image(int(number), numbers[:4], numbers[4:], int(camera), name, None, None))
    return records


def _names_an_image(line: str) -> bool:
    """Keypoints come in threes, and end in the number of a point."""
    words = line.split(maxsplit=10)
    return len(words) == 10 or (len(words) > 10 and line[-1].isalpha())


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
            rows = [_numbers(line.split(maxsplit=7)[1:7]) for line in _rows(path)]
        points = np.array(rows, dtype=np.float64).reshape(-1, 6)
    return SparsePoints(points[:, :3], points[:, 3:].astype(np.uint8))
