import io
import json
import os
import random
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from PIL import Image

from benchmarks.browser import browser_page
from core_ns.capture.posing.cache import posed_capture
from core_ns.errors import UserError
from mpi_ns.catalogue import entry
from mpi_ns.catalogue.build import build_catalogue
from mpi_ns.catalogue.fingerprint import place_of
from tests.commands.browser import needs_chromium
from tests.commands.in_process import contents, succeed
from tests.commands.processes import started
from tests.core_ns.capture.posing.shots import write_orbit_clip

FLAGS = "--max-num-iterations 10"


@pytest.fixture(scope="module")
def built(facing_capture, tmp_path_factory):
    """Two captures of one name, of which one is behind a link, a broken one and a stray file, by the real command."""
    folder = tmp_path_factory.mktemp("catalogue")
    captures = [shutil.copytree(facing_capture, folder / "a" / facing_capture.name), folder / facing_capture.name]
    captures[1].symlink_to(shutil.copytree(facing_capture, folder / "private"))
    (folder / "empty").mkdir()
    (folder / "notes.txt").write_text("mine")
    named = folder / "empty", *captures, folder / "notes.txt"
    arguments = ("build", *named, "--output-dir", "web", "--workers", 2, f"--train-flags={FLAGS}")
    with started(folder, "ns-mpi", *arguments) as command:
        assert command.exit_status() == 1
    return folder / "web", captures, command.output


def test_a_bad_scene_is_named_and_loses_no_other(built):
    folder, _, output = built
    assert "2 built, 0 up to date, 1 failed" in output and "empty: " in output
    assert len(list(folder.glob("*/mpi.json"))) == 2 and [path.name for path in folder.glob(".*")] == [".fastfields"]
    logs = entry.log_folder(folder.resolve()).iterdir()
    assert sum("17 training views, none held out" in log.read_text("utf-8") for log in logs) == 2


def test_nothing_in_the_site_holds_a_path_or_the_name_behind_a_link(built):
    folder, captures, _ = built
    for name, content in contents(folder).items():
        assert not any(word in name.encode() + content for word in (os.fsencode(folder.parent), b"private", b"frame_0"))
    assert [json.loads(path.read_text())["name"] for path in folder.glob("*/mpi.json")] == [captures[1].name] * 2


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
        monkeypatch.setattr(entry.Entry, "build", lambda scene, _: asked.append(scene.label))
        assert build_catalogue(captures, folder, 1, None, flags) == 0
        return asked

    (captures[0] / ".DS_Store").touch()
    for stray in ("notes.txt", "images/notes.txt", "preview.png", "images/unlisted.png"):
        shutil.copy(captures[0] / "images" / "frame_00003.png", captures[0] / stray)
    (captures[0] / "loop").symlink_to(captures[0])
    (folder / "mine").mkdir()
    (folder / "mine" / "build.json").write_text("[]")
    assert rebuilt() == []
    assert rebuilt("--max-num-iterations 11") == captures
    os.utime(captures[1] / "images" / "frame_00003.png")
    assert rebuilt() == captures[1:]
    content = json.loads((poses := captures[0] / "transforms.json").read_text())
    content["frames"][2]["transform_matrix"][0][3] += 0.001
    poses.write_text(json.dumps(content))
    assert rebuilt() == captures


def test_a_scene_that_is_built_again_keeps_what_the_user_put_in_its_folder(built, capsys):
    folder, captures, _ = built
    (scene,) = folder.glob(f"*-{place_of(captures[0].resolve())}")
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


def test_a_video_and_bare_photos_are_scenes(bare_photos, tmp_path, capsys, monkeypatch):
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
    (bare_photos / "notes.txt").write_text("mine")
    monkeypatch.setattr(entry.Entry, "build", lambda scene, _: None)
    succeed(*command)
    assert f"[1/1] Built {video}" in capsys.readouterr().out


@pytest.fixture
def site(tmp_path, monkeypatch, capsys):
    """Builds into tmp_path / "site" with no training, and gives the summary and each scene's name by its folder."""

    def run_worker(scene, work, threads):
        (result := Path(work, entry.RESULT)).mkdir()
        Image.new("RGB", (270, 480), "red").save(result / "thumbnail.jpg")
        for name in ("index.html", "mpi.json"):
            (result / name).write_text(scene.record.name)

    def build(*captures):
        assert build_catalogue(list(captures), tmp_path / "site", 1, None, "") == 0
        summary = re.search(r"\d+ built, \d+ up to date", capsys.readouterr().out)[0]
        return summary, {path.parent.name: path.read_text() for path in tmp_path.glob("site/*/mpi.json")}

    monkeypatch.setattr(entry.Entry, "_run_worker", run_worker)
    return build


