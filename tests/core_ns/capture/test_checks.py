"""Poses against photos."""

import re
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation
from trimesh import PointCloud

from benchmarks.camera_noise import BARF_NOISE, TwistNoise
from core_ns.capture.checks import matching
from core_ns.capture.readers.recognise import read_capture
from core_ns.demo.generate import look_at
from tests.core_ns.capture.courtyard import FINE, FOCAL_LENGTH, orbit, pinhole_directions, trace, write_courtyard
from tests.core_ns.captures import assert_same, change_image, convert_to_llff, editing, parse, refused, snapshot

POSES = orbit()
OPENCV, MIRROR = np.diag([1, -1, -1, 1]), np.diag([-1, 1, 1, 1])


@pytest.fixture(scope="module", autouse=True)
def features_found_once():
    """Most of these tests look at the same photos."""
    detect, found = matching._detect, {}

    def remembered(view):
        key = view.image.read_bytes()
        return found.get(key) or found.setdefault(key, detect(view))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_detect", remembered)
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_courtyard(tmp_path_factory.mktemp("courtyard"), POSES)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my capture")


def set_poses(folder, poses):
    with editing(folder) as content:
        for frame, pose in zip(content["frames"], poses, strict=True):
            frame["transform_matrix"] = pose.tolist()


def poses_in(capture):
    return np.stack([view.pose for view in capture.views])


def left_out(capture):
    return [number for number, view in enumerate(capture.views) if view.fault]


def assert_as_written(capture, folder):
    assert not left_out(capture)
    assert_same(poses_in(capture), poses_in(read_capture(folder, mend=False)), 0)


def swung(poses, views, degrees):
    """`views` moved around the pillar."""
    turn, poses = np.eye(4), poses.copy()
    turn[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    poses[views] = turn @ poses[views]
    return poses


def level_ring(count):
    angles = 2 * np.pi * np.arange(count) / count
    return np.stack([look_at(4 * np.array([np.cos(angle), np.sin(angle), 0]), np.zeros(3)) for angle in angles])


def in_a_row(count):
    return np.stack([look_at(np.array([x, -4, 0]), np.array([x, 0, 0])) for x in np.linspace(-1, 1, count)])


RIGHT = {
    "a walk": (POSES, {}),
    "in no order": (POSES[np.random.default_rng(0).permutation(20)], {}),
    "a level ring": (level_ring(20), {}),
    "a row": (in_a_row(10), {}),
    "two arcs, alike by symmetry": (orbit(36, 360)[[*range(9), *range(27, 36)]], {"symmetry": 2}),
    "threefold": (orbit(20, 360), {"symmetry": 3}),
    "fourfold, from far apart": (orbit(7, 360), {"symmetry": 4}),
    "twelvefold": (level_ring(17), {"symmetry": 12}),
    "twelvefold, with jumps": (orbit(45, 360)[[*range(8), *range(26, 34), *range(3, 11)]], {"symmetry": 12}),
    "plain": (POSES[:10], {"texture": 0 * FINE + 128}),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_capture_is_not_changed(tmp_path, name):
    poses, scene = RIGHT[name]
    capture = read_capture(write_courtyard(tmp_path, poses, **scene))
    assert_as_written(capture, tmp_path)
    assert not capture.notes


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda poses: poses @ OPENCV, "camera-to-world, with OpenCV axes"),
        (np.linalg.inv, "world-to-camera, with OpenGL axes"),
        (lambda poses: np.linalg.inv(poses @ OPENCV), "world-to-camera, with OpenCV axes"),
        (lambda poses: np.linalg.inv(poses @ MIRROR), "world-to-camera, with mirrored axes (x left, y up"),
        (lambda poses: poses[:, :, [1, 0, 2, 3]] @ MIRROR, "other axes (x down, y right, z backward)"),
    ],
)
def test_another_convention_is_mended_and_named(folder, write, name):
    set_poses(folder, write(POSES))
    capture = read_capture(folder)
    assert_same(poses_in(capture), POSES[:, :3], 1e-9)
    assert len(capture.notes) == 1 and name in capture.notes[0]
    assert_same(poses_in(read_capture(folder, mend=False)), write(POSES)[:, :3], 1e-9)


def test_thumbnails_are_checked_if_their_cameras_face_away(folder):
    for path in (folder / "images").iterdir():
        change_image(path, lambda image: image.reduce(2))
    set_poses(folder, POSES @ OPENCV)
    assert_same(poses_in(read_capture(folder)), POSES[:, :3], 1e-9)


