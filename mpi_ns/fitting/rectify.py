"""Between a camera's picture and a rectified one, which faces the planes and has no lens distortion."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d, pad

from mpi_ns.fitting.photos import Photo
from mpi_ns.ops.planes import Planes, lines
from mpi_ns.ops.resample import REACH, Resampling, resample
from mpi_ns.ops.span_compare import COUNTS
from mpi_ns.ops.spans import Window, render_window, safe_limits
from mpi_ns.ops.view_dependence import Origin, ViewDependence, residual_colours

_OUTLINE_PIXELS = 32
_MAP_STEP = 4
"""The map from new pixels to old ones is smooth, so only one in so many is projected."""
_MARGIN = 2
"""A rectified frame reaches so many pixels past the camera's. The filter has little weight beyond."""
_DEEPEST_ORIGIN = 0.9
_ROWS_PER_PIXEL = 1.25
"""A frame that is coarser than the planes gets no more rectified rows than this."""
_MOST_TEXELS_PER_PIXEL = 8
"""A picture that is coarser than this is rendered faster ray by ray."""


def rectify(
    photo: Photo, planes: Planes, resampling: Resampling, phase: tuple[float, float] = (0.0, 0.0)
) -> tuple[Window, Tensor]:
    """The photo as `add_photo_gradient` takes it.

    `phase` shifts the new pixels by a part of a texel, so that the views fill the gaps between each other's.
    """
    (height, width), size, position = planes.alpha.shape[1:], photo.pixels.shape[1::-1], photo.position
    origin, outline = _origin(planes, position), photo.reduced(photo.focal * _OUTLINE_PIXELS / max(size))
    texels = lines(planes.to_planes, *outline.rays())[0].cpu().numpy() * [width, height] - 0.5
    border, limits = (
        np.ptp(texels, axis=0) / _OUTLINE_PIXELS + 1,
        np.reshape(safe_limits(origin, height, width), (2, 2)),
    )
    left, top = (np.maximum(texels.min(axis=0) - border, limits[0]) + phase).tolist()
    columns, rows = (np.minimum(texels.max(axis=0) + border, limits[1]) - [left, top] + 1).astype(int).tolist()
    if min(rows, columns) < 1:
        empty = Window(origin, (left, top), 1, 1)
        return empty, photo.pixels.new_zeros(4, 1, empty.stride)
    window = Window(origin, (left, top), rows, columns)

    u, v = (
        (torch.arange(0, count + _MAP_STEP, _MAP_STEP, device=position.device) + start + 0.5) / side
        for count, start, side in ((columns, left, width), (rows, top, height))
    )
    places = pad(torch.stack(torch.meshgrid(u, v, indexing="xy"), -1), (0, 1), value=1)
    sparse = photo.places_of(position + places @ planes.to_planes[:, :3].inverse().T).permute(2, 0, 1)
    sparse = (sparse + 1) * sparse.new_tensor(size).view(2, 1, 1) / 2 - 0.5
    dense = [_MAP_STEP * (len(axis) - 1) + 1 for axis in (v, u)]
    sources = interpolate(sparse.contiguous()[None], dense, mode="bilinear", align_corners=True)[0, :, :rows, :columns]
    image = photo.pixels.permute(2, 0, 1).to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    if image[3].min() < COUNTS:  # the filter must not draw on masked pixels
        is_masked = (image[3:] < COUNTS).float()
        for shape in ((2 * REACH + 1, 1), (1, 2 * REACH + 1)):
            is_masked = max_pool2d(is_masked, shape, 1, (shape[0] // 2, shape[1] // 2))
        image[3:] = 255 * (1 - is_masked)
    pixels = resample(image, sources, resampling)
    pixels[3] = 255 * (pixels[3] > COUNTS)  # filters leave 254.99, which would stop counting once it is cut to a byte
    for along, side in zip(sources, size, strict=True):
        pixels[3] *= (along >= -0.5) & (along <= side - 0.5)
    if photo.pixels.dtype == torch.uint8:
        pixels = pixels.round_().clamp_(0, 255).byte()
    return window, pad(pixels, (0, window.stride - columns))


def render_frame(
    planes: Planes, view_dependence: ViewDependence, position: Tensor, directions: Tensor, resampling: Resampling
) -> Tensor | None:
    """`render_window` for one camera's `directions` [H, W, 3], as [4, H, W]; or None if no window suits them."""
    origin, size = _origin(planes, position), position.new_tensor(planes.alpha.shape[:0:-1])
    headings = planes.to_planes[:, :3] @ directions.reshape(-1, 3).T
    texels = (headings[:2] / headings[2]).mul_(size[:, None]).sub_(0.5)
    if not (origin[2] < _DEEPEST_ORIGIN and headings[2].min() > 0):
        return None
    low, high = texels.amin(1), texels.amax(1)
    row_step = max(float(high[1] - low[1]) / (_ROWS_PER_PIXEL * len(directions)), 1.0)
    steps = size.new_tensor([1, row_step])
    (left, top), (right, bottom) = (low - _MARGIN * steps).tolist(), (high + _MARGIN * steps).tolist()
    limits = safe_limits(origin, *planes.alpha.shape[1:])
    if not (left >= limits[0] and top >= limits[1] and right <= limits[2] and bottom <= limits[3]):
        return None
    window = Window(origin, (left, top), int((bottom - top) / row_step) + 1, int(right - left) + 1, row_step)
    if window.rows * window.columns > _MOST_TEXELS_PER_PIXEL * texels.shape[1]:
        return None
    picture = render_window(planes, residual_colours(view_dependence, origin), window)
    sources = texels.sub_(size.new_tensor(window.corner)[:, None]).div_(steps[:, None])
    return resample(picture, sources.view(2, *directions.shape[:2]), resampling)


def _origin(planes: Planes, position: Tensor) -> Origin:
    a, b, c = torch.addmv(planes.to_planes[:, 3], planes.to_planes[:, :3], position).tolist()
    return a, b, c