def write_photos(folder, seeds):
    """Uncompressed, so that all are of one size."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        Image.frombytes("L", (8, 8), random.Random(seed).randbytes(64)).save(folder / f"{seed % 100}.bmp")
    return folder


def test_a_capture_keeps_its_one_folder_when_it_is_moved_renamed_or_added_to(site, tmp_path):
    capture = write_photos(tmp_path / "old" / "hall", range(6))
    _, scenes = site(capture)
    (slug,) = scenes
    capture = Path(shutil.move(capture.parent, tmp_path / "new"), "hall")
    assert site(capture) == ("0 built, 1 up to date", scenes)
    write_photos(capture, range(100, 106))  # other photos, in the place that the scene is now known by
    assert site(capture) == ("1 built, 0 up to date", scenes)
    capture = write_photos(Path(shutil.move(capture.parent, tmp_path / "newer"), "hall"), [6])
    assert site(capture) == ("1 built, 0 up to date", scenes)
    assert site(capture.rename(tmp_path / "lobby")) == ("1 built, 0 up to date", {slug: "lobby"})


def test_another_capture_never_takes_the_folder_of_one_that_has_moved(site, tmp_path):
    _, scenes = site(write_photos(tmp_path / "hall", range(6)))
    moved = shutil.move(tmp_path / "hall", write_photos(tmp_path / "archive", []))
    summary, after = site(write_photos(tmp_path / "hall", range(100, 106)), Path(moved))
    assert summary == "1 built, 1 up to date" and len(after) == 2 and scenes.keys() < after.keys()
    assert len(site(write_photos(tmp_path / "elsewhere" / "hall", range(200, 206)))[1]) == 3


def test_what_else_a_star_matches_is_no_scene(site, tmp_path):
    write_photos(tmp_path / "hall", range(6))
    (tmp_path / "clip.mp4").write_text("frames")
    (tmp_path / "kitchen").symlink_to(tmp_path / "clip.mp4")
    for name, text in (("camera notes.txt", "mine"), ("prices.json", "[1]"), ("cover.jpg", "")):
        (tmp_path / name).write_text(text)
    for summary in ("2 built, 0 up to date", "0 built, 2 up to date"):  # the second time it matches the site too
        found = site(*(path for path in tmp_path.iterdir() if path.name != "clip.mp4"))
        assert found[0] == summary and set(found[1].values()) == {"hall", "kitchen"}
    with pytest.raises(UserError, match="Name at least one"):
        site(tmp_path / "cover.jpg")


def test_a_site_that_a_star_matches_is_no_capture_even_before_its_first_scene(site, tmp_path, capsys):
    capture, folder = write_photos(tmp_path / "hall", range(6)), tmp_path / "site"
    folder.mkdir()
    with mock.patch.object(entry.Entry, "build", lambda scene, _: "it was stopped"):
        assert build_catalogue([capture, folder], folder, 1, None, "") == 1
    assert "1 failed" in capsys.readouterr().out
    assert site(capture, folder)[0] == "1 built, 0 up to date"
    with pytest.raises(UserError, match="is one of the captures"):
        build_catalogue([capture], capture, 1, None, "")


def test_the_users_logs_and_hidden_folders_stay(site, tmp_path):
    mine = [tmp_path / "site" / name for name in ("logs/deploy-1a2b3c4d.log", ".site-20250101-original/index.html")]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    site(write_photos(tmp_path / "hall", range(6)))
    assert all(path.read_text() == "mine" for path in mine)


@needs_chromium
def test_the_index_sorts_as_people_do_and_shows_a_portrait_whole(site, tmp_path):
    names = ["attic", "École", "room 2", "Room 10", "Zoo"]
    site(*(write_photos(tmp_path / name, range(10 * i, 10 * i + 4)) for i, name in enumerate(reversed(names))))
    with browser_page(tmp_path.as_uri()) as page:
        page.goto((tmp_path / "site" / "index.html").as_uri())
        assert page.locator("a").all_inner_texts() == names
        page.wait_for_function("document.images[0].naturalWidth > 0")
        shown = np.asarray(Image.open(io.BytesIO(page.locator("img").first.screenshot())).convert("RGB"))
    is_photo = shown[..., 0] > 200
    assert is_photo.any(0).sum() / is_photo.any(1).sum() == pytest.approx(270 / 480, abs=0.02)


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
                return (
                    next(iter(children), None) if list(entry.log_folder(tmp_path.resolve() / "web").glob("*")) else None
                )

            worker, child = command.wait_until(building)
            worker.kill()
            assert command.exit_status() == 0, command.output
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    (description,) = tmp_path.glob("web/*/mpi.json")
    assert json.loads(description.read_text())["name"] == facing_capture.name
