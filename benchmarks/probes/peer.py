"""Trains one of nerfstudio's built-in methods until a deadline, and scores it in the same process.

The method keeps its stock model, optimizers and trainer. Its batches are drawn in the training process, not in a
spawned copy of it, and its LPIPS network, which it would download and never use here, is left out.
"""

from __future__ import annotations

import copy
import json
import math
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import tyro
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManagerConfig
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation

from core_ns.dataparser import CaptureDataParserConfig
from core_ns.viewing.metrics import psnr

# nerfacto renders under a thousand rays a second on two cores, so full frames would take hours.
SCORED_PIXELS = 20_000


def main(method: str, data: Path, output: Path, deadline: float = math.inf, steps: int | None = None) -> None:
    """Write figures to `output`. Stop at `deadline` (Unix time) and score, or stop after `steps` and only time them."""
    config: Any = copy.deepcopy(all_methods[method])
    config.output_dir, config.timestamp, config.vis = output.parent, "stock", "tensorboard"
    config.steps_per_eval_batch = config.steps_per_eval_image = config.steps_per_eval_all_images = 0
    config.max_num_iterations = steps or config.max_num_iterations
    config.machine.device_type = "cuda" if torch.cuda.is_available() else "cpu"
    config.logging.local_writer.max_log_size = 0
    stock = config.pipeline.datamanager
    # Both parsers hold out the views that our methods are scored on.
    parser = BlenderDataParserConfig() if (data / "transforms_train.json").exists() else CaptureDataParserConfig()
    if method == "splatfacto":  # which trains on whole pictures
        stock.data, stock.dataparser, config.pipeline.model.background_color = data, parser, "white"
    else:
        rays = stock.train_num_rays_per_batch
        config.pipeline.datamanager = VanillaDataManagerConfig(
            data=data, dataparser=parser, train_num_rays_per_batch=rays
        )

    torch.manual_seed(config.machine.seed)
    trainer = config.setup()
    with mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity"):
        trainer.setup(test_mode="test")
    step_ends = [time.time()]

    def watch_clock(step: int) -> None:
        step_ends.append(time.time())
        trainer.stop_training = step_ends[-1] >= deadline

    trainer.callbacks.append(TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], watch_clock))
    trainer.train()

    figures = {
        "steps": len(step_ends) - 1,
        "step_seconds": statistics.median(end - start for start, end in pairwise(step_ends)),
    }
    output.write_text(json.dumps(figures if steps else figures | score_on_subset(trainer.pipeline)))


def score_on_subset(pipeline: Any) -> dict[str, float]:
    """Mean PSNR of the held-out views, each on a regular grid of its pixels."""
    pipeline.eval()
    dataset = pipeline.datamanager.eval_dataset
    stride = math.ceil(math.sqrt(int((dataset.cameras.width * dataset.cameras.height).sum()) / SCORED_PIXELS))
    grid = (slice(stride // 2, None, stride),) * 2
    scores, rays_rendered, seconds = [], 0, 0.0
    for index in range(len(dataset)):
        rays = dataset.cameras.generate_rays(index, coords=dataset.cameras.get_image_coords(index=(index,))[grid])
        start = time.perf_counter()
        if hasattr(pipeline.model, "gauss_params"):  # splats are drawn only as whole pictures
            whole = pipeline.model.get_outputs_for_camera(dataset.cameras[index : index + 1])["rgb"].cpu()
            rgb = whole[grid]
        else:
            rgb = whole = pipeline.model.get_outputs_for_camera_ray_bundle(rays)["rgb"].cpu()
        seconds += time.perf_counter() - start
        rays_rendered += whole[..., 0].numel()
        scores.append(float(psnr(rgb, dataset[index]["image"][grid])))
    return {"psnr": statistics.mean(scores), "pixel_stride": stride, "rays_per_second": rays_rendered / seconds}


if __name__ == "__main__":
    tyro.cli(main)
