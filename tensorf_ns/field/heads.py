"""From appearance components and a view direction to a colour."""

import itertools
from typing import cast

import torch
from torch import Tensor, nn

from tensorf_ns.ops.network import Layer, encode_directions, network


class Head(nn.Module):
    """Holds the appearance matrix B, which turns components into features."""

    no_bias: Tensor

    def __init__(self, components: int, features: int) -> None:
        super().__init__()
        self.appearance_matrix = nn.Linear(components, features, bias=False)
        self.register_buffer("no_bias", torch.zeros(features), persistent=False)

    @property
    def first_layer(self) -> Layer:
        return self.appearance_matrix.weight, self.no_bias


class MlpHead(Head):
    """Two hidden layers on the features, the direction, and the sines and cosines of both."""

    def __init__(self, components: int, features: int, width: int, feature_octaves: int, view_octaves: int) -> None:
        super().__init__(components, features)
        self.feature_octaves, self.view_octaves = feature_octaves, view_octaves
        inputs = features * (1 + 2 * feature_octaves) + 3 * (1 + 2 * view_octaves)
        layers = [nn.Linear(*shape) for shape in itertools.pairwise((inputs, width, width, 3))]
        nn.init.zeros_(layers[-1].bias)
        self.layers = nn.ModuleList(layers)

    def forward(self, components: Tensor, directions: Tensor) -> Tensor:
        """Colours [N, 3] from `components` [N, C] and unit `directions` [N, 3]."""
        views = encode_directions(directions, self.view_octaves)
        layers = [self.first_layer, *((layer.weight, layer.bias) for layer in cast(list[nn.Linear], self.layers))]
        return network(components, layers, self.feature_octaves, views).sigmoid()


class HarmonicsHead(Head):
    """The features are the coefficients of spherical harmonics up to degree 2, nine for each colour channel."""

    def __init__(self, components: int) -> None:
        super().__init__(components, 3 * 9)

    def forward(self, components: Tensor, directions: Tensor) -> Tensor:
        """Colours [N, 3], from the same arguments as `MlpHead.forward`."""
        coefficients = network(components, [self.first_layer], 0, directions).view(-1, 3, 9)
        return (coefficients * harmonics(directions.detach())[:, None]).sum(2).sigmoid()


def harmonics(directions: Tensor) -> Tensor:
    """The nine real spherical harmonics [R, 9] of unit `directions` [R, 3], scaled to a mean square of 1."""
    x, y, z = directions.T.contiguous()
    linear = [3**0.5 * axis for axis in (y, z, x)]
    mixed = [15**0.5 * product for product in (x * y, y * z, x * z, (x * x - y * y) / 2)]
    return torch.stack([torch.ones_like(x), *linear, *mixed, 5**0.5 / 2 * (3 * z * z - 1)], 1)
