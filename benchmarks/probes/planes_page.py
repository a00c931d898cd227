"""Scores a page of planes on the browser's own pixels, beside the checkpoint that it came from."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import tyro
from torch import Tensor

from benchmarks.pages import from_page_camera, opened_page, picture, to_page_camera, video_megabytes
from core_ns.runs.opening import open_scene
from core_ns.runs.scene import Scene
from core_ns.viewing.metrics import psnr


def to_reference(scene: Scene, description: dict[str, Any]) -> Tensor:
    """[4, 4]: from the model's frame to the page's, by the description alone."""
    return torch.tensor(description["camera"]["camera_to_world"], dtype=torch.float64).inverse() @ scene.to_input_frame


def rendered_in_python(scene: Scene, description: dict[str, Any], camera: dict[str, Any]) -> Tensor:
    """What the checkpoint shows a camera of the page."""
    return scene.model.get_outputs_for_camera(from_page_camera(camera, to_reference(scene, description)))["rgb"].cpu()


def main(run: Path, export: Path, output: Path) -> None:
    scene, description = open_scene(run), json.loads((export / "mpi.json").read_text())
    scores = []
    with opened_page(export, *description["view"]["size"]) as page:
        video_mb = video_megabytes(page)
        for view in range(len(scene.held_out_names)):
            camera = to_page_camera(scene.held_out_cameras[view], to_reference(scene, description))
            shown, own = picture(page, camera), rendered_in_python(scene, description, camera)
            photo = scene.views("test").get_image_float32(view)
            scores.append([float(psnr(*pair)) for pair in ((shown, photo), (own, photo), (shown, own))])
    page_psnr, own_psnr, likeness = map(fmean, zip(*scores, strict=True))
    figures = {"psnr": page_psnr, "page_loss": own_psnr - page_psnr, "likeness": likeness, "video_mb": video_mb}
    output.write_text(json.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main)
