import itertools

import pytest
import torch

from tensorf_ns.config import TensoRFModelConfig
from tensorf_ns.field import occupancy
from tensorf_ns.field.factors import Factors
from tensorf_ns.ops.grid import USUAL_APPEARANCE_RANK, USUAL_DENSITY_RANK
from tensorf_ns.ops.march_kernels import CELL
from tensorf_ns.ops.space import WHOLE

SIZE = (8, 14, 23)


@pytest.fixture(params=["vm", "cp"])
def factors(request):
    torch.manual_seed(0)
    factors = Factors(request.param, 5)
    factors.randomize(SIZE)
    return factors


def test_dense_sums_are_the_lookups_at_the_corners(factors):
    corners = torch.cartesian_prod(*(torch.linspace(0, 1, count) for count in reversed(SIZE))).flip(1)
    expected = factors(corners, summed=True).view(SIZE[::-1])
    torch.testing.assert_close(factors.dense_sums(slice(3, 9)), expected[3:9])


def test_growing_and_cropping_on_the_old_corners_keep_the_field_and_the_parameter(factors):
    table, points = factors.table, torch.rand(100, 3)
    lower, upper = torch.tensor([1 / 7, 0, 2 / 22]), torch.tensor([5 / 7, 1, 20 / 22])
    expected = factors(lower + points * (upper - lower))
    factors.resample((5, 14, 19), tuple(lower.tolist()), tuple(upper.tolist()))
    factors.resample((9, 40, 37), *WHOLE)
    torch.testing.assert_close(factors(points), expected)
    assert factors.table is table


def test_a_state_dict_brings_its_own_size(factors):
    other, points = Factors(factors.layout.decomposition, 5), torch.rand(10, 3)
    other.load_state_dict(factors.state_dict())
    assert torch.equal(other(points), factors(points))


def test_no_point_exceeds_the_maximum_of_its_cell(factors):
    points, maxima = torch.rand(20_000, 3), occupancy.cell_maxima(factors)
    i, j, k = ((points * (torch.tensor(SIZE) - 1)).long() // CELL).T
    assert maxima.shape == occupancy.cell_counts(SIZE)
    assert (factors(points, summed=True) <= maxima[k, j, i] + 1e-6).all()
    assert maxima[0, 0, 0] == factors.dense_sums(slice(0, 9))[: CELL + 1, : CELL + 1, : CELL + 1].max()


def test_the_distance_grid_holds_the_distance_to_the_nearest_occupied_cell():
    occupied = torch.zeros(40, 1, 7, dtype=torch.bool)
    occupied[3, 0, 6] = occupied[9, 0, 0] = True
    cells = torch.tensor(list(itertools.product(*map(range, occupied.shape))))
    expected = (cells[:, None] - occupied.nonzero()).abs().amax(2).amin(1).clamp(max=occupancy.MAX_DISTANCE)
    assert occupancy.distance_grid(occupied).flatten().tolist() == expected.tolist()


def test_the_default_ranks_are_those_with_the_faster_kernels():
    config = TensoRFModelConfig()
    assert (config.density_rank, config.appearance_rank) == (USUAL_DENSITY_RANK, USUAL_APPEARANCE_RANK)
