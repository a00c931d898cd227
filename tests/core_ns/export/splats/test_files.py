"""Splats keep their picture when they are moved, and when they are written."""

from dataclasses import replace

import pytest
import torch

from benchmarks.splat_files import ply_columns, read_ply, read_spz
from core_ns.export.splats.cpu import CpuRasteriser
from core_ns.export.splats.files import encode_ply, encode_spz, write_splats
from core_ns.viewing.metrics import psnr
from tests.core_ns.export.splats.examples import random_pinhole, random_pose, random_splats


def picture(splats, camera):
    return CpuRasteriser(splats.as_rows()).draw(camera)


@pytest.mark.parametrize("scale", [2.5, -1.0])
def test_a_moved_camera_sees_moved_splats_alike(scale):
    splats, camera, similarity = random_splats(300), random_pinhole(0), torch.eye(4)
    similarity[:3] = scale * random_pose(1)
    pose = similarity[:3, :3] @ camera.pose
    moved = replace(camera, pose=torch.cat([pose[:, :3] / abs(scale), pose[:, 3:] + similarity[:3, 3:]], 1))
    assert psnr(picture(splats.moved(similarity), moved), picture(splats, camera)) > 70


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize(
    ("name", "read", "up", "least"), [("a.ply", read_ply, -1.0, 70), ("a.SPZ", read_spz, 1.0, 40)], ids=["ply", "spz"]
)
def test_files_stand_upright_and_keep_the_picture(tmp_path, degree, name, read, up, least):
    splats, camera = random_splats(300, degree), random_pinhole(2)
    write_splats(splats, tmp_path / name)
    z_to_y = torch.tensor([[1, 0, 0], [0, 0, up], [0, -up, 0]])
    seen = picture(read((tmp_path / name).read_bytes()), replace(camera, pose=z_to_y @ camera.pose))
    assert psnr(seen, picture(splats, camera)) > least


def test_the_ply_has_the_columns_of_the_original():
    names = ply_columns(encode_ply(random_splats(3))).dtype.names
    assert " ".join(names[:9]) == "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2"
    assert names[9:54] == tuple(f"f_rest_{index}" for index in range(45))
    assert " ".join(names[54:]) == "opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"


@pytest.mark.parametrize("reach", [0.01, 511.9999, 512.0, 9000.0])
def test_no_position_wraps_round_in_an_spz(reach):
    splats = random_splats(50)
    splats = replace(splats, means=splats.means / splats.means.abs().max() * reach)
    assert (read_spz(encode_spz(splats)).means - splats.means).abs().max() < max(reach, 8) * 2**-22
