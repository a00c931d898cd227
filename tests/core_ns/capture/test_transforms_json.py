import json
import math
import shutil
import unicodedata

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from tests.core_ns.captures import assert_same, change_image, editing, parse, refused, snapshot, tiny

FRAME = "images/frame_00003.png"


@pytest.mark.parametrize("camera_model", ["distorted", "fisheye", "equirectangular"])
def test_rays_equal_those_of_the_stock_parser(tmp_path, camera_model):
    folder = tiny(tmp_path, num_views=5, size=(32, 16), camera_model=camera_model)
    ours = parse(folder)
    options = {"orientation_method": "none", "center_method": "none", "auto_scale_poses": False}
    stock = NerfstudioDataParserConfig(data=folder, eval_mode="interval", **options).setup().get_dataparser_outputs()
    assert ours.image_filenames == stock.image_filenames
    assert_same(ours.cameras.generate_rays(2).directions, stock.cameras.generate_rays(2).directions)
    restored = ours.transform_poses_to_original_space(ours.cameras.camera_to_worlds, "opengl")
    assert_same(restored.float(), stock.cameras.camera_to_worlds)


def test_blender_equals_the_stock_parser_with_its_box_mapped_to_one(tmp_path):
    folder = tiny(tmp_path, "orbit", size=(24, 24))
    for split in ("train", "val", "test"):
        with editing(folder / f"transforms_{split}.json") as content:
            for key in ("fl_x", "fl_y", "cx", "cy", "w", "h"):
                del content[key]
    for split in ("train", "val", "test"):
        ours = parse(folder, split)
        stock = BlenderDataParserConfig(data=folder, scale_factor=1 / 1.5).setup().get_dataparser_outputs(split)
        assert ours.image_filenames == stock.image_filenames
        assert_same(ours.cameras.camera_to_worlds, stock.cameras.camera_to_worlds, 1e-6)
        assert_same(ours.cameras.fx, stock.cameras.fx.float())
        assert ours.alpha_color.tolist() == [1, 1, 1]
    assert parse(folder / "transforms_train.json", "test").image_filenames == stock.image_filenames


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda path: ".\\" + path.replace("/", "\\"),
        lambda path: path.removesuffix(".png"),
        lambda path: path.replace(".png", ".jpg"),
        lambda path: path.upper(),
        lambda path: "C:\\Users\\me\\scan\\" + path.replace("/", "\\"),
        lambda path: "/moved/away/" + path,
        lambda path: "../my [red]scène/" + path,
    ],
)
def test_paths_as_other_systems_write_them(folder, clean, rewrite):
    with editing(folder) as content:
        for frame in content["frames"]:
            frame["file_path"] = rewrite(frame["file_path"])
    assert_same(snapshot(folder), clean)


def test_names_with_spaces_accents_and_capitals(folder, clean):
    with editing(folder) as content:
        for number, frame in enumerate(content["frames"]):
            name = f"images/café view.{number}"
            (folder / frame["file_path"]).rename(folder / unicodedata.normalize("NFD", name + ".PNG"))
            frame["file_path"] = name
    assert_same(snapshot(folder), clean)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_mark_and_naming_the_file(folder, clean, encoding):
    (folder / "poses.json").write_text((folder / "transforms.json").read_text(), encoding=encoding)
    assert_same(snapshot(folder / "poses.json"), clean)


def test_frames_with_no_file_are_skipped_and_counted(folder, clean, capsys):
    with editing(folder) as content:
        content["frames"] = [{"file_path": f"images/[bold]{n}.png"} for n in range(3)] + content["frames"][::-1]
    assert_same(snapshot(folder), clean)
    assert "Skipped 3 listed frame(s) with no file, such as images/[bold]0.png\n" in capsys.readouterr().out


def test_a_deleted_photo_does_not_come_back_from_a_reduced_copy(folder):
    shutil.copytree(folder / "images", folder / "images_2")
    (folder / FRAME).unlink()
    outputs = parse(folder, train_on_all=True)
    assert [path.parent.name for path in outputs.image_filenames] == ["images"] * 9


