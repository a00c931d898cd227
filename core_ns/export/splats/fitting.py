"""Fits splats to pictures."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from core_ns.export.splats.cloud import Splats, morton_order
from core_ns.export.splats.drawing import rasteriser_for
from core_ns.export.splats.growth import is_useful, regrow
from core_ns.export.splats.optimizer import STATE, Target
from core_ns.system.console import progress

# For means, scales, rotations, opacities, base colours and directional harmonics.
_FIRST_RATES = 0.12, 0.04, 0.025, 0.12, 0.04, 0.008
_LAST_RATES = 0.006, 0.003, 0.002, 0.015, 0.003, 0.001
_GROWTH_AT = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6
"""The parts of the fit after which splats are split and dropped."""
_PIXELS_PER_SPLAT = 1.0, 3.0
"""A step takes every n-th pixel of a picture that has more than about this: first, and at the end."""
_HOLD = 0.3
"""The rates keep their first values for this part of the fit, and then fall exponentially."""


def fit_splats(
    seeds: Splats, targets: Sequence[Target], extras: Sequence[Target], share: float, budget: int, steps: int
) -> Splats:
    """At most `budget` splats that draw the targets, on the CPU.

    Args:
        seeds: Where to start, on the device to work on.
        targets: Each step fits one.
        extras: Less reliable pictures, such as drawn ones.
        share: The part of the steps that those take.
        budget: The seeds grow to so many.
        steps: At least one.
    """
    chance = random.Random(0)
    rows = seeds[morton_order(seeds.means)].as_rows()
    rasteriser = rasteriser_for(rows, rows.new_zeros(len(rows), STATE))
    growths = {round(part * steps): (index + 1) / len(_GROWTH_AT) for index, part in enumerate(_GROWTH_AT)}
    unseen, turns, extra_turns = {*targets, *extras}, _shuffled(targets, chance), _shuffled(extras, chance)
    for step in progress(range(steps), "Fitting splats"):
        if step in growths and step:
            rows, state = rasteriser.contents()
            is_kept = torch.ones_like(rows[:, 0], dtype=torch.bool) if unseen else is_useful(state)
            count = round(len(seeds) + (budget - len(seeds)) * growths[step])
            rasteriser = type(rasteriser)(*regrow(rows, state, is_kept, count))
        target = next(extra_turns if extras and int((step + 1) * share) > int(step * share) else turns)
        unseen.discard(target)
        stride = _stride(target, budget, step / steps)
        target = target.thinned(stride, chance.randrange(stride), chance.randrange(stride))
        # Against any background, splats must be opaque just where the picture is. Viewers choose their own.
        background = torch.tensor([chance.random() for _ in range(3)])
        rasteriser.step(target, background, _rates(step / steps))
    rows, state = rasteriser.contents()
    return Splats.from_rows(rows.cpu())[slice(None) if unseen else is_useful(state).cpu()]


def _shuffled(targets: Sequence[Target], chance: random.Random) -> Iterator[Target]:
    while True:
        yield from chance.sample(targets, len(targets))


def _stride(target: Target, budget: int, done: float) -> int:
    first, last = _PIXELS_PER_SPLAT
    camera = target.camera
    stride = round(math.sqrt(camera.width * camera.height / (budget * first * (last / first) ** done)))
    return max(min(stride, 4, camera.width, camera.height), 1)


def _rates(done: float) -> Tensor:
    """[15], as `adam_step` takes them."""
    first, last = torch.tensor([_FIRST_RATES, _LAST_RATES])
    decay = max(done - _HOLD, 0) / (1 - _HOLD)
    return (first * (last / first) ** decay).repeat_interleave(torch.tensor([3, 3, 4, 1, 3, 1]))
