"""How each kind of case is run."""

from __future__ import annotations

import json
import re
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.blender import link_copies, write_camera_path
from benchmarks.camera_noise import camera_errors, write_noisy_capture
from benchmarks.cases import (
    CASES,
    REFERENCE_STEP_SECONDS,
    Case,
    ImportCost,
    Peer,
    Refinement,
    Rendering,
    Scaling,
    Training,
)
from benchmarks.process import CannotMeasure, Usage, run_measured, tool

Figures = dict[str, Any]

SCORES = ("psnr", "psnr_refined", "ssim", "lpips")
CALIBRATION_STEPS = 7
# A run compiles all its kernels before its first step, so after this the timed one finds them cached.
WARM_UP_STEPS = 1


def time_stock_step(data: Path, folder: Path) -> float:
    """Seconds that one step of the built-in tensorf takes on lego just now."""
    return _run_peer(folder, "tensorf", data / "lego", "--steps", CALIBRATION_STEPS)["step_seconds"]


@dataclass
class Bench:
    """Runs cases. A target is returned beside its figure, as `<figure>_target`."""

    data: Path
    stock_step_seconds: float
    results: dict[str, Figures]
    """The latest result of each case, which later cases build on."""
    _warmed_up: set[str] = field(default_factory=set)

    def measure(self, case: Case, folder: Path) -> Figures:
        match case:
            case Training():
                return self._training(case, folder)
            case Refinement():
                return self._refinement(case, folder)
            case Peer():
                return self._peer(case, folder)
            case Rendering():
                return self._rendering(case, folder)
            case Scaling():
                return self._scaling(case, folder)
            case ImportCost():
                return self._import_cost(case, folder)

    def _budget(self, seconds: float) -> float:
        return seconds * self.stock_step_seconds / REFERENCE_STEP_SECONDS

    def _warm_up(self, method: str, scene: Path, folder: Path) -> None:
        if method not in self._warmed_up:
            _train(folder / "warm-up", method, scene, WARM_UP_STEPS)
            self._warmed_up.add(method)

    def _trained_and_scored(self, case: Training | Refinement, scene: Path, folder: Path) -> Figures:
        self._warm_up(case.method, scene, folder)
        run, usage = _train(folder, case.method, scene, case.steps, case.flags)
        scores = folder / "scores.json"
        flags = ("--load-config", run / "config.yml", "--output-path", scores)
        run_measured(folder / "eval.log", tool("ns-eval"), *flags, variables=_registering(case.method))
        evaluation = json.loads(scores.read_text())
        return {
            "run": str(run),
            **{name: score for name, score in evaluation["results"].items() if name in SCORES},
            **asdict(usage),
            "checkpoint_mb": Path(evaluation["checkpoint"]).stat().st_size / 1e6,
            "seconds_target": self._budget(60 * case.minutes),
        }

    def _training(self, case: Training, folder: Path) -> Figures:
        targets = {"psnr": case.psnr, "memory_gb": case.memory_gb, "checkpoint_mb": case.checkpoint_mb}
        return self._trained_and_scored(case, self.data / case.scene, folder) | _as_targets(targets)

    def _refinement(self, case: Refinement, folder: Path) -> Figures:
        scene = self.data / case.scene
        capture = write_noisy_capture(folder / "capture", scene, case.noise) if case.noise else scene
        figures = self._trained_and_scored(case, capture, folder)
        exported = folder / "cameras"
        flags = ("--load-config", Path(figures["run"]) / "config.yml", "--output-dir", exported)
        run_measured(folder / "export.log", tool("ns-camp"), "cameras", *flags, variables=_registering(case.method))
        relative = {
            name: self.results[other][figure] + margin
            for name, (other, figure, margin) in case.margins.items()
            if other in self.results
        }
        return figures | camera_errors(exported / "transforms.json", scene) | _as_targets(case.targets | relative)

    def _peer(self, case: Peer, folder: Path) -> Figures:
        ours = _training_case(case.beside)
        seconds = self.results.get(case.beside, {}).get("seconds", self._budget(60 * ours.minutes))
        figures = _run_peer(folder, case.method, self.data / ours.scene, "--deadline", time.time() + seconds)
        note = (
            f"{figures['steps']} steps; PSNR on 1 in {figures['pixel_stride']} rows and columns of the held-out views; "
            f"renders {figures['rays_per_second']:.0f} rays a second"
        )
        return figures | {"seconds": seconds, "note": note}

    def _rendering(self, case: Rendering, folder: Path) -> Figures:
        if "run" not in self.results.get(case.trained, {}):
            raise CannotMeasure(f"the case {case.trained} must be run first")
        run, scene = Path(self.results[case.trained]["run"]), self.data / _training_case(case.trained).scene
        # The clock starts when one extra frame has been written, which leaves out the start-up.
        path = write_camera_path(folder / "path.json", scene, run, case.frames + 1, case.side)
        usage = run_measured(
            folder / "render.log",
            *(tool("ns-render"), "camera-path", "--load-config", run / "config.yml", "--camera-path-filename", path),
            *("--output-format", "images", "--output-path", folder / "frames"),
        )
        written = [frame.stat().st_mtime for frame in (folder / "frames").iterdir()]
        return {
            "seconds": (max(written) - min(written)) / case.frames,
            "seconds_target": self._budget(case.seconds_per_frame),
            "memory_gb": usage.memory_gb,
            "note": f"a frame of {case.side}x{case.side}, start-up excluded",
        }

    def _scaling(self, case: Scaling, folder: Path) -> Figures:
        image_gb, memory_gb, step_ms = [], [], []
        self._warm_up(case.method, self.data / case.scene, folder)
        for copies in (1, case.copies):
            part = folder / f"copies-{copies}"
            image_gb.append(link_copies(part / "capture", self.data / case.scene, copies) / 1e9)
            memory_gb.append(_train(part, case.method, part / "capture", case.steps)[1].memory_gb)
            step_ms.append(int(re.findall(r"(\d+) ms a step", (part / "train.log").read_text("utf-8"))[-1]))
        note = (
            f"{case.copies} times the images: {step_ms[0]} to {step_ms[1]} ms a step; memory grows by "
            f"{memory_gb[1] - memory_gb[0]:.2f} GB for {image_gb[1] - image_gb[0]:.2f} GB of pixels"
        )
        return {"step_ms": step_ms, "image_gb": image_gb, "memories_gb": memory_gb, "note": note}

    def _import_cost(self, case: ImportCost, folder: Path) -> Figures:
        # Of two packages with one name Python takes the first, so this one hides our entry points.
        stand_in = folder / "fastfields-0.dist-info"
        stand_in.mkdir()
        (stand_in / "METADATA").write_text("Name: fastfields\nVersion: 0\n")

        def time_help(**variables: str) -> float:
            # pip stores an installed package's bytecode, and a checkout gets it on the first run.
            variables["PYTHONDONTWRITEBYTECODE"] = ""
            return run_measured(folder / "help.log", tool("ns-train"), "--help", variables=variables).seconds

        pairs = [(time_help(PYTHONPATH=str(folder)), time_help()) for _ in range(case.repeats)]
        without, with_ours = map(min, zip(*pairs, strict=True))
        return {
            "seconds": with_ours - without,
            "seconds_target": self._budget(case.seconds),
            "note": f"added to the {without:.1f} s of ns-train --help, best of {case.repeats}",
        }


