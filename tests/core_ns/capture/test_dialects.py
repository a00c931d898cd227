"""transforms.json as other tools write it."""

import csv
import json

import numpy as np
import pytest
import torch
from nerfstudio.cameras.camera_utils import fisheye624_project
from nerfstudio.process_data import odm_utils, polycam_utils, realitycapture_utils, record3d_utils
from PIL import Image
from scipy.spatial.transform import Rotation

from core_ns.cameras.colmap_lenses import source_places
from core_ns.capture.readers.recognise import read_capture
from core_ns.data.dataset import CaptureDataset
from tests.core_ns.capture.courtyard import FOCAL_LENGTH, SIZE, orbit, write_courtyard
from tests.core_ns.captures import assert_same, editing, parse, snapshot

POSES = orbit(8, 80)
FAR_AWAY = np.array([512_345.678, 5_412_345.678, 321.0])


def as_matrices(content, key="K", by_column=False):
    fx, fy, cx, cy = (content.pop(key) for key in ("fl_x", "fl_y", "cx", "cy"))
    del content["camera_angle_x"]
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    for frame in content["frames"]:
        frame[key] = (matrix.T.flatten() if by_column else matrix).tolist()


def scaled(content, *keys, by):
    content.update({key: by * content[key] for key in keys})


def without(content, *keys):
    return [content.pop(key) for key in keys]


def prefixed(content, prefix):
    for frame in content["frames"]:
        frame["file_path"] = prefix + frame["file_path"]


DIALECTS = {
    "K": as_matrices,
    "K by column": lambda c: as_matrices(c, "intrinsics", by_column=True),
    "booleans as strings": lambda c: c.update(is_fisheye="False", latlong="0"),
    "instant-ngp": lambda c: c.update(aabb_scale=16, scale=0.33, offset=[0.5] * 3, rolling_shutter=[0, 0, 0]),
    "listed twice": lambda c: c["frames"].insert(0, dict(c["frames"][4], file_path="./images/frame_00004.png")),
    "from where the converter ran": lambda c: prefixed(c, "./data/old name/"),
    "millimetres, with an angle": lambda c: scaled(c, "fl_x", "fl_y", by=0.2),
    "millimetres, with a sensor": lambda c: c.update(
        focal_length=without(c, "fl_x", "fl_y", "camera_angle_x")[0] * 36 / 32, sensor_width=36
    ),
    "centre as fractions": lambda c: c.update(cx=0.5, cy=0.5),
    "all as fractions": lambda c: c.update(cx=0.5, cy=0.5, fl_x=c["fl_x"] / 32, fl_y=c["fl_y"] / 24),
    "shrunk, with an angle": lambda c: (scaled(c, "fl_x", "fl_y", by=2), without(c, "w", "h", "cx", "cy")),
    "shrunk with no size": lambda c: (scaled(c, "fl_x", "fl_y", "cx", "cy", by=3), without(c, "w", "h")),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_a_dialect_equals_the_clean_capture(folder, clean, name, capsys):
    with editing(folder) as content:
        DIALECTS[name](content)
    assert_same(snapshot(folder), clean)
    assert "not understood" not in capsys.readouterr().out


def test_keys_that_are_not_understood_are_named(folder, capsys):
    with editing(folder) as content:
        content["rolling_shutter"] = [0, 0, 1]
        content["frames"][2]["time"] = 0.5
    parse(folder)
    assert "not understood, and have no effect: rolling_shutter, time" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("written", "meant", "unused"),
    [
        ({"camera_model": "OPENCV", "k4": 0.5, "k5": 0.2, "k6": 0.1}, {"camera_model": "FULL_OPENCV"}, None),
        ({"camera_model": "SIMPLE_RADIAL", "k": 0.06}, {"k": 0, "k1": 0.06}, None),
        ({"camera_model": "OPENCV", "s0": 0.1, "omega": 0.9}, {"s0": 0, "omega": 0}, "omega, s0"),
        ({"camera_model": "FOV", "omega": 0.9, "k1": 0.1}, {"k1": 0}, "k1"),
    ],
)
def test_a_coefficient_is_used_or_named(folder, written, meant, unused):
    captures = []
    for keys in (dict.fromkeys(("k1", "k2", "p1", "p2"), 0) | written, meant):
        with editing(folder) as content:
            content.update(keys)
        captures.append(read_capture(folder, check=None))
    assert captures[0].views[0].lens == captures[1].views[0].lens
    assert [note.rpartition(": ")[2] for note in captures[0].notes] == ([unused] if unused else [])


