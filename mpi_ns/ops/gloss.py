"""What a colour gains in each direction: the sum of coefficients times basis functions.

A direction is given as a ray's parallax, which is how it differs from the reference camera's ray to the same place.
"""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from core_ns.kernels.language import WIDTH, Bytes, Floats, Work, add, add_total, f32, inline, load, spread
from core_ns.kernels.launch import has_kernels, kernel
from core_ns.kernels.tables import scratch
from mpi_ns.ops.rules import TILE_HEIGHT, TILE_WIDTH, bounded
from mpi_ns.ops.tiles import texel_mask

CHANNELS = 4
"""Values for each basis function: red, green, blue, and one that pads them to a whole share of a register."""

Origin = tuple[float, float, float]
"""A camera's `(a, b, c)`, as `Planes` defines them."""


@dataclass
class Gloss:
    coefficients: Tensor
    """[groups, h, w, C], in whole tiles. C holds `CHANNELS` values for each function, and is a multiple of 16."""
    basis: Tensor
    """[S, S, C]: each function's value, over the cone of directions. The padding channel holds its square."""
    cone: Tensor
    """[2, 2]: the least and the greatest parallax across and down. Outside it a ray gets the colour at its edge."""
    live: Tensor
    """[groups, h / 8, w / 16], uint8: the tiles that any ray can reach."""


