"""The residual colour in each direction: the sum of view-dependent coefficients times basis functions.

A direction is given as a ray's parallax, which is how it differs from the reference camera's ray to the same place.
"""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.language import WIDTH, Bytes, Floats, Work, add, add_total, broadcast, f32, inline, load
from core_ns.kernels.launch import has_kernels, kernel
from mpi_ns.ops.rules import TILE_HEIGHT, TILE_WIDTH, bounded
from mpi_ns.ops.tiles import texel_mask

CHANNELS = 4
"""Values for each basis function: red, green, blue, and one that pads them to a whole share of a register."""

Origin = tuple[float, float, float]
"""A camera's `(a, b, c)`, as `Planes` defines them."""


@dataclass
class ViewDependence:
    coefficients: Tensor
    """[groups, h, w, C], in whole tiles. C holds `CHANNELS` values for each function, and is a multiple of 16."""
    basis: Tensor
    """[S, S, C]: each function's value, over the cone of directions. The padding channel holds its square."""
    cone: Tensor
    """[2, 2]: the least and the greatest parallax across and down. Outside it a ray gets the colour at its edge."""
    live: Tensor
    """[groups, h / 8, w / 16], uint8: the tiles that any ray can reach."""


def by_function(channels: Tensor) -> Tensor:
    """[..., C] viewed as [..., functions, CHANNELS]."""
    return channels.unflatten(-1, (channels.shape[-1] // CHANNELS, CHANNELS))


def basis_of(view_dependence: ViewDependence, parallax: Tensor) -> Tensor:
    """The basis [..., C] of rays with this parallax [..., 2]."""
    side = len(view_dependence.basis)
    cells = (
        ((parallax - view_dependence.cone[0]) / (view_dependence.cone[1] - view_dependence.cone[0]) * side)
        .nan_to_num(0.0)
        .clamp(0, side - 1)
    )
    return view_dependence.basis[cells[..., 1].long(), cells[..., 0].long()]


def residual_colours(view_dependence: ViewDependence, origin: Origin) -> Tensor:
    """The residual colours [groups, 3, h, w] of the live tiles, as one camera sees them."""
    groups, rows, columns = view_dependence.coefficients.shape[:3]
    if not has_kernels(view_dependence.basis):
        terms = view_dependence.coefficients * _cell_bases(view_dependence, origin)
        return by_function(terms).sum(3)[..., :3].movedim(3, 1).contiguous()
    residuals = scratch(view_dependence.basis.device, groups, 3, rows, columns).zero_()
    _gather(view_dependence.live.numel(), *_arguments(view_dependence, origin), view_dependence.coefficients, residuals)
    return residuals


def add_coefficient_gradient(view_dependence: ViewDependence, origin: Origin, grads: Tensor, gradient: Tensor) -> None:
    """Adds to the coefficients' `gradient` what follows from `grads` [groups, n, h, w], those of the residual colours.

    A fourth one reaches the padding channels. Given each cell's weight in the picture, they gather its share of the
    squared basis, which is a diagonal preconditioner.
    """
    if has_kernels(gradient):
        _scatter(view_dependence.live.numel(), *_arguments(view_dependence, origin), grads, grads.shape[1], gradient)
        return
    grads = torch.nn.functional.pad(grads.movedim(1, 3), (0, CHANNELS - grads.shape[1]))
    gradient += grads.tile(gradient.shape[3] // CHANNELS) * _cell_bases(view_dependence, origin)


def _cell_bases(view_dependence: ViewDependence, origin: Origin) -> Tensor:
    """[groups, h, w, C]: the basis of the ray to the middle of each cell."""
    depths, v, u = torch.meshgrid(
        *(
            (torch.arange(side, device=view_dependence.basis.device) + 0.5) / side
            for side in view_dependence.coefficients.shape[:3]
        ),
        indexing="ij",
    )
    a, b, c = origin
    parallax = torch.stack([a - u * c, b - v * c], -1) / (1 - c * (1 - depths[..., None]))
    return basis_of(view_dependence, parallax) * texel_mask(view_dependence.live)[..., None]


def _arguments(view_dependence: ViewDependence, origin: Origin) -> tuple[object, ...]:
    masks = channel_masks(view_dependence.basis.device)
    return (
        view_dependence.live,
        *view_dependence.coefficients.shape,
        view_dependence.basis,
        len(view_dependence.basis),
        view_dependence.cone,
        masks,
        *origin,
    )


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
    """A tile's group, first row and first column, and how much its depth enlarges a parallax."""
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
    residuals: Floats,
) -> None:
    if not live[work.item]:
        return
    group, top, left, gain = _tile(work.item, groups, rows, columns, c)
    for row in range(top, top + TILE_HEIGHT):
        for column in range(left, left + TILE_WIDTH):
            functions = basis_index(gain * _offset(a, c, column, columns), gain * _offset(b, c, row, rows), cone, side)
            at, residual = ((group * rows + row) * columns + column) * channels, broadcast(0.0)
            for channel in range(work.lane, channels, WIDTH):
                residual += load(coefficients, at + channel, WIDTH) * load(basis, functions * channels + channel, WIDTH)
            for colour in range(3):
                cell = ((3 * group + colour) * rows + row) * columns + column
                add_total(residuals, cell, residual * load(masks, 16 * colour + work.lane, WIDTH))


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
    grads: Floats,
    grad_count: int,
    gradient: Floats,
) -> None:
    if not live[work.item]:
        return
    group, top, left, gain = _tile(work.item, groups, rows, columns, c)
    for row in range(top, top + TILE_HEIGHT):
        for column in range(left, left + TILE_WIDTH):
            grad, size = broadcast(0.0), 0.0
            for colour in range(grad_count):
                value = grads[((grad_count * group + colour) * rows + row) * columns + column]
                grad, size = grad + value * load(masks, 16 * colour + work.lane, WIDTH), size + abs(value)
            if size == 0.0:
                continue
            functions = basis_index(gain * _offset(a, c, column, columns), gain * _offset(b, c, row, rows), cone, side)
            at = ((group * rows + row) * columns + column) * channels
            for channel in range(work.lane, channels, WIDTH):
                add(gradient, at + channel, WIDTH, grad * load(basis, functions * channels + channel, WIDTH))
