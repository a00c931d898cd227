"""Times each call of the Python API on a run, in one process."""

import functools
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro

import fastfields
from fastfields.runs import Method


def main(run: Path, data: Path, method: Method, output: Path, has_subject: bool = False) -> None:
    start, folder = time.perf_counter(), output.parent / "api"
    scene = fastfields.load(run)
    seconds = {"fastfields.load": time.perf_counter() - start}
    points = scene.center + scene.radius * np.random.default_rng(0).uniform(-1, 1, (1_000_000, 3))
    calls: dict[str, Callable[[], object]] = {
        "fastfields.train, 10 steps": lambda: fastfields.train(data, method, steps=10),
        "scene.render": lambda: scene.render(scene.cameras[0]),
        "scene.video, 30 frames": lambda: scene.video(folder / "video.mp4", seconds=1),
    }
    if method != "mpi-fast":
        fitted = functools.cache(lambda: scene.splats(steps=100))
        calls |= {
            "scene.density, a million points": lambda: scene.density(points),
            "scene.mesh": scene.mesh,
            "scene.save_mesh": lambda: scene.save_mesh(folder / "scene.glb"),
            "scene.splats, 100 steps": fitted,
            "splats.save": lambda: fitted().save(folder / "scene.spz"),
            "splats.save_page": lambda: fitted().save_page(folder / "page"),
            "scene.pack": lambda: scene.pack(folder / "scene.ffscene"),
        }
    if has_subject:
        calls["scene.cropped"] = lambda: scene.cropped(subject=True)
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        seconds[name] = time.perf_counter() - start
    output.write_text(json.dumps(seconds))


if __name__ == "__main__":
    tyro.cli(main)
