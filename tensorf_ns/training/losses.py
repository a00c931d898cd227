"""What training minimises, apart from the penalties on the factors, which `ops.regularize` differentiates itself."""

from typing import Any

from torch import Tensor

from tensorf_ns.config import Recipe
from tensorf_ns.ops.space import CONTRACT, Space

_UNBIASING = 0.6
"""How much of the favour shown to high-error pixels the loss takes back. With 1 it is the plain mean squared error."""
_GAIN_PENALTY = 0.1
"""Keeps the gains from taking what the field can explain, since held-out views have none."""
_NEAR_ZONE = 3
"""In an unbounded scene, matter within this many times `near` of a camera is penalised: floaters gather there."""


def ray_shares(probabilities: Tensor) -> Tensor:
    """Each ray's weight in the loss, from the probabilities with which it was drawn."""
    shares = probabilities**-_UNBIASING
    return shares / shares.sum()


def floater_losses(
    outputs: dict[str, Any], shares: Tensor, space: Space, recipe: Recipe, near_weight: float, progress: float
) -> dict[str, Tensor]:
    losses = {}
    if recipe.spread_weight:
        # It rises over the run: at the start it would fix surfaces wherever the haze first thickens.
        losses["distortion_loss"] = recipe.spread_weight * progress * (outputs["distortions"] @ shares)
    if near_weight and space.kind == CONTRACT:
        closeness = (1 - outputs["distances"] / (_NEAR_ZONE * space.near)).relu()
        losses["near_loss"] = near_weight * (outputs["weights"] @ closeness) / len(shares)
    return losses


def exposure_loss(log_gains: Tensor) -> Tensor:
    return _GAIN_PENALTY * log_gains.square().mean()
