"""Tells the capture formats apart."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from core_ns.capture.checks.poses import check_poses
from core_ns.capture.posing.sources import poses_file
from core_ns.capture.readers.colmap import find_models, read_colmap
from core_ns.capture.readers.llff import POSES_NAME, read_llff
from core_ns.capture.readers.transforms_json import read_blender, read_transforms
from core_ns.capture.views import SPLITS, Capture
from core_ns.errors import UserError

Check = Literal["fixed", "refined"] | None
"""What training does with the cameras, which decides how well they must fit. None takes them on trust."""


def read_capture(path: Path, mend: bool = True, check: Check = "fixed") -> Capture:
    """Reads the capture at `path`, a folder or its poses file.

    Without `mend` it is taken as written and not checked, which is what runs of format 1 were trained on.
    """
    capture = _read(path, mend)
    return _mended(capture, path, check) if mend else capture


def read_llff_capture(path: Path, mend: bool = True, check: Check = "fixed") -> Capture:
    """Reads the LLFF poses at `path`, whatever else the folder holds."""
    capture = read_llff(path / POSES_NAME if path.is_dir() else path, mend)
    return _mended(capture, path, check) if mend else capture


def _mended(capture: Capture, path: Path, check: Check) -> Capture:
    # A tool that turned one photo turned them all.
    if any(view.picture == "displayed" for view in capture.views):
        capture = replace(capture, views=[view.as_displayed() for view in capture.views])
    return (check_poses(capture, path, check == "refined") if check else capture).right_handed()


def _read(path: Path, mend: bool) -> Capture:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    folder = path.parent if path.is_file() else path
    is_blender = (folder / "transforms_train.json").is_file()
    if path.is_file():
        if is_blender and path.name in [f"transforms_{split}.json" for split in SPLITS]:
            return read_blender(folder, mend)
        if path.suffix.lower() == ".json":
            return read_transforms(path, mend)
        if path.suffix.lower() == ".npy":
            return read_llff(path, mend)
    elif (folder / "transforms.json").is_file():
        return read_transforms(folder / "transforms.json", mend)
    elif is_blender:
        return read_blender(folder, mend)
    # Where both exist, LLFF's file was derived from the COLMAP model and lost its distortion and points.
    elif models := find_models(folder, numbered=mend):
        capture = read_colmap(folder, models, mend)
        # LLFF renames its reduced images, and matches them to poses by their order.
        return capture if capture.views or not (folder / POSES_NAME).is_file() else read_llff(folder / POSES_NAME, mend)
    elif (folder / POSES_NAME).is_file():
        return read_llff(folder / POSES_NAME, mend)
    found = poses_file(path)
    cause = f" {found} seems to hold poses of another kind, so the photos are not taken as bare." if found else ""
    raise UserError(
        f"{path} is not a capture: expected transforms.json, transforms_train.json, a COLMAP model in sparse or "
        f"colmap/sparse, or {POSES_NAME}.{cause} To find the poses of photos or a video, run ns-camp poses."
    )
