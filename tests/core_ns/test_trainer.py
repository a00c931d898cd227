import copy
import shutil
import signal
import threading
from pathlib import Path
from unittest import mock

import pytest
import torch
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.scripts import train as ns_train
from nerfstudio.utils import writer
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from core_ns.errors import UserError
from core_ns.runs.opening import open_scene
from core_ns.schedules import CosineScheduleConfig
from tests.core_ns.toy_method import toy_config, write_capture
from tests.runs import at_step, evaluate, last_checkpoint, load, model_tensors, parse_config, run_folder, train

PLAN = ("--max-num-iterations", 40, "--pipeline.model.grown-size", 4, "--optimizers.colours.optimizer.lr", 0.2)


@pytest.fixture(scope="module", autouse=True)
def toy_method():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(all_methods, "toy", toy_config())
        yield


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_capture(tmp_path_factory.mktemp("data") / "[bold] scène")


@pytest.fixture(scope="module")
def finished(capture, tmp_path_factory):
    return train("toy", tmp_path_factory.mktemp("finished"), "--data", capture, *PLAN)


@pytest.fixture(scope="module")
def stopped(capture, tmp_path_factory):
    return interrupt(tmp_path_factory.mktemp("stopped"), 10, signal.SIGINT, "--data", capture, *PLAN)


def interrupt(output_dir, step, number, *flags):
    with at_step(step, lambda _: signal.raise_signal(number)), pytest.raises(SystemExit) as stop:
        train("toy", output_dir, *flags)
    assert stop.value.code == 128 + number
    return run_folder(output_dir)


def edited_copy(run, folder, edit):
    state = load(run)
    edit(state)
    torch.save(state, folder / last_checkpoint(run).name)
    return folder


def assert_same_model(run, other):
    torch.testing.assert_close(model_tensors(run), model_tensors(other), rtol=0, atol=0)


def test_a_finished_run_learns_and_keeps_only_the_model(finished):
    assert [path.name for path in (finished / "nerfstudio_models").iterdir()] == ["step-000000039.ckpt"]
    assert not {"optimizers", "schedulers", "datamanager"} & set(load(finished))
    assert model_tensors(finished)["_model.colours"].dtype == torch.float16
    scores = evaluate(finished)
    assert scores["psnr"] > 25
    assert scores["psnr_std"] == 0


@pytest.mark.parametrize(("step", "number"), [(10, signal.SIGINT), (30, signal.SIGTERM)])
def test_load_dir_alone_repeats_an_unbroken_run(capture, finished, tmp_path, step, number):
    handler = signal.getsignal(number)
    stopped = interrupt(tmp_path / "a", step, number, "--data", capture, *PLAN)
    assert signal.getsignal(number) is handler
    assert load(stopped)["step"] == step
    (stopped / "nerfstudio_models" / ".DS_Store").touch()

    resumed = train("toy", tmp_path / "b", "--load-dir", stopped / "nerfstudio_models")
    assert load(resumed)["step"] == 39
    assert_same_model(resumed, finished)
    assert evaluate(resumed)["psnr"] == evaluate(finished)["psnr"]


