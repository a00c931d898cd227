"""Trains a scene, or opens a saved one."""

from __future__ import annotations

import copy
import os
import signal
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from nerfstudio.configs.method_configs import all_methods

from core_ns.errors import UserError
from core_ns.runs.opening import open_scene
from core_ns.runs.settings import apply_settings
from fastfields.quiet import quietly
from fastfields.scene import Scene

Method = Literal["tensorf-vm", "tensorf-cp", "tensorf-camp", "nerfacto-camp", "mpi-fast"]
Device = Literal["cpu", "cuda"]
PathLike = str | os.PathLike[str]


def load(path: PathLike, *, data: PathLike | None = None, device: Device | None = None) -> Scene:
    """Opens a saved run or a packed file. It runs no code from either, and needs no photo.

    Args:
        path: The run's folder, its config.yml, a checkpoint, or a file of `Scene.pack` or ns-tensorf pack.
        data: The capture's new place. Only a run of checkpoint format 1 needs its capture.
        device: By default CUDA where it works, and else the CPU.

    Raises:
        UserError: With the cause, if there is no such run or it is damaged.
    """
    path = Path(path).expanduser()
    with quietly():
        return Scene(open_scene(path, None if data is None else Path(data).expanduser(), _checked(device)), path)


def train(
    data: PathLike | None = None,
    method: Method = "tensorf-vm",
    *,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    output_dir: PathLike | None = None,
    device: Device | None = None,
    verbose: bool = False,
) -> Scene:
    """Trains a scene as ns-train does, with no viewer.

    Args:
        data: A video, a folder of photos, or a capture with poses. By default, the demo scene.
        method: What to train.
        steps: The length of the run. By default the method's own.
        settings: Values by the names of ns-train's flags, such as `{"pipeline.model.resolution": 200}`.
        output_dir: Save the run below this folder, as ns-train would, at `scene.path`. By default nothing is saved.
        device: By default CUDA where it works, and else the CPU.
        verbose: Print what was read, and the progress.

    Raises:
        UserError: With the cause, if the capture or a setting cannot be used.
        KeyboardInterrupt: On Ctrl-C, once the step has ended and, with `output_dir`, is saved.
    """
    if method not in get_args(Method):
        raise UserError(f"There is no method {method!r}. Choose from {', '.join(get_args(Method))}.")
    config: Any = copy.deepcopy(all_methods[method])
    apply_settings(config, {**(settings or {}), **({} if steps is None else {"max_num_iterations": steps})})
    config.data = None if data is None else Path(data).expanduser()
    config.machine.device_type = _checked(device) or config.machine.device_type
    config.set_timestamp()
    with quietly(not verbose), torch.enable_grad(), ExitStack() as stack:
        # nerfstudio's trainer always writes a few small files.
        config.output_dir = Path(output_dir or stack.enter_context(tempfile.TemporaryDirectory())).expanduser()
        torch.manual_seed(config.machine.seed)
        try:
            trainer = config.setup(
                local_rank=torch.cuda.current_device() if config.machine.device_type == "cuda" else 0
            )
            config.vis, config.steps_per_eval_batch = "none", 0  # after the trainer has copied what it will save
            trainer.reports_end, trainer.saves = verbose and output_dir is not None, output_dir is not None
            trainer.setup()
            trainer.train()
        except SystemExit as stop:  # the trainer has put off a signal until it could stop; now it is the program's
            signal.raise_signal(int(stop.code or 0) - 128)
            raise KeyboardInterrupt from None
        trainer.pipeline.zero_grad()
        trainer.pipeline.datamanager.forget_photos()
        return Scene(trainer.pipeline.eval().scene(), trainer.base_dir if output_dir else None)


def _checked(device: Device | None) -> Device | None:
    if device not in (None, "cpu", "cuda") or (device == "cuda" and not torch.cuda.is_available()):
        raise UserError(
            f'PyTorch finds no device {device!r} that fastfields can use. Give "cpu", or "cuda" with a GPU.'
        )
    return device
