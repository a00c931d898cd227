import pytest
import torch

from core_ns.training.sparse_adam import sparse_adam
from tensorf_ns.ops.regularize import add_penalty_gradient
from tensorf_ns.ops.scatter import AdamStep, SampleGrads, scatter
from tests.backends import FUSED
from tests.tensorf_ns.ops.test_lookup import LAYOUTS, factors_for


@pytest.mark.skipif(FUSED != "cpu", reason="only a CPU steps as it scatters")
@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout.decomposition == "vm"], ids=str)
@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize("threads", [1, 3, 16])
def test_a_step_within_the_scatter_is_that_of_the_whole_gradient(layout, summed, threads):
    def step(is_fused):
        torch.manual_seed(0)
        factors, rows = (
            factors_for(layout),
            (None, None) if summed else (torch.randn(9, layout.components), torch.randint(9, (60,))),
        )
        grads = SampleGrads(torch.rand(60, 3) ** 3, torch.randn(60) * (torch.rand(60) < 0.8), *rows)
        before, gradient, lines = factors.clone(), torch.zeros_like(factors), layout.starts[3]
        # A short step, since a texel may read a neighbour that has moved.
        adam = AdamStep(torch.randn_like(factors), 1 + torch.rand(len(factors)), 1e-3, (0.7, 0.9), 1e-15, 0.0, 0.02)
        scatter(factors, layout, grads, gradient, adam if is_fused else None)
        if is_fused:
            assert not gradient[lines:].any()
            gradient = gradient[:lines]
        add_penalty_gradient(factors, layout, gradient, adam.l1, adam.tv)
        sparse_adam(factors[: len(gradient)], gradient, adam.mean, adam.square, adam.rate, adam.betas, adam.eps)
        return (factors - before) / adam.rate, adam.mean, adam.square

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        fused = step(True)
        assert all(map(torch.equal, fused, step(True)))
        torch.testing.assert_close(fused, step(False), atol=5e-3, rtol=5e-3)
    finally:
        torch.set_num_threads(before)
