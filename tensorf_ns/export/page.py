"""Writes a web page on which anyone can orbit a scene's splats."""

from __future__ import annotations

from pathlib import Path

from core_ns.errors import UserError
from core_ns.export.splats.cloud import Splats
from core_ns.export.web.page import PAGE
from core_ns.export.web.splat_page import splat_page
from core_ns.runs.scene import Scene
from core_ns.space.crop import WHOLE, Crop
from core_ns.system.console import say
from core_ns.system.destination import Destination
from tensorf_ns.export.cropping import cropped
from tensorf_ns.export.splats.make import make_splats
from tensorf_ns.export.video import stage_of
from tensorf_ns.model import TensoRFModel


def export_page(
    scene: Scene, folder: Path, max_splats: int | None = None, steps: int | None = None, crop: Crop = WHOLE
) -> None:
    """Writes index.html in `folder`, in place of an earlier one."""
    if not isinstance(scene.model, TensoRFModel):
        raise UserError("This takes a run of tensorf-vm, tensorf-cp or tensorf-camp. For mpi-fast, use ns-mpi export.")
    with page_destination(scene, folder).staged() as staging:
        scene = cropped(scene, crop)
        splats = make_splats(scene, max_splats, steps)
        write_page(scene, splats, staging, is_bounded=max_splats is None)
    say(f"Wrote {folder / PAGE} ({(folder / PAGE).stat().st_size / 1e6:.1f} MB, {len(splats):,} splats)")


def page_destination(scene: Scene, folder: Path) -> Destination:
    """Where a page of this scene goes."""
    return Destination(folder, "ns-tensorf export", [PAGE], reads=scene.capture_files)


def write_page(scene: Scene, splats: Splats, folder: Path, is_bounded: bool = True) -> None:
    """Writes the page of splats that were made of the scene. `is_bounded` is as for `splat_page`."""
    stage = stage_of(scene)
    say("Coding the page")
    (folder / PAGE).write_bytes(splat_page(stage, splats, scene.model.background, is_bounded).html())
