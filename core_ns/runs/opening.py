"""Opens a saved run: as a scene for our own commands and the API, or on behalf of nerfstudio's commands."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Any

import torch
from nerfstudio.configs.method_configs import all_methods

from core_ns.errors import UserError
from core_ns.runs.checkpoint import absolute, checkpoint_path, find_checkpoint, list_checkpoints
from core_ns.runs.command import running_command
from core_ns.runs.packed.container import is_packed
from core_ns.runs.packed.opening import open_packed
from core_ns.runs.packed.views import no_photos
from core_ns.runs.restoring import attach_capture, read_run
from core_ns.runs.saved_capture import DATA_VARIABLE
from core_ns.runs.scene import Scene
from core_ns.runs.settings import restore_settings


def open_scene(path: Path, data: Path | None = None, device: torch.device | str | None = None) -> Scene:
    """The scene of a run, named by its config.yml, its folder, a checkpoint or a packed file. One file is read.

    Args:
        path: The run, wherever it has been moved.
        data: The capture's new place, for what needs its photos.
        device: By default CUDA where it works, and else the CPU.
    """
    return open_run(path, data, device).scene()


def open_run(path: Path, data: Path | None = None, device: torch.device | str | None = None) -> Any:
    """The pipeline from which `open_scene` takes its scene."""
    if is_packed(path := absolute(path)):
        if data is not None:
            raise no_photos(path)
        return open_packed(path, device)
    source = find_checkpoint(path)
    checkpoint = read_run(source)
    if checkpoint["method"] not in all_methods:
        raise UserError(f"{source} was trained with {checkpoint['method']}, which is not installed.")
    config: Any = copy.deepcopy(all_methods[checkpoint["method"]])
    restore_settings(config, checkpoint["settings"])
    attach_capture(config, checkpoint, source, data)
    pipeline = config.pipeline.setup(device=device or config.machine.device_type, test_mode="test")
    pipeline.load_pipeline(checkpoint["pipeline"], checkpoint["step"])
    return pipeline.eval()


def prepare_config(config: Any, config_path: Path) -> None:
    """Makes the config that nerfstudio has read from `config_path` open the run beside it, without its capture."""
    folder = config_path.absolute().parent
    # An edited copy of config.yml may lie elsewhere, and then still means the run that it names.
    if (folder / config.relative_model_dir).is_dir() or not config.get_base_dir().is_dir():
        config.run_folder = folder
    models = config.get_base_dir() / config.relative_model_dir
    is_there = config.load_step is not None and checkpoint_path(models, config.load_step) in list_checkpoints(models)
    source = find_checkpoint(config.get_base_dir(), config.load_step if is_there else None, config.relative_model_dir)
    config.load_step = int(source.stem.removeprefix("step-"))
    data = getattr(running_command(), "data", None) or os.environ.get(DATA_VARIABLE)
    attach_capture(config, read_run(source), source, Path(data) if data else None)
