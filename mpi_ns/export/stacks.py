"""Chooses what a page needs of the planes: the tiles that can be seen, and the basis functions that show."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, max_pool2d, threshold

from mpi_ns.export.atlas import Atlas, cut, pack, tiles_under
from mpi_ns.field import MPIField
from mpi_ns.ops.planes import groups_of
from mpi_ns.ops.rules import LEAST_ALPHA

_CELL, _POSITIONS = 4, 5
"""Visibility is found for cells of so many texels a side, from so many positions along each side of the range."""
_LEAST_TILE_WEIGHT = 1e-3
"""A tile is left out if its mean share of a pixel is less."""
_FULL_WEIGHT = 0.02
"""A texel with a smaller share of its pixel need not be exact."""
_BASIS_SIDE = 17
_MOST_FUNCTIONS, _MOST_GAIN = 8, 8
_UNSEEN_ERROR = 2e-5
"""The mean squared colour of the basis functions that are left out: 47 dB."""
COEFFICIENT_ZERO = 128 / 255


@dataclass(frozen=True)
class Stacks:
    alpha: Atlas
    colour: Atlas
    coefficients: Atlas | None
    """Red, green and blue for each function, plus `COEFFICIENT_ZERO`. None for a diffuse image."""
    basis: Tensor
    """[S, S, functions], from edge to edge of the cone."""


def choose_stacks(field: MPIField, parallax_range: Tensor) -> Stacks:
    """The planes' tiles in use, for cameras whose parallax lies between the corners `parallax_range` [2, 2]."""
    count, *size = field.planes.alpha.shape
    colours, coefficients = field.planes.colours.cpu(), field.coefficients.cpu()
    visibility = _visibility(field.planes.alpha, parallax_range)

    def layer(plane: int) -> tuple[Tensor, Tensor]:
        alpha = field.planes.alpha[plane].cpu() if plane < count - 1 else torch.ones(size)
        return threshold(alpha, LEAST_ALPHA, 0.0)[None], _resized(visibility[plane], size)

    in_use = []
    colour_weights, coefficient_weights = torch.zeros(len(colours), *size), torch.zeros(len(coefficients), *size)
    for plane in range(count):
        alpha, seen = layer(plane)
        weights = alpha * seen
        in_use.append(cut(weights).mean((2, 3, 4)) >= (_LEAST_TILE_WEIGHT if plane < count - 1 else 0))
        for sums in (colour_weights, coefficient_weights):
            sums[groups_of(count, len(sums), sums.device)[plane]] += weights[0]
    used = torch.stack(in_use)

    def pack_groups(values: Tensor, weights: Tensor) -> Atlas:
        groups = groups_of(count, len(values), values.device)
        by_group = torch.stack([used[groups == group].any(0) for group in range(len(values))])
        needs = (_need(max_pool2d(each[None], 3, 1, 1)[0]) for each in weights)  # a sample also reads its neighbours
        under = tiles_under(by_group, (size[0], size[1]), (values.shape[2], values.shape[3]))
        return pack(zip(values, needs, strict=True), under)

    coefficient_weights = adaptive_avg_pool2d(coefficient_weights, (coefficients.shape[1], coefficients.shape[2]))
    coefficients, basis = _principal_functions(coefficients, field.basis.cpu(), coefficient_weights)
    return Stacks(
        pack(((alpha, _need(seen)) for alpha, seen in map(layer, range(count))), used),
        pack_groups(colours, colour_weights),
        pack_groups(coefficients + COEFFICIENT_ZERO, coefficient_weights) if basis.shape[2] else None,
        basis,
    )


def _need(weights: Tensor) -> Tensor:
    return (weights / _FULL_WEIGHT).clamp_(max=1)


def _resized(image: Tensor, size: list[int]) -> Tensor:
    return interpolate(image[None, None], size, mode="bilinear")[0, 0]


def _visibility(alpha: Tensor, parallax_range: Tensor) -> Tensor:
    """[D, H / 4, W / 4]: the mean transmittance before each cell. Each cell counts as its clearest texel."""
    clear = torch.stack([max_pool2d(1 - plane[None], _CELL)[0].cpu() for plane in alpha])
    count, height, width = clear.shape
    visibility = torch.zeros_like(clear)
    parallaxes = torch.cartesian_prod(*(torch.linspace(low, high, _POSITIONS) for low, high in parallax_range.T))
    for across, down in parallaxes.clamp(-1, 1).tolist():
        transmittance = torch.ones(3 * height, 3 * width)
        for plane in range(count):
            disparity = 1 - plane / (count - 1)
            top, left = height - round(down * disparity * height), width - round(across * disparity * width)
            before = transmittance[top : top + height, left : left + width]
            visibility[plane] += before
            before *= clear[plane]
    return visibility / len(parallaxes)


def _principal_functions(coefficients: Tensor, basis: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The same colours from fewer functions: coefficients [G, 3 K, h, w], and a basis [S, S, K].

    `coefficients` is [G, h, w, F, 3], `basis` [S, S, F], and `weights` [G, h, w] each texel's share of a pixel.
    """
    if not basis.shape[2]:
        return coefficients, torch.zeros(_BASIS_SIDE, _BASIS_SIDE, 0)
    nodes = interpolate(basis.movedim(2, 0)[None], (_BASIS_SIDE,) * 2, mode="bilinear", align_corners=True)
    orthonormal, mixture = torch.linalg.qr(nodes[0].flatten(1).T / _BASIS_SIDE)
    coefficients = coefficients.mT @ mixture.T
    samples = (coefficients * weights.sqrt()[..., None, None]).flatten(0, 3)
    energies, turn = torch.linalg.eigh(samples.T @ samples / (3 * weights.sum()))
    turn = turn[:, energies.cumsum(0) > _UNSEEN_ERROR].flip(1)[:, :_MOST_FUNCTIONS]
    functions = (_BASIS_SIDE * orthonormal @ turn).unflatten(0, (_BASIS_SIDE, _BASIS_SIDE))
    coefficients = coefficients @ turn
    # They are often fainter than a level of 8 bits, so each function gives some of its size to its coefficients.
    gains = (COEFFICIENT_ZERO / coefficients.abs().amax((0, 1, 2, 3))).clamp(max=_MOST_GAIN)
    return (coefficients * gains).mT.flatten(3).movedim(3, 1), functions / gains
