"""Writes a run's refined cameras as a capture, in the input's frame, scale and resolution."""

from __future__ import annotations

import json
import math
import shutil
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from PIL import Image

from camp_ns.export.migrations import unchanged_export
from camp_ns.export.plot import plot_changes
from camp_ns.export.review import ReviewedView, review_views
from camp_ns.export.unscored import unscored_views
from camp_ns.model import CampModel
from core_ns.cameras.lens import DISTORTION_KEYS
from core_ns.capture.posing.sources import is_bare
from core_ns.data.reader import ViewReader
from core_ns.errors import UserError
from core_ns.runs.packed.container import is_packed
from core_ns.runs.packed.views import no_photos
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from core_ns.system.destination import Destination

TRANSFORMS, POINTS, PLOT = "transforms.json", "seed_points.ply", "camera_changes.png"
MASKS, UNDISTORTED, FRAMES = "refined_masks", "undistorted", "frames"

_COMMAND = "ns-camp cameras"
_MODEL_NAMES = {
    CameraType.PERSPECTIVE.value: "OPENCV",
    CameraType.FISHEYE.value: "OPENCV_FISHEYE",
    CameraType.EQUIRECTANGULAR.value: "EQUIRECTANGULAR",
}


def export_cameras(scene: Scene, folder: Path) -> None:
    """Writes transforms.json, seed points and a plot of the changes in `folder`, in place of an earlier export."""
    if is_packed(scene.data):
        raise no_photos(scene.data)  # a capture is a list of photos
    if not isinstance(scene.model, CampModel):
        raise UserError("This run refined no cameras. Train with tensorf-camp or nerfacto-camp.")
    has_photos = _find_photos(scene)
    splits = {name: scene.views(name) for name in ("train", "val", "test")}
    datasets = list(splits.values())
    has_masks = any(each.has_masks or each._dataparser_outputs.mask_filenames for each in datasets)
    is_undistorted = any(each.metadata.get("source_lenses") for each in datasets)
    # The frames of a video or of bare photos lie in the cache, which may be cleaned at any time.
    is_cached = has_photos and is_bare(getattr(splits["train"].saved, "place", None) or scene.data)
    folders = [MASKS] * has_masks + [UNDISTORTED] * is_undistorted + [FRAMES] * is_cached
    patterns = [f"{name}/{'[0-9]' * 5}.*" for name in folders]
    destination = Destination(
        folder, _COMMAND, [TRANSFORMS, POINTS, PLOT], patterns, scene.capture_files, unchanged_export
    )
    with destination.staged() as staging:
        views = review_views(scene) if has_photos else unscored_views(scene, datasets)
        # nerfstudio takes masks and depth files for all frames or for none.
        with_depth = all(all(each.metadata.get("depth_filenames") or [None]) for each in datasets)
        frames = {view.image: _frame(view, with_depth and not is_undistorted) for view in views}
        for number, view in enumerate(views):
            frame = frames[view.image]
            if has_masks:
                frame["mask_path"] = f"{MASKS}/{number:05d}.png"
                mask = 255 * view.dataset.posed_mask(view.index).astype(np.uint8)
                Image.fromarray(mask).save(staging / frame["mask_path"])
            if is_undistorted and (photo := _undistorted(view)) is not None:
                frame["file_path"] = f"{UNDISTORTED}/{number:05d}.png"
                photo.save(staging / frame["file_path"], compress_level=1)
            elif is_cached:
                frame["file_path"] = f"{FRAMES}/{number:05d}{view.image.suffix}"
                shutil.copyfile(view.image, staging / frame["file_path"])
        content = _shared_keys(scene.outputs) | {"frames": list(frames.values())}
        for name, dataset in splits.items():
            content[f"{name}_filenames"] = [frames[path.absolute()]["file_path"] for path in dataset.image_filenames]
        (staging / TRANSFORMS).write_bytes(json.dumps(content, indent=1).encode())
        with (staging / POINTS).open("wb") as file:
            _write_points([view for view in views if not view.fits_badly], scene, file)
        with (staging / PLOT).open("wb") as file:
            plot_changes(views, scene.outputs.dataparser_scale, file)

    say(f"Wrote {len(views)} cameras to {folder / TRANSFORMS}, with {POINTS} and {PLOT}")
    if not has_photos:
        say(f"The photos are not in {scene.data}, so no view was scored or fitted. For that, name them with --data.")
    for view in sorted((view for view in views if view.fits_badly), key=lambda view: view.psnr):
        say(f"Fits badly, at {view.psnr:.1f} dB: {view.image}")


