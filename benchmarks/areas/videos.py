"""Turntables, and the subject alone."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.commands import Figures, probe, train
from benchmarks.process import run_measured, tool

if TYPE_CHECKING:
    from benchmarks.measure import Bench

_FPS = 30


@dataclass(frozen=True)
class Turntable:
    """The whole command ns-tensorf video, for an MP4 of 720x720."""

    trained: str
    flags: tuple[str, ...] = ()
    frames: int = 120
    seconds: float = 45

    def measure(self, bench: Bench, folder: Path) -> Figures:
        flags = "--output", folder / "video.mp4", "--seconds", self.frames / _FPS, "--fps", _FPS, *self.flags
        command = tool("ns-tensorf"), "video", "--load-config", bench.run_of(self.trained), *flags
        return asdict(run_measured(folder / "video.log", *command)) | {"seconds_target": bench.budget(self.seconds)}


@dataclass(frozen=True)
class Subject:
    """Trains on the demo scene with its ground, and times and scores --subject."""

    steps: int = 1200
    overlap: float = 0.97

    def measure(self, bench: Bench, folder: Path) -> Figures:
        run = train(folder, "tensorf-vm", bench.scene("park"), self.steps)[0]
        return probe(folder, "subject", "--run", run)[0] | {"run": str(run), "overlap_target": self.overlap}


CASES = {
    "demo-subject": Subject(),
    "lego-turntable": Turntable("lego"),
    "can-turntable": Turntable("can-video", ("--subject",)),
    "can-turntable-whole": Turntable("can-video"),
}
