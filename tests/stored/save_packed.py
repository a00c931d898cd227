"""Made version_1.ffscene and its picture: `python -m tests.stored.save_packed`. A new version gets files of its own."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import fastfields
from core_ns.demo.generate import write_demo_capture
from core_ns.runs.packed.container import VERSION

SETTINGS = {"start_resolution": 16, "resolution": 32, "density_rank": 4, "appearance_rank": 8, "hidden_width": 16}

if __name__ == "__main__":
    path = Path(__file__).with_name(f"version_{VERSION}.ffscene")
    with tempfile.TemporaryDirectory() as folder:
        capture = write_demo_capture(Path(folder, "capture"), num_views=16, size=(40, 40))
        settings = {f"pipeline.model.{name}": value for name, value in SETTINGS.items()}
        run = fastfields.train(capture, steps=250, settings=settings | {"pipeline.samples_per_batch": 2048})
        run.pack(Path(folder, path.name), 0.02)
        shutil.copy(Path(folder, path.name), path)
    scene = fastfields.load(path)
    picture = scene.render(scene.held_out_cameras[0]).rgb
    Image.fromarray((255 * picture).round().astype(np.uint8)).save(path.with_suffix(".png"))
