"""Runs nerfstudio's commands inside the test process, which spares each its seconds of imports."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
import tyro
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.scripts import train as ns_train
from nerfstudio.scripts.eval import ComputePSNR
from nerfstudio.utils import writer

from core_ns.runs.checkpoint import list_checkpoints
from core_ns.trainer import FastTrainer


def parse_config(method: str, output_dir: Path, *flags: object):
    """What ns-train makes of its flags, with no viewer."""
    default = copy.deepcopy(all_methods[method])
    arguments = ["--output-dir", output_dir, "--vis", "tensorboard", *flags]
    return tyro.cli(tyro.conf.FlagConversionOff[type(default)], default=default, args=list(map(str, arguments)))


def train(method: str, output_dir: Path, *flags: object) -> Path:
    """ns-train with no viewer. Returns the run's folder."""
    # nerfstudio keeps its log writers in a global, where one run's would outlive it.
    with mock.patch.object(writer, "EVENT_WRITERS", []):
        ns_train.main(parse_config(method, output_dir, *flags))
    return run_folder(output_dir)


def evaluate(run: Path) -> dict[str, float]:
    """ns-eval."""
    ComputePSNR(run / "config.yml", run / "scores.json").main()
    return json.loads((run / "scores.json").read_text())["results"]


def run_folder(output_dir: Path) -> Path:
    (config,) = output_dir.glob("*/*/*/config.yml")
    return config.parent


def last_checkpoint(run: Path) -> Path:
    return list_checkpoints(run / "nerfstudio_models")[-1]


def load(run: Path) -> dict:
    return torch.load(last_checkpoint(run), weights_only=True)


def model_tensors(run: Path) -> dict[str, torch.Tensor]:
    return {name: value for name, value in load(run)["pipeline"].items() if name.startswith("_model.")}


@contextmanager
def at_step(chosen: int | None, action: Callable[[FastTrainer], object]) -> Iterator[None]:
    """Do something to the trainer in the middle of one step, or with None of each."""
    original = FastTrainer.train_iteration

    def train_iteration(trainer, step):
        if chosen in (step, None):
            action(trainer)
        return original(trainer, step)

    with mock.patch.object(FastTrainer, "train_iteration", train_iteration):
        yield


@contextmanager
def file_size_limit(size: int) -> Iterator[None]:
    """Make writes fail part-way through a file, as they do on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
