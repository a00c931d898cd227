"""Every export works from a run whose folder was moved and whose capture is gone."""

import json
import shutil

import av
import numpy as np
import pytest
import trimesh
from PIL import ExifTags, Image

from core_ns.demo.generate import write_demo_capture
from core_ns.demo.scene import DemoScene
from tests.commands.in_process import assert_refused, succeed
from tests.commands.plan import SMALL_MODEL
from tests.core_ns.captures import editing
from tests.runs import train

FEW_POINTS = "--num-points", 2000, "--num-rays-per-batch", 4096
SMALL_TEXTURE = "--num-pixels-per-side", 64, "--target-num-faces", 500


def moved_apart(method, capture, *flags):
    """The run's and the capture's new folders. Nothing is left where they were."""
    folder = capture.parent
    run = train(method, folder / "outputs", "--data", capture, *flags).rename(folder / "moved")
    shutil.rmtree(folder / "outputs")
    return run, capture.rename(folder / "elsewhere")


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    capture = write_demo_capture(tmp_path_factory.mktemp("moved") / "capture", num_views=16, size=(32, 32))
    return moved_apart("tensorf-camp", capture, "--max-num-iterations", 150, *SMALL_MODEL)


def frames_in(folder):
    return json.loads((folder / "transforms.json").read_text())["frames"]


def assert_lies_on_the_demo(path, scale=1.0):
    points = scale * trimesh.load(path, process=False).vertices
    assert len(points) > 100 and np.median(np.abs(DemoScene("orbit").signed_distance(points))) < 0.15


def test_a_mesh(moved, tmp_path):
    succeed("ns-tensorf mesh", "--load-config", moved[0], "--output", tmp_path / "a.ply", "--resolution", 24)
    assert_lies_on_the_demo(tmp_path / "a.ply")


@pytest.mark.parametrize(
    ("subcommand", "flags", "name"),
    [
        ("pointcloud", FEW_POINTS, "point_cloud.ply"),
        ("poisson", (*FEW_POINTS, *SMALL_TEXTURE), "mesh.obj"),
        ("tsdf", ("--resolution", 24, "--downscale-factor", 1, *SMALL_TEXTURE), "mesh.obj"),
    ],
)
def test_ns_export(moved, subcommand, flags, name, tmp_path):
    succeed(f"ns-export {subcommand}", "--load-config", moved[0] / "config.yml", "--output-dir", tmp_path, *flags)
    scale = json.loads((moved[0] / "dataparser_transforms.json").read_text())["scale"]
    assert_lies_on_the_demo(tmp_path / name, 1 / scale)


def test_ns_export_lists_the_cameras(moved, tmp_path):
    flags = "--load-config", moved[0] / "config.yml", "--output-dir", tmp_path
    succeed("ns-export cameras", *flags)
    assert len(json.loads((tmp_path / "transforms_train.json").read_text())) == 16


def test_a_video(moved, camera_path, tmp_path):
    flags = "--load-config", moved[0] / "config.yml", *camera_path, "--output-path", tmp_path / "a.mp4"
    succeed("ns-render camera-path", *flags)
    with av.open(str(tmp_path / "a.mp4")) as video:
        assert [frame.to_ndarray(format="rgb24").std() > 20 for frame in video.decode(video=0)] == [True, True]


def test_cameras_are_scored_only_with_the_photos(moved, tmp_path, capsys):
    run, capture = moved
    succeed("ns-camp cameras", "--load-config", run, "--output-dir", tmp_path)
    assert "name them with --data" in capsys.readouterr().out
    assert_lies_on_the_demo(tmp_path / "seed_points.ply")
    alone = frames_in(tmp_path)
    succeed("ns-camp cameras", "--load-config", run, "--output-dir", tmp_path, "--data", capture)
    for before, after in zip(alone[:16], frames_in(tmp_path)[:16], strict=True):
        assert before["transform_matrix"] == after["transform_matrix"] and "psnr" not in before
        assert after["psnr"] > 15 and str(after["file_path"]).startswith(str(capture))


def test_masked_photos_on_their_side_need_the_capture_and_are_written_as_posed(tmp_path):
    capture, exif = write_demo_capture(tmp_path / "capture", "forward", num_views=6, size=(32, 24)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for path in (capture / "images").iterdir():
        Image.open(path).save(path, exif=exif)
    mask = np.ones((24, 32), bool)
    mask[:6, :10] = False
    Image.fromarray(mask).save(capture / "mask.png")
    with editing(capture) as given:
        given["frames"][1]["mask_path"] = "mask.png"
    run, capture = moved_apart("tensorf-camp", capture, "--max-num-iterations", 2, *SMALL_MODEL)
    command = "ns-camp cameras", "--load-config", run, "--output-dir", tmp_path / "out"
    assert_refused("Name the capture's place with --data", tmp_path, *command)
    succeed(*command, "--data", capture)
    frames = frames_in(tmp_path / "out")
    (frame,) = (frame for frame in frames if frame["file_path"].endswith(given["frames"][1]["file_path"]))
    assert (frame["w"], frame["h"]) == (32, 24)
    np.testing.assert_allclose(frame["transform_matrix"], given["frames"][1]["transform_matrix"], atol=0.02)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "out" / frame["mask_path"])) > 0, mask)


def test_planes(tmp_path):
    capture = write_demo_capture(tmp_path / "garden", "forward", num_views=6, size=(32, 24))
    run, _ = moved_apart("mpi-fast", capture, "--max-num-iterations", 10, "--pipeline.model.planes", 8)
    succeed("ns-mpi export", "--load-config", run, "--output-dir", tmp_path / "web")
    description = json.loads((tmp_path / "web" / "mpi.json").read_text())
    assert (description["name"], len(description["planes"])) == ("garden", 8)
    flags = "--load-config", run / "config.yml", "--output-dir", tmp_path, "--normal-method", "open3d"
    succeed("ns-export pointcloud", *flags, *FEW_POINTS)
    assert len(trimesh.load(tmp_path / "point_cloud.ply").vertices) > 1000
