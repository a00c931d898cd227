"""From a video or from bare photos, through the real commands."""

import json
import shutil
import signal

import numpy as np
import psutil
import pytest
import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

import fastfields
from camp_ns.commands import poses
from core_ns.capture.posing import process
from core_ns.capture.posing.cache import posed_capture
from core_ns.dataparser import CaptureDataParserConfig
from tests.commands.plan import SMALL_MODEL
from tests.commands.processes import started
from tests.core_ns.capture.posing.shots import SECRET, errors_of, write_orbit, write_orbit_clip
from tests.core_ns.captures import refused
from tests.runs import evaluate, parse_config, train

ANGLES = range(0, 80, 5)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder / "fastfields" / "poses"


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    clip = tmp_path_factory.mktemp("videos") / "my [red] clip.MOV"
    return clip, write_orbit_clip(clip, ANGLES, metadata={"location": "+51.5019-000.1419/", "title": SECRET})


@pytest.fixture(scope="module")
def exported(filmed, tmp_path_factory):
    """What the real command wrote, and what it printed."""
    folder = tmp_path_factory.mktemp("exported")
    with started(folder, "ns-camp", "poses", "--data", filmed[0], "--output-dir", "capture") as command:
        assert command.exit_status() == 0, command.output
    return folder / "capture", command.output


def content_of(folder):
    return json.loads((folder / "transforms.json").read_text())


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_video_gives_its_true_poses(filmed, exported, cache):
    (clip, truth), (folder, output) = filmed, exported
    content = content_of(folder)
    assert len(content["frames"]) >= 14 and errors_of(content, truth)["rotation_degrees"] < 0.3
    for stage in "Choosing frames", "Writing frames", "Finding features", "Matching", "Placing the cameras":
        assert stage in output
    assert f"Poses of {clip}: {len(content['frames'])} of {len(content['frames'])} views placed\n" in output
    assert list(clip.parent.iterdir()) == [clip]
    for written in (files_of(folder) | files_of(cache)).values():
        assert not any(word.encode() in written for word in (SECRET, "51.5019", str(clip.parent)))


def test_nerfstudio_reads_the_capture_and_its_points_lie_before_the_cameras(exported):
    config = NerfstudioDataParserConfig(data=exported[0], load_3D_points=True, eval_mode="all")
    outputs = config.setup().get_dataparser_outputs()
    points, poses = outputs.metadata["points3D_xyz"], outputs.cameras.camera_to_worlds
    assert len(poses) == len(content_of(exported[0])["frames"]) and len(points) > 300
    depths = -torch.einsum("cpi,ci->cp", points - poses[:, None, :, 3], poses[..., 2])
    assert (depths > 0).float().mean() > 0.95 and outputs.metadata["points3D_rgb"].float().std() > 20


def test_poses_are_cached_by_content(filmed, exported, tmp_path, capsys):
    renamed = shutil.copy(filmed[0], tmp_path / "other.mp4")
    poses(renamed, tmp_path / "capture")
    poses(renamed, tmp_path / "capture")
    assert "Finding" not in capsys.readouterr().out
    assert content_of(tmp_path / "capture") == content_of(exported[0])


@pytest.mark.parametrize("method", ["tensorf-vm", "tensorf-cp", "tensorf-camp", "nerfacto-camp", "mpi-fast"])
def test_every_method_reads_a_video(filmed, exported, tmp_path, method):
    parser = parse_config(method, tmp_path).pipeline.datamanager.dataparser
    parser.data = filmed[0]
    expected = CaptureDataParserConfig(data=exported[0]).setup().get_dataparser_outputs()
    assert torch.equal(
        parser.setup().get_dataparser_outputs().cameras.camera_to_worlds, expected.cameras.camera_to_worlds
    )


def test_a_run_finds_its_frames_again_in_the_video(filmed, exported, cache, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(own_cache := tmp_path / "cache"))
    shutil.copytree(cache, own_cache / "fastfields" / "poses")
    flags = "--max-num-iterations", 60, "--pipeline.datamanager.downscale-factor", 4, *SMALL_MODEL
    run = train("tensorf-vm", tmp_path / "outputs", "--data", filmed[0], *flags)
    assert run.parents[1].name == "my [red] clip"
    psnr = evaluate(run)["psnr"]

    shutil.rmtree(own_cache)
    monkeypatch.setattr(process, "find_spec", lambda name: None)
    assert evaluate(run)["psnr"] == psnr
    write_orbit_clip(other := tmp_path / "other.mp4", np.add(ANGLES, 180))
    with refused("another capture"):
        fastfields.load(run, data=other)


def test_wrong_poses_are_replaced_and_the_input_is_left_alone(tmp_path, capsys):
    truth = write_orbit((data := tmp_path / "capture") / "images", range(0, 80, 8))
    shutil.copy(data / "images/03.jpg", data / "images/03_copy.jpg")
    (data / "transforms.json").write_text('{"frames": [{"file_')
    before = files_of(data)
    with refused("transforms.json"):
        CaptureDataParserConfig(data=data).setup().get_dataparser_outputs()
    with refused("Choose another place"):
        poses(data, data)

    poses(data, tmp_path / "posed")
    content = content_of(tmp_path / "posed")
    assert [frame["file_path"] for frame in content["frames"]] == [f"images/{name}" for name in truth]
    assert errors_of(content, truth)["rotation_degrees"] < 0.3 and files_of(data) == before

    capsys.readouterr()
    settings = {"pipeline.datamanager.downscale-factor": 4}
    scene = fastfields.train(data / "images", steps=1, settings=settings, output_dir=tmp_path / "outputs")
    assert [camera.name for camera in scene.held_out_cameras] == ["images/00.jpg", "images/08.jpg"]
    assert capsys.readouterr() == ("", "")


def test_ctrl_c_leaves_nothing_half_made(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_orbit(tmp_path / "photos", range(0, 360, 6))
    with started(tmp_path, "ns-camp", "poses", "--data", "photos", "--output-dir", "capture") as command:
        command.wait_for_text("Finding features")
        workers = psutil.Process(command.process.pid).children()
        command.process.send_signal(signal.SIGINT)
        assert command.exit_status() == 130
    assert workers and not any(worker.is_running() for worker in workers)
    assert not (tmp_path / "capture").exists() and not any(files_of(tmp_path / "cache").values())


def test_a_failure_in_the_worker_is_one_line_and_caches_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_orbit_clip(tmp_path / "short.mp4", range(10))
    with refused("short.mp4 lasts", "too short"):
        poses(tmp_path / "short.mp4", tmp_path / "capture")
    assert not (tmp_path / "capture").exists() and not any(files_of(tmp_path / "cache").values())


def test_without_pycolmap_one_line_says_so(tmp_path, monkeypatch):
    write_orbit(tmp_path, range(4))
    monkeypatch.setattr(process, "find_spec", lambda name: None)
    with refused("needs pycolmap", "not installed"):
        posed_capture(tmp_path)
