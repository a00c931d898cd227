import numpy as np
import pytest
from PIL import Image

from core_ns.data.dataset import CaptureDataset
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
