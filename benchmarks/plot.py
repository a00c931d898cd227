"""Plots quality against time, from the results of the benchmark command."""

import json
from pathlib import Path

import tyro
from matplotlib.figure import Figure

from benchmarks.cases import CASES
from benchmarks.kinds import Peer, Planes, Training

_SCENES = ("lego", "fern", "horns")


def main(results: Path, output: Path) -> None:
    latest = {result["case"]: result for result in json.loads(results.read_text())}
    figure = Figure((11, 3.4), layout="constrained")
    colours: dict[str, str] = {}
    for scene, axes in zip(_SCENES, figure.subplots(1, len(_SCENES)), strict=True):
        lines: dict[str, list[tuple[float, float]]] = {}
        for name, case in CASES.items():
            is_default = isinstance(case, Peer) or (isinstance(case, Training | Planes) and not case.flags)
            if is_default and name in latest and name.partition("-")[0] == scene:
                label = f"built-in {case.method}" if isinstance(case, Peer) else case.method  # type: ignore[union-attr]
                lines.setdefault(label, []).append((latest[name]["seconds"], latest[name]["psnr"]))
        for label, points in lines.items():
            colour = colours.setdefault(label, f"C{len(colours)}")
            axes.plot(*zip(*sorted(points), strict=True), "o-", color=colour, label=label)
        axes.set(title=scene, xlabel="Seconds of ns-train on two cores", ylabel="Held-out PSNR, dB", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="center right")
    figure.savefig(output, dpi=90)


if __name__ == "__main__":
    tyro.cli(main)
