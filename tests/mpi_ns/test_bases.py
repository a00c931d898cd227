import pytest
import torch

from mpi_ns.fitting import bases


@pytest.mark.parametrize("basis", ["fourier", "sh"])
@pytest.mark.parametrize("count", [1, 3, 8, 21])
def test_any_number_of_independent_functions(basis, count):
    table = bases.tabulate(basis, count)
    assert torch.linalg.matrix_rank(table.flatten(0, 1).double(), rtol=1e-7) == count
    torch.testing.assert_close(table, bases.tabulate(basis, 30)[..., :count])


def test_each_degree_of_harmonics_has_unit_length():
    for degree in bases.tabulate("sh", 24).split([3, 5, 7, 9], 2):
        torch.testing.assert_close(degree.square().sum(2), torch.ones(bases.SIDE, bases.SIDE))


def test_untangling_is_a_rotation_that_makes_the_seen_values_orthogonal():
    table = bases.tabulate("fourier", 8)
    turned = bases.untangled(table, table[20:50, 10:40].flatten(0, 1))
    torch.testing.assert_close(turned.norm(dim=2), table.norm(dim=2))
    seen = turned[20:50, 10:40].flatten(0, 1)
    assert (seen.T @ seen).triu(1).abs().max() < 0.01
