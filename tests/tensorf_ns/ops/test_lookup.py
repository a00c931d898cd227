import pytest
import torch

from tensorf_ns.ops.grid import GridLayout
from tensorf_ns.ops.lookup import FactoredGrid, lookup, sum_grads
from tensorf_ns.ops.regularize import add_penalty_gradient
from tests.backends import FUSED, IS_SIMULATED, assert_matches_definition, run_on

LAYOUTS = [
    GridLayout("vm", (2, 19, 3) if IS_SIMULATED else (5, 37, 2), 19),
    GridLayout("vm", (4, 3, 6), 1),
    GridLayout("vm", (3, 4, 2) if IS_SIMULATED else (9, 14, 11), 16),
    GridLayout("vm", (2, 3, 2) if IS_SIMULATED else (12, 5, 7), 48),
    GridLayout("cp", (7, 2, 11), 35),
]
each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=str)


def factors_for(layout):
    return torch.randn(layout.texels, layout.rank) / 2


def look_up_and_back(layout, points, summed):
    factors = factors_for(layout)
    gradient, points = torch.ones_like(factors), points.requires_grad_()
    values = lookup(FactoredGrid(factors, layout, gradient), points, summed=summed)
    values.backward(torch.randn_like(values))
    return values, gradient, points.grad


@each_layout
@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize("count", [0, 9 if IS_SIMULATED else 700])
def test_forward_and_backward(layout, summed, count):
    assert_matches_definition(lambda: look_up_and_back(layout, torch.rand(count, 3), summed), 3e-4)


@each_layout
def test_equals_trilinear_reading_of_the_dense_tensor(layout):
    def compute():
        factors, points = factors_for(layout), torch.rand(10, 3)
        x, y, z, *planes = layout.split(factors)
        if planes:
            terms = zip(("xr,zyr", "yr,xzr", "zr,yxr"), (x, y, z), planes, strict=True)
            dense = torch.cat([torch.einsum(f"{axes}->rzyx", line, plane) for axes, line, plane in terms])
        else:
            dense = torch.einsum("xr,yr,zr->rzyx", x, y, z)
        expected = torch.nn.functional.grid_sample(dense[None], points.view(1, 1, 1, -1, 3) * 2 - 1, align_corners=True)
        return lookup(FactoredGrid(factors, layout), points), expected.view(-1, 10).T

    torch.testing.assert_close(*run_on(FUSED, compute), rtol=1e-4, atol=1e-5)


@each_layout
def test_wild_coordinates_read_the_nearest_face(layout):
    def compute():
        factors = factors_for(layout)
        wild = torch.tensor([[torch.nan, torch.inf, -torch.inf], [1e30, -1e30, 1.5]])
        gradient = torch.zeros_like(factors)
        values = lookup(FactoredGrid(factors, layout, gradient), wild)
        values.sum().backward()
        assert gradient.isfinite().all()
        return values, lookup(FactoredGrid(factors, layout), torch.tensor([[0.0, 1, 0], [1, 0, 1]]))

    torch.testing.assert_close(*run_on(FUSED, compute))


@each_layout
def test_grads_of_the_sum(layout):
    assert_matches_definition(lambda: sum_grads(factors_for(layout), layout, torch.rand(8, 3)), 3e-4)


@pytest.mark.skipif(FUSED != "cpu", reason="threads are a matter of the CPU")
@each_layout
@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_number_of_threads_gives_the_same_gradient_every_time(layout, threads):
    def compute():
        return look_up_and_back(layout, torch.rand(3000, 3), False)

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        first = assert_matches_definition(compute, 1e-3)
        assert all(map(torch.equal, first, run_on("cpu", compute)))
    finally:
        torch.set_num_threads(before)


@each_layout
def test_penalties_reach_only_touched_texels(layout):
    def compute():
        factors = factors_for(layout)
        gradient = torch.randn_like(factors) * (torch.rand(len(factors), 1) < 0.5)
        before = gradient.clone()
        add_penalty_gradient(factors, layout, gradient, l1=0.3, tv=0.7)
        assert torch.equal(gradient != before, before != 0)
        return gradient

    assert_matches_definition(compute)
