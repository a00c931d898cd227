"""The tensors of a multi-plane image, and the plain PyTorch definition of a ray's way through them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mpi_ns.ops.rules import EDGE, LEAST_ALPHA, LEAST_TRANSMITTANCE, TILE_HEIGHT, TILE_WIDTH

RAYS_PER_CHUNK = 4096
"""The definitions hold every plane of every ray, so they take this many at a time."""


@dataclass
class Planes:
    """With `(a, b, c) = to_planes @ [p, 1]`, a point `p` lies at `(a / c, b / c)` of a plane's width and height.

    Plane `i` of `D` has the normalised disparity `1 / c = 1 - i / (D - 1)`, so the last lies at infinity.
    """

    to_planes: Tensor
    """[3, 4]"""
    alpha: Tensor
    """[D, H, W], in whole tiles. The last plane counts as opaque."""
    colours: Tensor
    """[G, 3, H, W]. Each layer serves a group of neighbouring planes."""
    live: Tensor
    """[D, H / 8, W / 16], uint8: the tiles that are not empty."""


def in_whole_tiles(height: float, width: float) -> tuple[int, int]:
    """Rounded up to odd numbers of tiles. With even ones, all planes would compete for the same lines of the cache."""
    return (math.ceil(height / TILE_HEIGHT) | 1) * TILE_HEIGHT, (math.ceil(width / TILE_WIDTH) | 1) * TILE_WIDTH


def groups_of(planes: int, groups: int, device: torch.device) -> Tensor:
    """The group [D] of each plane."""
    return (2 * torch.arange(planes, device=device) + 1) * groups // (2 * planes)


def lines(to_planes: Tensor, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each ray's place at infinity [R, 2], its parallax [R, 2] from there to plane 0, and its `c` and `dc` [R]."""
    starts, headings = torch.addmm(to_planes[:, 3:], to_planes[:, :3], origins.T), to_planes[:, :3] @ directions.T
    places = headings[:2] / headings[2]
    return places.T, (starts[:2] - places * starts[2]).T, starts[2], headings[2]


def look_up(planes: Tensor, places: Tensor) -> Tensor:
    """The bilinear samples [R, D, C] of `planes` [G, H, W, C] at `places` [R, D, 2], each from its group's layer."""
    layers = groups_of(places.shape[1], len(planes), planes.device)
    size = places.new_tensor([planes.shape[2], planes.shape[1]])
    texels = torch.minimum((places * size - 0.5).nan_to_num(0.0).relu(), size - EDGE)
    (column, row), (across, down) = texels.long().unbind(-1), texels.frac().split(1, -1)
    upper, lower = (
        planes[layers, each, column].lerp(planes[layers, each, column + 1], across) for each in (row, row + 1)
    )
    return upper.lerp(lower, down)


def weigh(planes: Planes, far_places: Tensor, parallax: Tensor, ends: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Where each ray meets each plane [R, D, 2], and that sample's share of its colour [R, D].

    `ends` [R, 2] are the first and the last plane that count.
    """
    numbers = torch.arange(len(planes.alpha), device=parallax.device)
    disparity = 1 - numbers / numbers[-1]
    places = far_places[:, None] + parallax[:, None] * disparity[:, None]
    alpha = torch.where(disparity > 0, look_up(planes.alpha[..., None], places)[..., 0], 1.0)
    counts = alpha >= LEAST_ALPHA
    if ends is not None:
        counts &= (numbers >= ends[:, :1]) & (numbers <= ends[:, 1:])
    transmittance = (1 - alpha * counts).cumprod(1)
    transmittance = torch.nn.functional.pad(transmittance * (transmittance >= LEAST_TRANSMITTANCE), (1, 0), value=1.0)
    return places, -transmittance.diff(dim=1)


def blended(colours: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """Each ray's colour [R, 3], from colour layers [G, 3, H, W] and the places and weights that `weigh` returns."""
    return (weights[..., None] * look_up(colours.movedim(1, 3), places)).sum(1)


def median_planes(weights: Tensor) -> Tensor:
    """The fractional plane [R] by which each ray has a transmittance of one half."""
    return ((0.5 - weights.cumsum(1) + weights) / weights.clamp(min=1e-20)).clamp(0, 1).sum(1) - 0.5
