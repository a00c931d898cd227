"""Where a set of cameras stands and looks, whatever their lenses."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle
from numpy.typing import NDArray
from torch import Tensor

from core_ns.cameras.poses import Array


def rays_through(cameras: Cameras, indices: Tensor | int, coords: Tensor) -> RayBundle:
    """nerfstudio's rays through (row, column) `coords`, without its page of warnings about its own indexing."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using a non-tuple sequence")
        return cameras.generate_rays(indices, coords)


def some_views(count: int, most: int) -> Tensor:
    """Up to `most` indices in a fixed, shuffled order. Even steps could fall in with the order of a rig's cameras."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most]


@dataclass(frozen=True)
class Rig:
    """Cameras as poses and fields of view. Distortion is ignored, which is close enough to place a scene."""

    poses: Array
    """[N, 3, 4]"""
    half_angles: Array
    """[N, 2]: half the field of view across and upward, in radians."""

    @staticmethod
    def from_cameras(cameras: Cameras) -> "Rig":
        """The rig of nerfstudio's cameras."""
        spans = np.column_stack([cameras.width / cameras.fx, cameras.height / cameras.fy]).astype(np.float64) / 2
        types = cameras.camera_type.numpy()
        angles = np.where(types == CameraType.PERSPECTIVE.value, np.arctan(spans), spans)
        angles = np.where(types == CameraType.EQUIRECTANGULAR.value, np.pi * spans, angles)
        return Rig(cameras.camera_to_worlds.double().numpy(), angles)

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def origins(self) -> Array:
        """[N, 3]"""
        return self.poses[:, :, 3]

    @property
    def axes(self) -> Array:
        """[N, 3]: the unit directions that the cameras look along."""
        return -self.poses[:, :, 2]

    @property
    def radius(self) -> float:
        """How far the cameras lie from their middle."""
        return float(np.linalg.norm(self.origins - self.origins.mean(axis=0), axis=-1).max())

    @property
    def half_tangents(self) -> Array:
        """[N, 2]: half the view's size at depth 1. Only the middle of a very wide lens shows the subject."""
        return np.tan(np.minimum(self.half_angles, np.pi / 4))

    def in_view(self, index: int, points: Array) -> Array:
        """Those of `points` [P, 3] that camera `index` faces, in its own frame."""
        local = (points - self.origins[index]) @ self.poses[index, :, :3]
        across = np.abs(np.arctan2(local[:, 0], -local[:, 2]))
        upward = np.abs(np.arctan2(local[:, 1], np.hypot(local[:, 0], local[:, 2])))
        return local[(across <= self.half_angles[index, 0]) & (upward <= self.half_angles[index, 1])]

    def focus(self) -> Array | None:
        """The point that most cameras have in view, or None if they look outward or all one way."""
        if (point := self.crossing()) is None:
            return None
        faces_point: NDArray[np.bool_] = self._off_axis(point) < np.arctan(self.half_tangents.max(axis=-1))
        return point if faces_point.mean() > 0.7 else None

    def crossing(self) -> Array | None:
        """The point closest to the cameras' axes, or None if it lies behind them or they are parallel."""
        across_axis = np.eye(3) - self.axes[:, :, None] * self.axes[:, None, :]
        weights = np.ones(len(self))
        for _ in range(8):
            normal = np.average(across_axis, axis=0, weights=weights)
            # Axes within about two degrees of each other cross wherever their noise says.
            if np.linalg.eigvalsh(normal)[0] < 1e-3:
                return None
            pull = np.average(np.einsum("nij,nj->ni", across_axis, self.origins), axis=0, weights=weights)
            point = np.linalg.solve(normal, pull)
            # Cameras that glance elsewhere must not drag the point.
            weights = 1 / (1 + (self._off_axis(point) / 0.2) ** 2)
        return point if np.median(self._off_axis(point)) < np.pi / 2 else None

    def _off_axis(self, point: Array) -> Array:
        offsets = point - self.origins
        return np.arctan2(np.linalg.norm(np.cross(offsets, self.axes), axis=-1), (offsets * self.axes).sum(axis=-1))