def test_a_run_that_died_is_scored_beside_stray_files(capture, tmp_path):
    with at_step(7, lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        train("toy", tmp_path, "--data", capture, "--steps-per-save", 3)
    (run_folder(tmp_path) / "nerfstudio_models" / ".DS_Store").touch()
    kept = sorted(path.name for path in tmp_path.rglob("*.ckpt"))
    assert kept == ["step-000000003.ckpt", "step-000000006.ckpt"]  # a reader may have been told either
    assert evaluate(run_folder(tmp_path))["psnr"] > 5


def test_a_signal_saves_a_paused_run(capture, tmp_path):
    def pause(trainer):
        trainer.training_state = "paused"
        threading.Timer(0.1, signal.raise_signal, [signal.SIGTERM]).start()

    with at_step(7, pause), pytest.raises(SystemExit):
        train("toy", tmp_path, "--data", capture)
    assert load(run_folder(tmp_path))["step"] == 7


def test_commands_work_from_another_folder_and_beside_stray_files(tmp_path, monkeypatch):
    write_capture(tmp_path / "scene")
    monkeypatch.chdir(tmp_path)
    run = train("toy", Path("outputs"), "--data", "scene").absolute()
    (run / "nerfstudio_models" / ".DS_Store").touch()
    monkeypatch.chdir(tmp_path / "scene")
    assert evaluate(run)["psnr"] > 25


@pytest.mark.parametrize(
    ("flags", "steps"), [(("--steps-per-save", 4), [0, 4, 8, 9]), (("--seconds-per-save", 0), list(range(10)))]
)
def test_checkpoints_follow_steps_or_the_clock(capture, tmp_path, flags, steps):
    keep_all = ("--save-only-latest-checkpoint", False)
    run = train("toy", tmp_path, "--data", capture, "--max-num-iterations", 10, *keep_all, *flags)
    assert sorted(int(path.stem[5:]) for path in (run / "nerfstudio_models").iterdir()) == steps


def test_resuming_a_finished_run_changes_nothing(finished, tmp_path, capsys):
    before = last_checkpoint(finished).read_bytes()
    again = train("toy", tmp_path, "--load-dir", finished)
    assert "already finished" in capsys.readouterr().out
    assert last_checkpoint(finished).read_bytes() == before
    assert last_checkpoint(again).name == last_checkpoint(finished).name
    assert_same_model(again, finished)


def test_load_config_goes_on_with_the_run_in_its_folder(capture, finished, tmp_path):
    run = interrupt(tmp_path, 10, signal.SIGINT, "--data", capture, *PLAN)
    with at_step(0, lambda _: pytest.fail("started again")):
        train("toy", tmp_path, "--load-config", run / "config.yml")
    assert_same_model(run, finished)


def test_a_resumed_run_never_replaces_another(stopped, finished):
    with pytest.raises(UserError, match="another run's checkpoints"):
        train("toy", finished.parents[2], "--timestamp", finished.name, "--load-dir", stopped)
    assert load(finished)["step"] == 39


def test_the_original_flags_may_be_repeated_and_restored_ones_are_named(capture, stopped, finished, tmp_path, capsys):
    assert_same_model(train("toy", tmp_path, "--load-dir", stopped, "--data", capture, *PLAN[2:]), finished)
    assert "with its settings: --max-num-iterations 40\n" in capsys.readouterr().out


def test_the_dataparser_and_its_options_are_restored(tmp_path):
    scene = write_capture(tmp_path / "scene")
    parser = ("instant-ngp-data", "--scene-scale", 0.5, "--eval-mode", "all")
    (scene / "transforms.json").write_text(
        (scene / "transforms_train.json").read_text().replace('"camera', '"w": 16, "h": 16, "camera')
    )
    stopped = interrupt(tmp_path / "a", 5, signal.SIGINT, "--data", scene, *parser)
    config, *_ = eval_setup(train("toy", tmp_path / "b", "--load-dir", stopped) / "config.yml")
    assert config.pipeline.datamanager.dataparser.scene_scale == 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--max-num-iterations", 39), "--max-num-iterations is 40, not 39"),
        (("--pipeline.model.grown-size", 3), "--pipeline.model.grown-size is 4, not 3"),
        (("colmap",), "the dataparser is BlenderDataParserConfig"),
        (("--load-step", 3), "no checkpoint of step 3"),
        (("--mixed-precision", True), "--mixed-precision"),
        (("--gradient-accumulation-steps", "colours", 2), "--gradient-accumulation-steps"),
        (("--machine.num-devices", 2), "only between CUDA GPUs"),
    ],
)
def test_impossible_flags_are_refused_and_leave_nothing(stopped, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        train("toy", tmp_path, "--load-dir", stopped, *flags)
    assert not list(tmp_path.iterdir())


def test_a_moved_capture_is_accepted(finished, tmp_path):
    scene = write_capture(tmp_path / "scene")
    stopped = interrupt(tmp_path / "a", 10, signal.SIGINT, "--data", scene, *PLAN)
    shutil.rmtree(scene)
    with pytest.raises(UserError, match="needs the run's photos.*scene does not exist.* --data"):
        train("toy", tmp_path / "b", "--load-dir", stopped)
    moved = write_capture(tmp_path / "moved")
    assert_same_model(train("toy", tmp_path / "b", "--load-dir", stopped, "--data", moved), finished)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colour": (0, 0, 0)}, "another capture"),
        ({"views": 2}, "lacks 1 of the 3 training"),
        ({"side": 8}, "reduced to 8 pixels"),
    ],
)
def test_another_capture_is_refused(stopped, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        train("toy", tmp_path / "out", "--load-dir", stopped, "--data", write_capture(tmp_path / "other", **change))
    assert not (tmp_path / "out").exists()


def test_a_resumed_run_keeps_its_cameras_whatever_the_capture_now_says(stopped, tmp_path):
    reposed = write_capture(tmp_path / "reposed", distance=5, views=4)
    cameras = open_scene(train("toy", tmp_path / "out", "--load-dir", stopped, "--data", reposed)).cameras
    assert cameras.camera_to_worlds[:, 2, 3].tolist() == [4, 4, 4]


def test_other_held_out_photos_are_not_scored(tmp_path):
    scene = write_capture(tmp_path / "scene", views=4)
    poses = scene / "transforms_test.json"
    poses.write_text(poses.read_text().replace('"file_path": "', '"file_path": "test_'))
    for name in ("0.png", "1.png"):
        shutil.copy(scene / name, scene / f"test_{name}")
    run = train("toy", tmp_path / "out", "--data", scene, "--max-num-iterations", 2)
    for name in ("test_0.png", "test_1.png"):
        Image.new("RGB", (16, 16)).save(scene / name)
    with pytest.raises(UserError, match="test_0.png is not the photo"):
        evaluate(run)
    (scene / "test_1.png").unlink()
    with pytest.raises(UserError, match="lacks 1 of the 2 held-out photos.*FASTFIELDS_DATA"):
        evaluate(run)


def rates_of(output_dir, *flags):
    rates = {}
    with at_step(None, lambda trainer: rates.update({trainer.step: rate(trainer)})):
        return train("toy", output_dir, *flags), rates


def rate(trainer):
    return trainer.optimizers.optimizers["colours"].param_groups[0]["lr"]


@pytest.mark.parametrize("steps", [60, 400], ids=["the default number", "another"])
@pytest.mark.parametrize("start", ["finished", "stopped"])
def test_more_steps_train_on_and_join_the_longer_schedule(capture, request, tmp_path, start, steps):
    earlier = request.getfixturevalue(start)
    run, rates = rates_of(tmp_path / "on", "--load-dir", earlier, "--max-num-iterations", steps)
    assert list(rates) == list(range(load(earlier)["step"] + 1, steps))
    assert rates[steps // 4 + 35] == pytest.approx(
        0.2 * CosineScheduleConfig(planned_steps=steps).rate_factor(steps // 4 + 35)
    )
    assert model_tensors(run)["_model.colours"].shape == (4, 3)  # it grew once, as first planned
    assert evaluate(run)["psnr"] > 30


def test_a_run_that_trains_on_resumes_exactly(finished, tmp_path):
    longer = "--load-dir", finished, "--max-num-iterations", 90
    stopped = interrupt(tmp_path / "a", 55, signal.SIGINT, *longer)
    assert_same_model(train("toy", tmp_path / "b", "--load-dir", stopped), train("toy", tmp_path / "c", *longer))


def test_runs_started_in_the_same_second_get_a_folder_each(capture, tmp_path):
    first = parse_config("toy", tmp_path, "--data", capture, "--max-num-iterations", 3)
    first.set_timestamp()
    configs = [first, copy.deepcopy(first), copy.deepcopy(first)]
    configs[1].max_num_iterations, configs[2].max_num_iterations = 4, 5
    together = [config.setup() for config in configs[:2]]
    with mock.patch.object(writer, "EVENT_WRITERS", []):
        for trainer in together:
            trainer.setup()
        for trainer in together:
            trainer.train()
        ns_train.train_loop(0, 1, configs[2])
    assert [load(config.parent)["step"] for config in sorted(tmp_path.rglob("config.yml"))] == [2, 3, 4]


def test_a_folder_in_which_a_run_is_training_is_refused(capture, tmp_path):
    flags = "--data", capture, "--timestamp", "same"

    def start_another(_):
        with pytest.raises(UserError, match="Another run is training"):
            parse_config("toy", tmp_path, *flags).setup().setup()

    with at_step(5, start_another):
        assert load(train("toy", tmp_path, *flags))["step"] == 59


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state["pipeline"].update(format_version=3), "format version 3"),
        (lambda state: state["pipeline"].pop("format_version"), "no format version"),
        (lambda state: state["pipeline"].pop("_model.colours"), "lacks _model.colours"),
        (lambda state: state["pipeline"].update({"_model.spare": torch.ones(1)}), "(?s)does not fit.*spare"),
        (lambda state: state["pipeline"]["capture"].pop("splits"), "lacks splits"),
        (lambda state: state.pop("optimizers"), "lacks optimizers"),
        (lambda state: state["settings"].update({"pipeline.model.novel": 1}), "does not know: pipeline.model.novel"),
        (lambda state: state.update(method="other"), "trained with other"),
    ],
)
def test_a_wrong_checkpoint_is_a_clear_error(stopped, tmp_path, edit, message):
    with pytest.raises(UserError, match=message):
        train("toy", tmp_path / "out", "--load-dir", edited_copy(stopped, tmp_path, edit))