def test_a_left_handed_world_is_shown_unmirrored_and_maps_back(folder):
    """As Unity writes it."""
    set_poses(folder, MIRROR @ POSES @ np.diag([1, 1, -1, 1]))
    outputs = parse(folder, train_on_all=True)
    poses = outputs.cameras.camera_to_worlds
    assert (poses[:, :, :3].det() > 0).all()
    assert_same(outputs.transform_poses_to_original_space(poses, "opengl").numpy(), (MIRROR @ POSES)[:, :3], 1e-5)


@pytest.mark.parametrize(("views", "degrees"), [(range(8, 14), 170), (range(16, 20), 90), ([9], 45), ([3, 12], 120)])
def test_misplaced_views_are_left_out(folder, views, degrees):
    set_poses(folder, swung(POSES, list(views), degrees))
    assert left_out(read_capture(folder)) == list(views)


@pytest.mark.parametrize("check", ["fixed", "refined"])
def test_a_tail_in_other_axes_is_left_out_whole(folder, check):
    set_poses(folder, np.concatenate([POSES[:13], POSES[13:] @ OPENCV]))
    assert left_out(read_capture(folder, check=check)) == list(range(13, 20))


@pytest.mark.parametrize("starts", [[10], [4, 8, 12, 16]])
def test_parts_in_their_own_frames_are_refused_if_none_is_clearly_the_largest(folder, starts):
    poses = POSES
    for start in starts:
        poses = swung(poses, slice(start, None), 100)
    set_poses(folder, poses)
    with refused("parts that contradict each other", "ns-camp poses --data"):
        read_capture(folder)


def test_parts_of_a_scene_that_repeats_itself_are_kept(tmp_path):
    poses = orbit(40, 360)[[*range(5), *range(12, 19), *range(31, 35), 39]]
    capture = read_capture(write_courtyard(tmp_path, poses, symmetry=6))
    assert_as_written(capture, tmp_path)
    assert "unless the scene repeats itself" in capture.notes[0]


def test_misplaced_views_are_named_and_the_split_stays(folder, capsys):
    set_poses(folder, swung(POSES, [4, 5], 170))
    assert [path.stem for path in parse(folder, "test").image_filenames] == ["000", "008", "016"]
    assert "disagrees with the photos next to it: 004.png, 005.png" in capsys.readouterr().out


def test_a_sample_that_shows_a_misplaced_view_leads_to_all(tmp_path, monkeypatch):
    monkeypatch.setattr("core_ns.capture.checks.poses.MOST_PHOTOS", 18)
    poses, views = orbit(36, 200)[np.random.default_rng(0).permutation(36)], [0, 6, 7, 20, 35]
    set_poses(write_courtyard(tmp_path, poses), swung(poses, views, 100))
    assert left_out(read_capture(tmp_path)) == views


@pytest.mark.parametrize("check", ["fixed", "refined"])
def test_poses_that_fit_in_no_convention_are_refused(folder, check):
    set_poses(folder, orbit(20, 360)[np.random.default_rng(0).permutation(20)])
    with refused("do not fit the photos", f"ns-camp poses --data '{folder}' --output-dir"):
        read_capture(folder, check=check)
    assert len(parse(folder, check_poses=False).cameras) == 17


def perturb(folder, noise, views=slice(None)):
    with editing(folder) as content:
        frames = content["frames"][views]
        for frame in frames:
            frame.update(fl_x=FOCAL_LENGTH, fl_y=FOCAL_LENGTH)
        noise.perturb(frames, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("noise", "views"),
    [(BARF_NOISE, slice(None)), (TwistNoise(0.15, True), slice(None)), (TwistNoise(0.15, True), slice(2, None, 6))],
)
def test_a_method_that_refines_cameras_gets_them_all_as_written(folder, noise, views):
    perturb(folder, noise, views)
    assert_as_written(read_capture(folder, check="refined"), folder)


def test_rough_cameras_lead_to_the_method_that_refines_them(folder):
    perturb(folder, TwistNoise(0.04, True))
    assert "tensorf-camp" in read_capture(folder).notes[0]
    perturb(folder, TwistNoise(0.15, True))
    with refused("do not fit the photos", "tensorf-camp"):
        read_capture(folder)


def test_rough_cameras_in_another_convention(folder):
    perturb(folder, TwistNoise(0.015, True))
    rough = poses_in(read_capture(folder, mend=False))
    set_poses(folder, rough @ OPENCV)
    assert_same(poses_in(read_capture(folder, check="refined")), rough, 1e-9)


