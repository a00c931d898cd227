"""The commands that several kinds of case run."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.process import Usage, run_measured, tool

Figures = dict[str, Any]

STEP_TIME = r"(\d+) ms a step"
FIRST_STEP = r"([\d.]+) Step 1 of"
SCORES = ("psnr", "psnr_refined", "ssim", "lpips")


def as_targets(targets: Figures) -> Figures:
    return {f"{name}_target": value for name, value in targets.items()}


def registering(method: str) -> dict[str, str]:
    """The environment in which nerfstudio finds the one peer that no package registers."""
    if method != "tensorf-so3xr3":
        return {}
    checkout = str(Path(__file__).parents[1])
    return {"NERFSTUDIO_METHOD_CONFIGS": f"{method}=benchmarks.stock_refiner:method", "PYTHONPATH": checkout}


def train(
    folder: Path,
    method: str,
    scene: Path,
    steps: int | None,
    flags: tuple[str, ...] = (),
    commands: Path | None = None,
    **variables: str,
) -> tuple[Path, Usage]:
    usage = run_measured(
        folder / "train.log",
        *(tool("ns-train", commands), method, "--data", scene, "--output-dir", folder / "runs"),
        *("--viewer.quit-on-train-completion", True),
        *(("--max-num-iterations", steps) if steps else ()),
        *flags,
        variables=registering(method) | variables,
    )
    (config,) = folder.glob("runs/*/*/*/config.yml")
    return config.parent, usage


def evaluate(
    folder: Path, method: str, run: Path, with_lpips: bool = False, commands: Path | None = None, **variables: str
) -> Figures:
    scores = folder / "scores.json"
    flags = ("--load-config", run / "config.yml", "--output-path", scores)
    variables |= registering(method) | ({"FASTFIELDS_LPIPS": "1"} if with_lpips else {})
    run_measured(folder / "eval.log", tool("ns-eval", commands), *flags, variables=variables)
    evaluation = json.loads(scores.read_text())
    return {
        **{name: score for name, score in evaluation["results"].items() if name in SCORES},
        "checkpoint_mb": Path(evaluation["checkpoint"]).stat().st_size / 1e6,
    }


def probe(folder: Path, name: str, *flags: object) -> tuple[Figures, Figures]:
    """Runs a module of `benchmarks.probes`, and returns its figures and its usage."""
    output = folder / f"{name}.json"
    command = sys.executable, "-m", f"benchmarks.probes.{name}", "--output", output, *flags
    usage = run_measured(folder / f"{name}.log", *command)
    return json.loads(output.read_text()), asdict(usage)
