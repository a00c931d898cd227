"""A camera in the capture's frame, and the way between it and nerfstudio's cameras in the model's frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from numpy.typing import ArrayLike, NDArray

from core_ns.cameras.rays import to_table
from core_ns.errors import UserError

Projection = Literal["perspective", "fisheye", "equirectangular"]
MOST_PIXELS = 2**27
_ROTATION_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Camera:
    """A pose and a lens. Pixel (0, 0) is at the top left, and its centre is at (0.5, 0.5).

    Attributes:
        camera_to_world: [4, 4], or its first three rows. As in `transforms.json`, the camera has x right and y up, and
            looks along -z.
        width, height: The picture's size in pixels.
        fx, fy: The focal lengths in pixels.
        cx, cy: The principal point in pixels.
        distortion: OpenCV's k1, k2, k3, k4, p1 and p2, in that order.
        projection: The kind of lens.
        name: The photo's path within the capture, for a scene's own cameras.
    """

    camera_to_world: NDArray[np.float64]
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 6
    projection: Projection = "perspective"
    name: str = ""

    def __post_init__(self) -> None:
        pose = np.array(self.camera_to_world, dtype=np.float64)
        if pose.shape not in ((3, 4), (4, 4)) or not np.isfinite(pose).all():
            raise UserError("camera_to_world must be a 4x4 or 3x4 matrix of finite numbers.")
        axes = pose[:3, :3].T @ pose[:3, :3]
        if not axes[0, 0] or not np.allclose(axes / axes[0, 0], np.eye(3), atol=_ROTATION_TOLERANCE):
            raise UserError("The first three columns of camera_to_world must be a rotation.")
        if min(self.width, self.height) < 1 or self.width % 1 or self.height % 1:
            raise UserError(f"A picture's sides must be whole numbers above 0, not {self.width} and {self.height}.")
        if self.width * self.height > MOST_PIXELS:
            raise UserError(f"A picture has at most {MOST_PIXELS:,} pixels, and {self.width}x{self.height} is more.")
        if not (np.isfinite([self.fx, self.fy, self.cx, self.cy]).all() and min(self.fx, self.fy) > 0):
            raise UserError("fx and fy must be above 0, and they, cx and cy must be finite.")
        object.__setattr__(self, "camera_to_world", np.vstack([pose[:3], [0, 0, 0, 1]]))

    @classmethod
    def looking_at(
        cls, position: ArrayLike, target: ArrayLike, up: ArrayLike, width: int, height: int, fov_degrees: float = 40.0
    ) -> Camera:
        """A pinhole at `position` that has `target` in its centre. `fov_degrees` is the vertical field of view."""
        backward = np.subtract(position, target, dtype=np.float64)
        right = np.cross(np.asarray(up, dtype=np.float64), backward)
        if not np.linalg.norm(right) > 0:
            raise UserError("The camera must look at another point than its own, and not along `up`.")
        if not 0 < fov_degrees < 180:
            raise UserError(f"fov_degrees must lie between 0 and 180, not {fov_degrees}.")
        axes = (axis / np.linalg.norm(axis) for axis in (right, np.cross(backward, right), backward))
        focal = height / 2 / math.tan(math.radians(fov_degrees) / 2)
        return cls(np.column_stack([*axes, np.asarray(position)]), width, height, focal, focal, width / 2, height / 2)

    @property
    def position(self) -> NDArray[np.float64]:
        """[3]"""
        return self.camera_to_world[:3, 3]

    def resized(self, width: int, height: int | None = None) -> Camera:
        """The same view in a picture of another size. By default it keeps its shape."""
        height = max(round(self.height * width / self.width), 1) if height is None else height
        x, y = width / self.width, height / self.height
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y)


def public_cameras(cameras: Cameras, names: Sequence[str], to_input: NDArray[np.float64]) -> list[Camera]:
    """The first of `cameras` that have a name, moved by the similarity `to_input` [4, 4]."""
    table = to_table(cameras.to("cpu"))
    poses = _moved(table.poses.double().numpy(), to_input)
    lenses = torch.cat([table.focal_lengths, table.principal_points], 1).tolist()
    projections = [cast(Projection, CameraType(model).name.lower()) for model in table.models.tolist()]
    columns = names, poses, table.sizes.tolist(), lenses, table.distortion.tolist(), projections
    return [
        Camera(pose, width, height, fx, fy, cx, cy, tuple(distortion), projection, name)
        for name, pose, (width, height), (fx, fy, cx, cy), distortion, projection in zip(*columns, strict=False)
    ]


def model_camera(camera: Camera, to_model: NDArray[np.float64]) -> Cameras:
    """The camera [1], moved by the similarity `to_model` [4, 4]."""
    if camera.projection.upper() not in CameraType.__members__ or len(camera.distortion) < 6:
        raise UserError("A camera is perspective, fisheye or equirectangular, and has six numbers of distortion.")
    pose = _moved(camera.camera_to_world[None, :3], to_model)
    if np.linalg.det(to_model) < 0 and np.linalg.det(pose[0, :, :3]) < 0:
        pose[0, :, 0] *= -1  # a right-handed camera in a left-handed capture would show the scene mirrored
    fx, fy, cx, cy = (torch.tensor([[float(value)]]) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    size, distortion = (int(camera.width), int(camera.height)), torch.tensor([camera.distortion]).float()
    return Cameras(torch.tensor(pose).float(), fx, fy, cx, cy, *size, distortion, CameraType[camera.projection.upper()])


def _moved(poses: NDArray[np.float64], similarity: NDArray[np.float64]) -> NDArray[np.float64]:
    moved = similarity[:3, :3] @ poses
    moved[:, :, 3] += similarity[:3, 3]
    moved[:, :, :3] /= np.linalg.norm(moved[:, :, :3], axis=1, keepdims=True)
    return moved