@pytest.mark.parametrize(("orientation", "stride"), [(3, 1), (6, 1), (3, 7)])
def test_poses_for_the_displayed_picture(folder, original, orientation, stride):
    with editing(folder) as content:
        for key in ("w", "h", "cx", "cy"):
            del content[key]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for path in sorted((folder / "images").iterdir())[2::stride] if stride > 1 else (folder / "images").iterdir():
        with Image.open(path) as image:
            stored = image.rotate({3: 180, 6: 90}[orientation], expand=True)
        stored.save(path, exif=exif)
    assert_same(snapshot(folder), snapshot(original, check_poses=False))


@pytest.mark.parametrize("keys", [{"cx": 0, "cy": 0}, {"fl_x": 4 * FOCAL_LENGTH, "cx": 256, "cy": 192}])
def test_a_lens_that_only_the_photos_show_to_be_in_other_units(folder, keys):
    with editing(folder) as content:
        content.update(keys)
    lens = read_capture(folder).views[0].lens
    assert (lens.fx, lens.cx, lens.cy) == (FOCAL_LENGTH, 64, 48)


def test_a_crop_keeps_its_principal_point_in_a_corner(folder):
    for path in (folder / "images").iterdir():
        with Image.open(path) as image:
            corner = image.crop((56, 40, 128, 96))
        corner.save(path)
    with editing(folder) as content:
        content.update(w=72, h=56, cx=8, cy=8)
    assert read_capture(folder).views[0].lens.cx == 8


@pytest.mark.parametrize(("share", "is_cropped"), [(0.75, True), (0.75, False), (0.5, True)])
def test_the_photos_tell_a_crop_from_a_shrunk_image_where_no_size_is_written(folder, share, is_cropped):
    size = round(128 * share), round(96 * share)
    for path in (folder / "images").iterdir():
        change_image(path, lambda image: image.crop((0, 0, *size)) if is_cropped else image.resize(size))
    with editing(folder) as content:
        del content["w"], content["h"]
    lens, scale = read_capture(folder).views[0].lens, 1 if is_cropped else share
    assert (lens.fx, lens.cx, lens.cy) == pytest.approx((scale * FOCAL_LENGTH, scale * 64, scale * 48))


def test_a_focal_length_that_is_a_little_wrong_is_named(tmp_path):
    """Cameras that all aim at one point fit almost any focal length, so these nod."""
    poses = POSES[:8].copy()
    poses[::2, :3, :3] @= Rotation.from_euler("x", 12, degrees=True).as_matrix()
    assert not read_capture(write_courtyard(tmp_path, poses)).notes
    for written in (0.8 * FOCAL_LENGTH, 1.25 * FOCAL_LENGTH):
        with editing(tmp_path) as content:
            content["fl_x"] = written
        capture = read_capture(tmp_path)
        assert capture.views[0].lens.fx == written and not left_out(capture)
        better = re.search(r"better with a focal length of about (\d+)", capture.notes[0])
        assert int(better[1]) == pytest.approx(FOCAL_LENGTH, rel=0.04)


def test_a_focal_length_in_millimetres_that_could_be_one_in_pixels(folder):
    with editing(folder) as content:
        content["fl_x"] = 31
    with refused("only with a focal length of about 1", "millimetres"):
        read_capture(folder)


@pytest.mark.parametrize(("follows_numbers", "nan_rows"), [(True, []), (False, []), (True, [5])])
def test_llff_images_with_unpadded_numbers(folder, follows_numbers, nan_rows):
    rows = np.load(convert_to_llff(folder) / "poses_bounds.npy")
    rows[nan_rows] = np.nan
    np.save(folder / "poses_bounds.npy", rows)
    assert left_out(read_capture(folder, check=None)) == nan_rows
    expected = snapshot(folder, check_poses=False)
    names = [f"{number}.png" for number in range(1, 21)]
    images = sorted((folder / "images_4").iterdir())
    for path, name in zip(images, names if follows_numbers else sorted(names), strict=True):
        path.rename(path.with_name(name))
    assert_same(snapshot(folder), expected)


@pytest.mark.parametrize("shift", [0, 100])
def test_points_in_another_frame_are_left_out(folder, shift):
    """As from Metashape, whose converter scales the cameras of a chunk and not its points."""
    points = np.concatenate([trace(pose[:3, 3], pinhole_directions(pose, 1)[::8, ::8])[1] for pose in POSES[::4]])
    PointCloud(points.reshape(-1, 3) + shift).export(folder / "sparse_pc.ply")
    with editing(folder) as content:
        content["ply_file_path"] = "sparse_pc.ply"
    assert (read_capture(folder).points is None) == bool(shift)
