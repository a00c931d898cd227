"""Turns a capture's layout into the space that the field's grids cover."""

import math

import torch
from nerfstudio.cameras.cameras import Cameras

from core_ns.space.layout import SceneLayout
from tensorf_ns.ops.space import BOX, CONTRACT, NDC, Space

_KINDS = {"box": BOX, "contract": CONTRACT, "forward": NDC}
_SHELL = 0.5
"""The thickness of the contracted shell, as a share of the subject's half-size."""
_VOXELS_PER_PARALLAX = 0.6
"""Depth needs fewer voxels than the parallax between the two farthest cameras would suggest."""
_FINEST_VOXEL_PIXELS = 0.7
"""Finer voxels than this only fit noise."""


def space_for(layout: SceneLayout, cameras: Cameras, has_backdrop: bool) -> Space:
    """The space's measure gives every scene the volume of a cube of side 2, so one density scale suits them all."""
    kind = _KINDS[layout.kind]
    shell = _SHELL if kind == CONTRACT else 0.0
    sides = layout.extent.tolist()
    pixel = float((1 / cameras.fx).median())
    if kind == NDC:
        sides[2] *= _VOXELS_PER_PARALLAX
    else:
        origins = torch.nn.functional.pad(cameras.camera_to_worlds[:, :, 3], (0, 1), value=1)
        to_centre = (origins @ layout.to_canonical.T * layout.extent).norm(dim=1)
        pixel *= max(float(to_centre.median()), min(sides))  # in a room, the cameras stand at the centre
    unit = math.prod(sides) ** (1 / 3) * (1 + shell)
    return Space(
        kind,
        tuple(layout.to_canonical.flatten().tolist()),
        aspect=tuple(side / unit for side in sides),
        lower=(-1 - shell,) * 3,
        upper=(1 + shell,) * 3,
        shell=shell,
        near=layout.near,
        has_backdrop=has_backdrop,
        finest_voxel=_FINEST_VOXEL_PIXELS * pixel / unit,
    )
