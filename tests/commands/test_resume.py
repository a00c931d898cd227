import contextlib
import re
import shutil
import signal

import pytest
import torch
from PIL import Image

from core_ns.demo.generate import write_demo_capture
from core_ns.errors import UserError
from tests.commands.plan import PLAN, SIDE, SMALL_MODEL, STEPS
from tests.commands.processes import started
from tests.runs import at_step, evaluate, file_size_limit, last_checkpoint, load, model_tensors, run_folder, train


def grid_shape(state):
    return state["pipeline"]["_model.field.density.table"].shape


@pytest.fixture(scope="module")
def killed(capture, tmp_path_factory):
    """A run that got kill -9 soon after its last resize, with a checkpoint of every 20th step."""
    folder = tmp_path_factory.mktemp("killed")
    flags = ("--data", capture, *PLAN, "--steps-per-save", 20, "--save-only-latest-checkpoint", False)
    with started(folder, "ns-train", "tensorf-vm", *flags) as command:
        command.wait_until(lambda: list(folder.rglob("step-000000160.ckpt")))
        command.process.kill()
        assert command.exit_status() == -signal.SIGKILL
    run = run_folder(folder / "outputs")
    assert load(run)["step"] < STEPS - 1
    return run


def test_load_dir_alone_goes_on_after_the_last_resize(killed, trained, tmp_path):
    assert grid_shape(load(killed)) == grid_shape(load(trained))
    with started(tmp_path, "ns-train", "tensorf-vm", "--load-dir", killed) as command:
        command.wait_for_text("The viewer stays open")
        command.process.send_signal(signal.SIGINT)
        assert command.exit_status() == 0
    resumed = run_folder(tmp_path / "outputs")
    assert load(resumed)["step"] == STEPS - 1
    torch.testing.assert_close(model_tensors(resumed), model_tensors(trained), rtol=0, atol=0)
    assert evaluate(resumed)["psnr"] == evaluate(trained)["psnr"]


def test_a_run_resumed_before_a_resize_on_a_moved_capture_ends_the_same(capture, killed, trained, tmp_path):
    early = torch.load(killed / "nerfstudio_models" / "step-000000020.ckpt", weights_only=True)
    assert grid_shape(early) != grid_shape(load(trained))
    moved = shutil.copytree(capture, tmp_path / "moved")
    resumed = train("tensorf-vm", tmp_path / "outputs", "--load-dir", killed, "--load-step", 20, "--data", moved)
    torch.testing.assert_close(model_tensors(resumed), model_tensors(trained), rtol=0, atol=0)


def test_a_finished_run_trains_on_to_the_score_of_one_that_was_longer_at_once(capture, trained, tmp_path):
    short = train("tensorf-vm", tmp_path / "short", "--data", capture, "--max-num-iterations", STEPS // 3, *SMALL_MODEL)
    longer = train("tensorf-vm", tmp_path / "longer", "--load-dir", short, "--max-num-iterations", STEPS)
    assert evaluate(short)["psnr"] + 1 < evaluate(longer)["psnr"] > evaluate(trained)["psnr"] - 0.5


def test_planes_train_on_at_their_full_size(facing_capture, tmp_path):
    short = train("mpi-fast", tmp_path / "short", "--data", facing_capture, "--max-num-iterations", 12)
    shapes = set()
    with at_step(None, lambda trainer: shapes.add(trainer.pipeline.model.field.planes.alpha.shape)):
        longer = train("mpi-fast", tmp_path / "longer", "--load-dir", short, "--max-num-iterations", 60)
    assert len(shapes) == 1
    assert evaluate(longer)["psnr"] > evaluate(short)["psnr"] + 0.5


def test_sigterm_saves_the_last_step(capture, trained, tmp_path):
    with started(tmp_path, "ns-train", "tensorf-vm", "--data", capture, *PLAN) as command:
        command.wait_for_text("Step 1 of")
        command.process.terminate()
        assert command.exit_status() == 128 + signal.SIGTERM
    run = run_folder(tmp_path / "outputs")
    assert f"saved after {load(run)['step'] + 1} steps" in command.output
    resumed = train("tensorf-vm", tmp_path / "resumed", "--load-dir", run)
    torch.testing.assert_close(model_tensors(resumed), model_tensors(trained), rtol=0, atol=0)


def test_another_capture_is_refused_without_a_traceback(killed, tmp_path):
    other = write_demo_capture(tmp_path / "other", num_views=24, size=(SIDE, SIDE), camera_model="fisheye")
    with started(tmp_path, "ns-train", "tensorf-vm", "--load-dir", killed, "--data", other) as command:
        assert command.exit_status() == 1
    assert re.search("^Error: .* that is another capture", command.output, re.MULTILINE)
    assert not (tmp_path / "outputs").exists()


def test_a_full_disk_leaves_the_last_good_checkpoint(capture, tmp_path):
    stack = contextlib.ExitStack()
    fill_disk = at_step(3, lambda _: stack.enter_context(file_size_limit(50_000)))
    with stack, fill_disk, pytest.raises(UserError, match="Cannot write .*step-000000004.ckpt"):
        train("tensorf-vm", tmp_path, "--data", capture, *PLAN, "--steps-per-save", 2)
    run = run_folder(tmp_path)
    assert max((run / "nerfstudio_models").iterdir()) == last_checkpoint(run)
    assert not list(run.glob("*.partial"))
    assert load(run)["step"] == 2


def test_nan_never_replaces_a_good_checkpoint(killed, tmp_path):
    def ruin(trainer):
        trainer.pipeline.model.field.density.table.data.fill_(torch.nan)

    with at_step(22, ruin), pytest.raises(UserError, match="NaN.*learning rate"):
        train("tensorf-vm", tmp_path, "--load-dir", killed, "--load-step", 20)
    assert load(run_folder(tmp_path))["step"] == 21


def test_a_field_that_empties_is_not_saved(capture, tmp_path):
    blank = shutil.copytree(capture, tmp_path / "blank")
    for path in blank.rglob("*.png"):
        Image.new("RGBA", (SIDE, SIDE)).save(path)
    with pytest.raises(UserError, match="empty.*transparent"):
        train("tensorf-vm", tmp_path / "outputs", "--data", blank, *PLAN)
    assert load(run_folder(tmp_path / "outputs"))["step"] == 0