def by_function(table: Tensor) -> Tensor:
    """[..., C] viewed as [..., functions, CHANNELS]."""
    return table.unflatten(-1, (table.shape[-1] // CHANNELS, CHANNELS))


def basis_of(gloss: Gloss, parallax: Tensor) -> Tensor:
    """The basis [..., C] of rays with this parallax [..., 2]."""
    side = len(gloss.basis)
    cells = ((parallax - gloss.cone[0]) / (gloss.cone[1] - gloss.cone[0]) * side).nan_to_num(0.0).clamp(0, side - 1)
    return gloss.basis[cells[..., 1].long(), cells[..., 0].long()]


def tints_for(gloss: Gloss, origin: Origin) -> Tensor:
    """The colours [groups, 3, h, w] that the live tiles gain in one camera."""
    groups, rows, columns = gloss.coefficients.shape[:3]
    if not has_kernels(gloss.basis):
        terms = gloss.coefficients * _cell_bases(gloss, origin)
        return by_function(terms).sum(3)[..., :3].movedim(3, 1).contiguous()
    tints = scratch(gloss.basis.device, groups, 3, rows, columns).zero_()
    _gather(gloss.live.numel(), *_arguments(gloss, origin), gloss.coefficients, tints)
    return tints


def add_coefficient_gradient(gloss: Gloss, origin: Origin, slopes: Tensor, gradient: Tensor) -> None:
    """Adds to `gradient`, shaped like the coefficients, what the `slopes` [groups, n, h, w] of the tints make of them.

    A fourth slope reaches the padding channels. Given each cell's weight in the picture, they gather its share of the
    squared basis, which is a diagonal preconditioner.
    """
    if has_kernels(gradient):
        _scatter(gloss.live.numel(), *_arguments(gloss, origin), slopes, slopes.shape[1], gradient)
        return
    slopes = torch.nn.functional.pad(slopes.movedim(1, 3), (0, CHANNELS - slopes.shape[1]))
    gradient += slopes.tile(gradient.shape[3] // CHANNELS) * _cell_bases(gloss, origin)


def _cell_bases(gloss: Gloss, origin: Origin) -> Tensor:
    """[groups, h, w, C]: the basis of the ray to the middle of each cell."""
    depths, v, u = torch.meshgrid(
        *((torch.arange(side, device=gloss.basis.device) + 0.5) / side for side in gloss.coefficients.shape[:3]),
        indexing="ij",
    )
    a, b, c = origin
    parallax = torch.stack([a - u * c, b - v * c], -1) / (1 - c * (1 - depths[..., None]))
    return basis_of(gloss, parallax) * texel_mask(gloss.live)[..., None]


def _arguments(gloss: Gloss, origin: Origin) -> tuple[object, ...]:
    masks = channel_masks(gloss.basis.device)
    return gloss.live, *gloss.coefficients.shape, gloss.basis, len(gloss.basis), gloss.cone, masks, *origin


@functools.cache
def channel_masks(device: torch.device) -> Tensor:
    """[4, 16]: 1 in the lanes that hold each channel."""
    return torch.eye(CHANNELS, device=device).repeat(1, 16 // CHANNELS)


@inline
def basis_index(parallax_u: float, parallax_v: float, cone: Floats, side: int) -> int:
    across = (parallax_u - cone[0]) / (cone[2] - cone[0]) * f32(side)
    down = (parallax_v - cone[1]) / (cone[3] - cone[1]) * f32(side)
    return int(bounded(down, f32(side - 1))) * side + int(bounded(across, f32(side - 1)))


@inline
def _tile(tile: int, groups: int, rows: int, columns: int, c: float) -> tuple[int, int, int, float]:
    """Its group, first row and first column, and how much its depth enlarges a parallax."""
    across, down = columns // TILE_WIDTH, rows // TILE_HEIGHT
    group = tile // (across * down)
    gain = 1.0 / (1.0 - c * (1.0 - (f32(group) + 0.5) / f32(groups)))
    return group, tile // across % down * TILE_HEIGHT, tile % across * TILE_WIDTH, gain


@inline
def _offset(origin: float, c: float, cell: int, cells: int) -> float:
    return origin - c * (f32(cell) + 0.5) / f32(cells)


@kernel(lanes=True, grain=16)
def _gather(
    work: Work,
    live: Bytes,
    groups: int,
    rows: int,
    columns: int,
    channels: int,
    basis: Floats,
    side: int,
    cone: Floats,
    masks: Floats,
    a: float,
    b: float,
    c: float,
    coefficients: Floats,
    tints: Floats,
) -> None:
    if not live[work.item]:
        return
    group, top, left, gain = _tile(work.item, groups, rows, columns, c)
    for row in range(top, top + TILE_HEIGHT):
        for column in range(left, left + TILE_WIDTH):
            functions = basis_index(gain * _offset(a, c, column, columns), gain * _offset(b, c, row, rows), cone, side)
            at, tint = ((group * rows + row) * columns + column) * channels, spread(0.0)
            for channel in range(work.lane, channels, WIDTH):
                tint += load(coefficients, at + channel, WIDTH) * load(basis, functions * channels + channel, WIDTH)
            for colour in range(3):
                cell = ((3 * group + colour) * rows + row) * columns + column
                add_total(tints, cell, tint * load(masks, 16 * colour + work.lane, WIDTH))


@kernel(lanes=True, grain=16)
def _scatter(
    work: Work,
    live: Bytes,
    groups: int,
    rows: int,
    columns: int,
    channels: int,
    basis: Floats,
    side: int,
    cone: Floats,
    masks: Floats,
    a: float,
    b: float,
    c: float,
    slopes: Floats,
    slope_count: int,
    gradient: Floats,
) -> None:
    if not live[work.item]:
        return
    group, top, left, gain = _tile(work.item, groups, rows, columns, c)
    for row in range(top, top + TILE_HEIGHT):
        for column in range(left, left + TILE_WIDTH):
            slope, size = spread(0.0), 0.0
            for colour in range(slope_count):
                value = slopes[((slope_count * group + colour) * rows + row) * columns + column]
                slope, size = slope + value * load(masks, 16 * colour + work.lane, WIDTH), size + abs(value)
            if size == 0.0:
                continue
            functions = basis_index(gain * _offset(a, c, column, columns), gain * _offset(b, c, row, rows), cone, side)
            at = ((group * rows + row) * columns + column) * channels
            for channel in range(work.lane, channels, WIDTH):
                add(gradient, at + channel, WIDTH, slope * load(basis, functions * channels + channel, WIDTH))
