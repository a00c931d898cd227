"""The commands that make meshes and point clouds."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.commands import Figures, as_targets, probe
from benchmarks.process import run_measured, tool

if TYPE_CHECKING:
    from benchmarks.measure import Bench


@dataclass(frozen=True)
class Export:
    """ns-tensorf mesh or a subcommand of ns-export, and the scores of its mesh."""

    trained: str
    command: str
    seconds: float | None = None
    targets: dict[str, float] = field(default_factory=dict)

    def measure(self, bench: Bench, folder: Path) -> Figures:
        run, scene = bench.run_of(self.trained), bench.scene_of(self.trained)
        figures = _run_export(self, run, scene, self.trained == "demo", folder)
        return figures | as_targets(self.targets | {"seconds": self.seconds and bench.budget(self.seconds)})


@dataclass(frozen=True)
class ShopModel:
    """ns-tensorf mesh to a GLB, Khronos's validator on it, and three.js's unlit pictures from the test cameras."""

    trained: str
    psnr: float | None = None
    """Only a cut-out's GLB can be scored against its photos."""
    flags: tuple[str, ...] = ()

    def measure(self, bench: Bench, folder: Path) -> Figures:
        flags = "--load-config", bench.run_of(self.trained), "--output", (model := folder / "model.glb"), *self.flags
        figures = asdict(run_measured(folder / "export.log", tool("ns-tensorf"), "mesh", *flags))
        scene = ("--scene", bench.scene_of(self.trained)) if self.psnr else ()
        figures |= probe(folder, "glb", "--model", model, *scene)[0]
        return figures | as_targets({"seconds": bench.budget(45), "glb_mb": 3, "findings": 0, "psnr": self.psnr})


def _run_export(case: Export, run: Path, scene: Path, is_demo: bool, folder: Path) -> Figures:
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


COLUMNS = {"glb_mb": ("GLB, MB", ".2f"), "findings": ("validator's errors and warnings", ".0f")}
CASES = {
    "lego-glb": ShopModel("lego", psnr=27),
    "can-glb": ShopModel("can-video", flags=("--subject",)),
    "garden-glb": ShopModel("garden"),
    "lego-mesh": Export("lego", "mesh", 30, {"memory_gb": 3, "overlap": 0.95}),
    "mic-mesh": Export("mic", "mesh"),
    "fox-mesh": Export("fox", "mesh"),
    "lego-pointcloud": Export("lego", "pointcloud", 45),
    "lego-tsdf": Export("lego", "tsdf", 240),
    "lego-poisson": Export("lego", "poisson", 240),
    "demo-mesh": Export("demo", "mesh", targets={"voxels": 1}),
    **{f"demo-{command}": Export("demo", command) for command in ("tsdf", "poisson", "marching-cubes")},
}
