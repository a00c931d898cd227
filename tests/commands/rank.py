"""One of two processes that share a run on the CPU, which ns-train itself allows only on CUDA."""

import copy
import signal
import sys
from pathlib import Path
from unittest import mock

import torch
import tyro
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.scripts.train import train_loop

from core_ns.trainer import FastTrainer
from tests.runs import at_step

if __name__ == "__main__":
    rank, folder, stop_at, method, *flags = int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:]
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", (folder / "group").as_uri(), world_size=2, rank=rank)
    default = copy.deepcopy(all_methods[method])
    config = tyro.cli(tyro.conf.FlagConversionOff[type(default)], default=default, args=flags)
    finish = FastTrainer._after_train

    def save_and_finish(trainer):
        torch.save(trainer.pipeline.model.state_dict(), folder / f"rank-{rank}.pt")
        finish(trainer)

    # Only the second rank is told to stop.
    with (
        mock.patch.object(FastTrainer, "_after_train", save_and_finish),
        at_step(stop_at, lambda _: rank and signal.raise_signal(signal.SIGTERM)),
    ):
        train_loop(0, 2, config, rank)
    torch.distributed.barrier()  # as ns-train's launcher has one
