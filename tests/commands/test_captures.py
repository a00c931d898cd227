"""What real photos bring, through ns-train and ns-eval."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from nerfstudio.exporter.exporter_utils import collect_camera_poses
from nerfstudio.scripts.render import RenderInterpolated
from PIL import Image

from core_ns.demo.generate import write_demo_capture
from core_ns.errors import UserError
from core_ns.runs.opening import open_run
from tests.commands.plan import PLAN, SMALL_MODEL
from tests.runs import at_step, evaluate, load, train

BRIEF = ("--max-num-iterations", 3, *SMALL_MODEL)


def edit_training_frames(capture, edit):
    """Calls `edit(frame, path)` on each frame that is not held out."""
    description = json.loads((capture / "transforms.json").read_text())
    for index, frame in enumerate(sorted(description["frames"], key=lambda frame: frame["file_path"])):
        if index % 8:
            edit(frame, capture / frame["file_path"])
    (capture / "transforms.json").write_text(json.dumps(description))


@pytest.mark.parametrize(("model", "size"), [("fisheye", (64, 64)), ("equirectangular", (96, 48))])
def test_wide_lenses_train(tmp_path, model, size):
    capture = write_demo_capture(tmp_path / "capture", "unbounded", size=size, camera_model=model)
    assert evaluate(train("tensorf-vm", tmp_path / "outputs", "--data", capture, *PLAN))["psnr"] > 20


def test_masked_blots_mixed_sizes_and_uneven_exposure_do_not_reach_held_out_views(tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "forward", size=(64, 48))
    log_gains = []

    def spoil(frame, path):
        log_gains.append(0.15 * (-1) ** len(log_gains))
        pixels = (np.array(Image.open(path).convert("RGB")) * np.exp(log_gains[-1])).clip(0, 255).astype(np.uint8)
        mask = np.full((48, 64), 255, np.uint8)
        pixels[12:28, 20:40], mask[8:32, 16:44] = (255, 0, 255), 0
        if len(log_gains) % 3:
            pixels[:], mask[:] = np.array(Image.open(path).convert("RGB")), 255
            log_gains[-1] = 0.0
        frame["mask_path"] = f"mask_{len(log_gains)}.png"
        size = (32, 24) if len(log_gains) % 4 == 0 else (64, 48)
        Image.fromarray(pixels).resize(size, Image.Resampling.BOX).save(path)
        Image.fromarray(mask).resize(size, Image.Resampling.NEAREST).save(capture / frame["mask_path"])

    edit_training_frames(capture, spoil)
    run = train("tensorf-vm", tmp_path / "outputs", "--data", capture, *PLAN)
    assert evaluate(run)["psnr"] > 25
    assert np.corrcoef(load(run)["pipeline"]["_model.log_gains"].mean(1), log_gains)[0, 1] > 0.9


def test_one_held_out_view_is_scored_and_rendered(tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "forward", num_views=8, size=(32, 24))
    run = train("tensorf-vm", tmp_path / "outputs", "--data", capture, *BRIEF)
    assert evaluate(run)["psnr_std"] == 0
    RenderInterpolated(run / "config.yml", tmp_path / "path", interpolation_steps=2, output_format="images").main()
    assert len(list((tmp_path / "path").iterdir())) == 2
    (frame, *_) = collect_camera_poses(open_run(run / "config.yml"))[1]  # ns-export cameras
    assert frame["file_path"].endswith("frame_00000.png")


def test_photos_with_a_cut_sky_train_as_photos_on_white(tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "forward", size=(64, 48))
    for path in (capture / "images").iterdir():
        pixels = np.array(Image.open(path).convert("RGBA"))
        pixels[:4, :, 3] = 0
        Image.fromarray(pixels).save(path)
    run = train("tensorf-vm", tmp_path / "outputs", "--data", capture, *BRIEF)
    assert load(run)["pipeline"]["_model.field._extra_state"]["space"]["has_backdrop"]


def test_the_pdf_sampler_trains_in_a_space_named_by_flags(capture, tmp_path):
    flags = ("--pipeline.model.sampler", "pdf", "--pipeline.model.l1-weight", 1e-4, "--max-num-iterations", 120)
    space = ("--pipeline.datamanager.scene-space", "box", "--pipeline.datamanager.scene-scale", 1.25)
    run = train("tensorf-vm", tmp_path, "--data", capture, *SMALL_MODEL, *flags, *space)
    assert evaluate(run)["psnr"] > 15
    assert load(run)["pipeline"]["_model.field._extra_state"]["space"]["to_canonical"][0] == pytest.approx(0.8)


@pytest.mark.parametrize(("name", "components"), [("VM-192", 192), ("VM-48", 48), ("CP-384", 384)])
def test_the_documented_flags_give_the_papers_shapes(capture, tmp_path, name, components):
    lines = (Path(__file__).parents[2] / "docs/tensorf.md").read_text("utf-8").splitlines()
    _, method, *flags = lines[lines.index(f"# {name}") + 1].replace("--data FOLDER", "").split()
    model = open_run(train(method, tmp_path, "--data", capture, *flags, "--max-num-iterations", 3) / "config.yml").model
    assert model.field.density.layout.components + model.field.appearance.layout.components == components
    assert [layer.in_features for layer in model.field.head.layers] == [150, 128, 128]


def test_fog_gets_fewer_rays_so_that_the_samples_stay_bounded(capture, tmp_path):
    def count_samples(trainer):
        outputs = trainer.pipeline.model(trainer.pipeline.datamanager.next_train(0)[0])
        counts.append(len(outputs["prediction"].weights))

    counts, too_many = [], ("--pipeline.datamanager.train-num-rays-per-batch", 20_000)
    with at_step(0, count_samples), at_step(2, count_samples):
        train("tensorf-vm", tmp_path, "--data", capture, *BRIEF, *too_many)
    assert counts[0] > 200_000 and counts[1] < 10 * 4096


def test_a_stock_dataparser_that_holds_nothing_out_is_scored_as_training_views(tmp_path):
    capture = write_demo_capture(tmp_path / "capture", "forward", num_views=8, size=(32, 24))
    scores = evaluate(train("tensorf-vm", tmp_path / "outputs", "--data", capture, *BRIEF, "nerfstudio-data"))
    assert "train_psnr" in scores and "psnr" not in scores


def test_the_box_shrinks_around_the_object_and_the_grid_grows(trained):
    state = load(trained)["pipeline"]
    space = state["_model.field._extra_state"]["space"]
    assert 0.05 < np.prod(np.subtract(space["upper"], space["lower"])) / 8 < 0.9
    assert state["_model.field.density._extra_state"].max() > 48
    assert state["_model.field.density.table"].dtype == torch.float16


@pytest.mark.parametrize(
    ("flag", "value"),
    [("model.density-rank", 0), ("model.step-size", -1), ("model.grow-at", 1.5), ("samples-per-batch", 0)],
)
def test_a_value_out_of_range_is_refused_by_name(capture, tmp_path, flag, value):
    with pytest.raises(UserError, match=f"--pipeline.{flag} must lie between"):
        train("tensorf-vm", tmp_path, f"--pipeline.{flag}", value, "--data", capture)


def test_a_grid_that_cannot_fit_is_refused_with_the_flag_that_helps(capture, tmp_path, monkeypatch):
    monkeypatch.setattr("core_ns.system.memory.available_memory", lambda device: 2_000_000)
    with pytest.raises(UserError, match=r"A grid of .* --pipeline\.model\.resolution"):
        train("tensorf-vm", tmp_path, "--data", capture)
    assert not list(tmp_path.iterdir())


def test_resuming_in_place_loses_no_kept_checkpoint(capture, tmp_path):
    keep = ("--steps-per-save", 1, "--save-only-latest-checkpoint", False)
    run = train("tensorf-vm", tmp_path, "--data", capture, "--timestamp", "t", *keep, *BRIEF)
    with pytest.raises(UserError, match="would replace later checkpoints"):
        train("tensorf-vm", tmp_path, "--load-dir", run, "--load-step", 0, "--timestamp", "t")
    train("tensorf-vm", tmp_path, "--load-dir", run, "--timestamp", "t")
    assert len(list(run.glob("*/*.ckpt"))) == 3
