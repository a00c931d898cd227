"""Settles a run's config before anything is built: its paths, and what it takes over from a checkpoint."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nerfstudio.engine.trainer import TrainerConfig

from core_ns.dataparser import DEMO_DATA
from core_ns.errors import UserError
from core_ns.runs.checkpoint import absolute, find_checkpoint, list_checkpoints
from core_ns.runs.folder import NewTimestamp
from core_ns.runs.restoring import attach_capture, read_run
from core_ns.runs.saved_capture import SavedCapture
from core_ns.runs.settings import STEPS, plan_settings, restore_settings
from core_ns.system.console import say
from core_ns.system.media import is_video


@dataclass(frozen=True)
class Plan:
    """How long a run is. A run that trains on keeps its first plan for all that happens once, such as growth."""

    steps: int
    first_steps: int
    restart_step: int = 0
    """The step at which it was last made longer. The learning rates warm up again from there."""

    def progress(self, step: int) -> float:
        """The part of the first plan that is done."""
        return min(step / self.first_steps, 1.0)


@dataclass(frozen=True)
class Resumed:
    """A checkpoint to go on from."""

    source: Path
    checkpoint: dict[str, Any]
    data: Path | None
    """The capture's place, if the user named one."""

    def plan(self, steps: int) -> Plan:
        saved = self.checkpoint
        is_longer = steps > saved["settings"][STEPS]
        return Plan(steps, saved["first_plan"], saved["step"] + 1 if is_longer else saved["restart_step"])

    def attach_to(self, config: Any) -> Path:
        """Gives the config the checkpoint's capture, and returns its place. With steps left, it needs the photos."""
        attach_capture(config, self.checkpoint, self.source, self.data)
        datamanager = config.pipeline.datamanager
        if isinstance(saved := datamanager.saved_capture, SavedCapture):
            if self.checkpoint["step"] + 1 < config.max_num_iterations:
                saved.find_photos()
            datamanager.data = saved.place or datamanager.data
        return datamanager.data


def settle_config(config: TrainerConfig) -> Resumed | None:
    """Make the config complete and independent of the working directory. Returns what to resume, if anything."""
    config.output_dir = absolute(config.output_dir)
    datamanager: Any = config.pipeline.datamanager
    set_data(config, config.data or datamanager.data or _typed_data(datamanager.dataparser))
    named = config.load_dir or config.load_checkpoint
    resumed = _adopt(config, find_checkpoint(named, config.load_step, config.relative_model_dir)) if named else None
    if config.data is None and datamanager.dataparser.data == DEMO_DATA:
        config.experiment_name = config.experiment_name or "demo"
    elif config.data is None and resumed is None:
        set_data(config, datamanager.dataparser.data)
    if config.data is not None and is_video(config.data):  # nerfstudio would take the name of the video's folder
        config.experiment_name = config.experiment_name or config.data.stem

    # --load-config and a fixed --timestamp both lead into a folder that may hold a run already.
    folder = config.get_checkpoint_dir()
    if not isinstance(config.timestamp, NewTimestamp) and (existing := list_checkpoints(folder)):
        if resumed is None:
            resumed = _adopt(config, existing[-1])
        elif not resumed.source.parent.samefile(folder):
            raise UserError(f"{config.get_base_dir()} holds another run's checkpoints. Choose another --timestamp.")
        elif resumed.source.name != existing[-1].name:
            raise UserError(
                f"Going on from {resumed.source.name} in its own folder would replace later checkpoints. "
                "Leave out --timestamp."
            )
    elif resumed is None and config.load_step is not None:  # --load-config, which nerfstudio does not pass on
        say(f"Starting anew, since {folder} holds no checkpoint. A run that has moved goes on with --load-dir.")

    config.max_num_iterations = int(config.max_num_iterations)
    # Saved in config.yml, these would send later commands to files that the new run folder lacks.
    config.load_dir = config.load_step = config.load_checkpoint = config.load_config = None
    return resumed


def describe_run(config: TrainerConfig, plan: Plan) -> dict[str, Any]:
    """The entries of a checkpoint from which `settle_config` rebuilds the run."""
    way = None
    with suppress(ValueError):  # Windows has none between drives
        way = config.data and Path(os.path.relpath(config.data, config.get_base_dir())).as_posix()
    return {
        "method": config.method_name,
        "experiment": config.experiment_name,
        "data": None if config.data is None else str(config.data),
        "data_from_run": way,
        "settings": plan_settings(config),
        "first_plan": plan.first_steps,
        "restart_step": plan.restart_step,
        "keeps_checkpoints": not config.save_only_latest_checkpoint,
    }


def _adopt(config: TrainerConfig, path: Path) -> Resumed:
    checkpoint = read_run(path)
    if checkpoint["method"] != config.method_name:
        raise UserError(f"{path} was trained with {checkpoint['method']}. Resume it with that method.")
    changes = restore_settings(config, checkpoint["settings"])
    config.experiment_name = config.experiment_name or checkpoint["experiment"]
    config.save_only_latest_checkpoint &= not checkpoint["keeps_checkpoints"]
    say(f"Resuming {path}" + (f" with its settings: {', '.join(changes)}" if changes else ""))
    return Resumed(path, checkpoint, config.data)


def _typed_data(dataparser: Any) -> Path | None:
    """The dataparser's own --data. Its default is only a placeholder, which a checkpoint's capture comes before."""
    return None if dataparser.data == type(dataparser)().data else dataparser.data


def set_data(config: TrainerConfig, data: Path | None) -> None:
    """Names the capture in both places where nerfstudio looks."""
    config.data = config.pipeline.datamanager.data = None if data in (None, DEMO_DATA) else absolute(data)
