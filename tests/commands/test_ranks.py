import os
import socket
import subprocess
import sys
from pathlib import Path

import torch

from tests.commands.plan import PLAN
from tests.commands.processes import PATIENCE_SECONDS
from tests.runs import evaluate, load, run_folder


def train_on_two(folder, stop_at, *flags):
    folder.mkdir()
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    flags = (
        "tensorf-camp",
        "--output-dir",
        folder,
        "--timestamp",
        "now",
        "--vis",
        "tensorboard",
        "--machine.device-type",
        "cpu",
        *flags,
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.commands.rank", *map(str, (rank, folder, stop_at, *flags))],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(PATIENCE_SECONDS) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(folder / f"rank-{rank}.pt") for rank in range(2))
    for name, value in first.items():
        assert torch.equal(value, second[name]) if isinstance(value, torch.Tensor) else value == second[name], name
    return run_folder(folder)


def test_two_ranks_stay_identical_across_resizes_a_stop_and_a_resume(capture, trained, tmp_path):
    stopped = train_on_two(tmp_path / "first", 100, "--data", capture, *PLAN)
    assert load(stopped)["step"] == 100
    finished = train_on_two(tmp_path / "second", -1, "--load-dir", stopped)
    assert evaluate(finished)["psnr"] > evaluate(trained)["psnr"] - 0.2
