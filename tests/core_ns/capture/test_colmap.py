import shutil

import numpy as np
import pytest
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image

from core_ns.cameras.colmap_lenses import model_names, parameter_names
from core_ns.capture.readers.recognise import read_capture
from core_ns.data.dataset import CaptureDataset
from tests.core_ns.capture.courtyard import orbit
from tests.core_ns.captures import assert_same, convert_to_colmap, parse, refused, snapshot


@pytest.mark.parametrize(("model", "suffix"), [("sparse/0", ".bin"), ("colmap/sparse/0", ".txt"), ("sparse", ".bin")])
def test_equals_the_same_capture_in_json(folder, clean, model, suffix):
    expected = parse(folder).metadata
    convert_to_colmap(folder, model, suffix)
    assert_same(snapshot(folder), clean)
    for key in ("points3D_xyz", "points3D_rgb"):
        assert_same(parse(folder).metadata[key], expected[key])


def test_text_saved_on_windows_with_spaces_in_names(folder, clean):
    convert_to_colmap(folder, suffix=".txt")
    for image in list((folder / "images").iterdir()):
        image.rename(image.with_name(image.name.replace("frame_", "été 2 ")))
    for path in (folder / "sparse/0").iterdir():
        path.write_text(path.read_text().replace("frame_", "été 2 "), encoding="utf-8-sig", newline="\r\n")
    assert_same(snapshot(folder), clean)


def test_masks_named_as_colmap_names_them(folder):
    convert_to_colmap(folder)
    (folder / "masks").mkdir()
    Image.fromarray(np.tri(24, 32, dtype=np.uint8)).save(folder / "masks/frame_00001.png.png")
    dataset = CaptureDataset(parse(folder))
    assert (dataset.get_numpy_mask(0) == np.tri(24, 32)).all()
    assert dataset.get_numpy_mask(1).all()


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_truncated_model(folder, name):
    path = convert_to_colmap(folder) / "sparse/0" / name
    path.write_bytes(path.read_bytes()[:-20])
    with refused(name, "cannot be read"):
        parse(folder)


def test_a_lens_that_nerfstudio_has_under_another_name(folder, clean):
    convert_to_colmap(folder, camera_model="FULL_OPENCV", num_params=12)
    assert_same(snapshot(folder), clean)
    assert "source_lenses" not in parse(folder).metadata


def test_a_model_without_its_images(folder):
    (convert_to_colmap(folder) / "images").rename(folder / "photos")
    with refused("images.bin", "too few views", "10 listed image(s) have no file"):
        parse(folder)


def test_text_without_its_empty_lines(folder, clean):
    path = convert_to_colmap(folder, suffix=".txt") / "sparse/0/images.txt"
    path.write_text("\n".join(filter(None, path.read_text().splitlines())))
    assert_same(snapshot(folder), clean)


@pytest.mark.parametrize("has_fragment", [True, False])
def test_the_largest_model_is_read_wherever_it_lies(folder, clean, has_fragment):
    whole = convert_to_colmap(folder, "sparse/12") / "sparse/12"
    if has_fragment:
        cameras, images, points = colmap.read_model(whole, ".bin")
        (folder / "sparse/0").mkdir()
        colmap.write_model(cameras, dict(list(images.items())[:5]), points, str(folder / "sparse/0"), ".txt")
        assert len(read_capture(folder, mend=False).views) == 5
    assert_same(snapshot(folder), clean)


@pytest.mark.parametrize(("suffix", "content"), [(".txt", b"1 0.5 0.5\n"), (".bin", b"\xff" * 20)])
def test_a_damaged_model_beside_a_sound_one_is_named(folder, suffix, content):
    sound = convert_to_colmap(folder, suffix=suffix) / "sparse/0"
    damaged = shutil.copytree(sound, folder / "sparse/1") / f"images{suffix}"
    damaged.write_bytes(content)
    capture = read_capture(folder)
    assert (capture.source.parent, len(capture.views)) == (sound, 10)
    assert f"passed over: {damaged}" in capture.notes[-1]


def test_a_lens_that_is_not_a_number_costs_its_view_alone(folder, capsys):
    model = convert_to_colmap(folder, suffix=".txt") / "sparse/0"
    with (model / "cameras.txt").open("a") as file:
        file.write("8 SIMPLE_RADIAL 32 24 -nan(ind) 16 12 nan\n")
    (model / "images.txt").write_text((model / "images.txt").read_text().replace("7 frame_00003", "8 frame_00003"))
    assert [int(path.stem[-1]) for path in parse(folder).image_filenames] == [1, 2, 4, 5, 6, 7, 9]
    assert "not a finite number: frame_00003.png" in capsys.readouterr().out


DISTORTION = {"k": -0.12, "k1": -0.12, "k2": 0.03, "k4": 0.2, "p1": 0.01, "p2": -0.02, "omega": 0.9, "alpha": 0.6}
DISTORTION |= {"beta": 1.1, "sx1": 0.04, "sy1": -0.03, "k0": 0.1, "p0": 0.02, "s0": 0.04, "s2": -0.03}


@pytest.mark.parametrize("model", model_names().values())
def test_every_camera_model_gives_the_colours_that_its_rays_meet(tmp_path, model):
    import pycolmap

    keys = DISTORTION | {"f": 52, "fx": 52, "fy": 50, "cx": 31, "cy": 17, "w": 64, "h": 32}
    camera = pycolmap.Camera(model=model, width=64, height=32, params=[keys.get(n, 0) for n in parameter_names(model)])
    rays = camera.cam_ray_from_img(np.mgrid[:32, :64][::-1].reshape(2, -1).T + 0.5).reshape(32, 64, 3)

    def colours(directions):
        return 0.5 + 0.45 * np.sin(4 * directions)

    reconstruction = pycolmap.Reconstruction()
    camera.camera_id = 1
    reconstruction.add_camera_with_trivial_rig(camera)
    (tmp_path / "images").mkdir()
    for number, pose in enumerate(orbit(4) * [1, -1, -1, 1]):
        photo = colours(rays @ pose[:3, :3].T)
        Image.fromarray((255 * photo).round().astype(np.uint8)).save(tmp_path / f"images/{number}.png")
        image = pycolmap.Image(name=f"{number}.png", camera_id=1, image_id=number + 1)
        reconstruction.add_image_with_trivial_frame(image, pycolmap.Rigid3d(pose[:3]).inverse())
    (tmp_path / "sparse").mkdir()
    reconstruction.write(tmp_path / "sparse")

    outputs = parse(tmp_path)
    dataset = CaptureDataset(outputs)
    directions = dataset.cameras.generate_rays(1).directions.double() @ outputs.dataparser_transform[:, :3]
    data = dataset.get_data(1)
    kept = data["mask"][..., 0].numpy() if "mask" in data else np.ones((32, 64), bool)
    assert kept.mean() > 0.85
    # A tenth of a pixel is worth 0.0035.
    assert np.abs(data["image"].numpy() - colours(directions.numpy()))[kept].max() < 0.008
