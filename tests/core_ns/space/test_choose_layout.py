import json
from functools import partial

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image
from scipy.spatial.transform import Rotation

from core_ns.cameras.lens import Lens, make_cameras, parse_lens
from core_ns.capture.triangulate import triangulate_points
from core_ns.data.background import find_background
from core_ns.data.reader import ViewReader
from core_ns.demo.generate import look_at
from core_ns.demo.photos import Photographer
from core_ns.demo.scene import DemoScene
from core_ns.space.choose_layout import choose_layout
from tests.core_ns.captures import assert_same, change_image, convert_to_llff, parse, refused, tiny

ORRERY_EXTREMES = torch.tensor([[1.15, 0, -0.6], [-1.15, 0, -0.6], [0, 1.15, -0.6], [0, -1.15, -0.6], [0.2, 0.1, 0.9]])


def apply(matrix, points):
    return points.float() @ matrix[:, :3].float().T + matrix[:, 3].float()


def canonical(layout, outputs, input_points):
    return apply(layout.to_canonical, outputs.dataparser_scale * apply(outputs.dataparser_transform, input_points))


def to_input(outputs, points):
    transform = outputs.dataparser_transform
    return (points.double() / outputs.dataparser_scale - transform[:, 3]) @ transform[:, :3]


def staged(folder, positions, targets, points=None):
    """Cameras whose photos are blank."""
    Image.new("RGB", (32, 24)).save(folder / "blank.png")
    poses = np.stack([look_at(position, target)[:3] for position, target in zip(positions, targets, strict=True)])
    cameras = make_cameras(poses, [Lens((32, 24), 28, 28, 16, 12)] * len(poses))
    metadata = {} if points is None else {"points3D_xyz": torch.from_numpy(points).float()}
    return DataparserOutputs([folder / "blank.png"] * len(poses), cameras, metadata=metadata)


def ring(count=12):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])


