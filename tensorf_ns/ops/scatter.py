"""Takes the gradients of samples to the factors: into a buffer, or straight into a step of Adam."""

from dataclasses import dataclass

import torch
from torch import Tensor

from core_ns.kernels.buffers import scratch
from core_ns.kernels.launch import backend_for, count_parts
from tensorf_ns.ops import scatter_kernels as kernels
from tensorf_ns.ops.grid import GridLayout
from tensorf_ns.ops.sites import CACHE_LINE


@dataclass(frozen=True)
class SampleGrads:
    """The gradient of the components at each point: its scale, times its row of `upstream` if there is one."""

    points: Tensor
    """[N, 3]"""
    scales: Tensor
    """[N]. Points with 0 cost next to nothing."""
    upstream: Tensor | None = None
    """[R, components]"""
    rows: Tensor | None = None
    """[N]"""


@dataclass(frozen=True)
class AdamStep:
    """The arguments of `sparse_adam` and of `add_penalty_gradient`."""

    mean: Tensor
    square: Tensor
    rate: float
    betas: tuple[float, float]
    eps: float
    l1: float
    tv: float


def can_step_planes(factors: Tensor, layout: GridLayout) -> bool:
    """Whether `scatter` takes a step of Adam for these factors."""
    return layout.decomposition == "vm" and backend_for(factors.device) == "cpu"


def scatter(
    factors: Tensor, layout: GridLayout, grads: SampleGrads, gradient: Tensor, step: AdamStep | None = None
) -> None:
    """Adds the factors' gradient to `gradient` [texels, rank].

    With a `step`, the planes take it at once, and only the lines get a gradient. A texel may then read a neighbour
    that has already moved.
    """
    device, count, described = factors.device, len(grads.points), layout.on(factors.device)
    incoming = (True, factors, described) if grads.upstream is None else (False, grads.upstream, grads.rows)
    arguments = factors, described, grads.points, grads.scales, *incoming
    if backend_for(device) != "cpu":
        kernels.scatter(count, *arguments, 0, gradient)
        return
    parts, lines, has_planes = count_parts(device), layout.starts[3], layout.decomposition == "vm"
    room = lines * layout.rank
    if has_planes:  # see `_sweep_band`
        room = 2 * room + 2 * (max(layout.size) + CACHE_LINE) * (layout.rank + 1) + CACHE_LINE
    room += -room % CACHE_LINE
    own = scratch(device, parts * room)
    kernels.clear_part(parts, room, own)
    if has_planes:
        bands, rule = _sorted_into_bands(layout, grads, parts), step or AdamStep(own, own, 0, (0, 0), 0, 0, 0)
        learning = step is not None, rule.mean, rule.square, rule.rate, *rule.betas, rule.eps, rule.l1, rule.tv
        for turn in (0, 1):
            kernels.sweep_bands(parts, *arguments, *bands, room, own, gradient, *learning, turn)
    else:
        kernels.scatter(count, *arguments, room, own)
    kernels.add_parts(lines, layout.rank, room, own, gradient)


def _sorted_into_bands(layout: GridLayout, grads: SampleGrads, parts: int) -> list[Tensor]:
    """The samples of each row of the planes in turn, each row's start among them, and each band's first row."""
    count, rows = len(grads.points), sum(layout.size)
    sizes = [parts * rows, 3 * count, rows + 1, 2 * parts + 1]
    tallies, *result = torch.empty(sum(sizes), dtype=torch.int64).split(sizes)
    samples = layout.on(tallies.device), grads.points, grads.scales, count
    kernels.sort_by_row(parts, *samples, False, tallies, result[0])
    kernels.plan_bands(1, rows, tallies, *result[1:])
    kernels.sort_by_row(parts, *samples, True, tallies, result[0])
    return result
