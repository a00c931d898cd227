import pytest
import torch

from tensorf_ns.ops.blend_components import blend_components
from tensorf_ns.ops.composite import choose
from tensorf_ns.ops.lookup import FactoredGrid
from tests.backends import IS_SIMULATED, assert_matches_definition
from tests.tensorf_ns.ops.test_composite import samples_of
from tests.tensorf_ns.ops.test_lookup import each_layout, factors_for


@each_layout
@pytest.mark.parametrize("moves_points", [False, True])
@pytest.mark.parametrize("counts", [[0], [0, 1, 4] if IS_SIMULATED else [0, 1, 50, 0, 7, 0]], ids=str)
def test_forward_and_backward(layout, moves_points, counts):
    def compute():
        samples, factors = samples_of(counts), factors_for(layout)
        points, weights = samples.points.requires_grad_(moves_points), (torch.rand(sum(counts)) / 8).requires_grad_()
        choice = choose(weights, torch.ones(len(counts)), samples, torch.rand(len(counts)), 0.1)
        grid = FactoredGrid(factors, layout, torch.ones_like(factors))
        means = blend_components(grid, points, weights, choice)
        means.backward(torch.randn_like(means))
        kept, rays = choice.without_empty_rays()
        torch.testing.assert_close(blend_components(grid, points, weights, kept), means[rays])
        return means, grid.gradient, weights.grad, points.grad

    assert_matches_definition(compute, 3e-4)
