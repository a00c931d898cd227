"""Packed files: their size, what they lose, and how long they take to make and to open."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.commands import Figures, as_targets, probe
from benchmarks.process import run_measured, tool

if TYPE_CHECKING:
    from benchmarks.measure import Bench

_PACKING_SECONDS, _OPENING_SECONDS, _MEMORY_GB = 60, 2, 3


@dataclass(frozen=True)
class Packing:
    """ns-tensorf pack on a trained case, and the held-out PSNR that the file loses against the run."""

    trained: str
    most_megabytes: float
    most_loss: float
    flags: tuple[str, ...] = ()

    def measure(self, bench: Bench, folder: Path) -> Figures:
        run, packed = bench.run_of(self.trained), folder / "scene.ffscene"
        command = tool("ns-tensorf"), "pack", "--load-config", run, "--output", packed, *self.flags
        figures = asdict(run_measured(folder / "pack.log", *command))
        figures |= probe(folder, "packed", "--packed", packed, "--run", run)[0]
        targets = {
            "packed_mb": self.most_megabytes,
            "packing_loss": self.most_loss,
            "seconds": bench.budget(_PACKING_SECONDS),
            "opening_seconds": bench.budget(_OPENING_SECONDS),
            "memory_gb": _MEMORY_GB,
        }
        return figures | as_targets(targets)


COLUMNS = {
    "packed_mb": ("Packed, MB", ".2f"),
    "packing_loss": ("Lost, dB", ".2f"),
    "opening_seconds": ("Opening, s", ".1f"),
}
CASES = {
    **{f"{scene}-pack": Packing(scene, 2.5, 0.25) for scene in ("lego", "mic")},
    **{f"{scene}-pack-small": Packing(scene, 1, 0.8, ("--megabytes", "1")) for scene in ("lego", "mic")},
    **{f"{scene}-pack": Packing(scene, 4, 0.2) for scene in ("garden", "fox", "fern")},
}