def test_a_focal_length_that_contradicts_the_angle_is_named(folder, capsys):
    with editing(folder) as content:
        content["fl_x"] = 50
    assert float(parse(folder).cameras.fx[0]) == 50
    assert "fl_x is 50 pixels, but the field of view gives 26.67" in capsys.readouterr().out


def test_a_frame_with_two_poses_is_left_out(folder, capsys):
    with editing(folder) as content:
        content["frames"].append(dict(content["frames"][4], file_path="images/frame_00003.png"))
    assert len(parse(folder).cameras) == 7
    assert "listed twice, with different poses: frame_00003.png" in capsys.readouterr().out


def test_dynamic_masks_are_white_where_something_moves(folder):
    Image.fromarray(255 * np.tri(24, 32, dtype=np.uint8)).save(folder / "images/dynamic_mask_frame_00001.png")
    dataset = CaptureDataset(parse(folder))
    assert (dataset.get_numpy_mask(0) != np.tri(24, 32)).all()
    assert dataset.get_numpy_mask(1).all()


def test_an_alpha_file_is_a_mask_and_a_second_mask_is_named(folder):
    names = ["frame_00001.png.alpha.png", "frame_00002.alpha.png", "own.png", "dynamic_mask_frame_00003.png"]
    for name in names:
        Image.new("L", (32, 24), 255).save(folder / "images" / name)
    with editing(folder) as content:
        content["frames"][3]["mask_path"] = "images/own.png"
    capture = read_capture(folder)
    assert [(view.mask.name, view.mask_is_inverted) for view in capture.views[1:4]] == [(n, False) for n in names[:3]]
    assert len(capture.notes) == 1 and f"{names[3]} have no effect" in capture.notes[0]
    assert read_capture(folder, mend=False).views[1].mask is None


def test_surveyed_points_keep_their_precision(folder):
    expected, points = parse(folder), read_capture(folder).points.positions + FAR_AWAY
    header = f"ply\nformat ascii 1.0\nelement vertex {len(points)}\n"
    header += "property float x\nproperty float y\nproperty float z\nend_header"
    np.savetxt(folder / "sparse_pc.ply", points, header=header, comments="")
    with editing(folder) as content:
        for frame in content["frames"]:
            frame["transform_matrix"] = np.add(frame["transform_matrix"], np.pad(FAR_AWAY[:, None], ((0, 1), (3, 0))))
            frame["transform_matrix"] = frame["transform_matrix"].tolist()
    actual = parse(folder)
    assert_same(actual.metadata["points3D_xyz"], expected.metadata["points3D_xyz"], 1e-5)
    assert_same(actual.cameras.camera_to_worlds, expected.cameras.camera_to_worlds, 1e-5)


# Each of these runs a converter of ns-process-data on what its app writes, and returns the poses to expect.


def polycam(folder, images):
    lens = {"fx": FOCAL_LENGTH, "fy": FOCAL_LENGTH, "cx": 64, "cy": 48, "width": 128, "height": 96}
    for number, (image, pose) in enumerate(zip(images, POSES[:, [1, 2, 0]], strict=True), start=1):
        entries = {f"t_{row}{column}": value for (row, column), value in np.ndenumerate(pose)}
        (folder / f"{image.stem}.json").write_text(json.dumps(lens | entries))
        (folder / image).rename(folder / f"images/frame_{number:05d}.png")
    polycam_utils.polycam_to_json(images, [], None, folder, folder)
    return POSES


def record3d(folder, images):
    poses = np.column_stack([Rotation.from_matrix(POSES[:, :3, :3]).as_quat(), POSES[:, :3, 3]])
    lens = {"K": [FOCAL_LENGTH, 0, 0, 0, FOCAL_LENGTH, 0, 64, 48, 1], "w": 128, "h": 96}
    (folder / "metadata").with_suffix(".json").write_text(json.dumps(lens | {"poses": poses.tolist()}))
    record3d_utils.record3d_to_json(images, folder / "metadata.json", folder, np.arange(len(images)))
    return POSES


