import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.ndimage import map_coordinates

import fastfields
from core_ns.demo.generate import write_demo_capture
from core_ns.demo.scene import DemoScene
from tests.runs import at_step, evaluate, load, run_folder

SMALL = {"pipeline.model.start-resolution": 24, "pipeline.model.resolution": 64, "pipeline.samples_per_batch": 4096}
SMALL |= {"pipeline.model.eval-num-rays-per-chunk": 8192}
SHIFT, SCALE = np.array([5e5, -4e6, 300]), 7.0
"""From the demo scene's frame to the capture's, which is as far out as a surveyor's."""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):

    folder = write_demo_capture(tmp_path_factory.mktemp("data") / "far", num_views=24, size=(64, 64))
    for path in folder.glob("transforms_*.json"):
        content = json.loads(path.read_text())
        for frame in content["frames"]:
            pose = np.array(frame["transform_matrix"])
            pose[:3, 3] = SCALE * pose[:3, 3] + SHIFT
            frame["transform_matrix"] = pose.tolist()
        path.write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def run(capture, tmp_path_factory):
    """Its capture is deleted, and it is moved."""
    folder = tmp_path_factory.mktemp("api")
    copy = shutil.copytree(capture, folder / "capture")
    with torch.no_grad():
        saved = fastfields.train(copy, steps=300, settings=SMALL, output_dir=folder / "outputs").path
    shutil.rmtree(copy)
    return saved.rename(folder / "moved")


@pytest.fixture(scope="module")
def scene(run):
    return fastfields.load(run)


def world_rays(camera):
    rows, columns = np.mgrid[: camera.height, : camera.width] + 0.5
    local = np.stack([(columns - camera.cx) / camera.fx, (camera.cy - rows) / camera.fy, -np.ones_like(rows)], -1)
    return local @ camera.camera_to_world[:3, :3].T / np.linalg.norm(local, axis=-1, keepdims=True)