def test_a_folder_without_a_whole_checkpoint_is_a_clear_error(stopped, tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        train("toy", tmp_path, "--load-dir", tmp_path / "absent")
    with pytest.raises(UserError, match="holds no checkpoint"):
        train("toy", tmp_path, "--load-dir", tmp_path)
    (tmp_path / "step-000000001.ckpt").write_bytes(last_checkpoint(stopped).read_bytes()[:900])
    with pytest.raises(UserError, match="damaged"):
        train("toy", tmp_path, "--load-dir", tmp_path)


def perturb_pixels(trainer):
    trainer.pipeline.datamanager.pixels.fill_(torch.nan)


def perturb_update(trainer):
    trainer.optimizers.optimizers["colours"].param_groups[0]["lr"] = float("inf")


def raise_mid_step(trainer):
    raise UserError("The grid is empty.")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(perturb_pixels, "NaN.*learning rate"), (perturb_update, "values turned NaN"), (raise_mid_step, "empty")],
)
def test_a_broken_state_never_replaces_a_good_checkpoint(capture, tmp_path, capsys, spoil, message):
    with at_step(10, spoil), pytest.raises(UserError, match=message):
        train("toy", tmp_path, "--data", capture, "--steps-per-save", 5)
    run = run_folder(tmp_path)
    assert load(run)["step"] == 5
    assert f"last good checkpoint is {last_checkpoint(run)}" in capsys.readouterr().out


def test_a_nan_loss_stops_the_run_long_before_the_next_save(capture, tmp_path):
    with at_step(10, perturb_pixels), pytest.raises(UserError, match="by step 26"):
        train("toy", tmp_path, "--data", capture)


def test_training_views_are_not_scored_as_held_out(finished):
    _, pipeline, *_ = eval_setup(finished / "config.yml")
    pipeline.datamanager.eval_dataset.metadata["held_out"] = False
    scores = pipeline.get_average_eval_image_metrics()
    assert "train_psnr" in scores
    assert "psnr" not in scores
