import pytest
import torch

from tensorf_ns.ops.losses import FloaterPenalties, Prediction, Truth, losses
from tests.backends import assert_matches_definition, with_grads
from tests.tensorf_ns.ops.test_composite import samples_of


@pytest.mark.parametrize("kind", ["cut-out", "flat backdrop", "photos"])
def test_forward_and_backward(kind):
    def compute():
        samples, is_photo = samples_of([3, 0, 5, 1, 2]), kind == "photos"
        inputs = [torch.rand(shape, requires_grad=True) for shape in ((5, 3), (5,), (5,), (11,), (3, 3))]
        background, gains = torch.rand(3 if is_photo else (5, 3)), inputs[4] if is_photo else None
        prediction = Prediction(*inputs[:4], samples, background, gains, torch.tensor([0, 2, 2, 0, 2]))
        unsure = torch.rand(5, 1) < 0.6 if kind == "flat backdrop" else None
        truth = Truth(torch.rand(5, 3 if is_photo else 4), 0.1 + torch.rand(5), unsure, torch.rand(3))
        found = losses(prediction, truth, FloaterPenalties(0.3, 0.7 * is_photo, 6.5))
        return *found[4:], *with_grads(found[: 4 if is_photo else 2], inputs)

    assert_matches_definition(compute)
