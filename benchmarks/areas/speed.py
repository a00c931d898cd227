"""TensoRF against release 0.1.0, on many threads, and away from the photos."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.commands import Figures, as_targets, evaluate, probe, train
from benchmarks.high_views import write_without_high_views
from benchmarks.kinds import Training
from benchmarks.process import CannotMeasure, run_measured, tool

if TYPE_CHECKING:
    from benchmarks.measure import Bench

_WARM_UP_STEPS = 1
_FRAMES = Path(__file__).parents[1] / "probes" / "frames.py"


def _released(bench: Bench) -> Path:
    if bench.released is None:
        raise CannotMeasure("it needs --released, an environment with release 0.1.0")
    return bench.released / "bin"


def _result(bench: Bench, case: str) -> Figures:
    bench.run_of(case)
    return bench.results[case]


def _trained(folder: Path, method: str, scene: Path, steps: int | None, commands: Path | None = None) -> Figures:
    train(folder / "warm-up", method, scene, _WARM_UP_STEPS, commands=commands)
    run, usage = train(folder, method, scene, steps, commands=commands)
    return {"run": str(run), **asdict(usage), **evaluate(folder, method, run, commands=commands)}


@dataclass(frozen=True)
class Released:
    """A default run of release 0.1.0."""

    scene: str
    method: str = "tensorf-vm"

    def measure(self, bench: Bench, folder: Path) -> Figures:
        return _trained(folder, self.method, bench.scene(self.scene), None, _released(bench))


@dataclass(frozen=True)
class AgainstReleased:
    """The figures of one of our cases, with targets from those of a `Released` one."""

    ours: str
    released: str
    time_share: float = 0.5
    db_gain: float = -0.1

    def measure(self, bench: Bench, folder: Path) -> Figures:
        ours, theirs = _result(bench, self.ours), _result(bench, self.released)
        targets = {"psnr": theirs["psnr"] + self.db_gain, "seconds": self.time_share * theirs["seconds"]}
        return {name: ours[name] for name in ("psnr", "seconds", "memory_gb")} | as_targets(
            targets | {"memory_gb": 2.5}
        )


@dataclass(frozen=True)
class Frames:
    """The model's time for a held-out frame of each release's default run."""

    scene: str

    def measure(self, bench: Bench, folder: Path) -> Figures:
        def seconds(python: Path, case: str) -> float:
            output = folder / f"{case}.json"
            run_measured(folder / f"{case}.log", python, "-P", _FRAMES, bench.run_of(case), output)
            return json.loads(output.read_text())

        theirs = seconds(_released(bench) / "python", f"{self.scene}-released")
        return {"seconds": seconds(tool("python"), self.scene), "seconds_target": theirs / 2}


@dataclass(frozen=True)
class Threads:
    """How a step at full size divides among 2 and 16 threads."""

    scene: str
    method: str = "tensorf-vm"
    serial_percent: float = 4

    def measure(self, bench: Bench, folder: Path) -> Figures:
        figures = probe(folder, "threads", "--data", bench.scene(self.scene), "--method", self.method)[0]
        return figures | as_targets({"two_threads": 1.8, "serial_percent": self.serial_percent})


@dataclass(frozen=True)
class HighViews:
    """Both releases, trained without the highest fifth of the cameras and scored on those."""

    scene: str
    steps: int | None = None

    def measure(self, bench: Bench, folder: Path) -> Figures:
        capture = write_without_high_views(folder / "capture", bench.scene(self.scene))
        theirs = _trained(folder / "released", "tensorf-vm", capture, self.steps, _released(bench))
        note = f"0.1.0 took {theirs['seconds']:.0f} s, and {theirs['cpu_seconds']:.0f} CPU s"
        return _trained(folder, "tensorf-vm", capture, self.steps) | {"psnr_target": theirs["psnr"] + 1, "note": note}


COLUMNS = {
    "two_threads": ("two threads against one", ".2f"),
    "sixteen_threads": ("implied by the busiest of 16", ".1f"),
    "serial_percent": ("outside the kernels, %", ".1f"),
}
HIGHER_IS_BETTER = ("two_threads",)

_SCENES = "lego", "mic", "fox", "fern", "garden", "train"
_LONG_STEPS = 32_000
CASES = {
    **{f"{scene}-released": Released(scene) for scene in _SCENES},
    **{f"{scene}-halved": AgainstReleased(scene, f"{scene}-released") for scene in _SCENES},
    "lego-cp-released": Released("lego", "tensorf-cp"),
    "lego-cp-halved": AgainstReleased("lego-cp", "lego-cp-released"),
    "lego-camp-released": Released("lego", "tensorf-camp"),
    "lego-camp-halved": AgainstReleased("lego-exact", "lego-camp-released"),
    "lego-first-look": Training("lego", 0.5, 31, steps=700),
    "garden-first-look": Training("garden", 0.5, 23, steps=700),
    "lego-long": Training("lego", 15, 37.3, steps=_LONG_STEPS),
    "mic-long": Training("mic", 15, 35.3, steps=_LONG_STEPS),
    **{f"{scene}-long": Training(scene, 20, None, steps=_LONG_STEPS) for scene in ("garden", "train")},
    **{f"{scene}-gain": AgainstReleased(f"{scene}-long", f"{scene}-released", 2, 1) for scene in ("garden", "train")},
    **{f"{scene}-frames": Frames(scene) for scene in ("lego", "garden")},
    **{f"{scene}-high": HighViews(scene) for scene in ("lego", "garden")},
    "lego-high-800": HighViews("lego", 800),
    "lego-threads": Threads("lego"),
    "lego-camp-threads": Threads("lego", "tensorf-camp", 8),
}
