"""Warps and composites the planes along any rays. `mpi_ns.ops.spans` is many times faster, for whole pictures."""

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.language import WIDTH, Bytes, Floats, Work, add_one, add_total, broadcast, f32, inline, load
from core_ns.kernels.launch import has_kernels, kernel
from mpi_ns.ops.planes import RAYS_PER_CHUNK, Planes, blended, lines, look_up, median_planes, weigh
from mpi_ns.ops.rules import EDGE, LEAST_ALPHA, LEAST_TRANSMITTANCE, TILE_HEIGHT, TILE_WIDTH, bounded, group_of
from mpi_ns.ops.view_dependence import ViewDependence, basis_index, basis_of, by_function, channel_masks

Spot = tuple[int, int, float, float]
"""A texel's row and column, and how far down and across from it a position lies."""


@torch.no_grad()
def render_rays(
    planes: Planes, view_dependence: ViewDependence, origins: Tensor, directions: Tensor, limits: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each ray's colour [R, 3], its opacity [R], and the fractional plane [R] at which its transmittance is one half.

    `limits` [R, 2] are the first and the last plane that count.
    """
    count, device = len(origins), origins.device
    colours, opacities, medians = scratch(device, count, 3), scratch(device, count), scratch(device, count)
    far_places, parallax, depths, forward = lines(planes.to_planes, origins, directions)
    last = len(planes.alpha) - 1
    first = torch.where(forward > 0, torch.where(depths > 1, (last - last / depths).floor() + 1, 0), last + 1)
    ends = torch.stack([first, torch.full_like(first, last)], 1)
    if limits is not None:
        ends = torch.stack([first.maximum(limits[:, 0].ceil()), limits[:, 1].clamp(max=last)], 1)
    if has_kernels(origins):
        _render(
            count,
            *(torch.cat([far_places, parallax, ends], 1), planes.alpha, planes.live, *planes.alpha.shape),
            *(planes.colours, len(planes.colours), view_dependence.coefficients, *view_dependence.coefficients.shape),
            *(
                view_dependence.basis,
                len(view_dependence.basis),
                view_dependence.cone,
                channel_masks(device),
                colours.zero_(),
                opacities,
                medians,
            ),
        )
        return colours, opacities, medians
    for start in range(0, count, RAYS_PER_CHUNK):
        part = slice(start, start + RAYS_PER_CHUNK)
        places, weights = weigh(planes, far_places[part], parallax[part], ends[part])
        terms = (weights[..., None] * look_up(view_dependence.coefficients, places)).sum(1) * basis_of(
            view_dependence, parallax[part]
        )
        residuals = by_function(terms).sum(1)[:, :3]
        colours[part] = blended(planes.colours, places, weights) + residuals
        opacities[part], medians[part] = weights.sum(1), median_planes(weights)
    return colours, opacities, medians


@inline
def _spot(u: float, v: float, height: int, width: int) -> Spot:
    """The texel and fractions at a place of a plane, or at its nearest edge if the place lies outside."""
    x, y = bounded(u * f32(width) - 0.5, f32(width) - EDGE), bounded(v * f32(height) - 0.5, f32(height) - EDGE)
    row, column = int(y), int(x)
    return row, column, y - f32(row), x - f32(column)


@inline
def _blend(planes: Floats, at: int, width: int, down: float, across: float) -> float:
    upper, lower = planes[at], planes[at + width]
    upper += across * (planes[at + 1] - upper)
    lower += across * (planes[at + width + 1] - lower)
    return upper + down * (lower - upper)


@kernel(lanes=True, grain=4096)
def _render(
    work: Work,
    paths: Floats,
    alphas: Floats,
    live: Bytes,
    planes: int,
    height: int,
    width: int,
    colours: Floats,
    colour_groups: int,
    coefficients: Floats,
    groups: int,
    rows: int,
    columns: int,
    channels: int,
    basis: Floats,
    side: int,
    cone: Floats,
    masks: Floats,
    picture: Floats,
    opacities: Floats,
    medians: Floats,
) -> None:
    """A register's lanes hold the coefficients' red, green, blue and padding in turn."""
    ray, layer, below = work.item, height * width, columns * channels
    far_u, far_v, parallax_u, parallax_v = paths[6 * ray], paths[6 * ray + 1], paths[6 * ray + 2], paths[6 * ray + 3]
    functions = basis_index(parallax_u, parallax_v, cone, side) * channels
    transmittance, median, red, green, blue, residual = 1.0, f32(planes) - 0.5, 0.0, 0.0, 0.0, broadcast(0.0)
    for plane in range(
        int(bounded(paths[6 * ray + 4], f32(planes))), int(bounded(paths[6 * ray + 5] + 1.0, f32(planes)))
    ):
        disparity = f32(planes - 1 - plane) / f32(planes - 1)
        u, v = far_u + parallax_u * disparity, far_v + parallax_v * disparity
        row, column, down, across = _spot(u, v, height, width)
        if not live[
            (plane * (height // TILE_HEIGHT) + row // TILE_HEIGHT) * (width // TILE_WIDTH) + column // TILE_WIDTH
        ]:
            continue
        texel = row * width + column
        alpha = _blend(alphas, plane * layer + texel, width, down, across) if plane < planes - 1 else 1.0
        if alpha < LEAST_ALPHA:
            continue
        weight = transmittance * alpha if transmittance * (1.0 - alpha) >= LEAST_TRANSMITTANCE else transmittance
        if transmittance > 0.5 and transmittance - weight <= 0.5:
            median = f32(plane) - 0.5 + (transmittance - 0.5) / weight
        at = 3 * group_of(plane, colour_groups, planes) * layer + texel
        red += weight * _blend(colours, at, width, down, across)
        green += weight * _blend(colours, at + layer, width, down, across)
        blue += weight * _blend(colours, at + 2 * layer, width, down, across)
        row, column, down, across = _spot(u, v, rows, columns)
        at = ((group_of(plane, groups, planes) * rows + row) * columns + column) * channels
        for channel in range(work.lane, channels, WIDTH):
            upper, lower = load(coefficients, at + channel, WIDTH), load(coefficients, at + below + channel, WIDTH)
            upper += across * (load(coefficients, at + channels + channel, WIDTH) - upper)
            lower += across * (load(coefficients, at + below + channels + channel, WIDTH) - lower)
            residual += (upper + down * (lower - upper)) * (weight * load(basis, functions + channel, WIDTH))
        transmittance -= weight
        if transmittance == 0.0:
            break
    for channel in range(3):
        add_total(picture, 3 * ray + channel, residual * load(masks, 16 * channel + work.lane, WIDTH))
    if work.lane == 0:
        add_one(picture, 3 * ray, red)
        add_one(picture, 3 * ray + 1, green)
        add_one(picture, 3 * ray + 2, blue)
        opacities[ray], medians[ray] = 1.0 - transmittance, median
