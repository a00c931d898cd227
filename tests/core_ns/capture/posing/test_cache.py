import json
import os

import pytest

from core_ns.capture.posing import cache
from core_ns.capture.posing.photos import write_photos
from core_ns.errors import UserError
from core_ns.system.console import say
from tests.core_ns.capture.posing.shots import write_orbit
from tests.core_ns.captures import refused


def list_unreadable(sources, name, folder):
    """Stands in for the posing."""
    frames, left_out = write_photos(sources, folder, lambda *step: None)
    (folder / "transforms.json").write_text(json.dumps({"frames": [{}] * len(frames), "left_out": left_out}))


def failing_with(error):
    def run_posing(*job):
        raise error

    return run_posing


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "run_posing", list_unreadable)
    write_orbit(tmp_path / "photos", range(4))
    return tmp_path / "photos"


def described(photos):
    return cache.describe_poses(photos, cache.posed_capture(photos))


def test_an_empty_cache_variable_counts_as_unset(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(photos)
    assert cache.posed_capture(photos).is_relative_to(tmp_path / "home")


def test_photos_that_cannot_be_opened_are_named_whatever_their_names(photos, capsys):
    for name in "a.jpg", os.fsdecode(b"caf\xe9.jpg"):
        (photos / name).symlink_to("nowhere")
    say(described(photos))
    assert r"4 of 6 views placed. Left out: a.jpg (unreadable), caf\udce9.jpg (unreadable)" in capsys.readouterr().out


def test_a_video_beside_photos_is_named(photos, monkeypatch):
    for name in "00.MOV", "index.ts":
        (photos / name).touch()
    assert described(photos).endswith("views placed")
    (photos / "clip.mp4").touch()
    assert f"and not {photos / 'clip.mp4'}. " in described(photos)
    monkeypatch.setattr(cache, "run_posing", failing_with(UserError("No two pictures match.")))
    with refused("No two pictures match", "clip.mp4"):
        cache.posed_capture(photos)


def test_the_cache_is_blamed_only_for_its_own_faults(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "run_posing", failing_with(BrokenPipeError()))
    with pytest.raises(BrokenPipeError):
        cache.posed_capture(photos)
    monkeypatch.setenv("XDG_CACHE_HOME", str(photos / "00.jpg"))
    with refused("cannot be cached", "Not a directory. Make it a writable folder"):
        cache.posed_capture(photos)