def _find_photos(scene: Scene) -> bool:
    """Whether the photos are there. A run with masks cannot be exported without them, and raises a `UserError`."""
    training = scene.views("train")
    try:
        training.find_photos()
    except UserError:
        if training.has_masks or scene.outputs.mask_filenames:
            raise
        return False
    return True


def _shared_keys(outputs: DataparserOutputs) -> dict[str, Any]:
    cameras = outputs.cameras
    keys: dict[str, Any] = {
        "written_by": _COMMAND,
        # nerfstudio reads one model for all frames.
        "camera_model": _MODEL_NAMES[int(cameras.camera_type.mode(0).values)],
        "ply_file_path": POINTS,
    }
    if outputs.metadata.get("depth_filenames"):
        keys["integer_depth_scale"] = outputs.metadata["depth_unit_scale_factor"]
    return keys


def _frame(view: ReviewedView, with_depth: bool) -> dict[str, Any]:
    outputs, camera = view.dataset._dataparser_outputs, view.dataset.as_posed(view.refined, view.index)
    width, height = int(outputs.cameras.width[view.index]), int(outputs.cameras.height[view.index])
    across, down = width / int(camera.width), height / int(camera.height)
    pose = outputs.transform_poses_to_original_space(camera.camera_to_worlds, "opengl")[0]
    assert camera.distortion_params is not None
    frame = {
        "file_path": str(view.image),
        "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]],
        "camera_model": _MODEL_NAMES[int(camera.camera_type)],
        **{"w": width, "fl_x": across * float(camera.fx), "cx": across * float(camera.cx)},
        **{"h": height, "fl_y": down * float(camera.fy), "cy": down * float(camera.cy)},
        **dict(zip(DISTORTION_KEYS, camera.distortion_params[0].tolist(), strict=True)),
    }
    if not math.isnan(view.psnr):
        frame["psnr"] = round(view.psnr, 2)
    if with_depth:
        frame["depth_file_path"] = str(outputs.metadata["depth_filenames"][view.index].absolute())
    return frame


def _undistorted(view: ReviewedView) -> Image.Image | None:
    """The picture that the camera describes, where the file's own lens is one that nerfstudio lacks."""
    lenses = view.dataset.metadata.get("source_lenses")
    if not lenses or not lenses[view.index]:
        return None
    reader = ViewReader(view.dataset._dataparser_outputs)
    return Image.fromarray(
        reader.photo(view.index, reader.sizes[view.index], "RGBA" if view.dataset.has_alpha else "RGB")
    )


def _write_points(views: list[ReviewedView], scene: Scene, file: IO[bytes]) -> None:
    points = torch.cat([view.points for view in views])
    colours = torch.cat([view.colours for view in views]).mul(255).round().byte()
    positions = torch.nn.functional.pad(points.double(), (0, 1), value=1) @ scene.to_input_frame[:3].T
    # trimesh would round to 32 bits, which far from the origin leaves steps of half a metre.
    properties = [*(f"double {axis}" for axis in "xyz"), *(f"uchar {name}" for name in ("red", "green", "blue"))]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    file.write("\n".join([*header, *(f"property {each}" for each in properties), "end_header\n"]).encode())
    file.write(np.hstack([positions.numpy().astype("<f8", order="C").view(np.uint8), colours.numpy()]).tobytes())
