"""Where a scene lies, and which kind of space holds it."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

LayoutKind = Literal["box", "contract", "forward"]


@dataclass(frozen=True)
class SceneLayout:
    """The region that a model spends its resolution on.

    With `q = to_canonical @ [p, 1]` for a point `p` of the dataparser's frame:

    - `box`: the whole scene has `|q|_inf <= 1`.
    - `contract`: the subject has `|q|_inf <= 1`, and the rest of space surrounds it.
    - `forward`: `q = (x / tan_x, y / tan_y, depth) / near_depth` in the mean camera's frame (x right, y up), so the
      scene has `q_z >= 1`, `|q_x / q_z| <= 1` and `|q_y / q_z| <= 1`.
    """

    kind: LayoutKind
    to_canonical: Tensor
    """[3, 4]. Its rows are orthogonal, but need not follow the frame's axes."""
    extent: Tensor
    """[3]. The region's half-size along each canonical axis, in the frame's units. For `forward`, half-ranges in
    tangent units: `tan_x`, `tan_y` and the largest parallax between two cameras from `near_depth` to infinity."""
    near: float
    """Nothing closer than this to a camera is modelled."""

    def describe(self) -> str:
        """One line for the start of a run."""
        if self.kind == "forward":
            across, upward = (2 * self.extent[:2].atan().rad2deg()).tolist()
            near_depth = 1 / float(self.to_canonical[2, :3].norm())
            return f"Scene space: forward-facing, {across:.0f} x {upward:.0f} degrees, from depth {near_depth:.3g} on"
        size = " x ".join(f"{side:.3g}" for side in (2 * self.extent).tolist())
        if self.kind == "box":
            return f"Scene space: a bounded box of {size}"
        return f"Scene space: unbounded, contracted around a subject of {size}"
