"""ns-tensorf splats, ns-export gaussian-splat and the API's splats, on the demo scene."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch

import fastfields
from benchmarks.splat_files import read_ply, read_spz
from core_ns.export.splats.drawing import draw_splats
from core_ns.export.splats.files import Y_DOWN, Y_UP
from core_ns.runs.opening import open_scene
from core_ns.viewing.metrics import psnr
from tensorf_ns.export.splats import make
from tensorf_ns.export.splats.targets import photo_targets
from tests.commands.in_process import assert_refused, succeed

BRIEF = "--max-splats", 3000, "--steps", 150


@pytest.fixture(scope="module")
def scene(trained):
    return open_scene(trained, device="cpu")


@pytest.fixture
def brief_by_default(monkeypatch):
    monkeypatch.setattr(make, "OBJECT_STEPS", 100)
    monkeypatch.setattr(make, "SCENE_STEPS", 100)


def held_out_gain(scene, splats):
    """The splats' PSNR over the field's."""
    gains, photos = [], scene.views("test")
    for view in range(len(photos)):
        camera, photo = scene.held_out_cameras[view : view + 1], photos.get_image_float32(view)
        field = scene.model.get_outputs_for_camera(camera)["rgb"]
        gains.append(psnr(draw_splats(splats, camera)[0], photo) - psnr(field, photo))
    return float(torch.stack(gains).mean())


def without_photos(scene):
    class Gone:
        def find_photos(self):
            raise fastfields.UserError("gone")

    return dataclasses.replace(scene, views=lambda split: Gone())


def test_both_formats_stand_upright_and_draw_the_held_out_photos(trained, scene, tmp_path):
    gains = []
    for name, read, upright in (("a.ply", read_ply, Y_DOWN), ("a.spz", read_spz, Y_UP)):
        succeed("ns-tensorf splats", "--load-config", trained, "--output", tmp_path / name, *BRIEF)
        splats = read((tmp_path / name).read_bytes()).moved(upright.T)
        assert 2500 < len(splats) <= 3000 and splats.degree == 3
        gains.append(held_out_gain(scene, splats))
    assert gains[0] > -3 and abs(gains[1] - gains[0]) < 0.2


def test_the_field_stands_in_for_lost_photos(scene):
    gain = held_out_gain(scene, make.make_splats(without_photos(scene), 3000, 150, degree=1))
    assert gain > -3


def test_a_run_whose_capture_is_gone_exports(brief_camp_run, tmp_path):
    """It has refined cameras, and faces forward."""
    capture, run = brief_camp_run
    flags = "--load-config", run, "--output", tmp_path / "a.spz", "--steps", 20, "--degree", 0
    hidden = shutil.move(capture, tmp_path / "hidden")
    try:
        succeed("ns-tensorf splats", *flags)
        succeed("ns-tensorf splats", *flags, "--data", hidden)
    finally:
        shutil.move(hidden, capture)
    splats = read_spz((tmp_path / "a.spz").read_bytes()).moved(Y_UP.T)
    assert splats.degree == 0
    assert draw_splats(splats, open_scene(run).cameras[:1])[1].mean() > 0.7


def test_ns_export_keeps_to_its_box_in_the_models_frame(trained, tmp_path, brief_by_default):
    box = "--obb-center", 0.5, 0, 0, "--obb-rotation", 0, 0, 0, "--obb-scale", 1, 2, 2
    succeed("ns-export gaussian-splat", "--load-config", trained / "config.yml", "--output-dir", tmp_path, *box)
    splats = read_ply((tmp_path / "splat.ply").read_bytes())
    assert len(splats) > 500 and splats.degree == 3
    assert splats.means[:, 0].quantile(0.01) > -0.1 and splats.means[:, 0].max() > 0.3


def test_the_api_gives_splats_in_the_captures_frame_and_prints_nothing(trained, tmp_path, capfd):
    scene = fastfields.load(trained)
    splats, camera = scene.splats(max_splats=2000, steps=60), scene.cameras[0]
    assert np.abs(splats.render(camera) - scene.render(camera).rgb).mean() < 0.04
    assert np.median(scene.density(splats.means)) > 1 / scene.radius
    splats.save(tmp_path / "a.ply")
    assert len(read_ply((tmp_path / "a.ply").read_bytes())) == len(splats)
    splats.save_page(tmp_path / "web")
    assert (tmp_path / "web" / "index.html").stat().st_size > 20 * len(splats)
    assert capfd.readouterr() == ("", "")


def test_only_training_photos_are_fitted_each_at_its_exposure(trained):
    scene = open_scene(trained, device="cpu")
    scene.model.log_gains.data.zero_()[0] = 0.5
    targets = photo_targets(scene)
    assert torch.equal(torch.stack([target.camera.pose for target in targets]), scene.cameras.camera_to_worlds)
    assert targets[0].gains[0] / targets[1].gains[0] == pytest.approx(np.exp(0.5))


@pytest.mark.parametrize(
    ("cause", "name", "flags"),
    [
        ("must end in .ply or .spz", "a.splat", ()),
        ("would be lost", "mine.ply", ()),
        ("must lie between", "a.ply", ("--max-splats", 0)),
        ("at least 1 step", "a.ply", ("--steps", 0)),
        ("no surface in the box", "a.ply", ("--obb-center", 0, 0, 50, "--obb-scale", 1, 1, 1, "--steps", 10)),
        ("nowhere", "a.ply", ("--data", "nowhere")),
    ],
)
def test_refusals(trained, tmp_path, cause, name, flags):
    (tmp_path / "mine.ply").write_text("mine")
    assert_refused(cause, tmp_path, "ns-tensorf splats", "--load-config", trained, "--output", tmp_path / name, *flags)


def test_planes_give_no_splats(planes_run, tmp_path):
    flags = "--load-config", planes_run / "config.yml"
    assert_refused("Only a run of tensorf-vm", tmp_path, "ns-tensorf splats", *flags, "--output", tmp_path / "a.ply")
    assert_refused("only runs of TensoRF", tmp_path, "ns-export gaussian-splat", *flags, "--output-dir", tmp_path)
