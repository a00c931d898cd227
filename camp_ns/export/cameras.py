"""Writes a run's refined cameras as a capture, in the input's frame, scale and resolution."""

from __future__ import annotations

import json
from pathlib import Path
from typing import IO, Any

import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from PIL import Image
from trimesh import PointCloud

from camp_ns.export.plot import plot_changes
from camp_ns.export.review import ReviewedView, review_views
from camp_ns.pipeline import CampPipeline
from core_ns.cameras.lens import DISTORTION_KEYS
from core_ns.errors import UserError
from core_ns.runs.opening import open_run
from core_ns.runs.scene import to_input_frame
from core_ns.system.console import say
from core_ns.system.files import atomic_write

TRANSFORMS, POINTS, PLOT = "transforms.json", "seed_points.ply", "camera_changes.png"
MASKS = "refined_masks"

_SIGNATURE = "ns-camp cameras"
_MODEL_NAMES = {
    CameraType.PERSPECTIVE.value: "OPENCV",
    CameraType.FISHEYE.value: "OPENCV_FISHEYE",
    CameraType.EQUIRECTANGULAR.value: "EQUIRECTANGULAR",
}


def export_cameras(config_path: Path, folder: Path) -> None:
    pipeline = open_run(config_path)
    if not isinstance(pipeline, CampPipeline):
        raise UserError(f"The run of {config_path} refined no cameras. Train with tensorf-camp or nerfacto-camp.")
    datamanager = pipeline.datamanager
    _require_no_capture(folder, datamanager.dataparser.config.data)
    splits = {"train": datamanager.train_dataset}
    splits |= {name: datamanager.held_out_dataset(name) for name in ("val", "test")}
    outputs = datamanager.train_dataparser_outputs

    # Opened first, so that a folder that cannot be written is refused before the work.
    with atomic_write(folder / TRANSFORMS) as transforms:
        views = review_views(pipeline.scene())
        # nerfstudio takes masks and depth files for all frames or for none.
        with_depth = all(all(each.metadata.get("depth_filenames") or [None]) for each in splits.values())
        frames = [_frame(view, with_depth) for view in views]
        if any(dataset.has_masks for dataset in splits.values()):
            for number, (view, frame) in enumerate(zip(views, frames, strict=True)):
                frame["mask_path"] = f"{MASKS}/{number:05d}.png"
                with atomic_write(folder / frame["mask_path"]) as file:
                    _mask(view, (frame["w"], frame["h"])).save(file, "png")
        content = _shared_keys(outputs) | {"frames": frames}
        for name, dataset in splits.items():
            content[f"{name}_filenames"] = [str(path.absolute()) for path in dataset.image_filenames]
        with atomic_write(folder / POINTS) as file:
            _write_points([view for view in views if not view.fits_badly], outputs, file)
        with atomic_write(folder / PLOT) as file:
            plot_changes(views, outputs.dataparser_scale, file)
        transforms.write(json.dumps(content, indent=1).encode())

    say(f"Wrote {len(views)} cameras to {folder / TRANSFORMS}, with {POINTS} and {PLOT}")
    for view in sorted((view for view in views if view.fits_badly), key=lambda view: view.psnr):
        say(f"Fits badly, at {view.psnr:.1f} dB: {view.image}")


def _require_no_capture(folder: Path, capture: Path) -> None:
    """Only an earlier export may be replaced, and not the one that this run was trained on."""
    holds_capture = folder.resolve() in (capture.resolve(), capture.resolve().parent if capture.is_file() else None)
    target = folder / TRANSFORMS
    if holds_capture or (target.is_file() and _SIGNATURE.encode() not in target.read_bytes()):
        raise UserError(f"{folder} holds a capture, which the export would replace. Choose another --output-dir.")


def _shared_keys(outputs: DataparserOutputs) -> dict[str, Any]:
    cameras = outputs.cameras
    keys: dict[str, Any] = {
        "written_by": _SIGNATURE,
        # nerfstudio reads one model for all frames.
        "camera_model": _MODEL_NAMES[int(cameras.camera_type.mode(0).values)],
        "ply_file_path": POINTS,
    }
    if outputs.metadata.get("depth_filenames"):
        keys["integer_depth_scale"] = outputs.metadata["depth_unit_scale_factor"]
    return keys


def _frame(view: ReviewedView, with_depth: bool) -> dict[str, Any]:
    outputs, camera = view.dataset._dataparser_outputs, view.refined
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
        "psnr": round(view.psnr, 2),
    }
    if with_depth:
        frame["depth_file_path"] = str(outputs.metadata["depth_filenames"][view.index].absolute())
    return frame


def _mask(view: ReviewedView, size: tuple[int, int]) -> Image.Image:
    """With one channel and the size of the photo, as nerfstudio needs it."""
    mask = view.dataset.get_numpy_mask(view.index)
    return (Image.new("1", size, 1) if mask is None else Image.fromarray(mask).resize(size)).convert("L")


def _write_points(views: list[ReviewedView], outputs: DataparserOutputs, file: IO[bytes]) -> None:
    points = torch.cat([view.points for view in views])
    colours = torch.cat([view.colours for view in views]).mul(255).round().byte()
    positions = torch.nn.functional.pad(points.double(), (0, 1), value=1) @ to_input_frame(outputs)[:3].T
    PointCloud(positions.numpy(), colours.numpy()).export(file, "ply")
