import numpy as np
import pytest
import torch

from core_ns.cameras.rig import Rig
from core_ns.demo.generate import look_at
from core_ns.export.video.adaptive import FLAT, draw_adaptively
from core_ns.export.video.motion import circling, facing_one_way, swaying

CENTRE = np.array([0.2, -0.1, 0.3])


def hand_held(degrees, elevation, seed=0):
    """Cameras on a shaky arc of radius 3."""
    random, angles = np.random.default_rng(seed), np.radians(degrees)
    ring = np.column_stack([np.cos(angles), np.sin(angles), np.full(len(angles), np.tan(np.radians(elevation)))])
    places = CENTRE + 3 * ring / np.linalg.norm(ring[0]) + random.normal(0, 0.05, ring.shape)
    return np.array([look_at(place, CENTRE + random.normal(0, 0.05, 3))[:3] for place in places])


def rig_of(*poses):
    return Rig(np.concatenate(poses), np.full((sum(map(len, poses)), 2), 0.4))


def assert_is_a_smooth_level_loop(motion):
    places = motion.poses[:, :, 3]
    steps = np.roll(places, -1, 0) - places
    assert np.linalg.norm(np.roll(steps, -1, 0) - steps, axis=1).max() < 0.07 * np.linalg.norm(steps, axis=1).max()
    assert np.abs(motion.poses[:, 2, 0]).max() < 1e-9 and (motion.poses[:, 2, 1] > 0).all()
    np.testing.assert_allclose(np.linalg.det(motion.poses[:, :, :3]), 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_turntable_takes_the_height_at_which_the_photos_go_all_the_way_round(seed):
    motion = circling(rig_of(hand_held(np.arange(0, 360, 15), 45, seed), hand_held(np.arange(0, 90, 5), 20)), 120)
    assert motion.kind == "turntable"
    assert_is_a_smooth_level_loop(motion)
    np.testing.assert_allclose(motion.offsets[:, 2], 3 * np.sin(np.radians(45)), atol=0.2)
    np.testing.assert_allclose(motion.target, CENTRE, atol=0.1)


@pytest.mark.parametrize("start", [-60, 120])
def test_part_of_an_orbit_gives_a_swing_within_it(start):
    motion = circling(rig_of(hand_held(start + np.arange(0, 121, 10), 20)), 120)
    assert motion.kind == "swing"
    assert_is_a_smooth_level_loop(motion)
    along = (np.degrees(np.arctan2(motion.offsets[:, 1], motion.offsets[:, 0])) - start) % 360
    assert 0 < along.min() < 20 and 100 < along.max() < 120


def test_cameras_that_face_one_way_give_a_sway_among_them_whatever_a_stray_does():
    poses = hand_held(np.linspace(-10, 10, 15), 10)
    assert circling(rig_of(poses), 120) is None
    motion = swaying(facing_one_way(rig_of(poses, hand_held([170], 10))), 120, depth=3.0)
    assert_is_a_smooth_level_loop(motion)
    assert 0.3 < np.ptp(motion.poses[:, 1, 3]) < np.ptp(poses[:, 1, 3])
    np.testing.assert_allclose(motion.target, CENTRE, atol=0.15)


def test_a_walk_straight_ahead_gives_a_video_that_moves_along_it():
    poses = np.array([look_at(np.array([x, 0.0, 0.0]), np.array([9.0, 0, 0]))[:3] for x in np.linspace(0, 2, 15)])
    places = swaying(rig_of(poses), 120, depth=5.0).poses[:, :, 3]
    assert np.ptp(places[:, 0]) > 0.5 and 0 < places[:, 0].min() < places[:, 0].max() < 2
    np.testing.assert_allclose(places[:, 1:], 0, atol=1e-9)


@pytest.mark.parametrize(("height", "width"), [(64, 90), (47, 33)])
def test_flat_areas_are_interpolated_and_a_hair_is_not_lost(height, width):
    counts = []

    def draw(places):
        counts.append(len(places))
        rows, columns = places.float().T
        return torch.stack([((rows - 0.7 * columns - 5).abs() < 0.5).float(), columns / 2000], 1)

    picture = draw_adaptively(draw, height, width, torch.device("cpu"))
    assert sum(counts) < 0.5 * height * width
    exact = draw(torch.cartesian_prod(torch.arange(height), torch.arange(width))).view(height, width, 2)
    assert (picture - exact).abs().max() < FLAT
