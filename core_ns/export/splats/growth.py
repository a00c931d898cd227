"""Moves the budget of splats to where the pictures are fitted worst."""

import math

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from core_ns.export.splats.cloud import MEAN, OPACITY, ROTATION, SCALE
from core_ns.export.splats.optimizer import COVERAGE, ERROR, FIRST_MOMENTS, SECOND_MOMENTS

_LEAST_COVERAGE = 0.03
"""A splat is dropped if it adds less to the pictures than this part of what the median one does."""
_OFFSET = 0.6
"""The halves of a splat lie so many standard deviations from its mean, and together keep its variance."""
_MOST_SPLIT = 0.3


def is_useful(state: Tensor) -> Tensor:
    """Which splats [N] add enough to the pictures, all of which must have been fitted once."""
    return state[:, COVERAGE] > _LEAST_COVERAGE * state[:, COVERAGE].median()


def regrow(rows: Tensor, state: Tensor, is_kept: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The kept splats, of which those with most error are split in two until there are `count`, or nearly.

    Halves take their parent's place, so the order stays coherent in space.
    """
    copies, kept = is_kept.long(), int(is_kept.sum())
    splits = max(min(count - kept, int(_MOST_SPLIT * kept)), 0)
    parents = torch.where(is_kept, state[:, ERROR], -1).topk(splits, sorted=False).indices
    copies[parents] = 2
    seconds = copies.cumsum(0)[parents] - 1
    sources = torch.repeat_interleave(copies)
    halves, rows, state = rows[parents], rows.index_select(0, sources), state.index_select(0, sources)

    log_length, longest = halves[:, SCALE:ROTATION].max(1, keepdim=True)
    rotations = Rotation.from_quat(halves[:, ROTATION:OPACITY].cpu().numpy(), scalar_first=True)
    axes = torch.from_numpy(rotations.apply(torch.eye(3)[longest[:, 0].cpu()].numpy())).to(rows)
    halves.scatter_(1, SCALE + longest, log_length + math.log(1 - _OFFSET**2) / 2)
    halves[:, OPACITY] = (1 - (-halves[:, OPACITY]).sigmoid() ** 0.7).logit(1e-3)
    state[:, COVERAGE:] /= 2  # so that what was seen lately counts most
    for places, sign in ((seconds - 1, -1), (seconds, 1)):
        rows[places] = halves
        rows[places, MEAN:SCALE] += sign * _OFFSET * log_length.exp() * axes
        state[places, FIRST_MOMENTS:SECOND_MOMENTS] = 0
        state[places, COVERAGE] /= 2
        state[places, ERROR] /= 4
    return rows, state
