"""Opens what earlier releases stored. No other module knows an earlier checkpoint format.

Format 1 kept only the frame and the training poses, so its capture must be read once more: as written, with none of
today's checks and mending. Saving the run again gives format 2.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from core_ns.data.dataset import CaptureDataset
from core_ns.dataparser import CaptureDataParser
from core_ns.errors import UserError
from core_ns.runs.checkpoint import require_entries
from core_ns.space.frame import Frame

_MODEL = "pipeline.model."
# What the settings left at None stood for in format 1: for cut-outs, and for photos.
_RECIPES = {
    "resolution": (440, 510),
    "step_size": (0.7, 1.0),
    "density_tv_weight": (0.002, 0.07),
    "appearance_tv_weight": (0.002, 0.03),
    "spread_weight": (0.0, 0.002),
    "exposure": (False, True),
    "momentum": (0.0, 0.7),
}
_CAMERA_RECIPES = {
    "camera_optimizer.parameterisation": ("focal-pose", "se3-focal"),
    "camera_optimizer.principal_point": (False, True),
    "camera_optimizer.distortion": (False, True),
    "camera_optimizer.hold": (0.0, 0.04),
}
_VIEWS_FOR_OCTAVE = 16, 40, 64, 96
# Reducing an image moves the thumbnails' cells, and rounds the image's size, by less than these.
_COLOUR_TOLERANCE = _FOCAL_TOLERANCE = 0.02
_POSE_TOLERANCE = 1e-3


def is_format_1(checkpoint: dict[str, Any]) -> bool:
    return checkpoint["pipeline"]["format_version"] == 1


def add_missing_entries(checkpoint: dict[str, Any], run: Path) -> None:
    """Gives a checkpoint of format 1 the entries of format 2 that need no capture."""
    settings = checkpoint["settings"]
    checkpoint |= {"data_from_run": None, "first_plan": settings["max_num_iterations"], "restart_step": 0}
    if f"{_MODEL}view_octaves" in settings:
        settings[f"{_MODEL}deferred_shading"] = False
    # These were in config.yml alone. The base loader runs no code, and gives every value as text.
    with suppress(OSError, KeyError, yaml.YAMLError):
        model = yaml.load((run / "config.yml").read_bytes(), yaml.BaseLoader)["pipeline"]["model"]
        for index, network in enumerate(model["proposal_net_args_list"]):
            settings |= {f"{_MODEL}proposal_net_args_list.{index}.{k}": yaml.safe_load(v) for k, v in network.items()}


def merge_second_moments(checkpoint: dict[str, Any]) -> None:
    """Gives each texel of VM one. Format 1, and format 2 at first, kept one for each of its values."""
    if checkpoint["settings"].get(f"{_MODEL}decomposition") != "vm":
        return
    for state in checkpoint.get("optimizers", {}).get("factors", {}).get("state", {}).values():
        if state["square"].ndim == 2:
            state["square"] = state["square"].mean(1)


def resolved_settings(checkpoint: dict[str, Any], capture: CaptureOfFormat1) -> dict[str, Any]:
    """The values that a run of format 1 took for its settings of None."""
    settings = checkpoint["settings"]
    resolved: dict[str, Any] = {}
    if f"{_MODEL}view_octaves" in settings:
        space = checkpoint["pipeline"]["_model.field._extra_state"]["space"]
        resolved |= {name: values[space["has_backdrop"]] for name, values in _RECIPES.items()}
        resolved["view_octaves"] = sum(len(capture.training) >= least for least in _VIEWS_FOR_OCTAVE)
    if f"{_MODEL}camera_optimizer.hold" in settings:
        resolved |= {name: values[not capture.training.has_alpha] for name, values in _CAMERA_RECIPES.items()}
    return {_MODEL + name: value for name, value in resolved.items() if settings[_MODEL + name] is None}


class CaptureOfFormat1:
    """A dataparser that gives a run's capture in the frame that the run stored, and refuses any other capture."""

    def __init__(self, identity: dict[str, Tensor], config: DataParserConfig) -> None:
        require_entries(identity, "poses", "focal_lengths", "thumbnails", "transform", "scale")
        self._parser = config.setup()
        if isinstance(self._parser, CaptureDataParser):
            self._parser.stored_frame = Frame(identity["transform"].double().numpy(), float(identity["scale"]))
        outputs = self._parser.get_dataparser_outputs("train")
        self._poses, poses = identity["poses"], outputs.cameras.camera_to_worlds
        if len(poses) != len(self._poses):
            raise _another_capture(f"it had {len(self._poses)} training views, and this one has {len(poses)}")
        # A frame in single precision shifts a scene far from its origin. The poses tell by how much.
        self._shift = (self._poses - poses)[:, :, 3].median(0).values
        self._shift *= self._shift.abs() <= _POSE_TOLERANCE + 1e-6 * identity["scale"] * identity["transform"].norm()
        outputs = self._shifted(outputs)
        self.training = CaptureDataset(outputs)
        cameras = outputs.cameras
        if (identity["thumbnails"] - _thumbnails(self.training)).abs().mean() > _COLOUR_TOLERANCE:
            raise _another_capture("the photos differ")
        if not (
            torch.allclose(self._poses, cameras.camera_to_worlds.float(), _POSE_TOLERANCE, _POSE_TOLERANCE)
            and torch.allclose(identity["focal_lengths"], (cameras.fx / cameras.width).float(), _FOCAL_TOLERANCE)
        ):
            raise _another_capture("the cameras differ")
        cameras.camera_to_worlds = self._poses
        self._training_outputs = outputs

    def get_dataparser_outputs(self, split: str = "train") -> DataparserOutputs:
        return self._training_outputs if split == "train" else self._shifted(self._parser.get_dataparser_outputs(split))

    def _shifted(self, outputs: DataparserOutputs) -> DataparserOutputs:
        outputs = replace(outputs, dataparser_transform=outputs.dataparser_transform.clone())
        outputs.dataparser_transform[:3, 3] += self._shift / outputs.dataparser_scale
        outputs.cameras.camera_to_worlds = outputs.cameras.camera_to_worlds.clone()
        outputs.cameras.camera_to_worlds[..., 3] += self._shift
        return outputs


def _thumbnails(dataset: CaptureDataset) -> Tensor:
    photos = (dataset.get_image_float32(view).permute(2, 0, 1) for view in (0, len(dataset) // 2))
    return torch.stack([adaptive_avg_pool2d(photo, 4) for photo in photos])


def _another_capture(difference: str) -> UserError:
    return UserError(f"the run was trained on another capture: {difference}.")
