"""The settings that all our methods share."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

import torch
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig

from core_ns.deferred import Deferred, Target
from core_ns.errors import UserError, report_errors_plainly
from core_ns.runs.command import opened_config, running_command
from core_ns.runs.folder import NewTimestamp
from core_ns.runs.ranges import check_ranges


@dataclass
class FastPipelineConfig(VanillaPipelineConfig):
    """The data and the model."""

    _target: Target = Deferred("core_ns.pipeline:FastPipeline")
    shares_work: ClassVar[bool] = True
    """Whether it can train on several devices."""


@dataclass
class FastTrainerConfig(TrainerConfig):
    """Train, with checkpoints that --load-dir alone resumes."""

    _target: Target = Deferred("core_ns.trainer:FastTrainer")
    machine: MachineConfig = field(
        default_factory=lambda: MachineConfig(device_type="cuda" if torch.cuda.is_available() else "cpu")
    )
    """The device is CUDA where it works, and else the CPU."""
    logging: LoggingConfig = field(
        default_factory=lambda: LoggingConfig(local_writer=LocalWriterConfig(enable=False), profiler="none")
    )
    """nerfstudio's table of timings is off, in favour of one line of progress."""
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host="127.0.0.1", max_num_display_images=128)
    )
    """The viewer has no login, so by default only this machine can reach it."""
    vis: Literal[
        "viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet", "viewer_legacy"
    ] = "viewer"
    """Where to watch the run: in the viewer, in logs with a curve of held-out PSNR, or in both."""
    steps_per_save: int = 0
    """Also save after every so many steps; 0 saves by the clock alone."""
    seconds_per_save: float = 60.0
    """Seconds of training between checkpoints."""

    run_folder = None
    """Where a saved run was found. It is no setting, so it has no annotation."""

    def is_viewer_enabled(self) -> bool:
        """Keeps the stock trainer from starting its viewer. Ours starts `core_ns.viewing.live`."""
        return False

    def print_to_terminal(self) -> None:
        """Print nothing: a checkpoint may yet change the settings, and config.yml lists them all."""

    def save_config(self) -> None:
        """Only check the flags, before ns-train starts any process.

        The trainer writes config.yml once the capture and the checkpoint are accepted, so that a refused command
        neither leaves a run folder nor spoils one.
        """
        report_errors_plainly()
        self.check_flags()

    def set_timestamp(self) -> None:
        typed = self.timestamp
        super().set_timestamp()
        if self.timestamp != typed:
            self.timestamp = NewTimestamp(self.timestamp)

    def get_base_dir(self) -> Path:
        return self.run_folder or super().get_base_dir()

    def get_checkpoint_dir(self) -> Path:
        """nerfstudio's other commands ask this just before they build the pipeline, which is our only hook there."""
        if (config_path := opened_config()) is not None:
            from core_ns.runs.opening import prepare_config  # which cannot be imported while nerfstudio finds methods

            if running_command() is not None:
                report_errors_plainly()
            prepare_config(self, config_path)
        return super().get_checkpoint_dir()

    def check_flags(self) -> None:
        """Refuse what nerfstudio offers and our methods cannot do."""
        if self.machine.num_devices * self.machine.num_machines != 1:
            if not getattr(self.pipeline, "shares_work", False):
                raise UserError(f"{self.method_name} trains on one device: leave out the --machine.num-* flags.")
            if not 1 <= self.machine.num_devices <= torch.cuda.device_count():
                raise UserError(
                    f"nerfstudio shares a run only between CUDA GPUs, and PyTorch finds {torch.cuda.device_count()} "
                    "here. Lower or leave out --machine.num-devices."
                )
        if self.machine.device_type == "cuda" and not torch.cuda.is_available():
            raise UserError("PyTorch finds no usable CUDA device. Leave out --machine.device-type to train on the CPU.")
        if self.machine.device_type == "mps":
            raise UserError(f"On a Mac {self.method_name} runs on the CPU: leave out --machine.device-type.")
        if self.mixed_precision or self.use_grad_scaler or set(self.gradient_accumulation_steps.values()) - {1}:
            raise UserError(
                f"{self.method_name} keeps its own float32 gradients: leave out --mixed-precision, --use-grad-scaler "
                "and --gradient-accumulation-steps."
            )
        if self.max_num_iterations < 1:
            raise UserError("--max-num-iterations must be at least 1.")
        check_ranges(self.pipeline, "pipeline")
