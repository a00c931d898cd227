import json

import numpy as np
import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox
from scipy.spatial.transform import Rotation

from core_ns.cameras.rig import Rig
from core_ns.demo.generate import look_at
from core_ns.space.outline import outline_in_scene, outline_of_cut_out
from core_ns.space.part import Part

VOXEL = 0.01


def disc(random, radius, height, count):
    angles, radii = random.uniform(0, 2 * np.pi, count), radius * np.sqrt(random.random(count))
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), random.normal(height, 0.004, count)])


def tube(random, radius, low, high, count, x=0.0, y=0.0):
    angles = random.uniform(0, 2 * np.pi, count)
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles), random.uniform(low, high, count)])


def outline_of(*parts, tilt=0.0):
    """Seen from a ring of radius 3, in a frame that is off the vertical by `tilt`. The points come back untilted."""
    turn, angles = Rotation.from_euler("x", tilt).as_matrix(), np.linspace(0, 2 * np.pi, 24, endpoint=False)
    poses = np.array([look_at(np.array([3 * np.cos(a), 3 * np.sin(a), 1.5]), np.zeros(3))[:3] for a in angles])
    rig = Rig(turn @ poses, np.full((24, 2), 0.4))
    found = outline_in_scene(np.concatenate(parts) @ turn.T, rig, np.zeros(3), VOXEL)
    return found and (found.points @ turn, None if found.ground is None else found.ground[:3] @ turn)


@pytest.mark.parametrize("tilt", [0, 0.3])
def test_the_ground_a_weed_a_bystander_and_a_floater_go_and_a_loose_part_stays(tilt):
    random = np.random.default_rng(1)
    vase, knob = tube(random, 0.3, -0.4, 0.4, 8000), tube(random, 0.03, 0, 0.05, 30)
    others = tube(random, 0.2, -0.4, 0.6, 4000, x=2.0), tube(random, 0.05, 0.3, 0.4, 200, y=0.9)
    weed = tube(random, 0.01, -0.4, -0.2, 100, x=0.35, y=0.35)
    points, up = outline_of(vase, knob, weed, *others, disc(random, 2.6, -0.4, 40_000), tilt=tilt)
    assert up[2] > 0.9999
    assert np.abs(points[:, :2]).max() < 0.31 and -0.4 < points[:, 2].min() < -0.3
    assert (np.linalg.norm(points[:, :2], axis=1) < 0.05).sum() == len(knob)


@pytest.mark.parametrize(("table_radius", "lowest"), [(0.7, -0.6), (2.0, 0.0)])
def test_a_table_is_ground_only_if_it_leaves_the_photos(table_radius, lowest):
    random = np.random.default_rng(2)
    table = disc(random, table_radius, 0, 20_000), tube(random, 0.1, -0.6, 0, 1500)
    points = outline_of(tube(random, 0.2, 0, 0.5, 5000), *table, disc(random, 2.6, -0.6, 30_000))[0]
    assert points[:, 2].min() == pytest.approx(lowest + 0.05, abs=0.03) and points[:, 2].max() > 0.49


def test_a_pair_stays_together_and_needs_no_ground():
    random = np.random.default_rng(3)
    pair = [tube(random, 0.2, -0.3, 0.3, 5000, x=x) for x in (-0.4, 0.4)]
    assert np.ptp(outline_of(*pair, disc(random, 2.6, -0.3, 30_000))[0][:, 0]) > 1.15
    points, up = outline_of(*pair)
    assert len(points) == 10_000 and up is None


def test_a_slice_through_an_object_is_no_ground():
    points, up = outline_of(tube(np.random.default_rng(6), 0.3, -0.3, 0.3, 8000))
    assert len(points) == 8000 and up is None


def test_a_bare_floor_and_a_wall_across_it_have_no_subject():
    random = np.random.default_rng(4)
    floor, wall = disc(random, 2.6, -0.3, 40_000), random.uniform([-2.6, 0, -0.3], [2.6, 0.01, 2], (30_000, 3))
    assert outline_of(floor) is None and outline_of(floor, wall) is None


def test_a_cut_out_loses_only_its_specks():
    random = np.random.default_rng(5)
    parts = tube(random, 0.3, 0, 1, 20_000), tube(random, 0.05, 0, 0.1, 300, x=1), tube(random, 0.01, 0, 0.01, 5, x=-1)
    assert len(outline_of_cut_out(np.concatenate(parts), VOXEL).points) == 20_300


def test_a_part_clips_rays_to_what_it_contains_and_outlives_json():
    torch.manual_seed(0)
    box = OrientedBox(torch.tensor(Rotation.random(rng=0).as_matrix()).float(), torch.rand(3), 1 + torch.rand(3))
    origins, directions = 1.5 * torch.randn(500, 3), torch.nn.functional.normalize(torch.randn(500, 3), dim=1)
    plain, distances = Part.of_box(box), torch.linspace(0.1, 6, 40)
    near, far = plain.clip(origins, directions, torch.zeros(500), torch.full((500,), 1e4))
    points = (origins[:, None] + distances[:, None] * directions[:, None]).flatten(0, 1)
    assert plain.contains(points).equal(((near[:, None] < distances) & (distances < far[:, None])).flatten())
    assert plain.contains(points).equal(box.within(points)) and box.within(points).any()

    part = Part.of_box(box, torch.rand(5, 6, 7) > 0.5, stands_on_ground=True)
    again = Part.from_state(json.loads(json.dumps(part.to_state())))
    assert again.contains(points).equal(part.contains(points)) and again.ground.equal(part.ground)
    assert 0 < part.contains(points).sum() < plain.contains(points).sum()