def test_the_worked_example_runs_and_leaves_only_what_it_says(tmp_path):
    code = re.search("```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)[1]
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.partition(":")[0] for line in done.stdout.splitlines()] == ["Highest density", "Density planes"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scene.ply", "views.png"]
    assert np.asarray(Image.open(tmp_path / "views.png")).std() > 30
    assert 10_000 < len(trimesh.load(tmp_path / "scene.ply").faces) <= 20_000


def test_pictures_score_as_in_ns_eval(scene, run, capture, monkeypatch):
    scores = []
    for camera in scene.held_out_cameras:
        photo = np.asarray(Image.open(capture / camera.name)) / 255
        truth = 1 + (photo[..., :3] - 1) * photo[..., 3:]
        scores.append(-10 * np.log10(np.square(scene.render(camera).rgb - truth).mean()))
    monkeypatch.setenv("FASTFIELDS_DATA", str(capture))
    assert np.mean(scores) == pytest.approx(evaluate(run)["psnr"], abs=0.01)
    assert np.mean(scores) > 22


def test_cameras_depth_and_mesh_are_in_the_captures_frame(scene):
    assert len(scene.cameras) == 24
    assert np.linalg.norm(scene.center - SHIFT) < scene.radius / 2 < 2 * SCALE
    np.testing.assert_allclose(scene.up, [0, 0, 1], atol=1e-6)
    camera = fastfields.Camera.looking_at(SHIFT + SCALE * np.array([3, 1, 2]), scene.center, scene.up, 48, 32)
    truth = SCALE * DemoScene().ray_distance((camera.position - SHIFT) / SCALE, world_rays(camera))
    depth = scene.render(camera).depth
    assert (np.isnan(depth) == np.isinf(truth)).mean() > 0.95
    assert np.nanmedian(np.abs(depth - truth)) < 0.06 * SCALE
    distances = DemoScene().signed_distance((scene.mesh().vertices - SHIFT) / SCALE)
    assert np.median(np.abs(distances)) < 0.03


def test_density_gives_the_opacity_that_is_drawn(scene):
    camera = scene.cameras[3].resized(24)
    distances, step = np.linspace(SCALE, 8 * SCALE, 1000, retstep=True)
    density = scene.density(camera.position + distances[:, None, None, None] * world_rays(camera))
    assert density.shape == (1000, 24, 24)
    assert np.abs(1 - np.exp(-step * density.sum(0)) - scene.render(camera).opacity).mean() < 0.005


def test_the_factors_give_the_density(scene):

    factors = scene.factors
    (x, y, z), (yz, xz, xy) = factors.density.vectors, factors.density.matrices
    sums = np.einsum("ir,jkr->ijk", x, yz) + np.einsum("jr,ikr->ijk", y, xz) + np.einsum("kr,ijr->ijk", z, xy)
    points = scene.center + scene.radius * np.random.default_rng(0).uniform(-1, 1, (20_000, 3))
    density = scene.density(points)
    places = factors.to_unit_cube(points[density > 0]) * (np.array(sums.shape) - 1)
    ratios = density[density > 0] / np.logaddexp(0, map_coordinates(sums, places.T, order=1) - 9)
    assert len(ratios) > 100
    np.testing.assert_allclose(ratios, ratios[0], rtol=2e-3)
    assert factors.appearance_matrix.shape[1] == 3 * factors.appearance.vectors[0].shape[1]


def test_a_run_is_named_by_its_folder_config_or_checkpoint(run, scene):
    for path in (run / "config.yml", *run.rglob("*.ckpt")):
        np.testing.assert_array_equal(
            fastfields.load(str(path)).render(scene.cameras[0]).rgb, scene.render(scene.cameras[0]).rgb
        )


@pytest.mark.parametrize("method", ["tensorf-cp", "tensorf-camp", "mpi-fast"])
def test_training_prints_and_writes_nothing_and_repeats(method, tmp_path, monkeypatch, capfd):
    capture = write_demo_capture(tmp_path / "capture", "forward", num_views=9, size=(32, 24))
    before, state = set(tmp_path.rglob("*")), torch.get_rng_state()
    monkeypatch.chdir(tmp_path)
    settings = {} if method == "mpi-fast" else SMALL
    first, second = (fastfields.train("capture", method, steps=5, settings=settings) for _ in range(2))
    assert set(tmp_path.rglob("*")) == before
    shutil.rmtree(capture)
    np.testing.assert_array_equal(first.render(first.cameras[0]).rgb, second.render(first.cameras[0]).rgb)
    assert torch.equal(torch.get_rng_state(), state)
    assert capfd.readouterr() == ("", "")


def test_ctrl_c_saves_and_raises_a_keyboard_interrupt(capture, tmp_path):
    with at_step(2, lambda _: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        fastfields.train(capture, settings=SMALL, output_dir=tmp_path)
    assert load(run_folder(tmp_path))["step"] == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: fastfields.load("absent"), "does not exist"),
        (lambda _: fastfields.load(__file__), "no fastfields checkpoint"),
        (lambda _: fastfields.train("absent"), "does not exist"),
        (lambda _: fastfields.train(method="nerfacto"), "no method"),
        (lambda _: fastfields.train(steps=0), "at least 1"),
        (lambda _: fastfields.train(device="tpu"), "no device"),
        (lambda _: fastfields.train(settings={"resolution": 9}), "Try 'pipeline.model.resolution'"),
        (lambda _: fastfields.train(settings={"pipeline.model.head": "x"}), "takes"),
        (lambda _: fastfields.train(settings={"pipeline.model.resolution": 1}), "must lie between"),
        (lambda scene: scene.density([1, 2]), "shape"),
        (lambda scene: scene.cameras[0].resized(10**6), "at most"),
        (lambda scene: fastfields.Camera.looking_at([0, 0, 1], [0, 0, 0], [0, 0, 1], 8, 8), "not along"),
        (lambda scene: fastfields.Camera(np.ones((4, 4)), 8, 8, 8, 8, 4, 4), "rotation"),
    ],
)
def test_mistakes_raise_an_ordinary_exception(scene, call, message):
    assert issubclass(fastfields.UserError, Exception)
    with pytest.raises(fastfields.UserError, match=message):
        call(scene)
