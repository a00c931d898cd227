from itertools import combinations

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.clips import FOCAL_LENGTH, Room, orbit_pose
from core_ns.capture.formats import register_formats
from core_ns.capture.posing.calibration import guess_focal_lengths
from core_ns.capture.posing.folds import consistent_pairs
from core_ns.capture.posing.frames import Frame
from core_ns.capture.posing.graph import ViewGraph
from core_ns.capture.posing.turntable import subject_turns
from tests.core_ns.capture.posing.shots import (
    ROOM,
    SIZE,
    errors_of,
    exif_of,
    pose,
    save_photo,
    write_orbit,
    write_orbit_clip,
)
from tests.core_ns.captures import refused


def test_photos_as_cameras_make_them(tmp_path):
    """HEIC and JPEG, both ways up, two lenses, in subfolders and in no order, with strays and a damaged file."""
    register_formats()
    photos, truth, focal_lengths = tmp_path / "photos", {}, {}
    for number, angle in enumerate(np.random.default_rng(0).permutation(24) * 8):
        name, is_portrait = f"day {number % 2}/IMG_{number}.jpg", number % 4 == 1
        size, zoom = SIZE[:: -1 if is_portrait else 1], 1.1 if number % 4 == 2 else FOCAL_LENGTH
        truth[name], focal_lengths[name] = orbit_pose(angle), zoom * max(size)
        pixels, exif = ROOM.photo(truth[name], size, zoom), exif_of(zoom, orientation=6 if is_portrait else 1)
        path = (photos / name).with_suffix(".HEIC" if number % 12 == 0 else ".jpg")
        save_photo(path, np.rot90(pixels) if is_portrait else pixels, exif=exif.tobytes(), quality=80)
    for seed in 1, 2:
        save_photo(photos / f"stray {seed}.jpg", Room(seed, detail=40).photo(orbit_pose(0), SIZE))
    (photos / "empty.jpg").touch()

    content = pose(photos.rglob("*.*"), tmp_path / "capture")
    assert content["left_out"] == ["stray 1.jpg", "stray 2.jpg", "empty.jpg (unreadable)"]
    errors = errors_of(content, truth)
    assert errors["rotation_degrees"] < 0.3 and errors["position"] < 0.02
    for frame in content["frames"]:
        assert frame["fl_x"] == pytest.approx(focal_lengths[frame["file_path"].removeprefix("images/")], rel=0.02)
        assert frame["transform_matrix"][2][1] > 0.9, "z is up"


def test_a_zoom_that_no_file_records_is_found(tmp_path):
    truth = write_orbit(tmp_path, range(0, 112, 8))
    zooms = {"03.jpg": 1.15, "09.jpg": 1.4}
    for name, zoom in zooms.items():
        save_photo(tmp_path / name, ROOM.photo(truth[name], SIZE, zoom * FOCAL_LENGTH))
    content = pose(tmp_path.glob("*.jpg"), tmp_path / "capture")
    expected = [zooms.get(name, 1) * FOCAL_LENGTH * max(SIZE) for name in truth]
    assert [frame.get("fl_x") for frame in content["frames"]] == pytest.approx(expected, rel=0.02)
    assert errors_of(content, truth)["position"] < 0.02


@pytest.mark.parametrize("is_video", [True, False])
def test_a_label_that_repeats_does_not_fold_the_orbit(tmp_path, is_video):
    room = Room(labels=2, detail=40, surroundings=0.25)
    if is_video:
        truth = write_orbit_clip(tmp_path / "can.mp4", range(0, 360, 10), room)
    else:
        truth = write_orbit(tmp_path, np.random.default_rng(0).permutation(36) * 10, room)
    content = pose(tmp_path.glob("*.*"), tmp_path / "capture")
    assert len(content["frames"]) >= 32 and not content["left_out"]
    assert errors_of(content, truth)["rotation_degrees"] < 1


