import json
import os
import re
import subprocess
import sys

import pytest
import torch

from benchmarks.process import tool
from core_ns.demo.generate import write_demo_capture
from core_ns.errors import UserError
from tests.commands.plan import PLAN, SMALL_MODEL, STEPS
from tests.commands.processes import started
from tests.runs import evaluate, last_checkpoint, load, train


def test_ns_train_and_ns_eval_reach_the_floor(trained, tmp_path):
    log = (trained.parents[3] / "ns-train.log").read_text("utf-8")
    assert log.count("Training on ") == 1
    assert f"Step {STEPS} of {STEPS} (100%), training PSNR" in log
    assert "optimizers" not in load(trained)

    flags = ("--load-config", trained / "config.yml", "--render-output-path", "pictures")
    with started(tmp_path, "ns-eval", *flags) as command:
        assert command.exit_status() == 0
    scores = json.loads((tmp_path / "output.json").read_text())["results"]
    assert scores["psnr"] > 25
    assert scores["ssim"] > 0.9
    assert len(list((tmp_path / "pictures").glob("eval_img_*.png"))) == 3


@pytest.mark.parametrize(
    ("method", "flags", "floor"),
    [
        ("tensorf-cp", ("--pipeline.model.density-rank", 24, "--pipeline.model.appearance-rank", 48), 20),
        ("tensorf-vm", ("--pipeline.model.head", "sh"), 24),
    ],
)
def test_the_variants_learn(capture, tmp_path, method, flags, floor):
    assert evaluate(train(method, tmp_path, "--data", capture, *PLAN, *flags))["psnr"] > floor


@pytest.mark.parametrize(("kind", "floor"), [("forward", 25), ("unbounded", 20)])
def test_other_kinds_of_capture_need_no_flags(tmp_path, kind, floor):
    capture = write_demo_capture(tmp_path / kind, kind, size=(64, 48))
    assert evaluate(train("tensorf-vm", tmp_path / "outputs", "--data", capture, *PLAN))["psnr"] > floor


def test_no_data_means_the_demo_scene_and_evaluation_runs_during_training(capture, tmp_path, monkeypatch):
    monkeypatch.setattr("core_ns.demo.cache.cached_demo", lambda kind: capture)
    evaluations = ("--steps-per-eval-batch", 5, "--steps-per-eval-image", 5, "--steps-per-eval-all-images", 5)
    run = train("tensorf-vm", tmp_path / "first", "--max-num-iterations", 10, *SMALL_MODEL, *evaluations)
    assert run.parents[1].name == "demo"
    assert load(run)["data"] is None
    assert evaluate(train("tensorf-vm", tmp_path / "again", "--load-dir", run))["psnr"] == evaluate(run)["psnr"]


def test_commands_without_a_trainer_refuse_a_wrong_checkpoint(trained, tmp_path):
    run = train("tensorf-vm", tmp_path, "--load-dir", trained)
    state = load(run)
    good = state["pipeline"]
    spoilt = {f"lacks {name}": {key: good[key] for key in good if key != name} for name in good if "table" in name}
    assert spoilt
    for message, state["pipeline"] in {**spoilt, "format version 99": good | {"format_version": 99}}.items():
        torch.save(state, last_checkpoint(run))
        with pytest.raises(UserError, match=message):
            evaluate(run)


def test_registration_offers_the_methods_and_imports_only_their_settings():
    script = """
import sys
from nerfstudio.scripts.train import entrypoint
try:
    entrypoint()
finally:
    assert not {"numba", "core_ns.pipeline", "core_ns.trainer", "tensorf_ns.ops", "mpi_ns.ops"} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", script, "tensorf-cp", "--help"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--pipeline.model.density-rank" in result.stdout
    assert "llff-data" in result.stdout
    assert "_target" not in result.stdout


def test_a_stock_method_has_the_same_flags_with_fastfields_as_without(tmp_path):
    # Of two packages with one name Python takes the first, so this one hides our entry points.
    (tmp_path / "fastfields-0.dist-info").mkdir()
    (tmp_path / "fastfields-0.dist-info" / "METADATA").write_text("Name: fastfields\nVersion: 0\n")
    ours, stock = (
        subprocess.check_output([tool("ns-train"), "nerfacto", "--help"], env=os.environ | extra, text=True)
        for extra in ({}, {"PYTHONPATH": str(tmp_path)})
    )
    assert "auto-data" in ours and "auto-data" not in stock
    assert re.findall(r"--[\w.-]+|default: \S+", ours) == re.findall(r"--[\w.-]+|default: \S+", stock)
