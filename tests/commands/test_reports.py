"""What a run and ns-eval tell their user in the terminal and in logs."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tyro
from nerfstudio.scripts.exporter import Commands
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from core_ns.viewing.next_commands import POINT_CLOUD, TEXTURED_MESH
from tests.commands.plan import SMALL_MODEL
from tests.runs import evaluate, train


def test_a_run_ends_with_its_held_out_psnr_and_the_next_commands(trained):
    log = (trained.parents[3] / "ns-train.log").read_text("utf-8")
    estimate, views = re.search(r"Held-out PSNR: about (\S+) dB, from some pixels of (\d) of 3 views", log).groups()
    mean = evaluate(trained)["psnr"]
    scores = [float(row["psnr"]) for row in csv.DictReader((trained / "scores.views.csv").open(encoding="utf-8"))]
    # A busy machine scores fewer views and pixels.
    assert min(scores) - 1.5 < float(estimate) < max(scores) + 1.5
    assert views != "3" or float(estimate) == pytest.approx(mean, abs=1.5)
    commands = [shlex.split(line) for line in re.findall(r" with: (.*)", log)]
    assert [words[0] for words in commands] == ["ns-viewer", "ns-eval", "ns-tensorf"]
    assert all(str(trained / "config.yml") in words for words in commands)


def test_ns_eval_names_the_bad_photo(trained, capture, tmp_path, monkeypatch, capsys):
    run, copy = (Path(shutil.copytree(each, tmp_path / each.name)) for each in (trained, capture))
    bad = sorted((copy / "test").iterdir())[1]
    Image.open(bad).rotate(180).save(bad)
    monkeypatch.setenv("FASTFIELDS_DATA", str(copy))
    mean = evaluate(run)["psnr"]
    rows = list(csv.DictReader((run / "scores.views.csv").open(encoding="utf-8")))
    assert len(rows) == 3 and rows[0]["photo"] == str(bad) and f"of {bad.name}." in capsys.readouterr().out
    assert np.mean([float(row["psnr"]) for row in rows]) == pytest.approx(mean, abs=1e-4)


def test_tensorboard_gets_a_curve_and_a_run_saved_again_needs_no_photos(capture, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("core_ns.viewing.curve._TRAINING_PER_SCORING", 0)
    copy = shutil.copytree(capture, tmp_path / "capture")
    monkeypatch.setattr("core_ns.viewing.curve._POINTS", 4)
    monkeypatch.setattr(SummaryWriter, "add_scalar", add_scalar_at_once)
    run = train("tensorf-vm", tmp_path / "first", "--data", copy, "--max-num-iterations", 40, *SMALL_MODEL)
    curve = EventAccumulator(str(run)).Reload().Scalars("Held-out PSNR")
    assert [point.step for point in curve] == [9, 19, 29, 39] and curve[-1].value > curve[0].value + 1

    shutil.rmtree(copy)
    capsys.readouterr()
    train("tensorf-vm", tmp_path / "again", "--load-dir", run)
    assert "Training finished.\nLook at it with" in capsys.readouterr().out


def add_scalar_at_once(writer, *arguments, stock=SummaryWriter.add_scalar):
    """TensorBoard writes from a thread, which a command waits for as it exits."""
    stock(writer, *arguments)
    writer.flush()


@pytest.mark.parametrize("command", [POINT_CLOUD, TEXTURED_MESH])
def test_ns_export_takes_the_export_tabs_flags(command):
    words = command.words(Path("/run/config.yml"))[1:]
    words += [str(word) for option in command.options.items() for word in option]
    crop = shlex.split("--obb-center 0 -0.5 0 --obb-rotation 0 0 -1 --obb-scale 1 1 2")
    flags = tyro.cli(Commands, args=words + crop)
    assert flags.output_dir == Path("/run/exports", command.output) and flags.obb_center == (0, -0.5, 0)
