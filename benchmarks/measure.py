"""How each kind of case is run."""

from __future__ import annotations

import subprocess
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.blender import link_copies, write_camera_path
from benchmarks.camera_noise import camera_errors, write_noisy_capture
from benchmarks.cases import CASES, DEMO, GENERATED, REFERENCE_STEP_SECONDS
from benchmarks.commands import STEP_TIME, Figures, as_targets, evaluate, probe, registering, train
from benchmarks.kinds import (
    BareStart,
    Case,
    CheckCost,
    EvalCost,
    ImportCost,
    Opening,
    OpeningMany,
    Peer,
    Planes,
    Posing,
    Preconditioning,
    Refinement,
    Rendering,
    Scaling,
    SelfMeasuring,
    Start,
    StepCost,
    Sweep,
    Training,
    TrainingOn,
    Watching,
)
from benchmarks.posing import bare_input, run_bare_start, run_posing
from benchmarks.process import CannotMeasure, last_number, run_measured, tool
from benchmarks.saved_runs import open_many, train_on
from benchmarks.sweep import run_sweep, time_start

CALIBRATION_STEPS = 7
# A run compiles all its kernels before its first step, so after this the timed one finds them cached.
WARM_UP_STEPS = 1
FOUND_POSES_DB = 0.2
"""What training on poses that we found may lose against the given ones."""


def time_stock_step(data: Path, folder: Path) -> float:
    """Seconds that one step of the built-in tensorf takes on lego just now."""
    return _run_peer(folder, "tensorf", data / "lego", "--steps", CALIBRATION_STEPS)["step_seconds"]


