import errno
import importlib
import os
import subprocess
import sys
from unittest import mock

import numba
import pytest
import torch

from core_ns.kernels.cpu import CpuKernel
from core_ns.kernels.notice import announcing_compilation
from core_ns.training.sparse_adam import sparse_adam

HELPER = """
import constants
from constants import FACTOR
from core_ns.kernels.language import f32, inline

@inline
def change(value):
    return value * FACTOR + f32(constants.OFFSET)
"""
BODY = """
from core_ns.kernels.language import WIDTH, Floats, Work, load, store
from helper import change

def scale(work: Work, values: Floats, count: int) -> None:
    for start in range(0, count, WIDTH):
        store(values, start, count - start, change(load(values, start, count - start)))
"""
PROGRAM = """
import torch
from body import scale
from core_ns.kernels.launch import compile_kernels, kernel

scale = kernel()(scale)
compile_kernels(torch.device("cpu"))
values = torch.ones(32)
scale(1, values, 19)
print(values.sum().item())
"""


@pytest.fixture
def sources(tmp_path):
    for name, text in {"constants": "FACTOR, OFFSET = 2.0, 0.0", "helper": HELPER, "body": BODY}.items():
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


@pytest.fixture
def run(sources, monkeypatch):
    """Builds the kernel anew from its files. Returns whether that compiled it, and a sum that it worked out."""
    monkeypatch.syspath_prepend(sources)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(sources / "cache"))

    def run():
        for name in ("constants", "helper", "body"):
            sys.modules.pop(name, None)
        body, values, said = importlib.import_module("body").scale, torch.ones(32), []
        with announcing_compilation(said.append):
            CpuKernel(body, 64)(1, [values, 19])
        return bool(said), values.sum()

    return run


def test_a_second_process_compiles_nothing_unless_its_processor_differs(sources):
    def run(**environment):
        environment = os.environ | environment | {"NUMBA_CACHE_DIR": str(sources / "cache")}
        output = subprocess.check_output([sys.executable, sources / "program.py"], env=environment, text=True)
        return "Compiling" in output, float(output.split()[-1])

    (sources / "program.py").write_text(PROGRAM)
    assert run() == (True, 51)
    assert run(NUMBA_THREADING_LAYER="workqueue") == (False, 51)
    assert run(NUMBA_CPU_NAME="generic") == (True, 51)


def test_an_edited_helper_or_imported_constant_is_compiled_in(sources, run):
    assert [run(), run()] == [(True, 51), (False, 51)]
    (sources / "constants.py").write_text("FACTOR, OFFSET = 3.0, 0.0")
    assert run() == (True, 70)
    (sources / "constants.py").write_text("FACTOR, OFFSET = 3.0, 1.0")
    assert run() == (True, 89)
    (sources / "helper.py").write_text(HELPER.replace("+", "-"))
    assert run() == (True, 51)


def test_a_damaged_cache_mends_itself(sources, run):
    run()
    for suffix, damage in (("nbi", lambda old: old[:50]), ("nbc", lambda old: old[:2000] + bytes(500) + old[2500:])):
        (path,) = sources.glob(f"cache/*/*.{suffix}")
        path.write_bytes(damage(path.read_bytes()))
        assert [run(), run()] == [(True, 51), (False, 51)]


def test_kernels_run_when_the_cache_has_no_room(run):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch("numba.core.caching.IndexDataCacheFile.save", full):
        assert run() == (True, 51)


@pytest.mark.parametrize("values", [torch.zeros(4, 3).double(), torch.zeros(3, 4).T])
def test_a_tensor_that_would_be_misread_is_refused(values):
    with pytest.raises(TypeError, match="contiguous float32"):
        sparse_adam(values, *torch.zeros(3, 4, 3), 0.1, (0.9, 0.99), 1e-8)
