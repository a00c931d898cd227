"""Times the late steps of a short run on 1, 2 and 16 threads in turn."""

from __future__ import annotations

import json
import os
import statistics
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import tyro

_COUNTS = 1, 2, 16
_STEPS_PER_TURN, _TURNS = 15, 12


def _thread_seconds() -> Counter[int]:
    return Counter({thread.id: thread.user_time + thread.system_time for thread in psutil.Process().threads()})


def main(data: Path, output: Path, method: Any = "tensorf-vm", steps: int = 600) -> None:
    """More threads than cores take turns, so for 16 the measure is the CPU time of the busiest one."""
    os.environ |= {"NUMBA_NUM_THREADS": str(max(_COUNTS)), "OMP_WAIT_POLICY": "passive"}  # waiting is not work
    import torch

    import fastfields
    from core_ns.kernels.cpu import CpuKernel
    from core_ns.trainer import FastTrainer

    iterate, launch, first = FastTrainer.train_iteration, CpuKernel.__call__, steps - _STEPS_PER_TURN * _TURNS
    walls: dict[int, list[float]] = defaultdict(list)
    busy: dict[int, Counter[int]] = defaultdict(Counter)
    serial, in_kernels = [], []

    def timed_launch(*arguments: Any) -> None:
        start = time.perf_counter()
        launch(*arguments)
        in_kernels.append(time.perf_counter() - start)

    def timed_step(trainer: FastTrainer, step: int) -> Any:
        if step < first:
            return iterate(trainer, step)
        torch.set_num_threads(count := _COUNTS[(step - first) // _STEPS_PER_TURN % len(_COUNTS)])
        in_kernels.clear()
        before, start = _thread_seconds(), time.perf_counter()
        result = iterate(trainer, step)
        walls[count].append(time.perf_counter() - start)
        busy[count] += _thread_seconds() - before
        if count == 1:
            serial.append(1 - sum(in_kernels) / walls[1][-1])
        return result

    with (
        mock.patch.object(FastTrainer, "train_iteration", timed_step),
        mock.patch.object(CpuKernel, "__call__", timed_launch),
    ):
        fastfields.train(data, method, steps=steps, device="cpu")
    one, two = (statistics.median(walls[count]) for count in (1, 2))
    work = busy[16].total() / busy[1].total()
    figures = {
        "two_threads": one / two,
        "sixteen_threads": max(busy[1].values()) / max(busy[16].values()),
        "serial_percent": 100 * statistics.median(serial),
        "note": f"{1000 * one:.0f} ms a step on one thread; 16 do {work:.2f} times its work",
    }
    output.write_text(json.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main)