def metashape(folder, images):
    pytest.importorskip("open3d")
    from nerfstudio.process_data.metashape_utils import metashape_to_json

    cameras = "".join(
        f'<camera label="{image.stem}" sensor_id="0"><transform>{" ".join(map(str, pose.flat))}</transform></camera>'
        for image, pose in zip(images, POSES[:, [1, 2, 0, 3]] * [1, -1, -1, 1], strict=True)
    )
    sensor = f'<resolution width="128" height="96"/><calibration><f>{FOCAL_LENGTH}</f></calibration>'
    sensors = f'<sensors><sensor id="0" type="frame">{sensor}</sensor></sensors>'
    (folder / "cameras.xml").write_text(f"<document><chunk>{sensors}<cameras>{cameras}</cameras></chunk></document>")
    metashape_to_json({image.stem: image for image in images}, folder / "cameras.xml", folder)
    return POSES


def reality_capture(folder, images):
    angles = Rotation.from_matrix(POSES[:, :3, :3]).as_euler("ZXY", degrees=True) * [-1, 1, 1]
    with (folder / "cameras.csv").open("w", newline="") as file:
        file.write("#name,x,y,alt,heading,pitch,roll,f,px,py,k1,k2,k3,k4,t1,t2\n")
        for image, pose, turn in zip(images, POSES, angles, strict=True):
            csv.writer(file).writerow([image.name, *pose[:3, 3], *turn, FOCAL_LENGTH * 36 / 128, *[0] * 8])
    realitycapture_utils.realitycapture_to_json({i.stem: i for i in images}, folder / "cameras.csv", None, folder)
    return POSES


def odm(folder, images):
    """From shots.geojson, the converter writes map coordinates and leaves the axes as OpenCV has them."""
    poses = POSES.copy()
    poses[:, :3, 3] += FAR_AWAY
    turns = -Rotation.from_matrix(poses[:, :3, :3] * [1, -1, -1]).as_rotvec()
    shots = [
        {"properties": {"filename": image.name, "rotation": turn.tolist(), "translation": pose[:3, 3].tolist()}}
        for image, turn, pose in zip(images, turns, poses, strict=True)
    ]
    lens = {"projection_type": "brown", "width": 128, "height": 96, "focal": FOCAL_LENGTH / 128, "c_x": 0, "c_y": 0}
    files = [folder / name for name in ("cameras.json", "shots.geojson", "reconstruction.json")]
    files[0].write_text(json.dumps({"drone": lens}))
    files[1].write_text(json.dumps({"features": shots}))
    odm_utils.cameras2nerfds({image.stem: image for image in images}, *files, folder)
    return poses


@pytest.mark.parametrize("convert", [polycam, record3d, metashape, reality_capture, odm])
def test_each_route_of_ns_process_data(tmp_path, convert):
    (write_courtyard(tmp_path, POSES) / "transforms.json").unlink()
    expected = convert(tmp_path, sorted(path.relative_to(tmp_path) for path in (tmp_path / "images").iterdir()))
    capture = read_capture(tmp_path)
    assert_same(np.stack([view.pose for view in capture.views]), expected[:, :3], 1e-5)
    assert (capture.views[0].lens.size, capture.views[0].lens.fx) == (SIZE, pytest.approx(FOCAL_LENGTH))
    assert len(capture.notes) == (convert is odm)


def test_arias_lens_is_the_one_that_nerfstudio_has(folder):
    distortion = [0.39, -0.37, -0.2, 1.6, -2.0, 0.73, 0.01, -0.02, 0.01, -0.003, 0.02, 0.004]
    with editing(folder) as content:
        content.update(camera_model="FISHEYE624", fisheye_crop_radius=12, fl_x=18, fl_y=18, k1=0, k2=0, p1=0, p2=0)
        for frame in content["frames"]:
            frame.update(distortion_params=distortion, timestamp=7)
    outputs = parse(folder)
    rays = outputs.cameras.generate_rays(0).directions @ outputs.cameras.camera_to_worlds[0, :, :3]
    lens = torch.tensor([[18, 18, 16, 12, *distortion]])
    expected = fisheye624_project(rays.reshape(1, -1, 3) * torch.tensor([1, -1, -1]), lens).reshape(24, 32, 2)
    places = source_places(outputs.metadata["source_lenses"][0], (32, 24)) * [32, 24]
    mask = CaptureDataset(outputs).get_numpy_mask(0)
    assert 0.5 < mask.mean() < 0.6
    assert np.abs(places - expected.numpy())[mask].max() < 0.02
