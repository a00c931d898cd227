"""Keeps ns-export, ns-render and ns-eval from changing a capture. Elsewhere they replace files as they always do."""

import atexit
import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from core_ns.errors import UserError
from core_ns.system.captures import CaptureGuard
from core_ns.system.destination import Destination, require_no_capture
from core_ns.system.media import is_video
from core_ns.system.receipts import checksum, read_receipts, write_receipt

MESH, MATERIAL, TEXTURE = "mesh.obj", "material_0.mtl", "material_0.png"
FUSED_MESH = "tsdf_mesh.ply"
_EXPORTS = {
    "ExportPointCloud": ["point_cloud.ply"],
    "ExportTSDFMesh": [FUSED_MESH],
    "ExportPoissonMesh": ["poisson_mesh.ply"],
    "ExportMarchingCubesMesh": ["sdf_marching_cubes_mesh.ply"],
    "ExportCameraPoses": ["transforms_train.json", "transforms_eval.json"],
}


def guard_captures(flags: Any, reads: Sequence[Path]) -> None:
    """Refuses the flags of one of nerfstudio's commands if its files would change a capture, or replace one in it.

    `reads` are the run's capture, and then its photos.
    """
    home = _capture_folder(reads[0])
    for command, folder, patterns in _outputs(flags):
        before = _last_changes(folder, patterns)
        # Pictures that are named as this command names them do not make a capture of their folder.
        pictures = {os.path.realpath(folder / name) for name in before if not name.endswith(".json")}
        guard = CaptureGuard(reads, lambda path, own=pictures: os.path.realpath(path) in own, guards_photos=True)  # type: ignore[misc]
        real = Path(os.path.realpath(folder))
        if is_capture := real == home or bool(guard.posed_folder(real)):
            Destination(folder, command, patterns[:1], patterns, reads).check()
        for name in (*patterns, *before):
            require_no_capture(guard, folder / name)
        # Below a folder of photos, a receipt also keeps rendered pictures from being taken for more of them.
        if is_capture or home in real.parents:
            atexit.register(_record, command, real, patterns, before)


def _capture_folder(data: Path) -> Path | None:
    """The folder of the capture that --data named. A video's folder is none."""
    path = Path(os.path.realpath(data.expanduser()))
    return path if path.is_dir() else path.parent if path.is_file() and not is_video(path) else None


def _outputs(flags: Any) -> list[tuple[str, Path, list[str]]]:
    """The command, and each folder that it writes in with globs of the files."""
    kind = type(flags).__name__
    if kind == "ExportGaussianSplat":
        path = flags.output_dir / flags.output_filename
        return [("ns-export", path.parent, [glob.escape(path.name)])]
    if kind in _EXPORTS:
        names = _EXPORTS[kind] + ["point_cloud.ply"] * getattr(flags, "save_point_cloud", False)
        is_textured = hasattr(flags, "unwrap_method") and getattr(flags, "texture_method", "nerf") == "nerf"
        return [("ns-export", flags.output_dir, names + [MESH, MATERIAL, TEXTURE] * is_textured)]
    if (path := getattr(flags, "output_path", None)) is None:
        return []
    if kind == "ComputePSNR":
        pictures = [("ns-eval", flags.render_output_path, ["eval*_[0-9][0-9][0-9][0-9].png"])]
        scores = [glob.escape(path.name), glob.escape(f"{path.stem}.views.csv")]
        return [("ns-eval", path.parent, scores), *(pictures if flags.render_output_path else ())]
    suffix = ".png" if flags.image_format == "png" else ".jpg"
    if kind == "DatasetRender":
        kinds = flags.rendered_output_names or ("rgb", "gt-rgb", "depth", "accumulation", "normals")
        patterns = [f"{glob.escape(each)}/{below}*{suffix}" for each in kinds for below in ("", "*/**/")]
        return [("ns-render", path / split, patterns) for split in flags.split.split("+")]
    if flags.output_format == "images":
        return [("ns-render", path.parent / path.stem, ["[0-9]" * 5 + suffix])]
    return [("ns-render", path.parent, [glob.escape(path.name if path.suffix else f"{path.name}.mp4")])]


def _last_changes(folder: Path, patterns: list[str]) -> dict[str, int]:
    """The time at which each file that matches was last written, by its name below `folder`."""
    found = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in found}


def _record(command: str, folder: Path, patterns: list[str], before: dict[str, int]) -> None:
    """Writes a receipt. These commands tell nobody when they are done, so this runs as the process ends."""
    with suppress(OSError, UserError):
        written = [name for name, time in _last_changes(folder, patterns).items() if before.get(name) != time]
        if written:
            fresh = {name: [checksum(folder / name)] for name in written}
            write_receipt(folder, command, patterns[0], read_receipts(folder, command, patterns[0]) | fresh)
