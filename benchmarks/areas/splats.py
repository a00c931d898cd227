"""Gaussian splats."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.commands import Figures, as_targets, probe
from benchmarks.process import run_measured, tool

if TYPE_CHECKING:
    from benchmarks.measure import Bench


@dataclass(frozen=True)
class SplatsExport:
    """ns-tensorf splats, and the held-out PSNR of its PLY over that of the field."""

    trained: str
    seconds: float | None = None
    least_gain: float | None = None
    flags: tuple[object, ...] = ()

    def measure(self, bench: Bench, folder: Path) -> Figures:
        run, output = bench.run_of(self.trained), folder / "splats.ply"
        command = tool("ns-tensorf"), "splats", "--load-config", run, "--output", output, *self.flags
        figures: Figures = asdict(run_measured(folder / "splats.log", *command))
        figures |= probe(folder, "splats", "--splats", output, "--run", run)[0]
        seconds = self.seconds and bench.budget(self.seconds)
        return figures | as_targets({"seconds": seconds, "splats_gain": self.least_gain, "memory_gb": 3})


CASES = {
    **{f"{name}-splats": SplatsExport(name, 90, -0.3) for name in ("lego", "mic")},
    "garden-splats": SplatsExport("garden", 180, 0.5),
    **{f"{name}-splats": SplatsExport(name, 180, -0.5) for name in ("fox", "fern", "train")},
    "lego-splats-draft": SplatsExport("lego", flags=("--max-splats", 50_000, "--steps", 200)),
}
COLUMNS = {
    "splats": ("Splats", ",.0f"),
    "splats_psnr": ("PSNR of the splats", ".2f"),
    "splats_gain": ("Over the field, dB", "+.2f"),
    "spz_psnr": ("PSNR of the SPZ", ".2f"),
    "spz_mb": ("SPZ, MB", ".1f"),
}
HIGHER_IS_BETTER = ("splats_gain",)
