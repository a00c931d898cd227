"""Shortens Adam's step on cameras that need little correction, and pulls small corrections back."""

import torch
from torch import Tensor

from camp_ns.geometry.parameterisations import SIZE
from core_ns.kernels.language import Floats, Work
from core_ns.kernels.launch import has_kernels, kernel

_STEP_SHARE, _LEAST_LENGTH = 0.05, 2e-4
"""A camera's step is at most this share of its correction so far, or of the usual one, plus so many image sides."""
_ANCHOR_REACH = 1e-3
"""In image sides. Corrections well beyond this are plainly needed, and the pull on them fades."""


def temper_step(latents: Tensor, before: Tensor, lengths: Tensor, rate: float, anchoring: float) -> None:
    """Changes `latents` [N, 11], which Adam has moved from `before` at `rate`. The corrections had `lengths` [N].

    Adam steps at its full rate however little is wrong, which would shake good cameras and blur the field. And cameras
    and field can bend together at no cost to the training views, and so part from the held-out ones.
    """
    usual, rate = lengths.median(), max(rate, 1e-30)
    if has_kernels(latents):
        _temper(len(latents), latents, before, lengths, usual, rate, anchoring)
        return
    rates = (_STEP_SHARE * (lengths.maximum(usual) + _LEAST_LENGTH)).clamp(max=rate)
    pulls = rates * anchoring / (1 + (lengths / _ANCHOR_REACH).square())
    kept = (1 - pulls / lengths.clamp(min=_LEAST_LENGTH)).relu()
    torch.mul(before.lerp(latents, rates[:, None] / rate), kept[:, None], out=latents)


@kernel(grain=256)
def _temper(
    work: Work, latents: Floats, before: Floats, lengths: Floats, usual: Floats, rate: float, anchoring: float
) -> None:
    length = lengths[work.item]
    own_rate = min(_STEP_SHARE * (max(length, usual[0]) + _LEAST_LENGTH), rate)
    pull = own_rate * anchoring / (1.0 + length * length / (_ANCHOR_REACH * _ANCHOR_REACH))
    kept = max(1.0 - pull / max(length, _LEAST_LENGTH), 0.0)
    for at in range(SIZE * work.item, SIZE * (work.item + 1)):
        latents[at] = kept * (before[at] + own_rate / rate * (latents[at] - before[at]))
