import pytest
import torch

from camp_ns.export.review import find_bad_fits

ANGLES = torch.arange(24) * torch.pi / 12
RING = torch.stack([ANGLES.cos(), ANGLES.sin(), 0 * ANGLES], 1)


def named(low_scores, held_out=()):
    psnrs, is_training = 30 + 0.4 * (7 * ANGLES).sin(), torch.ones(24, dtype=torch.bool)
    psnrs[list(low_scores)], is_training[list(held_out)] = torch.tensor(list(low_scores.values())), False
    return find_bad_fits(psnrs, RING, is_training).nonzero()[:, 0].tolist()


@pytest.mark.parametrize(
    ("low_scores", "expected"),
    [
        ({}, []),
        ({6: 26.2}, [6]),
        ({5: 19.3, 6: 26.2}, [5]),
        ({5: 19.3, 17: 26.2}, [5, 17]),
        ({5: 15.0, 6: 19.0, 7: 19.0}, [5, 6, 7]),
    ],
)
def test_a_view_is_named_for_its_own_error_and_not_for_its_neighbours_ghost(low_scores, expected):
    assert named(low_scores) == expected


def test_held_out_views_are_compared_with_each_other_and_cast_no_ghost():
    assert named({0: 25.0, 8: 25.5, 16: 15.0, 17: 26.2}, held_out=(0, 8, 16)) == [16, 17]
