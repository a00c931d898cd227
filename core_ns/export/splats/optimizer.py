"""The step that fits splats to one picture: its loss, and Adam on the splats that the picture shows.

The directional harmonics are three quarters of a splat. They keep no moments of their own, but share the second
moment of their channel's base colour, so a step moves less than half the memory that plain Adam would.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from core_ns.export.splats.cloud import COLOUR, DIRECTIONAL, MEAN, ROTATION, SCALE
from core_ns.export.splats.harmonics import CONSTANT
from core_ns.export.splats.pinhole import Pinhole

BETA_1, BETA_2, EPSILON = 0.8, 0.99, 1e-8
SOFTNESS = 0.06
"""The loss is Charbonnier's: quadratic in differences below this, and linear above."""

# The columns of a splat's state. The two masses are the sums of Adam's weights, which correct its bias.
FIRST_MOMENTS, SECOND_MOMENTS = 0, DIRECTIONAL
FIRST_MASS, SECOND_MASS, COVERAGE, ERROR, STATE = range(2 * DIRECTIONAL, 2 * DIRECTIONAL + 5)
"""Coverage sums a splat's blending weights over all pixels so far, and error weighs those by their squared errors."""

# What both formats and all viewers can hold. The last column stands for all the directional harmonics.
LOWEST = (-1e4,) * 3 + (-10.0,) * 3 + (-2.0,) * 4 + (-6.0,) + (-0.5 / CONSTANT,) * 3 + (-0.99,)
HIGHEST = (1e4,) * 3 + (4.0,) * 3 + (2.0,) * 4 + (5.0,) + (0.5 / CONSTANT,) * 3 + (0.99,)


@dataclass(frozen=True, eq=False)
class Target:
    """A picture to fit."""

    camera: Pinhole
    pixels: Tensor
    """[H, W, 5] in bytes: colour, straight alpha, and the pixel's weight in the loss."""
    gains: tuple[float, ...] = (1.0, 1.0, 1.0)
    """Its exposure in each channel, relative to the scene's."""

    def thinned(self, stride: int, row: int, column: int) -> Target:
        """Its pixels `[row::stride, column::stride]`."""
        pixels = self.pixels[row::stride, column::stride].contiguous()
        return Target(self.camera.thinned(stride, row, column), pixels, self.gains)


def picture_loss(picture: Tensor, target: Target, background: Tensor) -> tuple[Tensor, Tensor]:
    """The loss of a premultiplied picture [H, W, 4], and the weight and the weighted squared error [H, W, 2] of each
    pixel. Both pictures are laid over `background` [3].
    """
    pixels = target.pixels.to(picture.device) / 255
    drawn = picture[..., :3] * picture.new_tensor(target.gains) + (1 - picture[..., 3:]) * background
    differences = drawn - torch.lerp(background, pixels[..., :3], pixels[..., 3:4])
    weights = pixels[..., 4:] * target.camera.stride**2
    errors = differences.detach().square().sum(-1, keepdim=True)
    return (weights * (differences.square() + SOFTNESS**2).sqrt()).sum(), torch.cat([weights, weights * errors], -1)


def adam_step(
    rows: Tensor, state: Tensor, grads: Tensor, colours: Tensor, harmonics: Tensor, rates: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows [N, C] and the state [N, STATE] of some splats after one step.

    Args:
        rows: As `Splats.as_rows` gives them.
        state: Its coverage and error are left as they are.
        grads: [N, 14]: the gradients of the geometry, and then of the colour as seen.
        colours: [N, 3] as seen, before any clamp.
        harmonics: [N, K]: the basis along the lines of sight.
        rates: [15]: for each column, and last for the directional harmonics. A mean's is in units of its splat's size.
    """
    # Viewers clamp colours in different ways, so none is pushed farther out of [0, 1].
    is_outward = torch.where(grads[:, COLOUR:] > 0, colours < 0, colours > 1)
    grads = torch.cat([grads[:, :COLOUR], grads[:, COLOUR:] * ~is_outward], 1)
    first = torch.lerp(grads, state[:, FIRST_MOMENTS:SECOND_MOMENTS], BETA_1)
    second = torch.lerp(grads.square(), state[:, SECOND_MOMENTS:FIRST_MASS], BETA_2)
    first_mass = BETA_1 * state[:, FIRST_MASS, None] + (1 - BETA_1)
    second_mass = BETA_2 * state[:, SECOND_MASS, None] + (1 - BETA_2)
    norms = (second / second_mass).sqrt() + EPSILON
    steps = rates[:DIRECTIONAL] * first / first_mass / norms
    steps[:, MEAN:SCALE] *= rows[:, SCALE:ROTATION].exp().mean(1, keepdim=True)
    directional = rates[DIRECTIONAL] * harmonics[:, 1:, None] * (grads / norms)[:, None, COLOUR:]
    columns = torch.arange(rows.shape[1], device=rows.device).clamp(max=DIRECTIONAL)
    lowest, highest = rows.new_tensor([LOWEST, HIGHEST])[:, columns]
    rows = (rows - torch.cat([steps, directional.flatten(1)], 1)).clamp(lowest, highest)
    return rows, torch.cat([first, second, first_mass, second_mass, state[:, COVERAGE:]], 1)