@pytest.mark.parametrize("seed", range(5))
def test_pairs_across_a_fold_are_dropped_and_those_that_close_the_loop_are_kept(seed):
    random, count = np.random.default_rng(seed), 36

    def turn(steps):
        noise = Rotation.from_rotvec(random.normal(0, 0.5, 3), degrees=True)
        return (noise * Rotation.from_euler("y", 10 * steps, degrees=True)).as_matrix()

    right = {(view, view + step): turn(step) for step in (1, 2, count - 1) for view in range(count - step)}
    folded = {(view, view + count // 2): turn(0) for view in range(count // 2)}
    assert consistent_pairs(right | folded) == list(right)


@pytest.mark.parametrize("focal_length", [0.45, 1.6])
def test_a_focal_length_far_from_the_usual_is_guessed_before_the_mapping(tmp_path, focal_length):
    frames = []
    for number in range(5):
        camera = orbit_pose(7 * number, radius=2.6 + 0.3 * number, turn=4 * (-1) ** number)
        path = save_photo(tmp_path / f"{number}.jpg", ROOM.photo(camera, SIZE, focal_length))
        frames.append(Frame(path, path.name, SIZE))
    graph = ViewGraph(frames, lambda *step: None)
    graph.describe(range(5), max(SIZE), 1000, "")
    graph.match(combinations(range(5), 2), "")
    guess_focal_lengths(graph)
    assert graph.cameras[0].focal_length == pytest.approx(focal_length * max(SIZE), rel=0.15)


def test_a_short_slow_step_sideways_is_not_taken_for_a_pan(tmp_path):
    truth = write_orbit_clip(tmp_path / "slow.mp4", np.linspace(0, 5, 30))
    content = pose([tmp_path / "slow.mp4"], tmp_path / "capture")
    assert not content["left_out"] and errors_of(content, truth)["position"] < 0.01


def test_a_turntable_before_a_plain_sheet_works(tmp_path):
    room, truth = Room(detail=50, surroundings=0), {}
    for number in range(12):
        camera = orbit_pose(0, radius=2)
        save_photo(tmp_path / f"{number:02d}.jpg", room.photo(camera, SIZE, spin=10 * number))
        camera[:3] = Rotation.from_euler("z", -10 * number, degrees=True).as_matrix() @ camera[:3]
        truth[f"{number:02d}.jpg"] = camera
    content = pose(tmp_path.glob("*.jpg"), tmp_path / "capture")
    assert not content["left_out"] and errors_of(content, truth)["rotation_degrees"] < 2


def test_a_turntable_shot_from_the_hand_is_named(tmp_path):
    random = np.random.default_rng(0)
    for number in range(8):
        camera = orbit_pose(0, radius=2.2, turn=random.normal())
        camera[:3, 3] += random.normal(0, 0.03, 3)
        save_photo(tmp_path / f"{number}.jpg", ROOM.photo(camera, SIZE, spin=15 * number))
    with refused("seems to show a turntable"):
        pose(tmp_path.glob("*.jpg"), tmp_path / "capture")


@pytest.mark.parametrize("step", [0.1, 0.25])
def test_a_walk_past_the_subject_is_no_turntable(tmp_path, step):
    frames = []
    for number in range(16):
        camera = orbit_pose(0)
        camera[1, 3] += step * (number - 8)
        frames.append(Frame(save_photo(tmp_path / f"{number}.jpg", ROOM.photo(camera, SIZE)), "", SIZE))
    graph = ViewGraph(frames, lambda *step: None)
    graph.describe(range(16), max(SIZE), 1000, "")
    assert not subject_turns(graph, range(16))


def _noisy(pixels, seed):
    return cv2.add(pixels, np.random.default_rng(seed).integers(0, 3, pixels.shape, np.uint8))


FAILURES = {
    "pan": (lambda i: ROOM.photo(orbit_pose(0, turn=8 * i), SIZE), "pan from one spot", "walk around"),
    "blank wall": (lambda i: _noisy(np.full((*SIZE[::-1], 3), 200, np.uint8), i), "too little detail", "textured"),
    "no overlap": (lambda i: Room(i, detail=30).photo(orbit_pose(0), SIZE), "overlap too little", "every 10 to 15"),
    "tripod": (lambda i: _noisy(ROOM.photo(orbit_pose(0), SIZE), i), "does not move", "Walk around"),
    "turntable": (lambda i: ROOM.photo(orbit_pose(0, radius=2.2), SIZE, spin=10 * i), "turntable", "plain sheet"),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failure_names_its_cause_and_its_remedy(tmp_path, kind):
    draw, *phrases = FAILURES[kind]
    photos = [save_photo(tmp_path / f"{number}.jpg", draw(number)) for number in range(7)]
    with refused("the input", *phrases):
        pose(photos, tmp_path / "capture")
