import pytest
import torch

from core_ns.training.sparse_adam import sparse_adam
from tests.backends import assert_matches_definition


@pytest.mark.parametrize("shape", [(0, 4), (30, 1), (11, 37)])
@pytest.mark.parametrize("beta1", [0.0, 0.9])
@pytest.mark.parametrize("dims", [1, 2])
def test_touched_rows_move_and_their_gradient_is_cleared(shape, beta1, dims):
    def compute():
        table, mean, square = torch.randn(shape), torch.randn(shape), torch.rand(shape[:dims])
        gradient = torch.randn(shape) * (torch.rand(shape[0], 1) < 0.5)
        before, is_touched = table.clone(), gradient != 0
        sparse_adam(table, gradient, mean, square, 0.1, (beta1, 0.99), 1e-8)
        assert torch.equal(table != before, is_touched)
        assert not gradient.any()
        return table, mean, square

    assert_matches_definition(compute)
