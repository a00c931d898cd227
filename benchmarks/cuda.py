"""Checks every CUDA op against its definition, and then times the methods on the GPU. It needs no network."""

import json
import subprocess
import sys
from pathlib import Path

import tyro

from benchmarks.__main__ import main as run_cases
from benchmarks.cases import CASES, OP_TESTS, REFERENCE_STEP_SECONDS
from benchmarks.commands import FIRST_STEP
from benchmarks.kinds import Peer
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
    CASES["lego-splatfacto"] = Peer("splatfacto", beside="lego", times=10)  # it runs on no CPU
    peers = "lego-tensorf-equal-time", "lego-tensorf-tenfold-time", "lego-splatfacto"
    cases = "lego", "lego-4min", "lego-exact", "fern-mpi", *peers
    run_cases(data, cases, output_dir, stock_step_seconds=REFERENCE_STEP_SECONDS, lpips=False)

    latest = {result["case"]: result for result in json.loads((output_dir / "results.json").read_text())}
    print("The aims for an H100 are 36.5 dB in 15 s of training, and 100 frames a second.")
    for case in ("lego-4min", "lego"):
        run, timing = Path(latest[case]["run"]), output_dir / f"{case}-frame.json"
        log = run.parents[3] / "train.log"
        seconds = last_number(r"([\d.]+) Step \d+ of", log) - last_number(FIRST_STEP, log)
        memory = last_number(r"([\d.]+) GB of GPU memory", log)
        subprocess.check_call([sys.executable, "-m", "benchmarks.probes.frames", run, timing])
        print(
            f"{case}: {latest[case]['psnr']:.2f} dB in {seconds:.0f} s of training, {memory:.1f} GB of GPU memory, "
            f"{1 / json.loads(timing.read_text()):.0f} frames a second"
        )


if __name__ == "__main__":
    tyro.cli(main)
