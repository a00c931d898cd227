"""Cameras as plain tensors, which gradients pass through and which need no nerfstudio."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

PERSPECTIVE, FISHEYE, EQUIRECTANGULAR = 1, 2, 3  # as in nerfstudio's CameraType


@dataclass(frozen=True, eq=False)
class CameraTable:
    """N cameras, one in each row of every field. Pixels count from the image's top left corner."""

    poses: Tensor
    """[N, 3, 4]: camera to world. A camera's x points right and its y up, and it looks along -z."""
    focal_lengths: Tensor
    """[N, 2]: fx and fy, in pixels."""
    principal_points: Tensor
    """[N, 2]: cx and cy, in pixels."""
    distortion: Tensor
    """[N, 6]: the radial coefficients k1 to k4, then the tangential p1 and p2."""
    models: Tensor
    """[N]: `PERSPECTIVE`, `FISHEYE` or `EQUIRECTANGULAR`."""
    sizes: Tensor
    """[N, 2]: width and height, in pixels."""

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: slice | Tensor) -> CameraTable:
        """The cameras of a slice, of indices [M] or of a mask [N]."""
        return CameraTable(**{name: field[rows] for name, field in vars(self).items()})

    def double(self) -> CameraTable:
        """The same cameras in float64."""
        return replace(
            self, **{name: field.double() for name, field in vars(self).items() if field.is_floating_point()}
        )

    @property
    def rotations(self) -> Tensor:
        """[N, 3, 3]: the columns are each camera's right, up and backward in the world."""
        return self.poses[..., :3]

    @property
    def positions(self) -> Tensor:
        """[N, 3]"""
        return self.poses[..., 3]

    @property
    def longer_sides(self) -> Tensor:
        """[N], in pixels."""
        return self.sizes.amax(1).to(self.poses)

    def resized(self, width: int, height: int) -> CameraTable:
        """The same views, as images of another size."""
        sizes = torch.tensor([width, height]).to(self.sizes).expand_as(self.sizes)
        ratios = sizes / self.sizes
        return replace(
            self,
            focal_lengths=ratios * self.focal_lengths,
            principal_points=ratios * self.principal_points,
            sizes=sizes,
        )
