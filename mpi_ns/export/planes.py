"""Writes the planes as images, their description, and a web page that holds both. See docs/formats.md."""

from __future__ import annotations

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from core_ns.dataparser import DEMO_DATA
from core_ns.errors import UserError
from core_ns.runs.scene import Scene
from core_ns.system.console import say
from core_ns.system.destination import Destination
from mpi_ns.export.files import DESCRIPTION, IMAGES, PAGE, scene_name
from mpi_ns.export.migrations import unchanged_export
from mpi_ns.model import MPIModel
from mpi_ns.ops.planes import groups_of
from mpi_ns.ops.rules import LEAST_ALPHA, LEAST_TRANSMITTANCE

FORMAT, VERSION = "fastfields-mpi", 1

_ALPHA_LEVELS = 48
"""Alpha is rounded to so many levels, evenly in its root, which halves the files."""
_MEDIA_TYPES = {".png": "image/png", ".jpg": "image/jpeg"}


def export_planes(scene: Scene, folder: Path, quarter_turns: int | None = None) -> None:
    """Writes the page, the description and the images in `folder`, in place of an earlier export."""
    if not isinstance(scene.model, MPIModel):
        raise UserError("This run has no planes. Train with mpi-fast.")
    description, images = describe_planes(scene, quarter_turns)
    names = [DESCRIPTION, PAGE, *images]
    with Destination(folder, "ns-mpi export", names, (), scene.capture_files, unchanged_export).staged() as staging:
        write_planes(description, images, staging)
    say(f"Wrote {folder / PAGE} ({(folder / PAGE).stat().st_size / 1e6:.1f} MB), {DESCRIPTION} and {IMAGES}/")


def write_planes(description: dict[str, Any], images: dict[str, Tensor], folder: Path) -> None:
    """Writes what `describe_planes` gives into a folder that is new or empty."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        encoded = dict(zip(images, pool.map(_encode, images.values()), strict=True))
    texts = {DESCRIPTION: json.dumps(description).encode(), PAGE: _page(description, encoded).encode()}
    (folder / IMAGES).mkdir(parents=True, exist_ok=True)
    for name, content in (encoded | texts).items():
        (folder / name).write_bytes(content)


def upright_turns(scene: Scene) -> int:
    """The clockwise quarter turns that stand the reference photo, or the most central one, upright."""
    place = scene.model.field.placement
    likeness = (scene.cameras.camera_to_worlds[place.views, :, :3] * torch.tensor(place.pose)[:, :3]).sum((1, 2))
    return scene.views("train").quarter_turns(place.views[likeness.argmax()])


@torch.no_grad()
def describe_planes(scene: Scene, quarter_turns: int | None = None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The content of mpi.json, and the images that it names: alpha [H, W] and colours [H, W, 3], from 0 to 1."""
    field = scene.model.field
    coefficients = field.coefficients.movedim(3, 1)
    scales = coefficients.abs().flatten(2).amax(2).clamp(min=1e-6)
    alpha = {f"{IMAGES}/alpha_{plane:03d}.png": image for plane, image in enumerate(field.planes.alpha[:-1])}
    alpha[f"{IMAGES}/alpha_{len(alpha):03d}.png"] = torch.ones_like(field.planes.alpha[-1])
    colours = {
        f"{IMAGES}/colour_{group:03d}.jpg": image for group, image in enumerate(field.planes.colours.movedim(1, 3))
    }
    view_dependence = {
        f"{IMAGES}/gloss_{group:03d}_{function:03d}.jpg": (128 + 127 * image / scales[group, function]) / 255
        for group, images in enumerate(coefficients)
        for function, image in enumerate(images)
    }
    description = _describe(scene, list(alpha), list(colours), list(view_dependence), scales)
    description["view"]["quarter_turns"] = upright_turns(scene) if quarter_turns is None else quarter_turns
    return description, alpha | colours | view_dependence


def _describe(
    scene: Scene, alpha: list[str], colours: list[str], view_dependence: list[str], scales: Tensor
) -> dict[str, Any]:
    field = scene.model.field
    place, (planes, height, width) = field.placement, field.planes.alpha.shape
    to_input = scene.to_input_frame
    unit = float(to_input[0, :3].norm())
    pose = torch.tensor([*place.pose, [0, 0, 0, 1]], dtype=torch.float64)
    cameras = scene.cameras[torch.tensor(place.views)]
    offsets = unit * (cameras.camera_to_worlds[:, :, 3] - pose[:3, 3]) @ pose[:3, :2]
    pose = to_input @ pose
    pose[:3, :3] /= unit
    across, down = width / place.width, height / place.height  # an unfinished run has smaller planes
    count = scales.shape[1]
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": "demo" if scene.data == DEMO_DATA else scene_name(scene.data),
        "camera": {
            "camera_to_world": pose.tolist(),
            **{"width": width, "fx": across * place.focal, "cx": across * place.centre[0]},
            **{"height": height, "fy": down * place.focal, "cy": down * place.centre[1]},
        },
        "planes": [
            {
                "disparity": (1 - plane / (planes - 1)) / (unit * place.near),
                "alpha": name,
                "colour": one,
                "gloss": other,
            }
            for plane, (name, one, other) in enumerate(
                zip(
                    alpha,
                    *(groups_of(planes, len(each), scales.device).tolist() for each in (colours, scales)),
                    strict=True,
                )
            )
        ],
        "colours": colours,
        "gloss": [
            {"images": view_dependence[group * count : (group + 1) * count], "scales": own.tolist()}
            for group, own in enumerate(scales)
        ],
        "basis": {
            "cone": field.view_dependence.cone.tolist(),
            "table": field.basis.double().round(decimals=4).tolist(),
        },
        "cutoffs": {"alpha": LEAST_ALPHA, "light": LEAST_TRANSMITTANCE},
        "view": {
            "size": place.view_size,
            "focal": place.focal,
            "range": [corner.tolist() for corner in offsets.aminmax(dim=0)],
            "focus_disparity": field.typical_disparity() / (unit * place.near),
        },
    }


def _encode(image: Tensor) -> bytes:
    """Alpha [H, W] as a grey PNG, and colour [H, W, 3] as a JPEG that keeps its full chroma."""
    if is_alpha := image.ndim == 2:
        image = (image.sqrt() * _ALPHA_LEVELS).round_().div_(_ALPHA_LEVELS).square_() * (image >= LEAST_ALPHA / 2)
    picture, file = Image.fromarray(image.mul(255).round_().byte().numpy(force=True)), io.BytesIO()
    if is_alpha:
        picture.save(file, "png")
    else:
        picture.save(file, "jpeg", quality=92, subsampling="4:4:4", optimize=True)
    return file.getvalue()


def _page(description: dict[str, Any], images: dict[str, bytes]) -> str:
    addresses = {
        name: f"data:{_MEDIA_TYPES[Path(name).suffix]};base64,{base64.b64encode(content).decode()}"
        for name, content in images.items()
    }
    # With no "<" in it, a name cannot end the element that holds it.
    data = json.dumps({"description": description, "images": addresses}).replace("<", "\\u003c")
    web = files("mpi_ns.export") / "web"
    page = (web / "page.html").read_text("utf-8").replace("/* viewer.js */", (web / "viewer.js").read_text("utf-8"))
    return page.replace("/* data */", data)
