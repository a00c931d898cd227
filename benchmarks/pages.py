"""Drives an exported page in Chromium."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from PIL import Image
from playwright.sync_api import Frame, Page
from torch import Tensor

from benchmarks.browser import browser_page

# Adds up what the page asks WebGL for.
_COUNT_VIDEO_MEMORY = """{
const gl = WebGL2RenderingContext, sizes = (window.videoBytes = new Map());
const BYTES = { R8: 1, R16F: 2, RGBA8: 4, R32UI: 4, RGBA16F: 8, RGBA32F: 16, RGBA32UI: 16 };
const bytesOf = new Map(Object.entries(BYTES).map(([name, count]) => [gl[name], count]));
const bytes = (format, ...sides) => sides.reduce((a, b) => a * b, bytesOf.get(format));
for (const [name, count] of Object.entries({
  texStorage2D: (_, levels, ...rest) => sizes.set(sizes.size, bytes(...rest)),
  texStorage3D: (_, levels, ...rest) => sizes.set(sizes.size, bytes(...rest)),
  bufferData: (_, data) => sizes.set(sizes.size, data.byteLength),
  // With the canvas's own two buffers of that size.
  texImage2D: (_, level, format, x, y) => sizes.set("frame", bytes(format, x, y) + 2 * bytes(gl.RGBA8, x, y)),
})) {
  const original = gl.prototype[name];
  gl.prototype[name] = function (...values) { count(...values); return original.apply(this, values); };
}}"""


@contextmanager
def opened_page(folder: Path, width: int, height: int) -> Iterator[Page]:
    """The folder's page, at rest on its opening view."""
    address = folder.absolute().as_uri()
    with browser_page(address, viewport={"width": width, "height": height}, reduced_motion="reduce") as page:
        page.add_init_script(_COUNT_VIDEO_MEMORY)
        page.goto(f"{address}/index.html")
        resting_camera(page)
        yield page


def resting_camera(page: Page | Frame) -> dict[str, Any]:
    """The page's camera, once it has drawn and come to rest."""
    page.wait_for_selector("[data-state=failed], [data-state=ready] > [aria-busy=false]")
    if page.get_attribute("body", "data-state") == "failed":
        raise RuntimeError(page.get_by_role("status").inner_text())
    return page.evaluate("fastfields.camera")


def video_megabytes(page: Page) -> float:
    """The textures and buffers of a page from `opened_page`."""
    return page.evaluate("videoBytes.values().reduce((a, b) => a + b)") / 1e6


def screenshot(page: Page, **options: Any) -> Tensor:
    """[H, W, 3], from 0 to 1."""
    return _decoded(page.screenshot(**options))


def picture(page: Page | Frame, camera: dict[str, Any]) -> Tensor:
    """The pixels [H, W, 3] of the page's canvas for any camera."""
    return from_data_address(page.evaluate("(camera) => fastfields.picture(camera)", camera))


def from_data_address(address: str) -> Tensor:
    """The picture [H, W, 3] that a data: address holds."""
    return _decoded(base64.b64decode(address.partition(",")[2]))


def to_page_camera(camera: Cameras, to_page: Tensor | None = None) -> dict[str, Any]:
    """One camera, less its distortion. `to_page` [4, 4] leads from the model's frame to the page's, if they differ."""
    pose = _moved(camera.camera_to_worlds.view(3, 4), to_page)
    lens = {name: getattr(camera, name).item() for name in ("fx", "fy", "cx", "cy", "width", "height")}
    return {"rotation": pose[:, :3].flatten().tolist(), "position": pose[:, 3].tolist(), **lens}


def from_page_camera(camera: dict[str, Any], to_page: Tensor | None = None) -> Cameras:
    """The inverse of `to_page_camera`."""
    pose = torch.cat([torch.tensor(camera["rotation"]).view(3, 3), torch.tensor(camera["position"])[:, None]], 1)
    pose = _moved(pose, None if to_page is None else to_page.inverse()).float()
    fx, fy, cx, cy = (float(camera[name]) for name in ("fx", "fy", "cx", "cy"))
    return Cameras(pose[None], fx, fy, cx, cy, camera["width"], camera["height"])


def _moved(pose: Tensor, similarity: Tensor | None) -> Tensor:
    if similarity is None:
        return pose
    pose = similarity[:3, :3] @ pose.double()
    return torch.cat([pose[:, :3] / pose[:, :3].norm(dim=0), pose[:, 3:] + similarity[:3, 3:]], 1)


def _decoded(file: bytes) -> Tensor:
    return torch.from_numpy(np.array(Image.open(io.BytesIO(file)).convert("RGB"))) / 255
