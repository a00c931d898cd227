"""Times the way from a saved run to a first picture, and weighs what its checkpoint keeps of the capture."""

import io
import json
import time
from pathlib import Path

import torch
import tyro

import fastfields
from core_ns.runs.checkpoint import find_checkpoint, read_checkpoint


def main(run: Path, output: Path) -> None:
    start = time.perf_counter()
    scene = fastfields.load(run)
    scene.render(scene.cameras[0].resized(200, 200))
    seconds = time.perf_counter() - start
    torch.save(read_checkpoint(find_checkpoint(run))["pipeline"]["capture"], views := io.BytesIO())
    output.write_text(json.dumps({"seconds": seconds, "views_mb": views.tell() / 1e6}))


if __name__ == "__main__":
    tyro.cli(main)
