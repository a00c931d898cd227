import os
import subprocess
import sys

import pytest
import torch

from core_ns.training.sparse_adam import sparse_adam

HELPER = """
from core_ns.kernels.language import inline

@inline
def change(value):
    return value * {factor}
"""
PROGRAM = """
import torch
from core_ns.kernels.language import WIDTH, Floats, Work, load, store
from core_ns.kernels.launch import compile_kernels, kernel
from helper import change

@kernel()
def scale(work: Work, values: Floats, count: int) -> None:
    for start in range(0, count, WIDTH):
        store(values, start, count - start, change(load(values, start, count - start)))

compile_kernels(torch.device("cpu"))
values = torch.ones(32)
scale(1, values, 19)
print(values.sum().item())
"""


def test_a_second_process_compiles_nothing_until_a_body_is_edited(tmp_path):
    def run(factor, **environment):
        (tmp_path / "helper.py").write_text(HELPER.format(factor=factor))
        environment |= {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, str(tmp_path / "program.py")]
        output = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, check=True
        ).stdout
        return "Compiling" in output, float(output.split()[-1])

    (tmp_path / "program.py").write_text(PROGRAM)
    assert run(2.0) == (True, 51)
    assert run(2.0, NUMBA_THREADING_LAYER="workqueue") == (False, 51)
    assert run(10.0) == (True, 203)
    assert run(10.0, NUMBA_CPU_NAME="generic") == (True, 203)


@pytest.mark.parametrize("table", [torch.zeros(4, 3).double(), torch.zeros(3, 4).T])
def test_a_tensor_that_would_be_misread_is_refused(table):
    with pytest.raises(TypeError, match="contiguous float32"):
        sparse_adam(table, *torch.zeros(3, 4, 3), 0.1, (0.9, 0.99), 1e-8)
