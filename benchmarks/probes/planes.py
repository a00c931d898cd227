"""What no command reports of an MPI: its frame rate, its diffuse form, and other fits of the same geometry."""

from __future__ import annotations

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro

from core_ns.runs.opening import open_run
from core_ns.viewing.metrics import image_metrics
from mpi_ns.fitting.coefficients import CoefficientFit
from mpi_ns.fitting.photos import load_photos

_FRAMES, _FRAME_WIDTH = 60, 504
_STEPS = (1, 2, 3, 6, 12, 25)
_FUNCTIONS = (2, 4, 8, 16)


def frame_rate(pipeline: Any) -> dict[str, float]:
    """From the training cameras in turn, at a width of 504."""
    cameras = pipeline.datamanager.train_dataset.cameras[:]
    cameras.rescale_output_resolution(_FRAME_WIDTH / int(cameras.width[0]))
    start, cpu_start = time.perf_counter(), time.process_time()
    for frame in range(_FRAMES):
        pipeline.model.get_outputs_for_camera(cameras[frame % len(cameras)].reshape((1,)))["rgb"].cpu()
    return {
        "frames_per_second": _FRAMES / (time.perf_counter() - start),
        "frame_cpu_ms": 1000 * (time.process_time() - cpu_start) / _FRAMES,
    }


def scores(pipeline: Any, with_lpips: bool) -> dict[str, float]:
    views = [
        image_metrics(pipeline.model.get_outputs_for_camera(camera)["rgb"], batch["image"], with_lpips=with_lpips)
        for camera, batch in pipeline.datamanager.fixed_indices_eval_dataloader
    ]
    return {name: round(float(np.mean([view[name] for view in views])), 3) for name in views[0]}


def studies(pipeline: Any, steps: int) -> dict[str, Any]:
    """Harmonics in place of Fourier features, and PSNR by the number of functions and of steps."""
    field, place = pipeline.model.field, pipeline.model.field.placement
    photos = load_photos(pipeline.datamanager.train_dataset, place.views, place.focal, pipeline.device)

    def new_fit(**changes: Any) -> CoefficientFit:
        field.remove_view_dependence()
        return CoefficientFit(field, photos, replace(pipeline.model.config, **changes))

    start, fit = time.perf_counter(), new_fit(basis="sh")
    for _ in range(steps):
        fit.step()
    figures: dict[str, Any] = {"sh": {"fit_seconds": time.perf_counter() - start, **scores(pipeline, True)}}
    for count in _FUNCTIONS:
        fit, row = new_fit(basis_functions=count), figures.setdefault(f"{count} functions", {})
        for step in range(1, _STEPS[-1] + 1):
            fit.step()
            if step in _STEPS:
                row[f"{step} steps"] = scores(pipeline, False)["psnr"]
    return figures


@torch.no_grad()
def main(run: Path, output: Path, study_steps: int = 0, with_lpips: bool = False) -> None:
    pipeline = open_run(run / "config.yml")
    figures: dict[str, Any] = frame_rate(pipeline)
    pipeline.model.field.remove_view_dependence()
    figures["diffuse"] = scores(pipeline, with_lpips)
    output.write_text(json.dumps(figures | ({"studies": studies(pipeline, study_steps)} if study_steps else {})))


if __name__ == "__main__":
    tyro.cli(main)
