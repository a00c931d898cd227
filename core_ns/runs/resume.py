"""Settles a run's config before anything is built: its paths, and what it takes over from a checkpoint."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from nerfstudio.engine.trainer import TrainerConfig

from core_ns.dataparser import DEMO_DATA
from core_ns.errors import UserError
from core_ns.runs.checkpoint import checkpoint_path, list_checkpoints, read_checkpoint
from core_ns.runs.settings import plan_settings, restore_settings
from core_ns.system.console import say


def settle_config(config: TrainerConfig) -> dict[str, Any] | None:
    """Make the config complete and independent of the working directory. Returns the checkpoint to resume, if any."""
    config.output_dir = _absolute(config.output_dir)
    datamanager: Any = config.pipeline.datamanager
    _set_data(config, config.data or datamanager.data or _typed_data(datamanager.dataparser))
    source = _requested_checkpoint(config)
    checkpoint = _adopt(config, source) if source else None
    if config.data is None and datamanager.dataparser.data == DEMO_DATA:
        config.experiment_name = config.experiment_name or "demo"
    elif config.data is None:
        _set_data(config, datamanager.dataparser.data)

    # --load-config and a fixed --timestamp both lead into a folder that may hold a run already.
    if existing := list_checkpoints(config.get_checkpoint_dir()):
        if source is None:
            checkpoint = _adopt(config, existing[-1])
        elif not source.parent.samefile(config.get_checkpoint_dir()):
            raise UserError(f"{config.get_base_dir()} holds another run's checkpoints. Choose another --timestamp.")
        elif source.name != existing[-1].name:
            raise UserError(
                f"Going on from {source.name} in its own folder would replace later checkpoints. Leave out --timestamp."
            )

    # Saved in config.yml, these would send later commands to files that the new run folder lacks.
    config.load_dir = config.load_step = config.load_checkpoint = config.load_config = None
    return checkpoint


def describe_run(config: TrainerConfig) -> dict[str, Any]:
    """The entries of a checkpoint from which `settle_config` rebuilds the run."""
    return {
        "method": config.method_name,
        "experiment": config.experiment_name,
        "data": None if config.data is None else str(config.data),
        "settings": plan_settings(config),
        "keeps_checkpoints": not config.save_only_latest_checkpoint,
    }


def _requested_checkpoint(config: TrainerConfig) -> Path | None:
    source = config.load_dir or config.load_checkpoint
    if source is None or source.is_file():
        return source
    if not source.exists():
        raise UserError(f"There is nothing to resume: {source} does not exist.")
    folder = source / config.relative_model_dir if (source / config.relative_model_dir).is_dir() else source
    found = list_checkpoints(folder)
    if not found:
        raise UserError(f"{source} holds no checkpoint. Name a run's folder, which is the one with config.yml in it.")
    if config.load_step is None:
        return found[-1]
    if (path := checkpoint_path(folder, config.load_step)) not in found:
        raise UserError(f"{folder} holds no checkpoint of step {config.load_step}; its last is {found[-1].name}.")
    return path


def _adopt(config: TrainerConfig, path: Path) -> dict[str, Any]:
    checkpoint = read_checkpoint(path)
    if checkpoint["method"] != config.method_name:
        raise UserError(f"{path} was trained with {checkpoint['method']}. Resume it with that method.")
    changes = restore_settings(config, checkpoint["settings"])
    if config.data is None and checkpoint["data"] is not None:
        if not Path(checkpoint["data"]).exists():
            raise UserError(f"The run's capture is no longer at {checkpoint['data']}. Name its new place with --data.")
        _set_data(config, Path(checkpoint["data"]))
    config.experiment_name = config.experiment_name or checkpoint["experiment"]
    config.save_only_latest_checkpoint &= not checkpoint["keeps_checkpoints"]
    say(f"Resuming {path}" + (f" with its settings: {', '.join(changes)}" if changes else ""))
    return checkpoint


def _typed_data(dataparser: Any) -> Path | None:
    """The dataparser's own --data. Its default is only a placeholder, which a checkpoint's capture comes before."""
    return None if dataparser.data == type(dataparser)().data else dataparser.data


def _set_data(config: TrainerConfig, data: Path | None) -> None:
    config.data = config.pipeline.datamanager.data = None if data is None else _absolute(data)


def _absolute(path: Path) -> Path:
    """Links are kept, because images are looked up beside the name that the user gave."""
    return Path(os.path.abspath(path.expanduser()))
