"""What commit a94ce47 exported has no receipts. It opens, and is replaced only where it is known to be unchanged."""

import json
import os
import shutil
import tarfile
import time
import zipfile
from pathlib import Path

import pytest
import torch
from PIL import Image

from benchmarks.browser import browser_page
from benchmarks.pages import screenshot
from core_ns.capture.readers.recognise import read_capture
from core_ns.demo.generate import write_demo_capture
from mpi_ns.catalogue.entry import Entry, log_folder
from mpi_ns.catalogue.fingerprint import place_of
from tests.commands.browser import needs_chromium
from tests.commands.in_process import assert_refused, contents, errors_of, succeed
from tests.runs import run_folder

BUILD_FLAGS = "--train-flags=--max-num-iterations 10 --pipeline.model.planes 4"


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    with tarfile.open(Path(__file__).with_name("exports.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def export_flags(stored, method, capture, folder):
    run = run_folder(stored / method / "unfinished")
    return "--load-config", run, "--data", stored / capture, "--output-dir", stored / folder


@needs_chromium
def test_a_page_of_planes_opens(stored):
    with browser_page(stored.as_uri(), viewport={"width": 64, "height": 48}) as page:
        page.goto((stored / "mpi_export" / "index.html").as_uri())
        page.wait_for_selector("canvas[data-position]")
        assert torch.std(screenshot(page)) > 0.1


def test_planes_are_exported_over(stored):
    folder = stored / "mpi_export"
    (folder / "planes" / "mine.png").write_text("mine")
    before = contents(folder)
    succeed("ns-mpi export", *export_flags(stored, "mpi-fast", "facing", folder))
    succeed("ns-mpi export", *export_flags(stored, "mpi-fast", "facing", "fresh"))
    assert contents(folder) == contents(stored / "fresh") | {"planes/mine.png": b"mine"}
    assert contents(folder)["mpi.json"] != before["mpi.json"]


@pytest.mark.parametrize("name", ["index.html", "mpi.json"])
def test_edited_planes_are_kept(stored, name):
    with (stored / "mpi_export" / name).open("ab") as file:
        file.write(b"\n")
    assert_refused("would be lost", stored, "ns-mpi export", *export_flags(stored, "mpi-fast", "facing", "mpi_export"))


def test_an_edited_image_of_planes_stays_beside_the_new_ones(stored):
    (image := stored / "mpi_export" / "planes" / "alpha_001.png").write_text("mine")
    succeed("ns-mpi export", *export_flags(stored, "mpi-fast", "facing", "mpi_export"))
    assert list(image.parent.glob("*.png")) == [image] and image.read_text() == "mine"


def test_cameras_open_and_are_exported_over(stored):
    copy = shutil.copytree(stored / "cameras", stored / "copy")
    text = (copy / "transforms.json").read_text()
    photos = Path(json.loads(text)["frames"][0]["file_path"]).parent
    (copy / "transforms.json").write_text(text.replace(str(photos), (stored / "facing" / "images").as_posix()))
    assert len(read_capture(copy).views) == 9
    succeed("ns-camp cameras", *export_flags(stored, "tensorf-camp", "cut_out", "cameras"))
    assert "cut_out" in (stored / "cameras" / "transforms.json").read_text()
    assert not (stored / "cameras" / "refined_masks").exists()


@pytest.mark.parametrize("touched", ["transforms.json", "seed_points.ply", "refined_masks/00003.png", "**/*.*"])
def test_cameras_that_may_have_been_edited_are_kept(stored, touched):
    now = max(time.time(), (stored / "cameras" / "transforms.json").stat().st_mtime + 60)
    for path in (stored / "cameras").glob(touched):
        os.utime(path, (now, now))
    flags = export_flags(stored, "tensorf-camp", "cut_out", "cameras")
    assert_refused("holds a capture", stored, "ns-camp cameras", *flags)


def test_a_catalogues_scene_is_built_again_unless_it_was_edited(stored, capsys):
    capture = write_demo_capture(stored / "new" / "facing", "forward", num_views=5, size=(32, 24)).resolve()
    (scene,), command = (stored / "catalogue").glob("facing-*"), ("ns-mpi build", capture, BUILD_FLAGS, "--output-dir")
    scene = scene.rename(scene.with_name(f"facing-{place_of(capture)}"))  # as if built from this path
    (scene / "notes.txt").write_text("mine")
    edited = shutil.copytree(scene, stored / "edited" / scene.name)
    Image.open(edited / "thumbnail.jpg").convert("L").save(edited / "thumbnail.jpg")
    before = contents(edited)
    assert errors_of(*command, edited.parent) == "exit status 1"
    assert "thumbnail.jpg is not known" in capsys.readouterr().out
    assert all(contents(edited)[name] == content for name, content in before.items() if name != "build.json")
    succeed(*command, scene.parent)
    assert not list(scene.glob("planes/*.png")) and (scene / "notes.txt").read_text() == "mine"
    assert f'"{scene.name}/index.html"' in (scene.parent / "index.html").read_text()


def test_a_catalogue_loses_its_paths_whatever_is_built(stored, monkeypatch):
    site = (stored / "catalogue").resolve()
    (record,) = site.glob("facing-*/build.json")
    path = os.path.commonpath(json.loads(record.read_text())["inputs"])
    (site / "logs").mkdir(exist_ok=True)
    (site / "logs" / "facing-0123abcd.log").write_text(path)
    monkeypatch.setattr(Entry, "build", lambda scene, _: None)
    succeed("ns-mpi build", stored / "cut_out", "--output-dir", site)
    assert not any(path.encode() in content for content in contents(site).values()) and not (site / "logs").exists()
    assert record.parent.name in (site / "index.html").read_text()
    assert (log_folder(site) / "earlier" / "facing-0123abcd.log").read_text() == path


def test_a_catalogue_keeps_its_scenes_and_the_users_files_and_knows_a_capture_that_has_moved(stored, monkeypatch):
    site, capture = (stored / "catalogue").resolve(), stored / "facing"
    (scene,) = site.glob("facing-*")
    mine = [site / "logs" / "access-20250101.log", site / ".site-20250101-original" / "index.html"]
    for path in (*mine, killed := site / f".{scene.name}-k1ll3d_0" / "config.yml"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("text")
    for path, (_, changed_ns) in json.loads((scene / "build.json").read_text())["inputs"].items():
        os.utime(capture / path.partition("/facing/")[2], ns=(changed_ns, changed_ns))  # as a move leaves them
    before, asked = contents(scene), []
    monkeypatch.setattr(Entry, "build", lambda entry, _: asked.append(entry.folder))
    for named in (stored / "cut_out", capture):
        succeed("ns-mpi build", named, "--output-dir", site)
    assert [folder == scene for folder in asked] == [False, True]
    assert all(path.exists() for path in mine) and not killed.parent.exists()
    assert all(contents(scene)[name] == content for name, content in before.items() if name != "build.json")
