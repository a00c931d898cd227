import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from splines.quaternion import UnitQuaternion

from core_ns.viewing.camera_path import rotation_spline


@pytest.mark.parametrize("is_loop", [False, True])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_path_turns_through_its_keyframes_and_a_loop_closes_smoothly(count, is_loop):
    keyframes = Rotation.from_rotvec(np.random.default_rng(count).normal(0, 0.6, (count, 3)))
    rotations = [UnitQuaternion.from_unit_xyzw(each) for each in keyframes.as_quat()]
    spline = rotation_spline(rotations, (0, 0, 0), "closed" if is_loop else "natural")

    def at(time):
        return Rotation.from_quat(spline.evaluate(time).xyzw)

    for time in range(count + is_loop):
        assert at(time).approx_equal(keyframes[time % count], atol=1e-6)
    if is_loop:
        leaving, arriving = ((at(time + 1e-3) * at(time).inv()).as_rotvec() / 1e-3 for time in (0, count - 1e-3))
        np.testing.assert_allclose(leaving, arriving, atol=0.02)
