"""What a user asks to keep of a scene. Every command takes it through the same flags."""

import math
from dataclasses import dataclass
from typing import Annotated

import tyro

from core_ns.errors import UserError

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Crop:
    """The part of the scene to keep. By default, all of it."""

    subject: bool = False
    """Keep only the object that the cameras circle, without its ground, its surroundings and floaters."""
    obb_center: Triple | None = None
    """The centre of a crop box in the model's frame, as the viewer's Export tab gives it."""
    obb_rotation: Triple | None = None
    """The box's roll, pitch and yaw, in radians."""
    obb_scale: Triple | None = None
    """The box's sides."""

    def check(self) -> None:
        """Refuses a box that is incomplete or not finite."""
        placement = [*(self.obb_center or ()), *(self.obb_rotation or ())]
        if self.obb_scale is None and not placement:
            return
        if self.obb_scale is None or not all(0 < side < math.inf for side in self.obb_scale):
            raise UserError("A crop box needs --obb-scale, with three sides above 0.")
        if not all(map(math.isfinite, placement)):
            raise UserError("--obb-center and --obb-rotation take finite numbers.")


WHOLE = Crop()
CropFlags = Annotated[Crop, tyro.conf.arg(name="")]
"""As a command's parameter, it gives the flags without a prefix."""
