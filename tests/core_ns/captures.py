"""Tiny captures in every format, and ways to compare what is read from them."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image

from core_ns.capture.readers.recognise import read_capture
from core_ns.data.dataset import CaptureDataset
from core_ns.dataparser import CaptureDataParserConfig
from core_ns.demo.generate import write_demo_capture
from core_ns.errors import UserError


def tiny(folder, kind="unbounded", num_views=10, size=(32, 24), **options):
    return write_demo_capture(folder, kind, num_views=num_views, size=size, **options)


def parse(path, split="train", **options):
    return CaptureDataParserConfig(data=path, **options).setup().get_dataparser_outputs(split)


@contextmanager
def editing(path):
    path = path / "transforms.json" if path.is_dir() else path
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


@contextmanager
def refused(*phrases):
    with pytest.raises(UserError) as caught:
        yield
    for phrase in phrases:
        assert phrase in str(caught.value)


def change_image(path, change):
    with Image.open(path) as image:
        changed = change(image)
    changed.save(path)


def snapshot(path, **options):
    """All that training would see."""
    dataset = CaptureDataset(parse(path, **options))
    cameras = dataset.cameras
    return {
        "poses": cameras.camera_to_worlds,
        "intrinsics": torch.cat([cameras.fx, cameras.fy, cameras.cx, cameras.cy, cameras.distortion_params], dim=-1),
        "images": torch.stack([dataset[index]["image"] for index in range(len(dataset))]),
    }


def assert_same(actual, expected, atol=1e-4):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


def convert_to_colmap(folder, model="sparse/0", suffix=".bin", camera_model="OPENCV", num_params=8):
    capture = read_capture(folder, check=None)
    lens = capture.views[0].lens
    params = [lens.fx, lens.fy, lens.cx, lens.cy, *lens.distortion[:2], *lens.distortion[4:], 0, 0, 0, 0]
    cameras = {7: colmap.Camera(7, camera_model, *lens.size, np.array(params[:num_params]))}
    images = {}
    for number, view in enumerate(reversed(capture.views)):
        rotation = (view.pose[:, :3] * [1, -1, -1]).T
        pose = colmap.rotmat2qvec(rotation), -rotation @ view.pose[:, 3]
        # Every other image has no keypoints, which leaves an empty line in the text format.
        keypoints = np.ones((number % 2, 2)), np.full(number % 2, -1)
        images[number] = colmap.Image(number, *pose, 7, view.image.name, *keypoints)
    points = {
        number: colmap.Point3D(number, position, color, 0.5, np.array([1]), np.array([0]))
        for number, (position, color) in enumerate(zip(capture.points.positions, capture.points.colors, strict=True))
    }
    (folder / model).mkdir(parents=True)
    colmap.write_model(cameras, images, points, str(folder / model), suffix)
    (folder / "transforms.json").unlink()
    return folder


def convert_to_llff(folder, factor=4):
    """Leaves only the reduced images, as the public scenes do."""
    rows = []
    for view in read_capture(folder, check=None).views:
        right, up, backward, position = view.pose.T
        sizes = factor * np.array([view.lens.size[1], view.lens.size[0], view.lens.fx])
        rows.append([*np.column_stack([-up, right, backward, position, sizes]).flat, 2.5, 8.0])
    np.save(folder / "poses_bounds.npy", rows)
    (folder / "images").rename(folder / f"images_{factor}")
    (folder / "transforms.json").unlink()
    return folder
