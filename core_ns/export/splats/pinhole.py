"""The only camera that splats are drawn from."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from core_ns.cameras.table import PERSPECTIVE, CameraTable

DILATION = 0.3
"""The variance, in square pixels, that viewers add to every splat on the screen."""
NEAR = 0.01
"""A splat is not drawn if its mean lies at less than this depth."""


@dataclass(frozen=True, eq=False)
class Pinhole:
    """A perspective camera without distortion. Pixels count from the picture's top left corner."""

    pose: Tensor
    """[3, 4] on the CPU: camera to world, with x right and y up, looking along -z."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    stride: int = 1
    """Its pixels are every so many of those of the picture that a viewer would draw."""

    @property
    def dilation(self) -> float:
        return DILATION / self.stride**2

    @property
    def world_to_camera(self) -> Tensor:
        """[4, 4], to a frame with x right, y down and z forward."""
        matrix = torch.eye(4)
        matrix[:3, :3] = (self.pose[:, :3] * torch.tensor([1.0, -1, -1])).T
        matrix[:3, 3] = -matrix[:3, :3] @ self.pose[:, 3]
        return matrix

    def thinned(self, stride: int, row: int = 0, column: int = 0) -> Pinhole:
        """The camera of the pixels `[row::stride, column::stride]`."""
        return replace(
            self,
            fx=self.fx / stride,
            fy=self.fy / stride,
            cx=(self.cx - column - 0.5) / stride + 0.5,
            cy=(self.cy - row - 0.5) / stride + 0.5,
            width=len(range(column, self.width, stride)),
            height=len(range(row, self.height, stride)),
            stride=self.stride * stride,
        )

    def as_table(self) -> CameraTable:
        return CameraTable(
            self.pose[None],
            focal_lengths=torch.tensor([[self.fx, self.fy]]),
            principal_points=torch.tensor([[self.cx, self.cy]]),
            distortion=torch.zeros(1, 6),
            models=torch.tensor([PERSPECTIVE]),
            sizes=torch.tensor([[self.width, self.height]]),
        )