@pytest.mark.parametrize("states_size", [True, False])
def test_only_reduced_images_are_present(folder, clean, states_size):
    (folder / "images").rename(folder / "images_4")
    (folder / "images").mkdir()
    (folder / "images/.DS_Store").write_bytes(b"\0")
    with editing(folder) as content:
        content.update({key: 4 * content[key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")})
        if not states_size:
            del content["w"], content["h"]
    assert_same(snapshot(folder), clean)


def test_mixed_sizes_and_lenses(folder, clean):
    change_image(folder / FRAME, lambda image: image.reduce(2))
    change_image(folder / "images/frame_00004.png", lambda image: image.crop((0, 0, 20, 24)))
    with editing(folder) as content:
        content["frames"][4].update(w=20, camera_angle_x=math.pi / 2, is_fisheye=True, k1=None)
    cameras = parse(folder).cameras
    assert cameras.width.flatten().tolist() == [32, 32, 16, 20, 32, 32, 32, 32]
    assert float(cameras.fx[2]) == pytest.approx(float(clean["intrinsics"][0, 0]) / 2)
    assert [float(cameras.fx[3]), float(cameras.fy[3])] == pytest.approx([10, 10])
    assert cameras.camera_type[3] == CameraType.FISHEYE.value


def test_scaled_and_short_matrices(folder, clean):
    with editing(folder) as content:
        for frame in content["frames"]:
            frame["transform_matrix"] = (np.array(frame["transform_matrix"])[:3] * [0.01, 0.01, 0.01, 1]).tolist()
    assert_same(snapshot(folder), clean)


def test_depth_files_and_seed_points_lie_on_the_surface(tmp_path):
    outputs = parse(tiny(tmp_path, "forward"))
    depth = np.asarray(Image.open(outputs.metadata["depth_filenames"][0])).astype(np.float32)
    depth = torch.from_numpy(depth)[..., None] * outputs.metadata["depth_unit_scale_factor"] * outputs.dataparser_scale
    rays = outputs.cameras.generate_rays(0)
    surface = (rays.origins + rays.directions * rays.metadata["directions_norm"] * depth).reshape(-1, 3)
    seeds = outputs.metadata["points3D_xyz"]
    assert outputs.metadata["points3D_rgb"].shape == seeds.shape == (2000, 3)
    # The first training view is the second frame, which gave the second 200 points.
    assert torch.cdist(seeds[200:400], surface).min(dim=1).values.max() < 2e-3


@pytest.mark.parametrize("count", [0, 50])
def test_a_placeholder_is_no_point_cloud(folder, count):
    header = f"ply\nformat ascii 1.0\nelement vertex {count}\nproperty float x\nproperty float y\nproperty float z\n"
    (folder / "sparse_pc.ply").write_text(header + "end_header\n" + "0 0 0\n" * count)
    assert "points3D_xyz" not in parse(folder).metadata


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"transform_matrix": np.diag([1, 1, 0, 1]).tolist()}, "singular"),
        ({"transform_matrix": np.zeros((4, 4)).tolist()}, "singular"),
        ({"transform_matrix": np.diag([1, 1, 2, 1]).tolist()}, "not a rotation"),
        ({"transform_matrix": (np.eye(4) + np.eye(4, k=-3) + np.eye(4, k=3)).tolist()}, "transposed"),
        ({"transform_matrix": [[1, 0], [0, 1]]}, "shape (2, 2)"),
        ({"transform_matrix": None}, "has no transform_matrix"),
        ({"fl_x": 0}, "focal length is 0"),
        ({"camera_angle_x": 40}, "radians"),
        ({"k1": "strong"}, "strong"),
        ({"camera_model": "FOV"}, "has no omega"),
        ({"camera_model": "ORTHOPHOTO"}, "ORTHOPHOTO"),
        ({"ftheta_p1": 0.002}, "ftheta_p1"),
        ({"fl_x": 1.2, "fl_y": 1.2}, "millimetres"),
        ({"mask_path": "masks/none.png"}, "masks/none.png"),
    ],
)
def test_a_bad_camera_is_named(folder, changes, cause):
    with editing(folder) as content:
        content["frames"][3].update(changes)
    with refused("transforms.json", "frame_00003.png", cause):
        parse(folder)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"frames": [\n{]', "line 2"), ("", "JSON"), ("[]", '"frames"'), (json.dumps({"frames": [3]}), "frame 1")],
)
def test_broken_json(folder, text, cause):
    (folder / "transforms.json").write_text(text)
    with refused("transforms.json", cause):
        parse(folder)


@pytest.mark.parametrize("states_size", [True, False])
def test_a_rotated_photo(folder, states_size):
    change_image(folder / FRAME, lambda image: image.rotate(90, expand=True))
    with editing(folder) as content:
        if not states_size:
            del content["w"], content["h"]
    with refused("frame_00003.png is 24x32", "32x24", "rotated"):
        parse(folder)


@pytest.mark.parametrize("name", ["images/frame_00000.png", "sparse_pc.ply"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_refused_even_if_held_out(folder, name, share):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: int(share * len(content))])
    with refused(name, "cannot be read"):
        parse(folder)
