import itertools
import math

import numpy as np
import pytest

from core_ns.cameras.rig import Rig
from core_ns.demo.generate import look_at
from core_ns.viewing.opening import choose_opening_view

SUBJECT = np.array([[-0.3, -0.3, -0.3], [0.3, 0.3, 0.3]])
QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])


def on_sphere(azimuth, elevation):
    a, e = math.radians(azimuth), math.radians(elevation)
    return np.array([math.cos(a) * math.cos(e), math.sin(a) * math.cos(e), math.sin(e)])


def rig_of(positions, targets):
    poses = np.stack([look_at(*pair)[:3] for pair in zip(positions, targets, strict=False)])
    return Rig(poses, np.tile([0.5, 0.4], (len(poses), 1)))


def around(azimuths, elevations):
    positions = [1.5 * on_sphere(*angles) for angles in itertools.product(azimuths, elevations)]
    return rig_of(positions, itertools.repeat(np.zeros(3)))


@pytest.mark.parametrize("aspect", [0.5, 1, 2])
@pytest.mark.parametrize("is_on_its_side", [False, True])
def test_an_orbit_opens_on_the_whole_subject_upright(aspect, is_on_its_side):
    rig = around(range(0, 360, 30), (0, 30, 60, 88))
    if is_on_its_side:
        rig.poses[:, :, :3] = rig.poses[:, :, :3] @ QUARTER_TURN
    view = choose_opening_view(rig, SUBJECT)
    np.testing.assert_allclose(view.look_at, 0, atol=1e-6)
    assert view.up.tolist() == [0, 0, 1] and view.position[2] == pytest.approx(0.75)
    narrowest = math.tan(view.field_of_view(aspect) / 2) * min(aspect, 1)
    assert 1 < narrowest / math.tan(math.asin(0.3 / 1.5)) < 1.2


def test_a_subject_on_a_wall_is_seen_from_the_front():
    view = choose_opening_view(around(range(-60, 61, 20), (-30, 0, 30)), SUBJECT)
    np.testing.assert_allclose(view.position, [1.5, 0, 0], atol=1e-6)


def test_a_subject_that_fills_the_photos_does_not_open_far_beyond_them():
    rig = around(range(0, 360, 30), (20,))
    assert (choose_opening_view(rig, 10 * SUBJECT).half_tangents <= 1.21 * rig.half_tangents[0]).all()


def test_a_forward_capture_opens_on_its_middle_photo_and_its_video_stays_inside_that():
    positions = [np.array([x, -1, z]) for x in (-0.2, 0, 0.2) for z in (-0.1, 0, 0.1)]
    view = choose_opening_view(rig_of(positions, [each + [0, 1, 0] for each in positions]), SUBJECT)
    assert view.position.tolist() == [0, -1, 0]
    assert view.field_of_view(16 / 9) == pytest.approx(0.8)
    assert math.tan(view.video_field_of_view(16 / 9) / 2) * 16 / 9 == pytest.approx(math.tan(0.5))


def test_cameras_that_look_outward_open_on_a_photo():
    directions = [on_sphere(azimuth, 0) for azimuth in range(0, 360, 30)]
    view = choose_opening_view(rig_of([0.5 * each for each in directions], directions), SUBJECT)
    assert (view.look_at - view.position) @ view.position > 0.49
