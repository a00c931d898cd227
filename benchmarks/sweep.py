"""Times the start of a run, and every command that users call on one."""

from dataclasses import asdict
from pathlib import Path

from benchmarks.commands import FIRST_STEP, STEP_TIME, Figures, probe, train
from benchmarks.kinds import Sweep
from benchmarks.process import last_number, run_measured, tool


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
    for name, flags in _commands(case.method, folder).items():
        program, *subcommand = name.split()
        words = tool(program), *subcommand, "--load-config", run / "config.yml", *flags
        if program == "ns-render":
            viewer = probe(folder, "viewer", "--run", run, "--camera-path", folder / "path.json")[0]
            timings |= {figure: {"seconds": seconds} for figure, seconds in viewer.items()}
        timings[name] = asdict(run_measured(folder / f"{name}.log", *words))
    return {"run": str(run), "commands": timings}


def _commands(method: str, folder: Path) -> dict[str, tuple[object, ...]]:
    """CamP's field is TensoRF's, so only the commands that involve its cameras are timed."""
    scoring = {"ns-eval": ("--output-path", folder / "scores.json")}
    if method == "tensorf-camp":
        return scoring | {"ns-camp cameras": ("--output-dir", folder / "cameras")}
    video = "--camera-path-filename", folder / "path.json", "--output-path", folder / "video.mp4"
    commands: dict[str, tuple[object, ...]] = {**scoring, "ns-render camera-path": video}
    if method == "mpi-fast":
        exports = ["ns-export pointcloud", "ns-mpi export"]
    else:
        commands["ns-tensorf mesh"] = "--output", folder / "mesh.glb"
        exports = [f"ns-export {kind}" for kind in ("pointcloud", "tsdf", "poisson", "cameras")]
    return commands | {name: ("--output-dir", folder / name.split()[1]) for name in exports}
