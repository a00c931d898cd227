"""Draws a picture with fewer rays, by interpolating where it is flat."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

FLAT = 8 / 255
"""Pixels are interpolated where the sixteen drawn ones round them differ by less than this in every channel."""


def draw_adaptively(draw: Callable[[Tensor], Tensor], height: int, width: int, device: torch.device) -> Tensor:
    """A picture [H, W, C], of which `draw` gives the pixels [N, C] at rows and columns [N, 2].

    Every second row and column is drawn first. The rest is drawn near any contrast among those.
    """
    rows, columns = height // 2 + 1, width // 2 + 1  # one past an even side, so that its last pixels lie between two
    lattice = 2 * torch.cartesian_prod(torch.arange(rows, device=device), torch.arange(columns, device=device))
    coarse = draw(lattice).view(1, rows, columns, -1).permute(0, 3, 1, 2)
    padded = functional.pad(coarse, (1, 2, 1, 2), mode="replicate")
    is_busy = (_largest(padded) + _largest(-padded)).amax(1)[0] >= FLAT
    is_wanted = is_busy.repeat_interleave(2, 0).repeat_interleave(2, 1)[:height, :width]
    is_wanted[::2, ::2] = False
    picture = functional.interpolate(coarse, (2 * rows - 1, 2 * columns - 1), mode="bilinear", align_corners=True)
    picture = picture[0, :, :height, :width].permute(1, 2, 0).contiguous()
    if len(places := is_wanted.nonzero()):
        picture[places.unbind(1)] = draw(places)
    return picture


def _largest(values: Tensor) -> Tensor:
    """Of each window of 4 by 4 in [..., H, W]. It is several times as fast as `max_pool2d` on a CPU."""
    for shift in (1, 2):
        values = torch.maximum(values[..., shift:, :], values[..., :-shift, :])
        values = torch.maximum(values[..., shift:], values[..., :-shift])
    return values
