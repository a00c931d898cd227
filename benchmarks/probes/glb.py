"""Checks a GLB with Khronos's validator, and draws it with three.js."""

from __future__ import annotations

import base64
import io
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from PIL import Image
from playwright.sync_api import Page, Route

from benchmarks.browser import NODE_MODULES, browser_page
from benchmarks.camera_noise import Frame, read_frames

_SITE = "http://127.0.0.1/"
"""Its requests are answered from files, so nothing listens there."""
_VALIDATE = """
const bytes = new Uint8Array(require("fs").readFileSync(process.argv[1]));
require("gltf-validator").validateBytes(bytes).then((report) => console.log(JSON.stringify(report)));
"""
_SIDES = (30, 20), (120, 45), (210, 10), (300, -40)
"""Azimuths and elevations, in degrees."""


def validate(model: Path) -> dict[str, Any]:
    """The validator's report."""
    return json.loads(subprocess.check_output(["node", "-e", _VALIDATE, model.absolute()], cwd=NODE_MODULES.parent))


def findings(report: dict[str, Any]) -> list[str]:
    """Its errors and warnings."""
    return [each["message"] for each in report["issues"]["messages"] if each["severity"] < 2]


@contextmanager
def three_js(model: Path) -> Iterator[Page]:
    """A page that has loaded the model."""
    files = {"": Path(__file__).with_suffix(".html"), "model.glb": model}

    def answer(route: Route) -> None:
        name = route.request.url.removeprefix(_SITE)
        route.fulfill(path=files.get(name, NODE_MODULES / name))

    with browser_page(_SITE) as page:
        page.route(f"{_SITE}**", answer)
        page.goto(_SITE)
        yield page


def _picture(page: Page, function: str, *arguments: object) -> np.ndarray:
    address = page.evaluate(f"async (arguments) => (await window.loaded).{function}(...arguments)", list(arguments))
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB"))


def psnr(page: Page, frame: Frame) -> float:
    """Of the model, unlit and on white, against a cut-out whose principal point is at its centre."""
    pose = np.array(frame["transform_matrix"]).tolist()
    drawn = _picture(page, "fromCamera", pose, frame["fl_y"], frame["w"], frame["h"]) / 255
    photo = np.asarray(Image.open(frame["file_path"])) / 255
    return float(-10 * np.log10(np.square(drawn - (1 + photo[..., 3:] * (photo[..., :3] - 1))).mean()))


def main(model: Path, output: Path, scene: Path | None = None) -> None:
    """Writes the figures to `output`, and beside it the model from four sides, unlit and lit."""
    report = validate(model)
    figures = {
        "glb_mb": model.stat().st_size / 1e6,
        "faces": report["info"]["totalTriangleCount"],
        "findings": len(findings(report)),
        "note": "; ".join(findings(report)[:3]),
    }
    with three_js(model) as page:
        if scene:
            figures["psnr"] = np.mean([psnr(page, frame) for frame in read_frames(scene)[1]])
        rows = [np.hstack([_picture(page, "fromSide", *side, is_lit) for side in _SIDES]) for is_lit in (False, True)]
    Image.fromarray(np.vstack(rows)).save(output.with_suffix(".png"))
    output.write_text(json.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main)
