"""A method that trains in milliseconds, for testing the trainer alone.

It keeps the contract of the real ones: a parameter that is resized in place, random batches, and state in the
datamanager.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.engine.optimizers import AdamOptimizerConfig
from nerfstudio.models.base_model import Model, ModelConfig
from PIL import Image

from core_ns.config import FastPipelineConfig, FastTrainerConfig
from core_ns.datamanager import FastDataManager, FastDataManagerConfig
from core_ns.pipeline import FastPipeline
from core_ns.runs.settings import UsualSteps
from core_ns.schedules import CosineScheduleConfig
from core_ns.viewing.metrics import image_metrics, psnr


def write_capture(folder: Path, side: int = 16, colour=(200, 80, 40), distance: float = 4.0, views: int = 3) -> Path:
    """A Blender capture of a flat colour, whose first two views are also scored."""
    folder.mkdir(parents=True)
    frames = []
    for index in range(views):
        Image.new("RGB", (side, side), colour).save(folder / f"{index}.png")
        pose = np.eye(4)
        pose[:3, 3] = index, 0, distance
        frames.append({"file_path": str(index), "transform_matrix": pose.tolist()})
    for split, chosen in {"train": frames, "val": frames[:2], "test": frames[:2]}.items():
        (folder / f"transforms_{split}.json").write_text(json.dumps({"camera_angle_x": 0.7, "frames": chosen}))
    return folder


class ToyDataManager(FastDataManager):
    batches_drawn = 0

    @cached_property
    def pixels(self):
        return self.train_dataset[0]["image"].reshape(-1, 3)

    def next_train(self, step):
        self.batches_drawn += 1
        noise = torch.randn(8, 3) / (10 + self.batches_drawn)
        return self.train_dataset.cameras.generate_rays(0).flatten()[:8], {"image": self.pixels[:8] + noise}

    def training_state(self):
        return {"batches_drawn": self.batches_drawn}

    def load_training_state(self, state):
        self.batches_drawn = state["batches_drawn"]


@dataclass
class ToyModelConfig(ModelConfig):
    _target: type = field(default_factory=lambda: ToyModel)
    grown_size: int = 2


class ToyModel(Model):
    def populate_modules(self):
        self.colours = torch.nn.Parameter(torch.zeros(1, 3))

    def get_param_groups(self):
        return {"colours": [self.colours]}

    def get_training_callbacks(self, attributes):
        def grow(step):
            if step == attributes.trainer.plan.first_steps // 2:
                self.colours.data = self.colours.data.repeat(self.config.grown_size, 1)
                attributes.optimizers.optimizers["colours"].state.clear()

        return [TrainingCallback([TrainingCallbackLocation.BEFORE_TRAIN_ITERATION], grow)]

    def _load_from_state_dict(self, state_dict, prefix, *args):
        self.colours.data = torch.empty(state_dict[prefix + "colours"].shape)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def get_outputs(self, ray_bundle):
        return {"rgb": self.colours[torch.arange(len(ray_bundle)) % len(self.colours)]}

    def get_metrics_dict(self, outputs, batch):
        return {"psnr": psnr(outputs["rgb"], batch["image"])}

    def get_loss_dict(self, outputs, batch, metrics_dict=None):
        return {"rgb": (outputs["rgb"] - batch["image"]).square().mean()}

    def get_image_metrics_and_images(self, outputs, batch):
        return image_metrics(outputs["rgb"], batch["image"]), {}


class ToyPipeline(FastPipeline):
    def finished_model_state(self):
        return {**self.model.state_dict(), "colours": self.model.colours.detach().half()}


def toy_config() -> FastTrainerConfig:
    config = FastTrainerConfig(
        method_name="toy",
        max_num_iterations=UsualSteps(60),
        vis="tensorboard",
        pipeline=FastPipelineConfig(
            _target=ToyPipeline,
            datamanager=FastDataManagerConfig(_target=ToyDataManager, dataparser=BlenderDataParserConfig()),
            model=ToyModelConfig(),
        ),
        optimizers={
            "colours": {"optimizer": AdamOptimizerConfig(lr=0.1), "scheduler": CosineScheduleConfig(warmup=0.1)}
        },
    )
    config.machine.device_type = "cpu"
    return config
