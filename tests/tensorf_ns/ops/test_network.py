import pytest
import torch

from tensorf_ns.ops.network import encode_directions, network
from tests.backends import FUSED, assert_matches_definition, with_grads


@pytest.mark.skipif(FUSED != "cpu", reason="CUDA runs the definition")
@pytest.mark.parametrize("count", [0, 1, 203])
@pytest.mark.parametrize(
    ("octaves", "shapes"),
    [
        (1, [(144, 32), (111, 64), (64, 64), (64, 3)]),
        (2, [(7, 27), (150, 19), (19, 5), (5, 3)]),
        (0, [(33, 4), (19, 9), (9, 3)]),
        (0, [(21, 27)]),
    ],
)
def test_forward_and_backward(count, octaves, shapes):
    def compute():
        layers = [(layer.weight, layer.bias) for layer in (torch.nn.Linear(*shape) for shape in shapes)]
        components = (torch.randn(count, shapes[0][0]) * 5).requires_grad_()
        arguments = components, layers, octaves, torch.randn(count, 15)
        with torch.no_grad():
            inferred = network(*arguments)
        return inferred, *with_grads([network(*arguments)], [components, *(part for layer in layers for part in layer)])

    assert_matches_definition(compute, 5e-4)


@pytest.mark.parametrize("octaves", [0, 1, 6])
def test_directions_are_encoded(octaves):
    directions = lambda: torch.nn.functional.normalize(torch.randn(9, 3))  # noqa: E731
    assert assert_matches_definition(lambda: encode_directions(directions(), octaves)).shape == (9, 3 + 6 * octaves)
