import json
import shutil

import pytest

from core_ns.errors import UserError
from core_ns.system.destination import Destination
from tests.runs import file_size_limit


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_text() for path in folder.rglob("*")}


def shown(folder):
    return {name: text for name, text in contents(folder).items() if text and name[0] != "."}


def export(folder, files, command="ns-test", **options):
    with Destination(folder, command, list(files), **options).staged() as staging:
        fill(staging, files)


def assert_refused(folder, files, cause, watched=None, **options):
    before = contents(watched or folder)
    with pytest.raises(UserError, match=cause), Destination(folder, "ns-test", list(files), **options).staged():
        pytest.fail("the work started")
    assert contents(watched or folder) == before


def test_an_export_replaces_its_own_files_and_leaves_all_others(tmp_path):
    export(tmp_path / "a", {"page": "1", "parts/old": "1", "parts/edited": "1", "gone/old": "1"})
    export(tmp_path / "a", {"mesh": "1"})
    folder = fill((tmp_path / "a").rename(tmp_path / "moved"), {"parts/mine": "mine", "parts/edited": "mine"})
    export(folder, {"page": "2", "parts/new": "2"})
    assert shown(folder) == {"page": "2", "parts/new": "2", "mesh": "1", "parts/mine": "mine", "parts/edited": "mine"}
    assert not (folder / "gone").exists() and not list(folder.glob(".fastfields/partial*"))


def test_files_of_the_user_or_of_another_command_are_refused_before_the_work(tmp_path):
    export(tmp_path, {"edited": "1", "linked": "1"})
    export(tmp_path, {"other": "1"}, command="ns-other")
    fill(tmp_path, {"edited": "2", "mine": "1", "parts/7.bin": "1"})
    (tmp_path / "linked").unlink()
    (tmp_path / "linked").symlink_to("mine")
    (tmp_path / "dangling").symlink_to("nowhere")
    for name in ("edited", "linked", "other", "mine", "dangling"):
        assert_refused(tmp_path, ["new", name], f"{name} .* would be lost")
    assert_refused(tmp_path, ["new"], "7.bin .* would be lost", patterns=["parts/*.bin"])
    assert_refused(tmp_path, ["parts"], "Cannot write .* directory")
    assert_refused(tmp_path / "mine" / "below", ["new"], "Cannot write", watched=tmp_path)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(UserError, match="would be lost"), Destination(tmp_path, "ns-test", ["a"]).staged() as staging:
        fill(staging, {"a": "new"})
        fill(tmp_path, {"a": "mine"})
    assert contents(tmp_path) == {"a": "mine"}


def test_a_full_disk_leaves_the_earlier_export_and_no_new_folder(tmp_path):
    export(tmp_path, {"a": "1", "b": "1"})
    before = contents(tmp_path)
    for folder in (tmp_path, tmp_path / "new" / "deep"):
        with file_size_limit(1_000_000), pytest.raises(UserError, match="Cannot write .*a: File too large"):
            export(folder, {"a": "2", "b": "2" * 2_000_000})
    assert contents(tmp_path) == before


def test_an_export_that_dies_among_its_files_can_be_run_again(tmp_path, monkeypatch):
    export(tmp_path, {"main": "1", "a": "1", "b": "1"})
    moves = iter([shutil.move])
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(shutil, "move", lambda *paths: next(moves)(*paths))
        export(tmp_path, {"main": "2", "a": "2", "b": "2"})
    assert shown(tmp_path) == {"a": "2", "b": "1"}
    export(tmp_path, {"main": "3", "a": "3", "b": "3"})
    assert set(shown(tmp_path).values()) == {"3"}


@pytest.mark.parametrize("damage", ["", "[]", '{"command": "ns-test", "files": {"a": 3}}'])
def test_a_damaged_receipt_owns_nothing(tmp_path, damage):
    export(tmp_path, {"a": "1"})
    next(tmp_path.glob(".fastfields/*")).write_text(damage)
    assert_refused(tmp_path, ["a"], "would be lost")


def test_recognised_files_are_replaced_without_a_receipt(tmp_path):
    fill(tmp_path, {"a": "old", "b": "old", "c": "mine"})
    export(tmp_path, {"a": "new"}, recognise=lambda folder: ["a", "b"])
    assert shown(tmp_path) == {"a": "new", "c": "mine"}


