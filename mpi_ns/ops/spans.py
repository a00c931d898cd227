"""Renders a whole picture, or compares one with a photo and takes the gradient, a register of pixels at a time.

The picture is rectified: it faces the planes, and has their pixel size. Each plane then appears in it only shifted
and slightly scaled, so neighbouring pixels read neighbouring texels.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.launch import backend_for, has_kernels
from mpi_ns.ops.gradients import Gradient
from mpi_ns.ops.planes import RAYS_PER_CHUNK, Planes, blended, median_planes, weigh
from mpi_ns.ops.span_compare import COUNTS, compare
from mpi_ns.ops.span_render import render
from mpi_ns.ops.span_sampling import RECORD, SPAN
from mpi_ns.ops.view_dependence import Origin

_BLOCK_ROWS = {"cpu": 8, "cuda": 2}
"""Higher blocks share more work, and a GPU needs many."""
_MOST_GPU_RECORDS = 2**21
"""Of one launch. It bounds the working memory."""


@dataclass(frozen=True)
class Window:
    """A rectified picture whose every ray stays inside the planes: see `safe_limits`."""

    origin: Origin
    corner: tuple[float, float]
    """The texel, x and y, at which the first pixel's ray meets the last plane."""
    rows: int
    columns: int
    row_step: float = 1.0
    """Texels from one row to the next. A small picture can skip rows, though not columns."""

    @property
    def stride(self) -> int:
        """The columns, rounded up to whole spans."""
        return -(-self.columns // SPAN) * SPAN


def safe_limits(origin: Origin, height: int, width: int) -> tuple[float, float, float, float]:
    """The left, top, right and bottom texel of the last plane between which a camera's rays stay inside them all."""
    a, b, c = origin

    def limits(offset: float, side: int, first: float, last: float) -> tuple[float, float]:
        low, high = ((edge + 0.5 - offset * side) / (1 - c) - 0.5 for edge in (first, last))
        return max(low, first), min(high, last)

    # Where a plane appears enlarged, a register of texels starts before that of its first pixel.
    left, right = limits(a, width, 0.01 + SPAN * max(c, 0), width - 1.01)
    top, bottom = limits(b, height, 0.01, height - 2.01)
    return left, top, right, bottom


@torch.no_grad()
def render_window(planes: Planes, residuals: Tensor, window: Window) -> Tensor:
    """[4, rows, columns]: red, green, blue, and the fractional plane by which each ray has a transmittance of one half.

    `residuals` [groups, 3, h, w] are added to the planes' colours.
    """
    picture = scratch(planes.alpha.device, 4, window.rows, window.stride)
    if has_kernels(picture):
        tensors = planes.alpha, planes.live, planes.colours, residuals, len(residuals), *residuals.shape[2:]
        for arguments in _launches(planes, window, records=2, clear_rows=0):
            render(*arguments, *tensors, picture)
    else:
        for pixels, places, weights in _samples(planes, window, torch.ones_like(picture[0], dtype=torch.bool)):
            colours = blended(planes.colours, places, weights) + blended(residuals, places, weights)
            picture.flatten(1)[:, pixels] = torch.cat([colours.T, median_planes(weights)[None]])
    return picture[..., : window.columns]


def add_photo_gradient(
    planes: Planes,
    window: Window,
    photo: Tensor,
    colour_gradient: Gradient,
    alpha_gradient: Gradient | None = None,
    distortion_weight: float = 0.0,
) -> Tensor:
    """Adds to the gradients, and returns the sum of the squared errors.

    `photo` is [4, rows, stride], from 0 to 255, and a pixel counts where its fourth value is 255. The loss is the sum
    over pixels of half the squared error, plus `distortion_weight` times the expected distance, in depths of the whole
    stack, between two of the ray's samples.
    """
    if not has_kernels(planes.alpha):
        return _add_by_definition(planes, window, photo, colour_gradient, alpha_gradient, distortion_weight)
    device = planes.alpha.device
    tensors = planes.alpha, planes.live, planes.colours, scratch(device, *photo.shape).copy_(photo)
    gradients = (
        *colour_gradient.arguments,
        *(alpha_gradient or colour_gradient).arguments[:3],
        alpha_gradient is not None,
    )
    squares = scratch(device, -(-window.rows // _BLOCK_ROWS[backend_for(device)]), window.stride)
    for arguments in _launches(planes, window, len(planes.alpha) + 1, _clear_rows(planes, window)):
        compare(*arguments, *tensors, distortion_weight, *gradients, squares)
    return squares.sum()


def _clear_rows(planes: Planes, window: Window) -> int:
    """Two rows of the picture with so many between them touch no texel in common, even of a shared colour."""
    (count, height, _), (_, b, c) = planes.alpha.shape, window.origin
    parallax = max(abs(b - c * v) for v in (0, 1)) * height
    within_group = parallax * (math.ceil(count / len(planes.colours)) - 1) / (count - 1)
    return math.ceil((within_group + 3) / (window.row_step * min(1 - c, 1)))


def _launches(planes: Planes, window: Window, records: int, clear_rows: int) -> Iterator[tuple[Any, ...]]:
    """The number of items and the kernels' first arguments, for each of the launches that cover the window.

    An item has `records` for each row of a block. On a CPU it is a stripe of the picture. With `clear_rows`, stripes
    are at least so high, and even and odd ones take turns. So no atomics are needed, and any threads give one result.
    """
    device = planes.alpha.device
    block_rows, across = _BLOCK_ROWS[backend := backend_for(device)], window.stride // SPAN
    spans = across * -(-window.rows // block_rows)
    if backend == "cpu":
        length, turns = across * max(-(-clear_rows // block_rows), 1), 2 if clear_rows else 1
        starts = [range(turn * length, spans, turns * length) for turn in range(turns)]
    else:
        length, most = 1, _MOST_GPU_RECORDS // (records * block_rows)
        starts = [range(spans)[first : first + most] for first in range(0, spans, most)]
    view = planes.alpha.new_tensor([*range(SPAN), *window.origin, *window.corner, window.row_step])
    shared = view, *planes.alpha.shape, len(planes.colours), window.rows, window.stride, block_rows
    memory = scratch(device, len(starts[0]), records, block_rows, RECORD)
    for own in starts:
        yield len(own), *shared, own.start, length, own.step, memory


def _samples(planes: Planes, window: Window, counts: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For chunks of the pixels that count: their flat indices, and their places and weights on the planes."""
    for pixels in counts.flatten().nonzero()[:, 0].split(RAYS_PER_CHUNK):
        texels = torch.stack([pixels % window.stride, pixels // window.stride * window.row_step], 1) + 0.5
        far_places = (texels + texels.new_tensor(window.corner)) / texels.new_tensor(planes.alpha.shape[:0:-1])
        yield pixels, *weigh(planes, far_places, texels.new_tensor(window.origin[:2]) - far_places * window.origin[2])


@torch.enable_grad()
def _add_by_definition(
    planes: Planes,
    window: Window,
    photo: Tensor,
    colour_gradient: Gradient,
    alpha_gradient: Gradient | None,
    distortion_weight: float,
) -> Tensor:
    planes = replace(
        planes, alpha=planes.alpha.detach().requires_grad_(), colours=planes.colours.detach().requires_grad_()
    )
    planes.colours.grad, planes.alpha.grad = grads = torch.zeros_like(planes.colours), torch.zeros_like(planes.alpha)
    depths, total = torch.arange(len(planes.alpha), device=photo.device) / len(planes.alpha), planes.alpha.new_zeros(())
    for pixels, places, weights in _samples(planes, window, photo[3] > COUNTS):
        squares = (blended(planes.colours, places, weights) - photo[:3].flatten(1).T[pixels] / 255).square().sum()
        (squares / 2 + distortion_weight * (weights @ (depths[:, None] - depths).abs() * weights).sum()).backward()
        total += squares.detach()
    for gradient, dense in ((colour_gradient, grads[0]), (alpha_gradient, grads[1][:, None])):
        if gradient is not None:
            gradient.values[gradient.indices(dense.shape[1])] += gradient.kept(dense)
    return total
