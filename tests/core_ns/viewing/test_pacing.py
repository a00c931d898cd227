import pytest

from core_ns.viewing.pacing import Pace

FULL = 512 * 288
SPEEDS = pytest.mark.parametrize("seconds_per_pixel", [1e-8, 2e-6, 2e-5, 3e-4])


@SPEEDS
def test_a_move_gets_a_quick_picture_that_sharpens_in_a_few_more(seconds_per_pixel):
    pace = Pace(seconds_per_pixel)
    sizes = [pace.after_change(FULL)]
    while sizes[-1]:
        pace.record(sizes[-1], sizes[-1] * seconds_per_pixel)
        sizes.append(pace.at_rest(FULL, is_stale=False))
    assert sizes[0] * seconds_per_pixel < 0.35
    assert sizes[-2] == FULL and len(sizes) <= 5


@SPEEDS
def test_a_still_camera_follows_the_training_in_its_share_of_the_time(seconds_per_pixel):
    pace, clock, pictures = Pace(seconds_per_pixel), 0.0, [(0.0, 0.0)]
    while (clock := clock + 0.15) < 300:
        if pixels := pace.while_training(FULL, True, 0.05, clock - pictures[-1][0], clock):
            pace.record(pixels, seconds := pixels * seconds_per_pixel)
            pictures.append((clock := clock + seconds, seconds))
    assert sum(seconds for _, seconds in pictures) <= 0.051 * clock
    assert len(pictures) > 15
