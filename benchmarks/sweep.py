"""Times the start of a run, and every command that users call on one."""

import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.cases import GENERATED
from benchmarks.commands import FIRST_STEP, STEP_TIME, Figures, probe, train
from benchmarks.kinds import Sweep
from benchmarks.posing import empty_cache
from benchmarks.process import CannotMeasure, last_number, run_measured, tool


def time_start(method: str, scene: Path, folder: Path) -> Figures:
    def first_step(name: str) -> float:
        train(folder / name, method, scene, 1, NUMBA_CACHE_DIR=str(folder / "kernels"))
        return last_number(FIRST_STEP, folder / name / "train.log")

    first, second = first_step("first"), first_step("second")
    return {"first_step_seconds": second, "compile_seconds": first - second}


def run_sweep(case: Sweep, scene: Path, folder: Path) -> Figures:
    run, usage = train(folder, case.method, scene, case.steps, case.flags)
    timings = {
        "ns-train": asdict(usage),
        "to the first step": {"seconds": last_number(FIRST_STEP, folder / "train.log")},
        "a step": {"seconds": last_number(STEP_TIME, folder / "train.log") / 1000},
    }
    has_subject = case.scene in GENERATED and GENERATED[case.scene].kind != "forward"
    for name, flags in _commands(case.method, scene, run, folder, has_subject).items():
        program, *subcommand = name.partition(",")[0].split()
        if program == "ns-render":
            viewer = probe(folder, "viewer", "--run", run, "--camera-path", folder / "path.json")[0]
            timings |= {figure: {"seconds": seconds} for figure, seconds in viewer.items()}
        try:
            words = tool(program), *subcommand, *flags
            timings[name] = asdict(run_measured(folder / f"{name}.log", *words, variables=empty_cache(folder)))
        except CannotMeasure as error:  # the other commands' times are still wanted
            print(f"{name} failed: {error}", file=sys.stderr)
    if (packed := folder / "scene.ffscene").exists():
        timings["ns-tensorf view, to a picture"] = probe(folder, "packed_viewer", "--packed", packed)[0]
    if case.method != "tensorf-camp":
        kinds = ["--has-subject"] * has_subject
        calls = probe(folder, "api", "--run", run, "--data", scene, "--method", case.method, *kinds)[0]
        timings |= {call: {"seconds": seconds} for call, seconds in calls.items()}
    return {"run": str(run), "commands": timings}


def _commands(method: str, scene: Path, run: Path, folder: Path, has_subject: bool) -> dict[str, tuple[object, ...]]:
    """Flags by command, which a remark may follow after a comma."""
    on_run = _commands_on_run(method, folder, has_subject)
    commands = {name: ("--load-config", run / "config.yml", *flags) for name, flags in on_run.items()}
    if method == "tensorf-vm":
        commands["ns-camp poses"] = "--data", scene, "--output-dir", folder / "posed"
    if method == "mpi-fast":
        commands["ns-mpi build"] = scene, "--output-dir", folder / "site"
    return commands


def _commands_on_run(method: str, folder: Path, has_subject: bool) -> dict[str, tuple[object, ...]]:
    """CamP's field is TensoRF's, and is not timed again. Nor is the whole fit of splats, for their page."""
    scoring = {"ns-eval": ("--output-path", folder / "scores.json")}
    if method == "tensorf-camp":
        return scoring | {"ns-camp cameras": ("--output-dir", folder / "cameras")}
    video = "--camera-path-filename", folder / "path.json", "--output-path", folder / "video.mp4"
    commands: dict[str, tuple[object, ...]] = {**scoring, "ns-render camera-path": video}
    second = "--output", folder / "loop.mp4", "--seconds", 1
    if method == "mpi-fast":
        commands["ns-mpi video, 30 frames"] = second
        exports = ["ns-export pointcloud", "ns-mpi export"]
    else:
        commands["ns-tensorf mesh"] = "--output", folder / "mesh.glb"
        commands["ns-tensorf video, 30 frames"] = second
        if has_subject:
            commands["ns-tensorf video --subject, 30 frames"] = second
        commands["ns-tensorf pack"] = "--output", folder / "scene.ffscene"
        commands["ns-tensorf splats"] = "--output", folder / "scene.spz"
        commands["ns-tensorf export, 100 steps"] = "--output-dir", folder / "page", "--steps", 100
        exports = [f"ns-export {kind}" for kind in ("pointcloud", "tsdf", "poisson", "cameras")]
    return commands | {name: ("--output-dir", folder / name.split()[1]) for name in exports}
