"""Draws pixels from square tiles that differ in their probability."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from core_ns.kernels.language import Bytes, Floats, Ints, Work, f32, inline
from core_ns.kernels.launch import has_kernels, kernel


@dataclass(frozen=True)
class Tiling:
    """N images, each cut into tiles row by row."""

    side: int
    sizes: Tensor
    """[N, 2], height then width."""
    first_tiles: Tensor
    """[N + 1]"""
    first_pixels: Tensor
    """[N + 1], with the images end to end."""
    open_counts: Tensor
    """[T], each tile's pixels that are not masked."""
    masks: Tensor
    """uint8 for each pixel, 0 where it is masked. Empty if none is."""


def draw_pixels(tiling: Tiling, cumulative: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Open pixels [R, 3] as image, row and column; their tiles [R]; and their places [R] among all pixels.

    One tile comes from each equal slice of the weights, so they come in order, which is kind to the caches.

    Args:
        cumulative: [T] int64, the running sum of the tiles' weights.
        uniforms: [R, 2] in [0, 1), which choose the tile and the pixel.
    """
    count = len(uniforms)
    if has_kernels(uniforms):
        pixels, tiles, places = cumulative.new_empty(5 * count).split([3 * count, count, count])
        _draw(count, *vars(tiling).values(), len(tiling.sizes), cumulative, count, uniforms, pixels, tiles, places)
        return pixels.view(count, 3), tiles, places
    stride = cumulative[-1] // count
    targets = torch.arange(count, device=stride.device) * stride + (uniforms[:, 0] * stride).long().minimum(stride - 1)
    tiles = torch.searchsorted(cumulative, targets, right=True)
    images = torch.searchsorted(tiling.first_tiles, tiles, right=True) - 1
    (heights, widths), side = tiling.sizes[images].split(1, dim=1), tiling.side
    within, across = (tiles - tiling.first_tiles[images])[:, None], -(-widths // side)
    cells = torch.arange(side * side, device=tiles.device)
    rows, columns = within // across * side + cells // side, within % across * side + cells % side
    is_open = (rows < heights) & (columns < widths)
    places = tiling.first_pixels[images, None] + (rows * widths + columns) * is_open
    if len(tiling.masks):
        is_open &= tiling.masks[places] > 0
    counts = tiling.open_counts[tiles]
    chosen = (is_open.cumsum(1) <= (uniforms[:, 1] * counts).long().minimum(counts - 1)[:, None]).sum(1, keepdim=True)
    rows, columns, places = (each.gather(1, chosen)[:, 0] for each in (rows, columns, places))
    return torch.stack([images, rows, columns], 1), tiles, places


def record_errors(tiles: Tensor, errors: Tensor, sums: Tensor, counts: Tensor) -> None:
    """Adds the `errors` [R] of pixels in the ascending `tiles` [R] to `sums` and `counts` [T]. NaN and inf add 0."""
    if has_kernels(errors):
        _record(len(tiles), len(tiles), tiles, errors.contiguous(), sums, counts)
    else:
        sums.index_add_(0, tiles, errors.nan_to_num(0.0, 0.0))
        counts.index_add_(0, tiles, torch.ones_like(errors))


@kernel(grain=256)
def _record(work: Work, count: int, tiles: Ints, errors: Floats, sums: Floats, counts: Floats) -> None:
    """A tile's first pixel adds for all of them, so that no two threads write to one place."""
    tile, pixel = tiles[work.item], work.item
    if pixel == 0 or tiles[pixel - 1] != tile:
        while pixel < count and tiles[pixel] == tile:
            sums[tile] += errors[pixel] if errors[pixel] < math.inf else 0.0
            counts[tile] += 1.0
            pixel += 1


@inline
def _count_up_to(ascending: Ints, length: int, value: int) -> int:
    low, high = 0, length
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] <= value else (low, middle)
    return low


@inline
def _share_of(uniform: float, count: int) -> int:
    return min(int(uniform * f32(count)), count - 1)


@kernel(grain=256)
def _draw(
    work: Work,
    side: int,
    sizes: Ints,
    first_tiles: Ints,
    first_pixels: Ints,
    open_counts: Ints,
    masks: Bytes,
    images: int,
    cumulative: Ints,
    count: int,
    uniforms: Floats,
    pixels: Ints,
    tiles: Ints,
    places: Ints,
) -> None:
    last_tile = first_tiles[images] - 1
    stride = cumulative[last_tile] // count
    tile = _count_up_to(cumulative, last_tile, work.item * stride + _share_of(uniforms[2 * work.item], stride))
    image = _count_up_to(first_tiles, images, tile) - 1
    height, width, within = sizes[2 * image], sizes[2 * image + 1], tile - first_tiles[image]
    across = (width + side - 1) // side
    top, left = within // across * side, within % across * side
    rows, columns = min(side, height - top), min(side, width - left)
    corner = first_pixels[image] + top * width + left
    cell = wanted = _share_of(uniforms[2 * work.item + 1], open_counts[tile])
    if open_counts[tile] < rows * columns:
        cell = -1
        while wanted >= 0 and cell + 1 < rows * columns:
            cell += 1
            wanted -= 1 if masks[corner + cell // columns * width + cell % columns] > 0 else 0
    row, column, at = cell // columns, cell % columns, 3 * work.item
    pixels[at], pixels[at + 1], pixels[at + 2] = image, top + row, left + column
    tiles[work.item], places[work.item] = tile, corner + row * width + column
