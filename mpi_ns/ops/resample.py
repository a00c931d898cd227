"""Samples a picture between its pixels, with a separable filter of eight taps."""

import functools
from typing import Literal

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.language import WIDTH, Floats, Work, broadcast, f32, load, total
from core_ns.kernels.launch import has_kernels, kernel
from mpi_ns.ops.rules import bounded

Resampling = Literal["lanczos", "bicubic"]
REACH = 4
"""The filter reads so many pixels to each side."""
_TAPS, _PHASES = 2 * REACH, 256
_PLACES_PER_CHUNK = 2**16


def resample(image: Tensor, places: Tensor, resampling: Resampling) -> Tensor:
    """`image` [4, H, W] at `places` [2, ...], x and y in pixels from the first one's centre, as [4, ...].

    Three channels are filtered, and the fourth is that of the nearest pixel. The edges repeat.
    """
    (height, width), count = image.shape[1:], places[0].numel()
    padded, weights = torch.nn.functional.pad(image, [REACH] * 4, "replicate"), _weights(resampling, image.device)
    samples = scratch(image.device, 4, count)
    if has_kernels(image):
        _resample(count, padded.contiguous(), height, width, places.contiguous(), count, weights, samples)
        return samples.view(4, *places.shape[1:])
    inside = places.flatten(1).nan_to_num(0.0).relu().minimum(places.new_tensor([[width - 1], [height - 1]]))
    taps = torch.arange(1, _TAPS + 1, device=image.device)
    for part, own in zip(inside.split(_PLACES_PER_CHUNK, 1), samples.split(_PLACES_PER_CHUNK, 1), strict=True):
        (columns, rows), (across, down) = part.long()[..., None] + taps, weights[(part.frac() * _PHASES + 0.5).long()]
        own[:3] = (padded[:3, rows[:, :, None], columns[:, None]] * down[:, :, None] * across[:, None]).sum((2, 3))
        column, row = (part + 0.5).long()
        own[3] = image[3, row, column]
    return samples.view(4, *places.shape[1:])


@functools.cache
def _weights(resampling: Resampling, device: torch.device) -> Tensor:
    """[_PHASES + 1, _TAPS]: the taps for each fraction of a pixel. The bicubic filter is PyTorch's."""
    x = (torch.linspace(0, 1, _PHASES + 1)[:, None] - torch.arange(1 - REACH, REACH + 1)).abs()
    if resampling == "lanczos":
        weights = x.sinc() * (x / REACH).sinc()
    else:
        weights = torch.where(x < 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (x - 1) * (2 - x).relu().square())
    return (weights / weights.sum(1, keepdim=True)).to(device)


@kernel(lanes=True, grain=4096)
def _resample(
    work: Work, padded: Floats, height: int, width: int, places: Floats, count: int, weights: Floats, samples: Floats
) -> None:
    """A register's lanes are the taps along a row."""
    x, y = bounded(places[work.item], f32(width - 1)), bounded(places[count + work.item], f32(height - 1))
    column, row, stride = int(x), int(y), width + _TAPS
    across, down = int((x - f32(column)) * f32(_PHASES) + 0.5), int((y - f32(row)) * f32(_PHASES) + 0.5)
    layer, red, green, blue = (height + _TAPS) * stride, broadcast(0.0), broadcast(0.0), broadcast(0.0)
    for tap in range(work.lane, _TAPS, WIDTH):
        shares, at = load(weights, across * _TAPS + tap, _TAPS - tap), (row + 1) * stride + column + 1 + tap
        for step in range(_TAPS):
            share = shares * weights[down * _TAPS + step]
            red += share * load(padded, at + step * stride, _TAPS - tap)
            green += share * load(padded, layer + at + step * stride, _TAPS - tap)
            blue += share * load(padded, 2 * layer + at + step * stride, _TAPS - tap)
    colour = total(red), total(green), total(blue)
    if work.lane == 0:
        samples[work.item], samples[count + work.item], samples[2 * count + work.item] = colour
        samples[3 * count + work.item] = padded[3 * layer + (int(y + 0.5) + REACH) * stride + int(x + 0.5) + REACH]
