"""Runs and scores the commands that make meshes and point clouds."""

import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.cases import Export
from benchmarks.commands import Figures, probe
from benchmarks.process import run_measured, tool


def run_export(case: Export, run: Path, scene: Path, is_demo: bool, folder: Path) -> Figures:
    is_ours = case.command == "mesh"
    mesh = folder / ("mesh.ply" if is_ours else "mesh.obj")
    command: tuple[object, ...] = tool("ns-export"), case.command, "--output-dir", folder
    if is_ours:
        command = tool("ns-tensorf"), "mesh", "--output", mesh
    elif case.command == "marching-cubes":
        command = sys.executable, "-m", "benchmarks.export_on_cpu", *command[1:], "--resolution", 512
    figures: Figures = {"note": "at resolution 512"} if case.command == "marching-cubes" else {}
    figures |= asdict(run_measured(folder / "export.log", *command, "--load-config", run / "config.yml"))
    if case.command == "pointcloud":
        return figures
    flags = (*(() if is_ours else ("--in-model-frame",)), *(("--is-demo",) if is_demo else ()))
    return figures | probe(folder, "mesh", "--mesh", mesh, "--run", run, "--scene", scene, *flags)[0]
