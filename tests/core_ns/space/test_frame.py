import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from trimesh import PointCloud

from core_ns.capture.readers.recognise import read_capture
from tests.core_ns.captures import assert_same, editing, parse, refused, snapshot, tiny

IDENTITY = np.eye(3)
FAR_AWAY = np.array([4.5e6, -7e5, 3e6])


def move(path, scale=1.0, shift=0.0, rotation=IDENTITY):
    with editing(path) as content:
        content.pop("ply_file_path", None)
        for frame in content["frames"]:
            pose = rotation @ np.array(frame["transform_matrix"])[:3]
            pose[:, 3] = scale * pose[:, 3] + shift
            frame["transform_matrix"] = pose.tolist()


@pytest.mark.parametrize("kind", ["orbit", "forward", "unbounded"])
@pytest.mark.parametrize("change", [{"scale": 1000}, {"shift": FAR_AWAY}])
def test_units_and_origin_do_not_matter(tmp_path, kind, change):
    paths = list(tiny(tmp_path, kind).glob("*.json"))
    for path in paths:
        move(path)
    expected = snapshot(tmp_path)
    for path in paths:
        move(path, **change)
    assert_same(snapshot(tmp_path), expected)


def test_the_transform_leads_back_to_a_distant_tilted_input(folder):
    move(folder, 0.3, FAR_AWAY, Rotation.from_rotvec([2, 0.5, -1]).as_matrix())
    outputs = parse(folder, train_on_all=True)
    poses = outputs.cameras.camera_to_worlds
    assert poses[:, 2, 0].abs().max() < 1e-4, "the cameras are level"
    assert poses[:, 2, 1].min() > 0.8, "and upright"
    expected = np.stack([view.pose for view in read_capture(folder).views])
    assert_same(outputs.transform_poses_to_original_space(poses, "opengl"), torch.from_numpy(expected), 1e-6)


def test_the_subject_fills_a_fair_part_of_the_unit_cube(folder):
    outputs = parse(folder)
    corners = torch.tensor([[-1.15, -1.15, -0.72, 1], [1.15, 1.15, 0.97, 1]], dtype=torch.float64)
    assert 0.25 < (outputs.dataparser_scale * corners @ outputs.dataparser_transform.T).abs().max() < 1


def test_a_stray_camera_is_left_out(folder, clean, capsys):
    with editing(folder) as content:
        for row in content["frames"][1]["transform_matrix"][:3]:
            row[3] *= 1000
    assert_same(snapshot(folder), {key: value[1:] for key, value in clean.items()}, 0.1)
    assert "Skipped 1 camera(s) far from all others" in capsys.readouterr().out


def test_stray_points_change_nothing(folder, clean):
    points = read_capture(folder).points.positions
    PointCloud(np.concatenate([1000 * points[:5], [[np.nan, 0, 0]], points])).export(folder / "sparse_pc.ply")
    assert_same(snapshot(folder), clean, 0.01)
    assert parse(folder).metadata["points3D_xyz"].abs().max() < 100


def test_cameras_at_one_point(folder):
    move(folder, scale=0, shift=2)
    with refused("transforms.json", "no baseline"):
        parse(folder)
