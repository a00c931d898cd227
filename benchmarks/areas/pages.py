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


CASES = {
    "fern-page": PlanesPage("fern-mpi", {"page_mb": 4, "video_mb": 100, "page_loss": 0.3}),
    "horns-page": PlanesPage("horns-mpi", {}),
}
COLUMNS = {
    "page_mb": ("page, MB", ".1f"),
    "video_mb": ("video memory, MB", ".0f"),
    "page_loss": ("lost by the page, dB", ".2f"),
    "likeness": ("against our own picture, dB", ".1f"),
}
HIGHER_IS_BETTER = ("likeness",)
