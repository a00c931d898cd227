"""Runs and an export saved by commit a94ce47 keep opening. `save_format_1.py` wrote them, with that code's scores."""

import json
import shutil
import threading
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.viewer.utils import CameraState

from core_ns.config import FastTrainerConfig
from core_ns.demo.generate import look_at
from core_ns.errors import UserError
from core_ns.runs.opening import open_run, open_scene
from core_ns.training.progress import Report
from core_ns.viewing.viewer import FastViewer
from tests.runs import evaluate, load, run_folder, train

METHODS = "tensorf-vm", "tensorf-cp", "tensorf-camp", "nerfacto-camp", "mpi-fast"
SCORES = "psnr", "ssim"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("format_1"))
    return folder


@pytest.fixture
def released(stored, method, monkeypatch):
    """What the method scored then. The capture has moved since."""
    scores = json.loads((stored / "released_scores.json").read_text())[method]
    monkeypatch.setenv("FASTFIELDS_DATA", str(stored / scores["capture"]))
    return scores


def assert_scores_as(run, expected, tolerance=2e-3):
    scores = evaluate(run)
    assert {name: scores[name] for name in SCORES} == pytest.approx(
        {name: expected[name] for name in SCORES}, abs=tolerance
    )


@pytest.mark.parametrize("state", ["finished", "unfinished"])
@pytest.mark.parametrize("method", METHODS)
def test_a_run_scores_as_it_did(stored, method, released, state):
    assert_scores_as(run_folder(stored / method / state), released[state])


@pytest.mark.parametrize("method", METHODS)
def test_an_unfinished_run_resumes(stored, method, released, tmp_path):
    flags = "--load-dir", run_folder(stored / method / "unfinished"), "--data", stored / released["capture"]
    resumed = train(method, tmp_path, *flags)
    assert load(resumed)["step"] == load(run_folder(stored / method / "finished"))["step"]
    # Sums are ordered by the processor and the number of threads, so training is not the same to the digit.
    assert evaluate(resumed)["psnr"] > released["resumed"]["psnr"] - 0.15


def test_a_run_cannot_change_to_deferred_shading(stored, tmp_path):
    flags = "--load-dir", run_folder(stored / "tensorf-vm" / "unfinished"), "--data", stored / "portrait"
    with pytest.raises(UserError, match="deferred-shading is False, not True"):
        train("tensorf-vm", tmp_path, *flags, "--pipeline.model.deferred-shading", True)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_that_is_saved_again_scores_the_same_and_opens_alone(stored, method, released, tmp_path, monkeypatch):
    old = run_folder(stored / method / "finished")
    capture = shutil.copytree(stored / released["capture"], tmp_path / "capture")
    before = open_scene(old, capture)
    new = train(method, tmp_path / "outputs", "--load-dir", old, "--data", capture)
    monkeypatch.delenv("FASTFIELDS_DATA")
    assert_scores_as(new, released["finished"])
    shutil.rmtree(capture)
    after = open_scene(new)
    assert (after.names, after.held_out_names) == (before.names, before.held_out_names)
    torch.testing.assert_close(after.to_input_frame, before.to_input_frame)
    pictures = (scene.model.get_outputs_for_camera(scene.cameras[:1])["rgb"] for scene in (before, after))
    torch.testing.assert_close(*pictures, rtol=0, atol=1e-3)


def test_a_run_keeps_its_frame_and_settings_when_the_defaults_change(stored, monkeypatch):
    monkeypatch.setattr("core_ns.capture.outputs.choose_frame", lambda *_: pytest.fail("placed again"))
    monkeypatch.setattr("tensorf_ns.config._VIEWS_FOR_OCTAVE", (1, 2, 3))
    scene = open_scene(run_folder(stored / "tensorf-vm" / "finished"), stored / "portrait")
    assert (scene.model.config.view_octaves, scene.model.config.momentum) == (1, 0.7)


@pytest.mark.parametrize(("data", "message"), [("absent", "does not exist"), ("facing", "another capture")])
def test_a_run_needs_its_own_capture_once(stored, data, message):
    with pytest.raises(UserError, match=f"{message}.*--data"):
        open_scene(run_folder(stored / "tensorf-vm" / "finished"), stored / data)


@pytest.mark.parametrize("method", METHODS)
def test_the_viewer_draws_each_output_in_strips_as_it_does_whole(stored, method, released):
    config = run_folder(stored / method / "finished") / "config.yml"
    pipeline = open_run(config, stored / released["capture"])
    viewer = FastViewer(FastTrainerConfig().viewer, config, pipeline, Report(1, 1), "finished", threading.Lock())
    opening, panel = pipeline.opening_view(), viewer.control_panel
    pose = torch.tensor(look_at(opening.position, opening.look_at)[:3])
    view = CameraState(opening.field_of_view(1), 1, pose, CameraType.PERSPECTIVE)

    def draw(strip_pixels=256):
        return viewer.canvas.draw(view, 256, strip_pixels, lambda: True).colours.astype(float)

    with closing(viewer):
        whole = draw()
        assert whole.std() > 3 and abs(draw(64) - whole).mean() < 3
        assert viewer.cameras.thumbnail(0).std() > 10
        panel.crop_viewport = True
        assert abs(draw() - whole).mean() > 3
        for name in panel._output_render.options:
            panel._output_render.value = name
            assert draw(128).shape == (16, 16, 3)
