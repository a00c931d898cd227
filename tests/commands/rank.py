"""One of two processes that share a run on the CPU, which ns-train itself allows only on CUDA."""

import os
import signal
import socket
from unittest import mock

import torch
from nerfstudio.scripts.train import train_loop

from core_ns.trainer import FastTrainer
from tests.runs import at_step


def train_rank(rank, config, stop_at):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    folder = config.output_dir
    torch.distributed.init_process_group("gloo", (folder / "group").as_uri(), world_size=2, rank=rank)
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
