import numpy as np
import pytest
import torch

from core_ns.data.drawing import record_errors
from core_ns.data.pixels import ErrorSampler, PixelStore
from tests.backends import DEVICE, assert_matches_definition


@pytest.mark.parametrize("open_share", [None, 0.03, 0.9])
def test_draws_match_their_definition(open_share):
    sizes, masks = torch.tensor([[13, 21], [30, 9], [1, 1]]), None
    if open_share:
        masks = PixelStore(sizes, 1, lambda i: np.random.default_rng(i).random((*sizes[i].tolist(), 1)) < open_share)
        masks.move_to(DEVICE)

    def compute():
        sampler = ErrorSampler(sizes.to(DEVICE), masks, 37)
        for _ in range(16):
            sampler.report(torch.arange(15), torch.arange(15.0) ** 2)
        return sampler.draw()

    assert_matches_definition(compute, 0)


def test_errors_are_summed_by_tile():
    def compute():
        sums, counts = torch.ones(2, 5)
        record_errors(torch.tensor([0, 0, 0, 2, 4, 4]), torch.tensor([1, 2, torch.nan, torch.inf, 4, 8]), sums, counts)
        return sums.tolist(), counts.tolist()

    assert assert_matches_definition(compute) == ([4, 1, 1, 1, 13], [4, 1, 2, 1, 3])
