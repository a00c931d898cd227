"""A picture of how far each camera moved."""

from typing import IO

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from camp_ns.export.review import ReviewedView

_KINDS = {"training": "tab:blue", "held out": "tab:orange", "fits badly": "tab:red"}


def plot_changes(views: list[ReviewedView], scale: float, file: IO[bytes]) -> None:
    """Writes a PNG. `scale` is the length of one of the input's units in the model's frame."""
    before = np.concatenate([view.given.camera_to_worlds.double().numpy() for view in views])
    after = np.concatenate([view.refined.camera_to_worlds.double().numpy() for view in views])
    positions, moves = before[:, :, 3] / scale, (after - before)[:, :, 3] / scale
    turns = Rotation.from_matrix(after[:, :, :3]) * Rotation.from_matrix(before[:, :, :3]).inv()
    series = {
        "moved, input's units": np.linalg.norm(moves, axis=1),
        "turned, degrees": np.degrees(turns.magnitude()),
        "focal length, %": np.array([100 * float(view.refined.fx / view.given.fx - 1) for view in views]),
        "PSNR, dB": np.array([view.psnr for view in views]),
    }
    kinds = np.array(["fits badly" if v.fits_badly else "training" if v.is_training else "held out" for v in views])

    figure = Figure(figsize=(13, 6.5), layout="constrained")
    panels = figure.subplot_mosaic([["above", name] for name in series], width_ratios=(1, 1.2))
    above = panels["above"]
    above.set(title="From above: given (ring) to refined (dot)", aspect="equal", adjustable="datalim")
    for kind in dict.fromkeys(kinds):
        chosen, colour = np.flatnonzero(kinds == kind), _KINDS[kind]
        start, end = positions[chosen], (positions + moves)[chosen]
        above.plot([start[:, 0], end[:, 0]], [start[:, 1], end[:, 1]], color=colour, linewidth=0.8)
        above.scatter(start[:, 0], start[:, 1], s=24, facecolors="none", edgecolors=colour, linewidths=0.6)
        above.scatter(end[:, 0], end[:, 1], s=8, color=colour, label=kind)
        for name, values in series.items():
            panels[name].vlines(chosen, 0, values[chosen], color=colour, linewidth=min(300 / len(views), 8))
            panels[name].set_ylabel(name)
    above.legend()
    panels["PSNR, dB"].set_xlabel("frame in transforms.json, from 0")
    figure.savefig(file, format="png", dpi=110)
