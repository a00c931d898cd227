"""Writes a run's folder while it trains."""

from __future__ import annotations

import copy
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from nerfstudio.engine.trainer import TrainerConfig

from core_ns.runs.checkpoint import list_checkpoints, write_checkpoint
from core_ns.runs.folder import NewTimestamp, holding, make_run_folder
from core_ns.runs.resume import Plan, describe_run
from core_ns.system.files import atomic_write
from core_ns.training import ranks


class RunWriter(ExitStack):
    """Holds the folder from `claim_folder` until it is closed."""

    def __init__(self, config: TrainerConfig, plan: Plan) -> None:
        super().__init__()
        self.config, self._plan = copy.deepcopy(config), plan
        """As the user gave it. A checkpoint and the pipeline write into the trainer's."""
        self.last_step: int | None = None
        self.last_checkpoint: Path | None = None

    def claim_folder(self) -> None:
        """Makes the folder and its config.yml. The timestamp changes if another run has taken it."""
        is_new = isinstance(self.config.timestamp, NewTimestamp)
        name = ranks.agreed(lambda: make_run_folder(self.config.get_base_dir(), is_new).name)
        if is_new:
            self.config.timestamp = name
        if not ranks.rank():
            self.enter_context(holding(self.config.get_base_dir()))
            self._write_config()

    def save(self, step: int, state: dict[str, Any]) -> None:
        state = {"step": step, **describe_run(self.config, self._plan), **state}
        self.last_checkpoint = write_checkpoint(self.config.get_checkpoint_dir(), state)
        # Told the step, nerfstudio's commands do not list the folder, where any stray file would crash them.
        self.last_step = self.config.load_step = step
        self._write_config()
        self.keep_checkpoints(2)  # a command that has just read config.yml is about to open the one before

    def keep_checkpoints(self, count: int) -> None:
        """Deletes all but the last few, unless the user keeps them all."""
        if self.config.save_only_latest_checkpoint:
            for older in list_checkpoints(self.config.get_checkpoint_dir())[:-count]:
                older.unlink()

    def _write_config(self) -> None:
        with atomic_write(self.config.get_base_dir() / "config.yml") as file:
            file.write(yaml.dump(self.config).encode())
