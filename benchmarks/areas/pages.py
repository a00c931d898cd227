"""The exported pages, scored on the pixels that Chromium draws."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.commands import Figures, as_targets, probe
from benchmarks.process import run_measured, tool

if TYPE_CHECKING:
    from benchmarks.measure import Bench


@dataclass(frozen=True)
class PlanesPage:
    """ns-mpi export, and its page against the checkpoint."""

    trained: str
    targets: dict[str, float]

    def measure(self, bench: Bench, folder: Path) -> Figures:
        run, export = bench.run_of(self.trained), folder / "export"
        flags = ("--load-config", run, "--output-dir", export)
        figures = asdict(run_measured(folder / "export.log", tool("ns-mpi"), "export", *flags))
        figures |= probe(folder, "planes_page", "--run", run, "--export", export)[0]
        return figures | {"page_mb": (export / "index.html").stat().st_size / 1e6} | as_targets(self.targets)


@dataclass(frozen=True)
class SplatPage:
    """A run's default splats on their page, and as PLY and SPZ in Spark, against our own pictures of them."""

    trained: str
    page_mb: float

    def measure(self, bench: Bench, folder: Path) -> Figures:
        targets = {"page_mb": self.page_mb, "page_loss": 0.4, "ply_likeness": 35, "spz_likeness": 35}
        return probe(folder, "splat_page", "--run", bench.run_of(self.trained))[0] | as_targets(targets)


@dataclass(frozen=True)
class PageCommand:
    """The whole of ns-tensorf export."""

    trained: str

    def measure(self, bench: Bench, folder: Path) -> Figures:
        flags = ("--load-config", bench.run_of(self.trained), "--output-dir", folder / "export")
        usage = run_measured(folder / "export.log", tool("ns-tensorf"), "export", *flags)
        return asdict(usage) | as_targets({"memory_gb": 3})


CASES = {
    **{f"{scene}-splat-page": SplatPage(scene, 5) for scene in ("lego", "mic")},
    **{f"{scene}-splat-page": SplatPage(scene, 12) for scene in ("garden", "fox", "fern", "train")},
    "garden-export": PageCommand("garden"),
    "fern-page": PlanesPage("fern-mpi", {"page_mb": 4, "video_mb": 100, "page_loss": 0.3}),
    "horns-page": PlanesPage("horns-mpi", {}),
}
COLUMNS = {
    "page_mb": ("page, MB", ".1f"),
    "video_mb": ("video memory, MB", ".0f"),
    "page_loss": ("lost by the page, dB", ".2f"),
    "likeness": ("against our own picture, dB", ".1f"),
    "coding_seconds": ("coding the page, s", ".1f"),
    "ply_likeness": ("PLY in Spark, dB", ".1f"),
    "spz_likeness": ("SPZ in Spark, dB", ".1f"),
    "default_likeness": ("SPZ with Spark's defaults, dB", ".1f"),
}
HIGHER_IS_BETTER = ("likeness", "ply_likeness", "spz_likeness")
