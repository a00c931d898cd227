import json
import os
import shutil
from unittest import mock

import psutil
import pytest

from benchmarks.browser import browser_page
from core_ns.capture.posing.cache import posed_capture
from core_ns.errors import UserError
from mpi_ns.catalogue import entry
from mpi_ns.catalogue.build import build_catalogue
from tests.commands.browser import needs_chromium
from tests.commands.in_process import succeed
from tests.commands.processes import started
from tests.core_ns.capture.posing.shots import write_orbit_clip

FLAGS = "--max-num-iterations 10"


@pytest.fixture(scope="module")
def built(facing_capture, tmp_path_factory):
    """Two captures of one name and a broken one, by the real command."""
    folder = tmp_path_factory.mktemp("catalogue")
    captures = [shutil.copytree(facing_capture, folder / parent / facing_capture.name) for parent in "ab"]
    (folder / "empty").mkdir()
    arguments = ("build", folder / "empty", *captures, "--output-dir", "web", "--workers", 2, f"--train-flags={FLAGS}")
    with started(folder, "ns-mpi", *arguments) as command:
        assert command.exit_status() == 1
    return folder / "web", captures, command.output


def test_a_bad_scene_is_named_and_loses_no_other(built):
    folder, _, output = built
    assert "2 built, 0 up to date, 1 failed" in output and "empty: " in output
    assert len(list(folder.glob("*/mpi.json"))) == 2 and [path.name for path in folder.glob(".*")] == [".fastfields"]
    assert sum("17 training views, none held out" in log.read_text("utf-8") for log in folder.glob("logs/*")) == 2


@needs_chromium
def test_the_index_shows_thumbnails_and_names_as_text(built):
    folder, captures, _ = built
    with browser_page(folder.as_uri()) as page:
        page.goto((folder / "index.html").as_uri())
        assert page.locator("a").all_inner_texts() == [capture.name for capture in captures]
        page.wait_for_function("[...document.images].every((image) => image.naturalWidth > 0)")
        page.locator("a").last.click()
        page.wait_for_selector("[data-state=ready]")


def test_only_what_changed_is_built_again(built, monkeypatch):
    folder, captures, _ = built

    def rebuilt(flags=FLAGS):
        asked = []
        monkeypatch.setattr(entry.Entry, "build", lambda scene, _: asked.append(scene.capture))
        assert build_catalogue(captures, folder, 1, None, flags) == 0
        return asked

    (captures[0] / ".DS_Store").touch()
    (captures[0] / "loop").symlink_to(captures[0])
    (folder / "mine").mkdir()
    (folder / "mine" / "build.json").write_text("[]")
    assert rebuilt() == []
    assert rebuilt("--max-num-iterations 11") == captures
    os.utime(captures[1] / "images" / "frame_00003.png")
    assert rebuilt() == captures[1:]
    (captures[0] / "images" / "new.png").touch()
    assert rebuilt() == captures


def test_a_scene_that_is_built_again_keeps_what_the_user_put_in_its_folder(built, capsys):
    folder, captures, _ = built
    scene = folder / entry.Entry(captures[0], folder, ()).slug
    mine = [scene / name for name in ("notes.txt", "planes/mine.png", "press/photo.jpg")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    before = (scene / "mpi.json").read_text()
    succeed("ns-mpi build", captures[0], "--output-dir", folder, f"--train-flags={FLAGS} --pipeline.model.basis none")
    assert all(path.read_text() == "mine" for path in mine)
    assert (scene / "mpi.json").read_text() != before and not list(scene.glob("planes/gloss_*"))
    (scene / "thumbnail.jpg").write_text("mine")
    assert build_catalogue(captures[:1], folder, 1, None, FLAGS) == 1
    assert "thumbnail.jpg was changed" in capsys.readouterr().out and (scene / "thumbnail.jpg").read_text() == "mine"


def test_a_video_and_bare_photos_are_scenes(bare_photos, tmp_path, capsys):
    write_orbit_clip(video := tmp_path / "My clip.MOV", range(2))
    posed_capture(video)
    command = "ns-mpi build", video, bare_photos, "--output-dir", bare_photos / "web", f"--train-flags={FLAGS}"
    succeed(*command)
    names = {json.loads(path.read_text())["name"] for path in bare_photos.glob("web/*/mpi.json")}
    assert names == {"My clip", "holiday"}
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "another.mp4").touch()
    succeed(*command)
    assert "0 built, 2 up to date" in capsys.readouterr().out
    video.write_text("other frames")
    assert not entry.Entry(video.resolve(), bare_photos.resolve() / "web", tuple(FLAGS.split())).is_finished()


def test_builds_are_capped_by_memory(monkeypatch):
    monkeypatch.setattr(entry, "available_memory", lambda device: 11e9)
    assert (entry.builds_at_once(16), entry.builds_at_once(1)) == (2, 1)


def test_a_page_of_the_users_is_not_replaced(facing_capture, tmp_path):
    (tmp_path / "index.html").write_text("my site, made with fastfields-catalogue")
    with pytest.raises(UserError, match="would be lost"):
        build_catalogue([facing_capture], tmp_path, None, None, "")


def test_a_cluster_builds_a_scene_whose_worker_is_killed(facing_capture, tmp_path):
    distributed = pytest.importorskip("distributed")
    import dask

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ),  # Dask sets OMP_NUM_THREADS there, and every later command would inherit it
        dask.config.set({"distributed.scheduler.locks.lease-timeout": "3s"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
    ):
        flags = ("--output-dir", "web", "--scheduler", cluster.scheduler_address, f"--train-flags={FLAGS}")
        with started(tmp_path, "ns-mpi", "build", facing_capture, *flags) as command:

            def building():
                workers = (psutil.Process(nanny.pid) for nanny in cluster.workers.values())
                children = [(worker, child) for worker in workers for child in worker.children()]
                return next(iter(children), None) if list(tmp_path.glob("web/logs/*")) else None

            worker, child = command.wait_until(building)
            worker.kill()
            assert command.exit_status() == 0, command.output
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    (description,) = tmp_path.glob("web/*/mpi.json")
    assert json.loads(description.read_text())["name"] == facing_capture.name
