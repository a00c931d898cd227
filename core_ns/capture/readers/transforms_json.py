"""Reads the JSON files of nerfstudio, instant-ngp and Blender, which differ only in the keys that they use."""

import io
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from core_ns.cameras.lens import FOCAL_KEYS
from core_ns.capture.files import FileFinder, reading, reduction_of
from core_ns.capture.readers.dialects import standard_keys, unknown_keys
from core_ns.capture.readers.maker import ViewMaker
from core_ns.capture.views import SPLITS, Capture, SparsePoints, Split, describing
from core_ns.errors import UserError


def read_blender(folder: Path, mend: bool) -> Capture:
    """Reads `transforms_train.json`, with the val and test files where they exist."""
    paths = {split: folder / f"transforms_{split}.json" for split in SPLITS}
    parts = [read_transforms(path, mend, split) for split, path in paths.items() if path.is_file()]
    return replace(
        parts[0],
        format_name="Blender",
        views=[view for part in parts for view in part.views],
        missing=[name for part in parts for name in part.missing],
    )


def read_transforms(path: Path, mend: bool, split: Split | None = None) -> Capture:
    """Reads one file. All its frames belong to `split` if that is given."""
    shared, frames = _load(path)
    finder, maker = FileFinder(path.parent, mend), ViewMaker(path, mend)
    if mend:
        shared, frames = standard_keys(shared), [standard_keys(frame) for frame in frames]
        finder.rebase([frame["file_path"] for frame in frames])
    found = [(frame, finder.find(frame["file_path"])) for frame in frames]
    present = [(frame, image, maker.size(image)) for frame, image in found if image is not None]
    size_counts = Counter(size for _, _, size in present)
    usual_size = max(size_counts, key=size_counts.__getitem__, default=None)
    with reading(path, "a capture"):
        listed = {name: {finder.find(str(item)) for item in shared.get(f"{name}_filenames", [])} for name in SPLITS}

    views = []
    unused_masks: list[Path] = []
    for frame, image, size in present:
        has_own_lens = any(key in frame for key in FOCAL_KEYS)
        # A frame's own field of view must not lose to the file's focal length.
        keys = {key: value for key, value in shared.items() if not (has_own_lens and key in FOCAL_KEYS)} | frame
        # With no size written, a shared lens describes the usual image, before any reduction to `images_4`.
        width, height = size if has_own_lens or usual_size is None else usual_size
        reduction = 1 if image.parent.name.casefold() in frame["file_path"].casefold() else reduction_of(image.parent)
        with describing(image, path):
            pose = frame["transform_matrix"]
        depth = frame.get("depth_file_path") or frame.get("depth_path")
        mask = _find_mask(path, finder, frame)
        beside = {file: is_inverted for file, is_inverted in _masks_beside(image).items() if mend and file.is_file()}
        is_inverted = False
        if beside and mask is None:
            mask, is_inverted = next(iter(beside.items()))
        unused_masks += [file for file in beside if file != mask]
        views.append(
            maker.make(
                image,
                pose,
                keys,
                size,
                default_size=(width * reduction, height * reduction),
                mask=mask,
                mask_is_inverted=is_inverted,
                depth=finder.find(str(depth)) if depth else None,
                splits=frozenset([split] if split else [name for name in SPLITS if image in listed[name]]),
            )
        )

    with reading(path, "a capture"):
        # instant-ngp's key, then nerfstudio's default of millimetres.
        depth_unit = float(shared.get("integer_depth_scale", 1e-3))
        crop_radius = None
        if views and "fisheye_crop_radius" in shared:
            width = views[0].lens.size[0]
            crop_radius = float(shared["fisheye_crop_radius"]) * width / float(shared.get("w", width))
    ply = finder.find(str(shared["ply_file_path"])) if "ply_file_path" in shared else None
    missing = [frame["file_path"] for frame, image in found if image is None]
    points = _read_ply(ply) if ply else None
    capture = Capture(path, "transforms.json", maker.without_repeats(views), missing, points, depth_unit, crop_radius)
    if not mend:
        return capture
    if unknown := unknown_keys(shared | frame for frame, _, _ in present):
        maker.notes.append(f"{path.name}: these keys are not understood, and have no effect: {', '.join(unknown)}")
    if unused_masks:
        maker.notes.append(
            f"{len(unused_masks)} mask(s) such as {unused_masks[0]} have no effect, because their frames have another. "
            "To use both, merge them into the file at mask_path, black where pixels are to be left out."
        )
    # Aria's glasses hold their camera on its side, in a world that is aligned with gravity.
    is_upright = shared.get("orientation_override") == "none" or shared.get("camera_model") == "FISHEYE624"
    return replace(capture, notes=maker.notes, is_upright=is_upright)


def _load(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    with reading(path, "JSON"):
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_nulls)
    frames = content.pop("frames", None) if isinstance(content, dict) else None
    if not isinstance(frames, list):
        raise UserError(f'{path} has no list of "frames", so it does not describe a capture.')
    for number, frame in enumerate(frames, start=1):
        if not isinstance(frame, dict) or not isinstance(frame.get("file_path"), str):
            raise UserError(f'{path}: frame {number} has no "file_path".')
    return content, frames


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


def _find_mask(source: Path, finder: FileFinder, frame: dict[str, Any]) -> Path | None:
    if not frame.get("mask_path"):
        return None
    mask = finder.find(str(frame["mask_path"]))
    if mask is None:
        raise UserError(f"{source}: the mask {frame['mask_path']} of {frame['file_path']} does not exist.")
    return mask


def _masks_beside(image: Path) -> dict[Path, bool]:
    """Where instant-ngp looks for masks, each with whether it is white where pixels are to be left out."""
    # The alpha file is named after `file_path`, which may lack the extension.
    alphas = [image.with_name(f"{name}.alpha{image.suffix}") for name in (image.name, image.stem)]
    return {image.with_name(f"dynamic_mask_{image.stem}.png"): True} | dict.fromkeys(alphas, False)


def _read_ply(path: Path) -> SparsePoints:
    from trimesh.exchange.ply import load_ply  # Slow to import, and most captures do without.

    with reading(path, "a point cloud"):
        header, end, body = path.read_bytes().partition(b"end_header")
        # Text holds more digits than the type that it declares, and a surveyed scene needs them.
        if b"format ascii" in header:
            header = re.sub(rb"property float(32)? ([xyz])\b", rb"property double \2", header)
        cloud = load_ply(io.BytesIO(header + end + body), skip_materials=True)
        positions = np.asarray(cloud.get("vertices", []), dtype=np.float64).reshape(-1, 3)
        colors = cloud.get("vertex_colors")
        return SparsePoints(
            positions, np.full(positions.shape, 128, np.uint8) if colors is None else colors[:, :3].astype(np.uint8)
        )
