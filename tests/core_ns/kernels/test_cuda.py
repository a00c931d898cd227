"""What can be checked of the CUDA path without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import camp_ns.tensorf  # noqa: F401 (these three import every kernel)
import core_ns.export.fusion_kernels  # noqa: F401
import mpi_ns.pipeline  # noqa: F401
from benchmarks.cases import OP_TESTS
from core_ns.kernels import launch

pytest.importorskip("numba_cuda")
KERNELS = [kernel for kernel in launch.Kernel.every if not kernel.cpu_only]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.body.__name__)
def test_links_to_a_cubin_without_float64(kernel):
    from core_ns.kernels.cuda import compile_ptx, link_cubin

    gpu = SimpleNamespace(compute_capability=(9, 0))
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=gpu):
        ptx = compile_ptx(kernel.body, kernel.cuda_threads, gpu.compute_capability)
    assert link_cubin(ptx, gpu.compute_capability).startswith(b"\x7fELF")
    # CUDA's own sine reduces angles above 1e5 with one float64 product, by pi / 2^65. No angle of ours gets there.
    ptx = re.sub(r"cvt\.rn\.f64\.s64.*\s+mul\.f64.*0d3BF921FB54442D19;\s+cvt\.rn\.f32\.f64", "", ptx)
    assert not re.findall(r"\w\.f64.*", ptx)


def test_ops_match_their_definitions_under_the_simulator():
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *OP_TESTS],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-4000:]


def test_a_gpu_without_numba_cuda_runs_the_definitions_and_is_told_the_fast_path():
    with mock.patch.object(launch, "_cuda_failure", return_value="no toolkit"):
        assert launch.backend_for(torch.device("cuda")) == "torch"
        assert re.search(
            r'no toolkit.*pip install "numba-cuda\[cu(\d+)]" "cuda-toolkit==\1\.',
            launch.describe_backend(torch.device("cuda")),
        )


def test_a_kernel_that_fails_to_compile_for_the_gpu_leaves_the_definitions(capsys):
    with (
        mock.patch.multiple(launch, _cuda_failure=lambda: None, _compile_failure=None),
        mock.patch.object(launch.Kernel, "compiled", side_effect=RuntimeError("old driver")),
    ):
        launch.compile_kernels(torch.device("cuda"))
        assert launch.backend_for(torch.device("cuda")) == "torch"
    assert "old driver" in capsys.readouterr().out
