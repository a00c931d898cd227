"""The cut-offs and index rules that every renderer of the planes shares."""

from core_ns.kernels.language import f32, inline

TILE_HEIGHT, TILE_WIDTH = 8, 16
LEAST_ALPHA = 0.006
"""A sample that is fainter than this is left out."""
LEAST_TRANSMITTANCE = 0.008
"""A sample that would leave less transmittance than this takes all that is left, as the last plane does."""
EDGE = 1.001
"""Positions stop this many texels before a plane's edge, so that they always have a next texel."""


@inline
def bounded(value: float, highest: float) -> float:
    """Between 0 and `highest`, even for NaN."""
    return min(value, highest) if value > 0.0 else 0.0


@inline
def group_of(plane: int, groups: int, planes: int) -> int:
    """A plane's group. The hundredth keeps rounding from moving a plane that lies on the line between two groups."""
    return int(((f32(plane) + 0.5) * f32(groups) + 0.01) / f32(planes))