def _as_targets(targets: Figures) -> Figures:
    return {f"{name}_target": value for name, value in targets.items()}


def _training_case(name: str) -> Training:
    case = CASES[name]
    assert isinstance(case, Training), f"{name} is no training case"
    return case


def _registering(method: str) -> dict[str, str]:
    """The environment in which nerfstudio finds the one peer that no package registers."""
    if method != "tensorf-so3xr3":
        return {}
    checkout = str(Path(__file__).parents[1])
    return {"NERFSTUDIO_METHOD_CONFIGS": f"{method}=benchmarks.stock_refiner:method", "PYTHONPATH": checkout}


def _train(
    folder: Path, method: str, scene: Path, steps: int | None, flags: tuple[str, ...] = ()
) -> tuple[Path, Usage]:
    usage = run_measured(
        folder / "train.log",
        *(tool("ns-train"), method, "--data", scene, "--output-dir", folder / "runs"),
        *("--viewer.quit-on-train-completion", True),
        *(("--max-num-iterations", steps) if steps else ()),
        *flags,
        variables=_registering(method),
    )
    (config,) = folder.glob("runs/*/*/*/config.yml")
    return config.parent, usage


def _run_peer(folder: Path, method: str, scene: Path, *flags: object) -> Figures:
    output = folder / "figures.json"
    usage = run_measured(
        folder / "peer.log",
        *(sys.executable, "-m", "benchmarks.peer", "--method", method, "--data", scene, "--output", output, *flags),
    )
    return json.loads(output.read_text()) | {"memory_gb": usage.memory_gb}
