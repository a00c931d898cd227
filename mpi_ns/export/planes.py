"""Writes the planes as images, their description, and a web page that holds both. See docs/formats.md."""

from __future__ import annotations

import gzip
import io
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from core_ns.errors import UserError
from core_ns.export.web.page import Page, as_picture, title_of
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from core_ns.system.destination import Destination
from mpi_ns.export.atlas import TILE, Atlas
from mpi_ns.export.files import DESCRIPTION, IMAGE_PATTERNS, IMAGES, PAGE
from mpi_ns.export.framing import Framing, choose_framing
from mpi_ns.export.migrations import unchanged_export
from mpi_ns.export.stacks import Stacks, choose_stacks
from mpi_ns.model import MPIModel
from mpi_ns.ops.planes import groups_of, lines
from mpi_ns.ops.rules import LEAST_ALPHA

FORMAT, VERSION = "fastfields-mpi", 2

_QUALITIES = {"alpha": 62, "colour": 68, "gloss": 70}
_FEW_TILES, _FINE_QUALITY = 1024, 95
"""A stack of so few tiles weighs little at any quality."""


def export_planes(scene: Scene, folder: Path, quarter_turns: int | None = None) -> None:
    """Writes the page, the description and the images in `folder`, in place of an earlier export."""
    if not isinstance(scene.model, MPIModel):
        raise UserError("This run has no planes. Train with mpi-fast.")
    names, reads = [DESCRIPTION, PAGE], scene.capture_files
    with Destination(folder, "ns-mpi export", names, IMAGE_PATTERNS, reads, unchanged_export).staged() as staging:
        write_planes(scene, staging, quarter_turns)
    say(f"Wrote {folder / PAGE} ({(folder / PAGE).stat().st_size / 1e6:.1f} MB), {DESCRIPTION} and {IMAGES}/")


@torch.no_grad()
def write_planes(scene: Scene, folder: Path, quarter_turns: int | None = None) -> Image.Image:
    """Writes the export into a folder that is new or empty, and returns the upright picture that its page opens on."""
    field = scene.model.field
    turns = upright_turns(scene) if quarter_turns is None else quarter_turns
    framing = choose_framing(scene)
    still = scene.model.get_outputs_for_camera(framing.camera(framing.range.mean(0)))["rgb"]
    still = as_picture(still).rotate(-90 * turns, expand=True)
    say("Choosing the tiles that can be seen")
    stacks = choose_stacks(field, _parallax_range(scene))
    description = _describe(scene, framing, stacks, turns)
    contents: dict[str, bytes] = {}
    for name, atlas in {"alpha": stacks.alpha, "colour": stacks.colour, "gloss": stacks.coefficients}.items():
        description[name] = atlas and _code(name, atlas, contents)
    page = Page(description["name"], still, [files("mpi_ns.export") / "web" / "viewer.js"], description, contents)
    (folder / IMAGES).mkdir(parents=True, exist_ok=True)
    for name, content in (contents | {DESCRIPTION: json.dumps(description).encode(), PAGE: page.html()}).items():
        (folder / name).write_bytes(content)
    return still


def upright_turns(scene: Scene) -> int:
    """The clockwise quarter turns that stand the reference photo, or the most central one, upright."""
    place = scene.model.field.placement
    likeness = (scene.cameras.camera_to_worlds[place.views, :, :3] * torch.tensor(place.pose)[:, :3]).sum((1, 2))
    return scene.views("train").quarter_turns(place.views[likeness.argmax()])


def _parallax_range(scene: Scene) -> Tensor:
    """[2, 2]: the least and the greatest parallax of the photos' central rays."""
    field = scene.model.field
    poses = scene.cameras.camera_to_worlds[field.placement.views]
    parallaxes = lines(field.to_planes.cpu(), poses[:, :, 3], -poses[:, :, 2])[1]
    return torch.stack(tuple(parallaxes.aminmax(dim=0)))


def _describe(scene: Scene, framing: Framing, stacks: Stacks, quarter_turns: int) -> dict[str, Any]:
    """The content of mpi.json, less the stacks."""
    field = scene.model.field
    place, (planes, height, width) = field.placement, field.planes.alpha.shape
    unit = float(scene.to_input_frame[0, :3].norm())
    pose = scene.to_input_frame @ torch.tensor([*place.pose, [0, 0, 0, 1]], dtype=torch.float64)
    pose[:3, :3] /= unit
    across, down = width / place.width, height / place.height  # an unfinished run has smaller planes
    colour_groups, gloss_groups = (
        groups_of(planes, len(layers), scene.device).tolist() for layers in (field.planes.colours, field.coefficients)
    )
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": title_of(scene),
        "camera": {
            "camera_to_world": pose.tolist(),
            **{"width": width, "fx": across * place.focal, "cx": across * place.centre[0]},
            **{"height": height, "fy": down * place.focal, "cy": down * place.centre[1]},
        },
        "planes": [
            {"disparity": (1 - plane / (planes - 1)) / (unit * place.near), "colour": colour, "gloss": gloss}
            for plane, (colour, gloss) in enumerate(zip(colour_groups, gloss_groups, strict=True))
        ],
        "tile": TILE,
        "basis": {
            "cone": field.view_dependence.cone.tolist(),
            "table": stacks.basis.double().round(decimals=4).tolist(),
        },
        "cutoffs": {"alpha": LEAST_ALPHA},
        "view": {
            "size": framing.size,
            "focal": framing.focal,
            "centre": framing.centre.tolist(),
            "range": (unit * framing.range).tolist(),
            "focus_disparity": framing.focus_disparity / unit,
            "quarter_turns": quarter_turns,
        },
    }


def _code(name: str, atlas: Atlas, contents: dict[str, bytes]) -> dict[str, Any]:
    """Adds a stack's files to `contents`, and returns its entry of mpi.json."""
    say(f"Coding {len(atlas.tiles):,} tiles of {name}")
    quality = _QUALITIES[name] if len(atlas.tiles) > _FEW_TILES else _FINE_QUALITY
    contents[tiles := f"{IMAGES}/{name}_tiles.gz"] = gzip.compress(np.packbits(atlas.in_use).tobytes(), mtime=0)
    images = []
    sheets = atlas.sheets()
    for number, sheet in enumerate(sheet for channels in sheets.split(3, 1) for sheet in channels):
        images.append(f"{IMAGES}/{name}_{number:03d}.avif")
        contents[images[-1]] = _avif(sheet.movedim(0, 2).squeeze(2), quality)
    return {
        **{"layers": len(atlas.in_use), "width": atlas.size[1], "height": atlas.size[0]},
        **{"tiles": tiles, "sheets": len(sheets), "images": images},
    }


def _avif(values: Tensor, quality: int) -> bytes:
    """Tuned for the least error, since these images are not looked at as they are."""
    chroma = "4:4:4" if values.ndim == 3 else "4:0:0"
    options = {"quality": quality, "speed": 8 if values.ndim == 3 else 9, "advanced": {"tune": "psnr"}}
    as_picture(values).save(file := io.BytesIO(), "avif", subsampling=chroma, **options)
    return file.getvalue()
