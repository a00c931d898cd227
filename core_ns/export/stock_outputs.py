"""Keeps ns-export, ns-render and ns-eval from changing a capture. Elsewhere they replace files as they always do."""

import atexit
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from core_ns.errors import UserError
from core_ns.system.captures import CaptureGuard
from core_ns.system.destination import Destination, require_no_capture
from core_ns.system.receipts import RECEIPTS, checksum, write_receipt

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
    homes = {(path if path.is_dir() else path.parent).resolve() for path in reads[:1] if path.exists()}
    for command, folder, names in _outputs(flags):
        # A folder of pictures may well be these commands' own, from before there were receipts.
        guard = CaptureGuard(reads, is_own=lambda path: False, guards_photos=False)
        real = folder.resolve()
        if real in homes or guard.posed_folder(real):
            Destination(folder, command, names, reads=reads).check()
        else:
            for name in names:
                require_no_capture(guard, folder / name)
            if not homes.intersection(real.parents):
                continue
        # Below a folder of photos, a receipt also keeps rendered pictures from being taken for more of them.
        atexit.register(_record, command, real, {name: _last_change(real / name) for name in names})


def _outputs(flags: Any) -> list[tuple[str, Path, list[str]]]:
    """The command, and each folder that it writes in with the files' names. One picture stands for a series."""
    kind = type(flags).__name__
    if kind in _EXPORTS:
        names = _EXPORTS[kind] + ["point_cloud.ply"] * getattr(flags, "save_point_cloud", False)
        is_textured = hasattr(flags, "unwrap_method") and getattr(flags, "texture_method", "nerf") == "nerf"
        return [("ns-export", flags.output_dir, names + [MESH, MATERIAL, TEXTURE] * is_textured)]
    if (path := getattr(flags, "output_path", None)) is None:
        return []
    if kind == "ComputePSNR":
        pictures = [("ns-eval", flags.render_output_path, ["eval_img_0000.png"])] if flags.render_output_path else []
        return [("ns-eval", path.parent, [path.name]), *pictures]
    picture = "00000.png" if flags.image_format == "png" else "00000.jpg"
    if kind == "DatasetRender":
        kinds = flags.rendered_output_names or ("rgb", "gt-rgb", "depth", "accumulation", "normals")
        return [
            ("ns-render", path / split, [f"{each}/{picture}" for each in kinds]) for split in flags.split.split("+")
        ]
    if flags.output_format == "images":
        return [("ns-render", path.parent / path.stem, [picture])]
    return [("ns-render", path.parent, [path.name if path.suffix else f"{path.name}.mp4"])]


def _last_change(path: Path) -> int | None:
    return path.stat().st_mtime_ns if os.path.exists(path) else None


def _record(command: str, folder: Path, before: dict[str, int | None]) -> None:
    """These commands tell nobody when they are done, so this runs as the process ends."""
    with suppress(OSError, UserError):
        written = [name for name, time in before.items() if _last_change(folder / name) != time]
        if folder.is_dir():
            (folder / RECEIPTS).mkdir(exist_ok=True)
        for name in written:
            write_receipt(folder, command, name, {name: [checksum(folder / name)]})
