import re
import shlex
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import fastfields
from benchmarks.probes.subject import silhouette_overlap
from benchmarks.splat_files import read_ply
from core_ns.demo.generate import write_demo_capture
from core_ns.demo.scene import FLOOR
from core_ns.errors import UserError
from core_ns.export.splats.files import Y_DOWN
from core_ns.export.video.framing import choose_cameras
from core_ns.runs.opening import open_run, open_scene
from core_ns.space.crop import Crop
from tensorf_ns.export.cropping import cropped, follow_subject
from tensorf_ns.export.video import stage_of
from tests.commands.browser import generated_command, opened_viewer, press, scene_pixels, wait_until
from tests.commands.in_process import assert_refused, succeed
from tests.commands.plan import SMALL_MODEL
from tests.runs import train

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
SMALLER = {
    "video": ("--size", 48, 48, "--seconds", 1, "--fps", 2),
    "mesh": ("--resolution", 48, "--texture-size", 256),
    "export": ("--max-splats", 1000, "--steps", 5),
}


def tutorial_commands(program):
    lines = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)).splitlines()
    return [words[1:] for words in map(shlex.split, lines) if words[0] == program]


@pytest.fixture(scope="module")
def park_run(tmp_path_factory):
    """The orrery on its paving, among trees, trained as in the tutorial. Posed pictures stand in for the clip."""
    folder = tmp_path_factory.mktemp("park")
    capture = write_demo_capture(folder / "capture", "unbounded", size=(80, 60))
    ((method, *words),) = tutorial_commands("ns-train")
    smaller = "--max-num-iterations", 300, *SMALL_MODEL, "--pipeline.model.resolution", 128
    return train(method, folder / "outputs", *(capture if word == "clip.mp4" else word for word in words), *smaller)


def test_the_tutorial_gives_its_four_results(park_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, *words in tutorial_commands("ns-tensorf"):
        succeed(f"ns-tensorf {name}", *(park_run if word == "$RUN" else word for word in words), *SMALLER[name])

    def share_of_background(video):
        with av.open(video) as file:
            return (np.abs(next(file.decode(video=0)).to_ndarray(format="rgb24") - 244.0).max(-1) < 8).mean()

    assert share_of_background("turntable.mp4") < 0.1 and 0.3 < share_of_background("alone.mp4") < 0.8
    assert 0.2 < (np.asarray(Image.open("stills/frame_00001.png"))[..., 3] > 127).mean() < 0.6
    low, high = trimesh.load_mesh("product.glb").bounds
    assert (low[1], high[1]) == pytest.approx((0, 0.25), abs=1e-3) and high[0] - low[0] < 0.45
    assert Path("page/index.html").stat().st_size > 10_000


def test_the_subject_is_the_orrery_and_the_whole_scene_stays(park_run):
    whole = open_scene(park_run)
    subject = cropped(whole, Crop(subject=True))
    assert silhouette_overlap(subject) > 0.85
    assert silhouette_overlap(whole) < 0.3 and whole.model.field.part is None
    ground = subject.model.field.part.ground.double() @ whole.to_input_frame.inverse()
    assert ground[2] / ground[:3].norm() > 0.999 and FLOOR < -ground[3] / ground[2] < FLOOR + 0.12
    assert cropped(subject, Crop(subject=True)) is subject


def test_a_packed_subject_and_its_splats_hold_nothing_else(park_run, tmp_path):
    packed, splats = tmp_path / "orrery.ffscene", tmp_path / "orrery.ply"
    succeed("ns-tensorf pack", "--load-config", park_run, "--output", packed, "--subject", "--megabytes", 0.3)
    assert silhouette_overlap(opened := open_scene(packed)) > 0.85
    succeed("ns-tensorf splats", "--load-config", park_run, "--output", splats, "--subject", *SMALLER["export"])
    low, high = opened.model.field.part.bounds
    means = read_ply(splats.read_bytes()).moved(Y_DOWN.T).means
    assert len(means) > 500 and ((means - (low + high) / 2).abs() < 0.55 * (high - low)).all()


def test_the_api_crops_in_the_captures_frame(park_run):
    whole = fastfields.load(park_run)
    points = np.random.default_rng(0).uniform([-2, -2, FLOOR - 0.1], [2, 2, 1], (20_000, 3))
    low, high = np.array([0, -1.5, -0.3]), np.array([1.5, 0.2, 2])
    is_inside = ((low < points) & (points < high)).all(1)
    expected = whole.density(points) * is_inside
    assert expected.any()
    np.testing.assert_allclose(whole.cropped(box=[low, high]).density(points), expected, rtol=1e-5)
    with pytest.raises(UserError, match="two corners"):
        whole.cropped(box=[high, low])


def test_a_box_round_the_cameras_is_filmed_from_where_they_stood(park_run):
    whole = open_scene(park_run)
    cameras = choose_cameras(stage_of(cropped(whole, Crop(obb_scale=(100, 100, 100)))), 4, (32, 32))[0]
    filmed, photographed = (each.camera_to_worlds[:, :, 3].norm(dim=1).max() for each in (cameras, whole.cameras))
    assert filmed < 1.5 * photographed


def test_the_viewers_subject_follows_a_grid_that_grows(park_run):
    scene = open_scene(park_run)
    current = follow_subject(scene)
    before = current()
    assert current() is before
    with torch.no_grad():
        scene.model.field.resize(100, ((0.0,) * 3, (1.0,) * 3))
    opacity = current().get_outputs_for_camera(scene.held_out_cameras[:1])["accumulation"]
    assert current() is not before and 0.05 < opacity.mean() < 0.3


def test_the_viewer_shows_the_subject_alone_and_exports_it(park_run):
    with opened_viewer(open_run(park_run), park_run) as (_, page):
        page.get_by_label("Subject Only").click()
        wait_until(lambda: (scene_pixels(page).min(-1) > 0.97).mean() > 0.5)
        press(page, "Export", "tab")
        assert "--subject" in generated_command(page)


def test_photos_that_face_one_way_have_no_subject(brief_camp_run, planes_run, tmp_path):
    flags = "--load-config", brief_camp_run[1], "--output", tmp_path / "a.mp4", "--subject"
    assert_refused("no single subject", tmp_path, "ns-tensorf video", *flags)
    with pytest.raises(UserError, match="Only a run of tensorf"):
        fastfields.load(planes_run).cropped(subject=True)
