"""No command loses a user's file or changes a capture, and each replaces its own earlier export."""

import json
import shutil

import pytest

from core_ns.capture.posing.sources import is_bare, list_sources
from core_ns.capture.readers.recognise import read_capture
from tests.commands.in_process import assert_refused, contents, succeed
from tests.commands.plan import SMALL_MODEL
from tests.runs import train

AS_IMAGES = "--output-format", "images", "--image-format", "png"
CAPTURES = {
    "colmap": ["sparse/0/cameras.bin", "images/a.jpg"],
    "blender": ["transforms_train.json", "train/r_0.png"],
    "llff": ["poses_bounds.npy", "images/a.jpg"],
    "photos": [f"IMG_{number}.JPG" for number in range(5)],
}


def filled(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    return folder


def config_of(run):
    return "--load-config", run / "config.yml"


@pytest.mark.parametrize("kind", CAPTURES)
def test_cameras_are_not_written_into_another_capture(brief_camp_run, kind, tmp_path):
    flags = *config_of(brief_camp_run[1]), "--output-dir", filled(tmp_path, CAPTURES[kind])
    for command in ("ns-camp cameras", "ns-export cameras"):
        assert_refused("holds a capture", tmp_path, command, *flags)


def test_a_mesh_replaces_neither_a_captures_points_nor_an_edited_mesh(trained, brief_camp_run, tmp_path):
    own, run = brief_camp_run
    other = shutil.copytree(own, tmp_path / "other")
    for capture in (own, other):
        flags = "--load-config", run, "--output", capture / "sparse_pc.ply"
        assert_refused("holds a capture", capture, "ns-tensorf mesh", *flags)
    flags = "--load-config", trained, "--resolution", 16, "--output", other / "mesh.obj"
    for _ in range(2):
        succeed("ns-tensorf mesh", *flags)
    with (other / "mesh.obj").open("a") as file:
        file.write("# mine")
    assert_refused("mesh.obj was changed", other, "ns-tensorf mesh", *flags)


def test_a_page_that_only_mentions_the_format_is_kept(planes_run, tmp_path):
    (tmp_path / "index.html").write_text('<meta name="generator" content="fastfields-mpi">')
    assert_refused("would be lost", tmp_path, "ns-mpi export", "--load-config", planes_run, "--output-dir", tmp_path)


def test_exported_cameras_are_replaced_unless_the_run_was_trained_on_them(brief_camp_run, tmp_path):
    for _ in range(2):
        succeed("ns-camp cameras", "--load-config", brief_camp_run[1], "--output-dir", tmp_path / "refined")
    flags = "--data", tmp_path / "refined", "--max-num-iterations", 2, *SMALL_MODEL
    flags = "--load-config", train("tensorf-camp", tmp_path / "outputs", *flags), "--output-dir", tmp_path / "refined"
    assert_refused("holds a capture", tmp_path, "ns-camp cameras", *flags)


def test_nerfstudios_commands_change_no_capture(brief_camp_run, camera_path, tmp_path):
    own, run = brief_camp_run
    other = filled(shutil.copytree(own, tmp_path / "other"), ["point_cloud.ply", "walk.mp4", "test/rgb/a.png"])
    content = json.loads((other / "transforms.json").read_text())
    content["frames"][0]["file_path"] = "test/rgb/a.png"
    (other / "transforms.json").write_text(json.dumps(content))
    photos = filled(tmp_path / "photos", CAPTURES["photos"])
    for cause, watched, command, *flags in (
        ("holds a capture", own, "ns-eval", "--output-path", own / "transforms.json"),
        ("holds a capture", own, "ns-eval", "--render-output-path", own / "images"),
        ("holds a capture", own, "ns-render camera-path", *camera_path, *AS_IMAGES, "--output-path", own / "images"),
        ("holds a capture", photos, "ns-render camera-path", *camera_path, *AS_IMAGES, "--output-path", photos),
        ("holds a capture", other, "ns-render dataset", "--output-path", other),
        ("would be lost", other, "ns-render spiral", "--output-path", other / "walk.mp4"),
        ("would be lost", other, "ns-export pointcloud", "--output-dir", other),
    ):
        assert_refused(cause, watched, command, *config_of(run), *flags)


def test_nerfstudios_commands_run_twice_in_a_capture_and_outside(brief_camp_run, camera_path, tmp_path):
    capture, config = shutil.copytree(brief_camp_run[0], tmp_path / "capture"), config_of(brief_camp_run[1])
    before = contents(capture)
    for folder in (capture, capture, tmp_path / "out", tmp_path / "out"):
        succeed("ns-export cameras", *config, "--output-dir", folder / "cameras")
        succeed("ns-render camera-path", *config, *camera_path, *AS_IMAGES, "--output-path", folder / "frames")
    assert contents(capture).items() > before.items()


def test_exports_within_a_folder_of_photos_are_not_taken_for_photos(bare_photos, planes_run, camera_path, tmp_path):
    sources = list_sources(bare_photos)
    run = train("tensorf-camp", tmp_path / "outputs", "--data", bare_photos, "--max-num-iterations", 2, *SMALL_MODEL)
    render = "ns-render camera-path", *config_of(run), *camera_path, *AS_IMAGES, "--output-path"
    for _ in range(2):
        succeed("ns-mpi export", "--load-config", planes_run, "--output-dir", bare_photos)
        succeed("ns-eval", *config_of(run), "--output-path", bare_photos / "monday" / "scores.json")
        succeed("ns-export cameras", *config_of(run), "--output-dir", bare_photos / "cameras")
        succeed(*render, bare_photos / "frames")
    succeed("ns-camp cameras", "--load-config", run, "--output-dir", bare_photos / "refined")
    assert is_bare(bare_photos) and list_sources(bare_photos) == sources
    assert_refused("holds a capture", bare_photos, *render, bare_photos / "monday")
    assert_refused("holds a capture", bare_photos, "ns-camp cameras", *config_of(run), "--output-dir", bare_photos)
    shutil.rmtree(tmp_path / "cache")
    assert len(read_capture(bare_photos / "refined").views) == len(sources)