@dataclass
class Bench:
    """Runs cases. A target is returned beside its figure, as `<figure>_target`."""

    data: Path
    generated: Path
    """Where the generated captures are kept."""
    stock_step_seconds: float
    results: dict[str, Figures]
    """The latest result of each case, which later cases build on."""
    with_lpips: bool = True
    released: Path | None = None
    """A virtual environment with release 0.1.0."""
    _warmed_up: set[str] = field(default_factory=set)

    def measure(self, case: Case, folder: Path) -> Figures:
        match case:
            case SelfMeasuring():
                return case.measure(self, folder)
            case Training():
                return self._training(case, folder)
            case Refinement():
                return self._refinement(case, folder)
            case EvalCost():
                return self._eval_cost(case, folder)
            case StepCost():
                return self._step_cost(case, folder)
            case CheckCost():
                figures = probe(folder, "checks", "--data", self.scene(case.scene))[0]
                return figures | {"seconds_target": self.budget(case.seconds)}
            case Preconditioning():
                figures = probe(folder, "preconditioner", "--cameras", case.cameras)[0]
                return figures | {"seconds_target": self.budget(case.seconds)}
            case Planes():
                return self._planes(case, folder)
            case Peer():
                return self._peer(case, folder)
            case Rendering():
                return self._rendering(case, folder)
            case Scaling():
                return self._scaling(case, folder)
            case ImportCost():
                return self._import_cost(case, folder)
            case Start():
                targets = {"first_step_seconds": case.seconds, "compile_seconds": case.compile_seconds}
                budgets = {name: seconds and self.budget(seconds) for name, seconds in targets.items()}
                return time_start(case.method, self.data / case.scene, folder) | as_targets(budgets)
            case TrainingOn():
                figures = train_on(case, self.scene(_training_case(case.beside).scene), folder)
                at_once = self.results.get(case.beside, {}).get("psnr")
                return figures | {"psnr_target": at_once and at_once - case.margin}
            case Opening():
                figures = probe(folder, "opening", "--run", self.run_of(case.trained))[0]
                return figures | {"seconds_target": self.budget(case.seconds)}
            case OpeningMany():
                return open_many(case, self.scene(case.scene), folder)
            case Watching():
                return self._watching(case, folder)
            case Sweep():
                self.warm_up(case.method, capture := self.scene(case.scene), folder)
                return run_sweep(case, capture, folder)
            case Posing():
                bare = bare_input(case.scene, self.data, self.generated, folder, case.shuffle)
                targets = {"seconds": case.seconds and self.budget(case.seconds), "times_as_fast": case.times_as_fast}
                return as_targets(case.targets | targets) | run_posing(case, bare, self.data, folder)
            case BareStart():
                return self._bare_start(case, folder)

    def budget(self, seconds: float) -> float:
        return seconds * self.stock_step_seconds / REFERENCE_STEP_SECONDS

    def warm_up(self, method: str, scene: Path, folder: Path) -> None:
        if method not in self._warmed_up:
            train(folder / "warm-up", method, scene, WARM_UP_STEPS)
            self._warmed_up.add(method)

    def _trained_and_scored(self, case: Training | Refinement | Planes, scene: Path, folder: Path) -> Figures:
        self.warm_up(case.method, scene, folder)
        run, usage = train(folder, case.method, scene, case.steps, case.flags)
        figures = {"run": str(run), **asdict(usage), "seconds_target": self.budget(60 * case.minutes)}
        if isinstance(case, Refinement) and not case.is_scored:
            return figures
        return figures | evaluate(folder, case.method, run, with_lpips=isinstance(case, Planes) and self.with_lpips)

    def scene(self, name: str) -> Path:
        if name in GENERATED:
            if not (self.generated / name).is_dir():
                command = sys.executable, "-m", "benchmarks.captures", name, self.generated / name
                run_measured(self.generated / f"{name}.log", *command)
            return self.generated / name
        if name != DEMO:
            return self.data / name
        code = "from core_ns.demo.cache import cached_demo; print(cached_demo('orbit'))"
        return Path(subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1])

    def run_of(self, case: str) -> Path:
        if "run" not in self.results.get(case, {}):
            raise CannotMeasure(f"the case {case} must be run first")
        return Path(self.results[case]["run"])

    def scene_of(self, case: str) -> Path:
        """The capture that a training case trains on."""
        return self.scene(_training_case(case).scene)

    def _training(self, case: Training, folder: Path) -> Figures:
        targets = {"psnr": case.psnr, "memory_gb": case.memory_gb, "checkpoint_mb": case.checkpoint_mb}
        return self._trained_and_scored(case, self.scene(case.scene), folder) | as_targets(targets)

    def _bare_start(self, case: BareStart, folder: Path) -> Figures:
        self.warm_up(case.method, self.scene("tiny"), folder)
        figures = run_bare_start(case, bare_input(case.scene, self.data, self.generated, folder), folder)
        psnr = self.results[case.beside]["psnr"] - FOUND_POSES_DB if case.beside in self.results else case.psnr
        return figures | as_targets({"psnr": psnr, "seconds": case.minutes and self.budget(60 * case.minutes)})

    def _refinement(self, case: Refinement, folder: Path) -> Figures:
        scene = self.data / case.scene
        capture = write_noisy_capture(folder / "capture", scene, case.noise) if case.noise else scene
        figures = self._trained_and_scored(case, capture, folder)
        exported = folder / "cameras"
        flags = ("--load-config", Path(figures["run"]) / "config.yml", "--output-dir", exported)
        run_measured(folder / "export.log", tool("ns-camp"), "cameras", *flags, variables=registering(case.method))
        relative = {
            name: self.results[other][figure] + margin
            for name, (other, figure, margin) in case.margins.items()
            if other in self.results
        }
        return figures | camera_errors(exported / "transforms.json", scene) | as_targets(case.targets | relative)

    def _eval_cost(self, case: EvalCost, folder: Path) -> Figures:
        def seconds(name: str) -> float:
            flags = ("--load-config", self.run_of(name) / "config.yml", "--output-path", folder / f"{name}.json")
            return run_measured(folder / f"{name}.log", tool("ns-eval"), *flags).seconds

        plain, refined = seconds(case.plain), seconds(case.refined)
        return {"ratio": refined / plain, "ratio_target": case.ratio, "note": f"{plain:.0f} and {refined:.0f} s"}

    def _step_cost(self, case: StepCost, folder: Path) -> Figures:
        def step_ms(method: str, repeat: int) -> float:
            train(part := folder / f"{method}-{repeat}", method, self.data / case.scene, case.steps)
            return last_number(STEP_TIME, part / "train.log")

        pairs = [(step_ms("tensorf-vm", repeat), step_ms("tensorf-camp", repeat)) for repeat in range(case.repeats)]
        plain, refined = map(min, zip(*pairs, strict=True))
        note = f"{plain:.0f} and {refined:.0f} ms a step, best of {case.repeats}"
        return {"added_percent": 100 * (refined / plain - 1), "added_percent_target": case.percent, "note": note}

    def _planes(self, case: Planes, folder: Path) -> Figures:
        figures = self._trained_and_scored(case, self.data / case.scene, folder)
        flags = ("--with-lpips", "--study-steps", case.steps) if case.with_studies else ()
        figures |= probe(folder, "planes", "--run", figures["run"], *flags)[0]
        figures["psnr_gain"] = figures["psnr"] - figures["diffuse"]["psnr"]
        figures["fit_seconds"] = last_number(r"view basis in ([\d.]+) s", folder / "train.log")
        scaled = {
            "fit_seconds": case.fit_seconds and self.budget(case.fit_seconds),
            "frames_per_second": case.frames_per_second and case.frames_per_second / self.budget(1),
        }
        return figures | as_targets(case.targets | scaled)

    def _peer(self, case: Peer, folder: Path) -> Figures:
        ours = _training_case(case.beside)
        seconds = case.times * self.results.get(case.beside, {}).get("seconds", self.budget(60 * ours.minutes))
        figures = _run_peer(folder, case.method, self.data / ours.scene, "--deadline", time.time() + seconds)
        note = (
            f"{figures['steps']} steps; PSNR on 1 in {figures['pixel_stride']} rows and columns of the held-out views; "
            f"renders {figures['rays_per_second']:.0f} rays a second"
        )
        return figures | {"seconds": seconds, "note": note}

    def _rendering(self, case: Rendering, folder: Path) -> Figures:
        run, scene = self.run_of(case.trained), self.data / _training_case(case.trained).scene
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
            "seconds_target": self.budget(case.seconds_per_frame),
            "memory_gb": usage.memory_gb,
            "note": f"a frame of {case.side}x{case.side}, start-up excluded",
        }

    def _watching(self, case: Watching, folder: Path) -> Figures:
        self.warm_up("tensorf-vm", scene := self.scene(case.scene), folder)
        figures = probe(folder, "watching", "--data", scene, "--steps", case.steps)[0]
        budgets = {name: self.budget(getattr(case, name)) for name in ("first_picture_seconds", "move_seconds")}
        return figures | as_targets(budgets | {"added_percent": case.added_percent})

    def _scaling(self, case: Scaling, folder: Path) -> Figures:
        image_gb, memory_gb, step_ms = [], [], []
        self.warm_up(case.method, self.data / case.scene, folder)
        for copies in (1, case.copies):
            part = folder / f"copies-{copies}"
            image_gb.append(link_copies(part / "capture", self.data / case.scene, copies) / 1e9)
            memory_gb.append(train(part, case.method, part / "capture", case.steps)[1].memory_gb)
            step_ms.append(last_number(STEP_TIME, part / "train.log"))
        note = (
            f"{case.copies} times the images: {step_ms[0]:.0f} to {step_ms[1]:.0f} ms a step; memory grows by "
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
            "seconds_target": self.budget(case.seconds),
            "note": f"added to the {without:.1f} s of ns-train --help, best of {case.repeats}",
        }


def _training_case(name: str) -> Training:
    case = CASES[name]
    assert isinstance(case, Training), f"{name} is no training case"
    return case


def _run_peer(folder: Path, method: str, scene: Path, *flags: object) -> Figures:
    figures, usage = probe(folder, "peer", "--method", method, "--data", scene, *flags)
    return figures | {"memory_gb": usage["memory_gb"]}
