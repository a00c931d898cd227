"""Scores a model view by view, for ns-eval."""

from __future__ import annotations

import csv
import io
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nerfstudio.models.base_model import Model
from nerfstudio.utils.rich_utils import CONSOLE
from PIL import Image
from rich.progress import track

from core_ns.runs.command import running_command
from core_ns.system.console import say
from core_ns.system.files import atomic_write
from core_ns.viewing.lazy import evaluating

Scores = dict[str, float]

_SPEEDS = "num_rays_per_sec", "fps"


def score_views(model: Model, views: Any, prefix: str, pictures: Path | None) -> list[Scores]:
    """The scores and speeds of each (camera, batch) of `views`. With a folder, their pictures are saved in it."""
    rows = []
    shown = track(views, "Scoring views", console=CONSOLE, transient=True, disable=not CONSOLE.is_terminal)
    for index, (camera, batch) in enumerate(shown):
        with evaluating(model):
            start = time.perf_counter()
            scores, images = model.get_image_metrics_and_images(model.get_outputs_for_camera(camera), batch)
            rate = 1 / (time.perf_counter() - start)
            rows.append(scores | dict(zip(_SPEEDS, (rate * int(camera.height * camera.width), rate), strict=True)))
            for name, image in images.items() if pictures else ():
                assert pictures is not None
                with atomic_write(pictures / f"{prefix}_{name}_{index:04d}.png") as file:
                    Image.fromarray((image * 255 + 0.5).clamp(0, 255).byte().cpu().numpy()).save(file, "png")
    return rows


def averaged(rows: Sequence[Scores], with_deviations: bool) -> Scores:
    """The mean of each score, and its standard deviation as NAME_std, which is 0 for one view."""
    means = {}
    for name in rows[0]:
        values = [row[name] for row in rows]
        means[name] = statistics.fmean(values)
        if with_deviations:
            squares = sum((value - means[name]) ** 2 for value in values)
            means[f"{name}_std"] = (squares / max(len(values) - 1, 1)) ** 0.5
    return means


def write_view_scores(photos: Iterable[Path], passes: Mapping[str, Sequence[Scores]]) -> None:
    """In ns-eval, write a row for each view beside its JSON file, the lowest PSNR first.

    A pass's name, such as "_refined", ends the names of its scores.
    """
    if type(command := running_command()).__name__ != "ComputePSNR":
        return
    path = command.output_path.with_suffix(".views.csv")
    rows: list[dict[str, Any]] = [{"view": index, "photo": photo} for index, photo in enumerate(photos)]
    for suffix, scores_of_views in passes.items():
        for row, scores in zip(rows, scores_of_views, strict=False):
            row |= {name + suffix: round(score, 5) for name, score in scores.items() if name not in _SPEEDS}
    rows = sorted((row for row in rows if "psnr" in row), key=lambda row: row["psnr"])
    text = io.StringIO()
    sheet = csv.DictWriter(text, list(rows[0]))
    sheet.writeheader()
    sheet.writerows(rows)
    with atomic_write(path) as file:
        file.write(text.getvalue().encode(errors="surrogateescape"))
    say(f"The lowest PSNR is {rows[0]['psnr']:.2f} dB, of {rows[0]['photo'].name}. Each view's scores are in {path}")
