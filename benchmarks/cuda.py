"""Checks every CUDA op against its definition, and then times the methods on the GPU. It needs no network."""

import json
import subprocess
import sys
from pathlib import Path

import tyro

from benchmarks.__main__ import main as run_cases
from benchmarks.cases import OP_TESTS, REFERENCE_STEP_SECONDS
from benchmarks.commands import FIRST_STEP
from benchmarks.process import last_number

_CHECK_GPU = """
import sys, torch
from core_ns.kernels.launch import backend_for, describe_backend
torch.cuda.is_available() or sys.exit("PyTorch finds no usable CUDA device.")
print(torch.cuda.get_device_name(), describe_backend(torch.device("cuda")), sep=": ")
sys.exit(backend_for(torch.device("cuda")) != "cuda")
"""


def main(data: Path, output_dir: Path = Path("outputs/benchmarks-cuda")) -> None:
    """Run it in the checkout, with lego and fern in `data`."""
    for arguments in (["-c", _CHECK_GPU], ["-m", "pytest", "-q", *OP_TESTS]):
        if status := subprocess.call([sys.executable, *arguments]):
            sys.exit(status)
    cases = "lego", "render", "lego-exact", "fern-mpi", "lego-tensorf-equal-time", "lego-tensorf-tenfold-time"
    run_cases(data, cases, output_dir, stock_step_seconds=REFERENCE_STEP_SECONDS, lpips=False)

    latest = {result["case"]: result for result in json.loads((output_dir / "results.json").read_text())}
    log = Path(latest["lego"]["run"]).parents[3] / "train.log"
    seconds = last_number(r"([\d.]+) Step \d+ of", log) - last_number(FIRST_STEP, log)
    memory = last_number(r"([\d.]+) GB of GPU memory", log)
    print(
        f"lego, with the aims for an H100: {latest['lego']['psnr']:.2f} dB (36.5) in {seconds:.0f} s of training (30), "
        f"{memory:.1f} GB of GPU memory (6), {1 / latest['render']['seconds']:.0f} frames a second (60)"
    )


if __name__ == "__main__":
    tyro.cli(main)
