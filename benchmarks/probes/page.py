"""Compares an exported web page, off-centre, with the checkpoint rendered in Python."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from PIL import Image
from playwright.sync_api import Page
from torch import Tensor

from benchmarks.browser import browser_page
from core_ns.runs.opening import open_run
from core_ns.runs.scene import to_input_frame
from core_ns.viewing.metrics import psnr


def shown_position(page: Page) -> list[float]:
    """Where the page's camera stands, once it has drawn."""
    page.wait_for_selector("canvas[data-position]")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return json.loads(page.get_attribute("canvas", "data-position") or "")


def screenshot(page: Page) -> Tensor:
    return torch.from_numpy(np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))) / 255


def rendered_in_python(pipeline: Any, description: dict[str, Any], position: list[float]) -> Tensor:
    """The page's picture, from a camera that is built from the description alone."""
    view, (x, y) = description["view"], position
    pose = torch.tensor(description["camera"]["camera_to_world"], dtype=torch.float64)
    pose[:, 3] += x * pose[:, 0] + y * pose[:, 1]
    pose = (to_input_frame(pipeline.datamanager.train_dataparser_outputs).inverse() @ pose)[:3].float()
    pose[:, :3] /= pose[:, :3].norm(dim=0)
    (width, height), focal, shift = view["size"], view["focal"], view["focal"] * view["focus_disparity"]
    camera = Cameras(pose[None], focal, focal, width / 2 + shift * x, height / 2 - shift * y, width, height)
    return pipeline.model.get_outputs_for_camera(camera)["rgb"].cpu()


def main(run: Path, export: Path, output: Path) -> None:
    description = json.loads((export / "mpi.json").read_text())
    width, height = description["view"]["size"]
    with browser_page(export.absolute().as_uri(), viewport={"width": width, "height": height}) as page:
        page.goto((export.absolute() / "index.html").as_uri())
        shown_position(page)
        page.mouse.move(0.85 * width, 0.2 * height)
        position, shown = shown_position(page), screenshot(page)
        page.screenshot(path=output.with_suffix(".png"))
    expected = rendered_in_python(open_run(run / "config.yml"), description, position)
    output.write_text(json.dumps({"psnr": float(psnr(shown, expected))}))


if __name__ == "__main__":
    tyro.cli(main)