FRAMES = json.dumps({"ply_file_path": "sparse_pc.ply", "frames": [{"file_path": "./train/r_0"}]})
PHOTOS = {f"{number}.JPG": "photo" for number in range(4)}


@pytest.mark.parametrize(
    ("capture", "changing"),
    [
        ({"sparse/1/cameras.bin": "1"}, ["transforms.json", "sparse/0/a.ply", "masks/a.png", "images_2/a/b.jpg"]),
        ({"colmap/sparse/0/cameras.txt": "1"}, ["transforms_train.json"]),
        ({"poses_bounds.npy": "1"}, ["transforms.json", "images/a.png"]),
        ({"transforms_train.json": FRAMES, "train/r_0.png": "1"}, ["transforms.json", "train/a.png"]),
        ({"transforms.json": FRAMES}, ["transforms.json", "sparse_pc.ply", "out/../sparse_pc.ply"]),
        ({"transforms_train.json": "{cut short"}, ["transforms.json"]),
        (PHOTOS, ["transforms.json", "plot.png"]),
        ({f"images/{name}": text for name, text in PHOTOS.items()}, ["transforms.json", "images/plot.png"]),
    ],
)
def test_no_capture_is_changed_but_exports_may_lie_in_one(tmp_path, capture, changing):
    folder = fill(tmp_path / "capture", capture)
    (tmp_path / "link").symlink_to(folder)
    for name in changing:
        for path in (folder / name, tmp_path / "link" / name):
            assert_refused(path.parent, [path.name], "holds a capture", watched=folder)
    for _ in range(2):
        export(folder, {"mesh.ply": "1", "planes/a.png": "1"})
        export(folder / "refined", {"transforms.json": FRAMES, "sparse_pc.ply": "1"})


def test_an_exported_capture_is_replaced_only_by_its_command_and_while_nothing_is_made_from_it(tmp_path):
    files = {"transforms.json": FRAMES, **{f"images/{name}": text for name, text in PHOTOS.items()}}
    export(tmp_path, files)
    export(tmp_path, files)
    for read in (tmp_path, tmp_path / "transforms.json", tmp_path / "images" / "0.JPG"):
        assert_refused(tmp_path, files, "holds a capture", reads=[read])
    with pytest.raises(UserError, match="holds a capture"):
        export(tmp_path, files, command="ns-other")


def test_pictures_added_beside_an_export_make_no_capture_of_it(tmp_path):
    export(tmp_path, {"thumbnail.jpg": "1"})
    export(fill(tmp_path, PHOTOS), {"thumbnail.jpg": "2"})
    assert shown(tmp_path) == PHOTOS | {"thumbnail.jpg": "2"}


def test_photos_may_be_given_poses_by_the_command_for_that(tmp_path):
    export(fill(tmp_path, PHOTOS), {"transforms.json": FRAMES}, guards_photos=False)
    assert shown(tmp_path) == PHOTOS | {"transforms.json": FRAMES}


def shots(*patterns):
    return {pattern.format(number): "1" for pattern in patterns for number in range(4)}


@pytest.mark.parametrize(
    "files",
    [
        shots("{}.JPG", "{}.MOV"),
        shots("{}.jpg", "{}.xmp", "{}.jpg.supplemental-metadata.json"),
        shots("{}.HEIC"),
        shots("DCIM/100APPLE/{}.JPG"),
        shots("clip.mp4", "notes.txt"),
    ],
)
def test_bare_photos_and_videos_get_no_poses(tmp_path, files):
    export(fill(tmp_path, files) / "refined", {"transforms.json": FRAMES})
    assert_refused(tmp_path, ["transforms.json"], "holds a capture")


@pytest.mark.parametrize(
    "files",
    [
        shots("renders/orbit.mp4"),
        shots("orbit.mp4", "mesh.ply"),
        shots("README.md", "clip.mp4", "photos/{}.jpg"),
        shots("photos/{}.jpg", "outputs/run/config.yml"),
        shots("lego/images/{}.jpg", "lego/poses_bounds.npy"),
    ],
)
def test_poses_may_go_to_an_ordinary_folder_with_shots_in_it(tmp_path, files):
    export(fill(tmp_path, files), {"transforms.json": FRAMES})
    export(fill(tmp_path, {"later.mp4": "1"}), {"transforms.json": "{}"})
    assert shown(tmp_path) == files | {"later.mp4": "1", "transforms.json": "{}"}
