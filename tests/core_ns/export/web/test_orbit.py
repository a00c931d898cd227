import math

import numpy as np
import pytest

from core_ns.export.web.orbit import choose_orbit
from tests.core_ns.viewing.test_opening import SUBJECT, around, rig_of

POINTS = np.random.default_rng(0).uniform(-0.3, 0.3, (500, 3))


def test_a_ring_of_photos_lets_the_camera_go_all_round_but_not_below_them():
    rig = around(range(0, 360, 15), (20, 30))
    orbit = choose_orbit(rig, SUBJECT, POINTS, is_object=False)
    assert orbit.azimuths is None and orbit.elevations[0] == pytest.approx(math.radians(20), abs=1e-3)
    position = orbit.opening_camera(100).camera_to_worlds[0, :, 3].numpy()
    assert np.linalg.norm(rig.origins - position, axis=1).min() < 1e-4


@pytest.mark.parametrize("start", [-60, 100, 170])
def test_an_arc_of_photos_keeps_the_camera_on_it(start):
    left, right = choose_orbit(around(range(start, start + 151, 15), (10, 30)), SUBJECT, POINTS, False).azimuths
    assert left <= 0 <= right and right - left == pytest.approx(math.radians(150), abs=1e-3)


def test_the_camera_follows_an_oval_path():
    angles = np.radians(np.arange(0, 360, 5))
    positions = np.column_stack([4 * np.cos(angles), 2 * np.sin(angles), 0 * angles])
    distances = choose_orbit(rig_of(positions, 0 * positions), SUBJECT, POINTS, False).distances
    assert 1.8 < min(distances) < 2.3 and 3.4 < max(distances) < 4.4


def test_an_object_opens_whole_even_where_the_photos_cut_it():
    points = 6 * POINTS + [0.5, 0, 0]
    camera = choose_orbit(around(range(0, 360, 30), (20,)), SUBJECT, points, True).opening_camera(100)
    pose = camera.camera_to_worlds[0].numpy()
    local = (points - pose[:, 3]) @ pose[:, :3]
    assert 30 < np.abs(float(camera.fx) * local[:, :2] / local[:, 2:]).max() < 52


def test_photos_that_face_one_way_keep_the_camera_among_them():
    positions = np.array([[x, -3, z] for x in (-0.4, 0, 0.4) for z in (-0.2, 0, 0.2)])
    orbit = choose_orbit(rig_of(positions, positions + [0, 1, 0]), SUBJECT, POINTS, False)
    assert orbit.distances[0] == pytest.approx(3, abs=0.1) and orbit.dolly == 0
    assert 0.3 < 3 * math.tan(orbit.azimuths[1]) < 0.4 and 0.15 < 3 * math.tan(orbit.elevations[1]) < 0.2


def test_photos_that_look_outward_let_the_camera_only_turn():
    directions = np.array([[math.cos(angle), math.sin(angle), 0] for angle in np.radians(range(0, 360, 30))])
    rig = rig_of(0.5 * directions, directions)
    orbit = choose_orbit(rig, SUBJECT, POINTS, False)
    pose = orbit.opening_camera(100).camera_to_worlds[0].numpy()
    assert orbit.azimuths is None and orbit.turn_rate < 0 and max(orbit.distances) < 1e-5
    assert np.abs(rig.poses - pose).max((1, 2)).min() < 1e-4
