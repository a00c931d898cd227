"""Writes one of the generated captures."""

import json
import tempfile
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from benchmarks.cases import GENERATED
from core_ns.demo.generate import write_demo_capture

_GRAIN = 3.0
"""Smooth photos would decode faster than real ones do."""


def main(name: str, folder: Path, /) -> None:
    plan = GENERATED[name]
    width, height = plan.size
    grain = np.random.default_rng(0).normal(0, _GRAIN, (height, width, 1)).astype(np.int16)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        drawn = width // plan.enlargement, height // plan.enlargement
        capture = write_demo_capture(Path(scratch) / name, plan.kind, num_views=plan.views, size=drawn)
        for path in capture.glob("transforms*.json"):
            content = json.loads(path.read_text())
            content |= {key: plan.enlargement * content[key] for key in ("w", "h", "cx", "cy", "fl_x", "fl_y")}
            for frame in content["frames"]:
                small = (capture / frame["file_path"]).with_suffix(".png")
                image = Image.open(small).resize(plan.size, Image.Resampling.BICUBIC)
                if plan.kind == "orbit":
                    image.save(small)
                    continue
                small.unlink()
                frame["file_path"] = frame["file_path"].replace(".png", ".jpg")
                pixels = (np.asarray(image) + grain).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(capture / frame["file_path"], quality=92)
            path.write_text(json.dumps(content))
        capture.rename(folder)


if __name__ == "__main__":
    tyro.cli(main)
