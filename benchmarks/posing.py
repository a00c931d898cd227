"""Runs the cases that start from a video or from bare photos. Each command gets an empty cache."""

from __future__ import annotations

import random
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.commands import Figures, evaluate, probe, train
from benchmarks.kinds import BareStart, Clip, Posing
from benchmarks.process import run_measured, tool


def bare_input(scene: str | Clip, data: Path, generated: Path, folder: Path, shuffle: bool = False) -> Path:
    """The scene's video, or a copy of its photos alone in `folder`. Shuffling puts a random number before each name."""
    if isinstance(scene, Clip):
        video = generated / f"4k-{scene.seconds}s-{scene.rate}fps.mp4"
        if not video.exists():
            command = sys.executable, "-m", "benchmarks.clips", video, scene.seconds, scene.rate
            run_measured(video.with_suffix(".log"), *command)
        return video
    if videos := sorted((data / scene).glob("*.mp4")):
        return videos[0]
    photos = sorted(min((data / scene).glob("images*"), default=data / scene).iterdir())
    (bare := folder / scene).mkdir()
    for number, photo in zip(random.Random(0).sample(range(len(photos)), len(photos)), photos, strict=True):
        shutil.copyfile(photo, bare / (f"{number:04d}~{photo.name}" if shuffle else photo.name))
    return bare


def run_posing(case: Posing, bare: Path, data: Path, folder: Path) -> Figures:
    command = tool("ns-camp"), "poses", "--data", bare, "--output-dir", folder / "capture"
    usage = run_measured(folder / "command.log", *command, variables=empty_cache(folder))
    known = ("--known", data / str(case.scene)) if case.has_poses else ()
    figures = asdict(usage) | probe(folder, "poses", "--capture", folder / "capture", *known)[0]
    if case.times_as_fast:
        peer, peer_usage = probe(folder, "colmap", "--photos", bare)
        figures |= {
            "times_as_fast": peer_usage["seconds"] / usage.seconds,
            "placed_percent_target": peer["placed_percent"],
            "note": f"pycolmap's defaults: {peer_usage['seconds']:.0f} s, {peer_usage['cpu_seconds']:.0f} CPU s",
        }
    return figures


def run_bare_start(case: BareStart, bare: Path, folder: Path) -> Figures:
    cache = empty_cache(folder)
    run, usage = train(folder, case.method, bare, case.steps, (), None, **cache)
    figures = {"run": str(run), **asdict(usage)}
    if case.method == "mpi-fast":
        command = tool("ns-mpi"), "export", "--load-config", run, "--output-dir", folder / "page"
        export = run_measured(folder / "export.log", *command, variables=cache)
        figures |= {"seconds": usage.seconds + export.seconds, "cpu_seconds": usage.cpu_seconds + export.cpu_seconds}
    return figures | evaluate(folder, case.method, run, False, None, **cache)


def empty_cache(folder: Path) -> dict[str, str]:
    return {"XDG_CACHE_HOME": str(folder / "cache")}
