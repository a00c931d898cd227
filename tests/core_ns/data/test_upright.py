import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from core_ns.cameras.lens import Lens, make_cameras
from core_ns.cameras.turning import turned, turned_poses
from core_ns.data.dataset import CaptureDataset
from core_ns.demo.generate import look_at
from core_ns.space.choose_layout import choose_layout
from mpi_ns.depth.files import depth_of_view
from tests.core_ns.captures import assert_same, editing, parse, snapshot, tiny

ORIENTATIONS = [1, 6, 3, 8]


@pytest.mark.parametrize("turns", [1, 2, 3, -1])
def test_a_turned_camera_casts_the_same_rays(turns):
    pose = look_at(np.array([1.0, 2, 3]), np.zeros(3))[None, :3]
    camera = make_cameras(pose, [Lens((12, 8), 10, 11, 5, 4.5, (-0.1, 0.02, 0, 0, 0.02, -0.01))])
    expected = camera.generate_rays(0).directions.rot90(-turns)
    assert_same(turned(camera, [turns]).generate_rays(0).directions, expected, 1e-5)
    assert_same(turned(camera, [turns]).camera_to_worlds, torch.tensor(turned_poses(pose, [turns])).float())


def add_masks(folder):
    with editing(folder) as content:
        for frame in content["frames"]:
            frame["mask_path"] = "mask_of_" + frame["file_path"].replace("/", "_")
            mask = np.ones((24, 32), dtype=bool)
            mask[14:20, 3:8] = False
            Image.fromarray(mask).save(folder / frame["mask_path"])


def store_on_their_side(folder, turns_of, turned_keys):
    """As a phone stores its photos, and as COLMAP then poses them."""
    outputs = parse(folder, train_on_all=True)
    with editing(folder) as content:
        for number, frame in enumerate(content["frames"]):
            turns = turns_of(number)
            for key in turned_keys:
                exif = Image.Exif()
                exif[ExifTags.Base.Orientation] = ORIENTATIONS[turns] if key == "file_path" else 1
                pixels = np.rot90(np.array(Image.open(folder / frame[key])), turns)
                Image.fromarray(pixels).save(folder / frame[key], exif=exif)
            camera = turned(outputs.cameras[number : number + 1], [-turns])
            frame["transform_matrix"] = turned_poses(np.array(frame["transform_matrix"])[None], [-turns])[0].tolist()
            values = camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy
            frame |= dict(zip(("w", "h", "fl_x", "fl_y", "cx", "cy"), map(float, values), strict=True))
            frame["p1"], frame["p2"] = camera.distortion_params[0, 4:].tolist()


@pytest.mark.parametrize("turns_of", [lambda _: 1, lambda _: 2, lambda _: 3, lambda number: number % 4])
def test_photos_posed_as_stored_train_as_upright_ones(tmp_path, turns_of):
    folder = tiny(tmp_path, "forward", camera_model="distorted")
    add_masks(folder)
    expected, upright = snapshot(folder), parse(folder)
    mask, depth = CaptureDataset(upright).get_numpy_mask(0), depth_of_view(upright, 0)
    store_on_their_side(folder, turns_of, ["file_path", "mask_path", "depth_file_path"])
    assert_same(snapshot(folder), expected)
    outputs = parse(folder)
    dataset = CaptureDataset(outputs)
    assert_same(choose_layout(outputs).to_canonical, choose_layout(upright).to_canonical)
    np.testing.assert_array_equal(dataset.get_numpy_mask(0), mask)
    np.testing.assert_allclose(depth_of_view(outputs, 0), depth, 1e-5)
    assert dataset.quarter_turns(0) == 0
    # Other methods read the files themselves, and exports go back to them.
    assert (int(outputs.cameras.width[0]), int(outputs.cameras.height[0])) == Image.open(
        outputs.image_filenames[0]
    ).size
    assert_same(dataset.as_posed(dataset.cameras[:1], 0).camera_to_worlds, outputs.cameras.camera_to_worlds[:1])


@pytest.mark.parametrize("turns", [1, 3])
def test_a_mask_may_be_drawn_on_the_displayed_picture(folder, turns):
    add_masks(folder)
    expected = CaptureDataset(parse(folder)).get_numpy_mask(0)
    store_on_their_side(folder, lambda _: turns, ["file_path"])
    np.testing.assert_array_equal(CaptureDataset(parse(folder)).get_numpy_mask(0), expected)


def test_gravity_stands_up_photos_that_have_no_exif_data(folder, clean):
    store_on_their_side(folder, lambda _: 1, ["file_path"])
    drop_exif_data(folder)
    with editing(folder) as content:
        content["orientation_override"] = "none"
    assert_same(snapshot(folder), clean)


def drop_exif_data(folder):
    for path in (folder / "images").iterdir():
        Image.fromarray(np.array(Image.open(path))).save(path)


@pytest.mark.parametrize("turns", [1, 3])
@pytest.mark.parametrize("is_level", [False, True])
def test_an_orbit_stands_up_photos_that_have_no_exif_data(folder, clean, turns, is_level):
    store_on_their_side(folder, lambda _: turns, ["file_path"])
    drop_exif_data(folder)
    with editing(folder) as content:
        del content["ply_file_path"]
        for frame in content["frames"]:
            frame["transform_matrix"] = np.array(frame["transform_matrix"])[
                [0, 1, 2] if is_level else [1, 2, 0]
            ].tolist()
    upright = snapshot(folder)
    assert_same(upright["images"], clean["images"])
    assert_same(upright["poses"][:, 2, :3], clean["poses"][:, 2, :3], 0.02)


def test_a_guessed_turn_is_named_and_can_be_overruled(folder, capsys):
    with editing(folder) as content:
        del content["ply_file_path"]
        for number, frame in enumerate(content["frames"]):
            angle = 2 * np.pi * number / len(content["frames"])
            pose = look_at(3 * np.array([np.cos(angle), np.sin(angle), 0]), np.zeros(3))
            frame["transform_matrix"] = turned_poses(pose[None, [1, 2, 0]], [-3])[0].tolist()
    assert set(parse(folder).metadata["upright_turns"]) == {1}
    assert "auto-data --turn-photos 270" in capsys.readouterr().out
    outputs = parse(folder, turn_photos=270)
    assert set(outputs.metadata["upright_turns"]) == {3} and "--turn-photos" not in capsys.readouterr().out
    assert_same(outputs.dataparser_transform[2, :3].float(), torch.tensor([0.0, 1, 0]))


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_tiff_that_kept_its_tag_when_it_was_turned_stays_upright(folder, clean, orientation):
    for path in list((folder / "images").iterdir()):
        Image.open(path).save(path.with_suffix(".tif"), tiffinfo={ExifTags.Base.Orientation: orientation})
        path.unlink()
    assert_same(snapshot(folder), clean)


@pytest.mark.parametrize("turned_keys", [["file_path"], ["file_path", "mask_path"]])
def test_its_outline_tells_which_picture_the_mask_of_an_upside_down_photo_is_for(folder, turned_keys):
    add_masks(folder)
    for path in (folder / "images").iterdir():
        pixels = np.array(Image.open(path))
        pixels[14:20, 3:8] = 255, 0, 255
        Image.fromarray(pixels).save(path)
    expected = CaptureDataset(parse(folder)).get_numpy_mask(0)
    store_on_their_side(folder, lambda _: 2, turned_keys)
    np.testing.assert_array_equal(CaptureDataset(parse(folder)).get_numpy_mask(0), expected)