def walls(half_size, count=3000):
    points = np.random.default_rng(0).uniform(-1, 1, (count, 3))
    return half_size * points / np.abs(points).max(axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def facing(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("facing"), "forward", size=(160, 120), camera_model="distorted")


def test_an_isolated_object_gets_its_box(tmp_path):
    folder = tiny(tmp_path, "orbit", size=(24, 24))
    layout = choose_layout(parse(folder))
    assert layout.describe() == "Scene space: a bounded box of 2 x 2 x 2"
    assert_same(layout.to_canonical, torch.eye(4)[:3], 0)
    stock = BlenderDataParserConfig(data=folder).setup().get_dataparser_outputs()
    stock = find_background(stock).applied_to(stock)
    assert choose_layout(stock).extent.tolist() == [1.5] * 3
    assert choose_layout(stock, scale=2).extent.tolist() == [3] * 3
    assert choose_layout(stock, "contract").kind == "contract"


def test_a_transparent_sky_does_not_bound_the_scene(folder):
    def cut_sky(image):
        image = image.convert("RGBA")
        image.paste((0, 0, 0, 0), (0, 0, 32, 8))
        return image

    for path in (folder / "images").iterdir():
        change_image(path, cut_sky)
    outputs = parse(folder)
    assert choose_layout(outputs).kind == "contract"


@pytest.mark.parametrize("camera_model", ["pinhole", "fisheye", "equirectangular"])
@pytest.mark.parametrize("is_stock", [False, True])
def test_an_unbounded_scene_is_contracted_around_its_subject(tmp_path, camera_model, is_stock):
    folder = tiny(tmp_path, size=(48, 24), camera_model=camera_model)
    outputs = NerfstudioDataParserConfig(data=folder).setup().get_dataparser_outputs() if is_stock else parse(folder)
    layout = choose_layout(outputs)
    assert layout.kind == "contract"
    assert 0.2 < canonical(layout, outputs, ORRERY_EXTREMES).abs().max() <= 1
    assert canonical(layout, outputs, torch.tensor([[12.0, 0, 0]])).abs().max() > 1
    # The orrery comes within 2 of the cameras, and a panorama sees the ground 0.9 below the lowest.
    assert 0.1 < layout.near / outputs.dataparser_scale < (0.9 if camera_model == "equirectangular" else 1.2)
    with refused("scene-space contract"):
        choose_layout(outputs, "forward")


@pytest.mark.parametrize("evidence", ["points", "photos", "bounds"])
def test_a_forward_frustum_holds_all_that_the_cameras_see(facing, tmp_path, evidence):
    outputs = parse(convert_to_llff(tiny(tmp_path, "forward")) if evidence == "bounds" else facing)
    if evidence == "photos":
        del outputs.metadata["points3D_xyz"]
    layout = choose_layout(outputs)
    assert layout.kind == "forward"
    rays = outputs.cameras.generate_rays(torch.arange(8)[:, None])
    origins = to_input(outputs, rays.origins.reshape(-1, 3))
    directions = rays.directions.reshape(-1, 3).double() @ outputs.dataparser_transform[:, :3]
    distances = torch.from_numpy(DemoScene("forward").ray_distance(origins.numpy(), directions.numpy()))
    q = canonical(layout, outputs, origins + distances[:, None] * directions)
    assert 1 <= q[:, 2].min() < 1.5
    spans = (q[:, :2] / q[:, 2:]).abs().max(dim=0).values
    assert spans.min() > 0.75 and spans.max() <= 1
    assert layout.near < outputs.dataparser_scale * distances.min()


def test_forward_extent_by_hand(tmp_path):
    positions = np.array([[-0.5, 0, 0], [0, 0, 0], [0.5, 0, 0]])
    outputs = staged(tmp_path, positions, positions + [0, 1, 0])
    outputs.metadata["depth_bounds"] = torch.tensor([[4 / 0.85, 20]] * 3)
    layout = choose_layout(outputs)
    assert layout.extent.tolist() == pytest.approx([1.05 * (16 / 28 + 0.5 / 4), 1.05 * 12 / 28, 1 / 4 / 2], 1e-5)
    corner = torch.tensor([[8 * layout.extent[0], 8, 8 * layout.extent[1]]])
    assert_same(apply(layout.to_canonical, corner), torch.tensor([[2.0, 2, 2]]))


def test_cameras_that_look_at_no_one_place_are_framed_by_their_photos(tmp_path):
    keys = {"w": 160, "h": 120, "fl_x": 160}
    photographer, frames = Photographer(DemoScene("forward"), parse_lens(keys, (160, 120))), []
    for number, shift in enumerate(np.linspace(-0.25, 0.25, 5)):
        pose = look_at(np.array([shift, -4, 0.5]), np.array([shift, 0, 0]))
        Image.fromarray(photographer.photo(pose)[..., :3]).save(tmp_path / f"{number}.png")
        frames.append({"file_path": f"{number}.png", "transform_matrix": pose.tolist()})
    (tmp_path / "transforms.json").write_text(json.dumps(keys | {"frames": frames}))
    outputs = parse(tmp_path, train_on_all=True)
    planet = outputs.dataparser_scale * apply(outputs.dataparser_transform, torch.tensor([[0, 0, 0.3]]))
    assert planet.abs().max() < 1
    assert canonical(choose_layout(outputs), outputs, torch.tensor([[0, -0.43, 0.3]]))[0, 2] >= 1


def test_triangulated_points_lie_on_the_surface(facing):
    outputs = parse(facing)
    points = triangulate_points(outputs.cameras, partial(ViewReader(outputs).photo, mode="L"))
    points = to_input(outputs, torch.from_numpy(points)).numpy()
    assert len(points) > 100
    assert np.median(np.abs(DemoScene("forward").signed_distance(points))) < 0.05


def test_a_room_seen_from_inside_is_boxed_along_its_walls(tmp_path):
    turn = Rotation.from_euler("z", 30, degrees=True).as_matrix()
    points = walls(np.array([4, 2.5, 1.5])) @ turn.T
    layout = choose_layout(staged(tmp_path, 0.5 * ring(), ring(), points))
    assert layout.kind == "contract"
    assert sorted(layout.extent.tolist()) == pytest.approx([1.62, 2.62, 4.12], abs=0.05)
    assert apply(layout.to_canonical, torch.from_numpy(points)).abs().max() <= 1


def test_a_bare_room_still_holds_its_cameras(tmp_path):
    layout = choose_layout(staged(tmp_path, 0.5 * ring(), ring()))
    assert layout.kind == "contract"
    assert 0.1 < apply(layout.to_canonical, torch.from_numpy(0.5 * ring())).abs().max() < 0.5


@pytest.mark.parametrize("heading", [(0, 1, 0), (1, 0, 0)], ids=["down a street", "along a facade"])
def test_a_long_walk_is_not_forward_facing(tmp_path, heading):
    positions = np.linspace([0, -18, 0], [0, 18, 0], 20)
    outputs = staged(tmp_path, positions, positions + heading, walls(np.array([3, 25, 3])))
    assert choose_layout(outputs).kind == "contract"


def test_strays_from_a_stock_parser_are_ignored(tmp_path):
    points = walls(np.ones(3))
    expected = choose_layout(staged(tmp_path, 4 * ring(), 0 * ring(), points))
    positions = np.vstack([4 * ring(), [4000, 0, 0]])
    actual = choose_layout(staged(tmp_path, positions, 0 * positions, np.vstack([points, 1000 * points[:9]])))
    assert_same(actual.to_canonical, expected.to_canonical, 1e-3)
    assert actual.near == pytest.approx(expected.near, 0.02)
