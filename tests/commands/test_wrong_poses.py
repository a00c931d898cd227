"""What a user sees when poses are in another convention, far from the origin, or wrong beyond telling."""

import json
import shutil

import numpy as np
import pytest
import trimesh

from benchmarks.camera_noise import TwistNoise
from camp_ns.commands import cameras as export_cameras
from core_ns.runs.opening import open_scene
from tests.commands.plan import SMALL_MODEL
from tests.core_ns.capture.courtyard import orbit, write_courtyard
from tests.core_ns.captures import editing, refused
from tests.runs import train

FAR_AWAY = np.array([512_345.678, 5_412_345.678, 321.0])


def test_exported_cameras_and_points_are_in_the_surveyed_left_handed_world_of_the_input(tmp_path):
    capture, poses = write_courtyard(tmp_path / "capture", orbit(10, 100)), np.diag([-1, 1, 1, 1]) @ orbit(10, 100)
    poses[:, :3, 3] += FAR_AWAY
    with editing(capture) as content:
        for frame, pose in zip(content["frames"], poses, strict=True):
            frame["transform_matrix"] = np.linalg.inv(pose * [1, -1, -1, 1]).tolist()
    flags = "--max-num-iterations", 2, *SMALL_MODEL, "auto-data", "--train-on-all", True
    run = train("tensorf-camp", tmp_path / "outputs", "--data", capture, *flags)
    export_cameras(run / "config.yml", tmp_path / "export")
    frames = json.loads((tmp_path / "export/transforms.json").read_text())["frames"]
    assert np.abs([frame["transform_matrix"] for frame in frames] - poses).max() < 0.02
    points = trimesh.load(tmp_path / "export/seed_points.ply").vertices - FAR_AWAY
    assert len(np.unique(points[:, 1])) > 0.9 * len(points) > 0


def test_cameras_that_are_far_out_train_only_with_a_method_that_refines_them(tmp_path):
    capture = write_courtyard(tmp_path / "capture", orbit(14, 100))
    with editing(capture) as content:
        TwistNoise(0.15, in_camera_frame=True).perturb(content["frames"], np.random.default_rng(0))
    flags = "--data", capture, "--max-num-iterations", 1, *SMALL_MODEL
    with refused("do not fit the photos", "tensorf-camp", "ns-camp poses"):
        train("tensorf-vm", tmp_path / "refused", *flags)
    assert len(open_scene(train("tensorf-camp", tmp_path / "outputs", *flags) / "config.yml").cameras) == 12


@pytest.mark.parametrize("is_shuffled", [True, False])
def test_a_run_that_ends_as_fog_says_so(capture, tmp_path, capsys, is_shuffled):
    folder = shutil.copytree(capture, tmp_path / "capture")
    with editing(folder / "transforms_train.json") as content:
        paths = [frame["file_path"] for frame in content["frames"]]
        for frame, path in zip(content["frames"], np.random.default_rng(0).permutation(paths), strict=True):
            frame["file_path"] = path if is_shuffled else frame["file_path"]
    train("tensorf-vm", tmp_path / "outputs", "--data", folder, "--max-num-iterations", 100, *SMALL_MODEL)
    assert ("The result is fog" in capsys.readouterr().out) == is_shuffled
