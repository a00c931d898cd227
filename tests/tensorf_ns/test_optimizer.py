"""The factors' gradient and moments, as whole runs use them."""

import signal

import pytest
import torch

from core_ns.demo.generate import write_demo_capture
from core_ns.trainer import FastTrainer
from tensorf_ns.field.factors import Factors
from tensorf_ns.optimizer import PenalisedFactors, TableAdam
from tests.runs import at_step, last_checkpoint, load, model_tensors, run_folder, train

TABLES = "field.density.table", "field.appearance.table"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    capture = write_demo_capture(tmp_path_factory.mktemp("data") / "capture", num_views=12, size=(32, 32))
    small = "--pipeline.model.resolution", 24, "--pipeline.samples-per-batch", 1024
    return "--data", capture, "--max-num-iterations", 4, *small


def test_logged_gradients_are_those_that_the_step_used(plan, tmp_path, monkeypatch):
    logs, iterate = [], FastTrainer.train_iteration
    monkeypatch.setattr(FastTrainer, "train_iteration", lambda *args: logs.append(iterate(*args)) or logs[-1])
    train("tensorf-vm", tmp_path, *plan, "--log-gradients", True)
    norms = {name.removeprefix("Gradients/"): value for name, value in logs[-1][2].items() if "Gradients/" in name}
    assert all(norms[name] > 0 for name in TABLES)
    torch.testing.assert_close(norms.pop("Total"), sum(norms.values()))


def test_a_checkpoint_with_a_second_moment_for_each_value_resumes(plan, tmp_path):
    with at_step(1, lambda _: signal.raise_signal(signal.SIGINT)), pytest.raises(SystemExit):
        train("tensorf-vm", tmp_path / "stopped", *plan)
    state = load(stopped := run_folder(tmp_path / "stopped"))
    expected = train("tensorf-vm", tmp_path / "expected", "--load-dir", stopped)
    for moments in state["optimizers"]["factors"]["state"].values():
        moments["square"] = moments["square"][:, None].repeat(1, 2)
    torch.save(state, last_checkpoint(stopped))
    resumed = train("tensorf-vm", tmp_path / "resumed", "--load-dir", stopped)
    torch.testing.assert_close(model_tensors(resumed), model_tensors(expected), rtol=0, atol=0)


@pytest.mark.parametrize(("decomposition", "dims"), [("vm", 1), ("cp", 2)])
def test_cp_keeps_a_second_moment_for_each_value(decomposition, dims):
    factors = Factors(decomposition, 3)
    optimizer = TableAdam([factors.values], 0.1, 1e-15, 0.99)
    optimizer.attach([PenalisedFactors(factors, 0, 0)], 0, keeps_gradient=True)
    optimizer.zero_grad()
    assert optimizer.state[factors.values]["square"].shape == factors.values.shape[:dims]
