import shutil

import numpy as np
import pytest
import torch

from core_ns.dataparser import LLFFDataParserConfig
from tests.core_ns.captures import assert_same, convert_to_colmap, convert_to_llff, parse, refused, tiny


@pytest.fixture
def llff(folder):
    return convert_to_llff(folder)


def test_equals_the_same_capture_in_json(tmp_path):
    expected = parse(tiny(tmp_path, "forward"))
    convert_to_llff(tmp_path)
    for stray in (".DS_Store", "._frame_00000.png", "Thumbs.db"):
        (tmp_path / "images_4" / stray).write_bytes(b"\0")
    actual = parse(tmp_path)
    assert [path.name for path in actual.image_filenames] == [path.name for path in expected.image_filenames]
    assert_same(*(o.transform_poses_to_original_space(o.cameras.camera_to_worlds) for o in (actual, expected)))
    assert_same(actual.cameras.get_intrinsics_matrices(), expected.cameras.get_intrinsics_matrices())
    assert_same(actual.metadata["depth_bounds"] / actual.dataparser_scale, torch.tensor([[2.5, 8.0]] * 8))


def test_llff_data_prefers_its_own_format(llff, original_capture):
    shutil.copy(original_capture / "transforms.json", llff)
    assert "depth_bounds" not in parse(llff).metadata
    assert "depth_bounds" in LLFFDataParserConfig(data=llff).setup().get_dataparser_outputs().metadata


def test_renamed_reductions_beside_the_original_colmap_model(llff, original_capture, tmp_path):
    shutil.copytree(
        convert_to_colmap(shutil.copytree(original_capture, tmp_path / "other")) / "sparse", llff / "sparse"
    )
    for number, path in enumerate(sorted((llff / "images_4").iterdir())):
        path.rename(path.with_name(f"image{number:03d}.png"))
    assert len(parse(llff).metadata["depth_bounds"]) == 8


def test_poses_and_images_differ_in_number(llff):
    (llff / "images_4/frame_00003.png").unlink()
    with refused("poses_bounds.npy has 10 poses", "images_4 has 9 images"):
        parse(llff)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:, :15], "17 numbers"),
        (lambda rows: rows * ([1] * 15 + [-1, 1]), "depth bounds are -2.5 to 8"),
        (lambda rows: rows * ([np.nan] + [1] * 16), "NaN"),
        (lambda rows: rows.astype(object), "cannot be read"),
    ],
)
def test_bad_poses(llff, change, cause):
    np.save(llff / "poses_bounds.npy", change(np.load(llff / "poses_bounds.npy")))
    with refused("poses_bounds.npy", cause):
        parse(llff)
