"""Between the pictures of any lens and those of pinholes.

A distorted lens is covered by one pinhole, a little larger than its picture. A fisheye or a panorama takes the faces of
a cube.
"""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from core_ns.cameras.projection import project
from core_ns.cameras.rays import cast_rays, pixel_grid
from core_ns.cameras.table import EQUIRECTANGULAR, FISHEYE, PERSPECTIVE, CameraTable
from core_ns.export.splats.pinhole import Pinhole

_BORDER = 4
"""Pixels that the interpolation reads beyond a point."""
_WIDEST_TANGENT = 1.8
"""One pinhole serves up to about 60 degrees from its axis. Beyond that it stretches splats, and wastes pixels."""
_SAMPLES = 65
_CUBE = torch.tensor(
    [
        [[1.0, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
        [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
        [[-1, 0, 0], [0, 1, 0], [0, 0, -1]],
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
    ]
)


class Resampler:
    """For one camera's lens. It serves every camera that has the same `key`."""

    def __init__(self, camera: CameraTable) -> None:
        self._lens = replace(camera, poses=torch.eye(3, 4)[None])
        self._width, self._height = camera.sizes[0].tolist()
        self._model = int(camera.models[0])
        self._is_pinhole = self._model == PERSPECTIVE and not camera.distortion.any()
        intrinsics = *camera.focal_lengths[0].tolist(), *camera.principal_points[0].tolist()
        own = Pinhole(torch.eye(3, 4), *intrinsics, self._width, self._height)  # type: ignore[call-arg, arg-type]
        self._faces = [own] if self._is_pinhole else self._cover(own)
        self._maps: list[tuple[np.ndarray, np.ndarray]] = []

    @staticmethod
    def key(camera: CameraTable) -> tuple[float, ...]:
        return tuple(
            value for name, field in vars(camera).items() if name != "poses" for value in field.flatten().tolist()
        )

    def pinholes(self, pose: Tensor) -> list[Pinhole]:
        """The pinholes that together see all that the lens does from `pose` [3, 4]."""
        return [replace(face, pose=torch.cat([pose[:, :3] @ face.pose[:, :3], pose[:, 3:]], 1)) for face in self._faces]

    def to_pinholes(self, pixels: Tensor) -> list[Tensor]:
        """A target's pixels [H, W, 5] as each pinhole sees them. Those that the lens does not see get no weight."""
        if self._is_pinhole:
            return [pixels]
        self._maps = self._maps or [self._sources(face) for face in self._faces]
        colours, weights, pictures = pixels[..., :4].contiguous().numpy(), pixels[..., 4].contiguous().numpy(), []
        for places, is_seen in self._maps:
            colour = cv2.remap(colours, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
            weight = cv2.remap(weights, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
            pictures.append(torch.from_numpy(np.dstack([colour, weight * is_seen])))
        return pictures

    def from_pinholes(self, pictures: list[Tensor]) -> Tensor:
        """The lens's picture [H, W, 4], from the pinholes' pictures in floats."""
        if self._is_pinhole:
            return pictures[0]
        directions = _directions(self._lens)
        nearest = torch.stack([directions @ face.pose[:, 2] for face in self._faces]).argmin(0)
        result = torch.zeros(self._height, self._width, 4)
        for index, (face, picture) in enumerate(zip(self._faces, pictures, strict=True)):
            places = project(face.as_table(), directions.view(1, -1, 3)).view(self._height, self._width, 2) - 0.5
            seen = cv2.remap(picture.numpy(), places.numpy(), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
            result = torch.where((nearest == index)[..., None], torch.from_numpy(seen), result)
        return result

    def _cover(self, own: Pinhole) -> list[Pinhole]:
        rows, columns = (torch.linspace(0, side - 1, _SAMPLES).round().long() for side in (self._height, self._width))
        directions = cast_rays(self._lens, torch.cartesian_prod(torch.zeros(1).long(), rows, columns))[1]
        directions = directions[directions.isfinite().all(1)]
        self._least_cosine = float(-directions[:, 2].max()) - 0.02
        if self._model == EQUIRECTANGULAR:
            own = replace(own, fx=own.fx / math.pi, fy=own.fy / math.pi)
        if (directions[:, :2].abs().amax(1) < -_WIDEST_TANGENT * directions[:, 2]).all():
            return [_around(own, directions, _WIDEST_TANGENT)]
        # A face's pixels are smallest at its corners, so it need not match the lens's at its middle.
        own = replace(own, fx=0.8 * own.fx, fy=0.8 * own.fy)
        local = directions @ _CUBE
        nearest = local[..., 2].argmin(0)
        faces = [replace(own, pose=torch.nn.functional.pad(turn, (0, 1))) for turn in _CUBE]
        # The samples lie up to 0.1 radians apart, and the lens may see that far past the last one on a face.
        return [_around(faces[face], local[face, nearest == face], 1.0, 0.2) for face in nearest.unique().tolist()]

    def _sources(self, face: Pinhole) -> tuple[np.ndarray, np.ndarray]:
        """Where each of a pinhole's pixels lies in the lens's picture [h, w, 2], and whether it does [h, w]."""
        directions = _directions(face.as_table())
        places = project(self._lens, directions.view(1, -1, 3)).view(face.height, face.width, 2)
        if self._model == FISHEYE:  # its projection is 0 / 0 on the axis
            places = torch.where(places.isnan(), self._lens.principal_points[0], places)
        is_inside = ((places >= 0) & (places <= self._lens.sizes[0])).all(-1)
        # A lens's polynomial may fold directions that it never saw back into its picture.
        return (places - 0.5).numpy(), (is_inside & (-directions[..., 2] > self._least_cosine)).numpy()


def _directions(camera: CameraTable) -> Tensor:
    width, height = camera.sizes[0].tolist()
    return cast_rays(camera, pixel_grid(height, width, camera.poses.device))[1].view(height, width, 3)


def _around(camera: Pinhole, directions: Tensor, widest: float, margin: float = 0.0) -> Pinhole:
    """The camera with its picture cut or grown, by whole pixels, to hold `directions` [N, 3] of its own frame."""
    tangents = directions[:, :2] / directions[:, 2:] * torch.tensor([-1, 1])
    ends = torch.stack([tangents.amin(0) - margin, tangents.amax(0) + margin]).clamp(-widest, widest)
    (left, top), (right, bottom) = (
        (ends * torch.tensor([camera.fx, camera.fy]) + torch.tensor([camera.cx, camera.cy])).floor().long().tolist()
    )
    return replace(
        camera,
        cx=camera.cx - left + _BORDER,
        cy=camera.cy - top + _BORDER,
        width=right - left + 1 + 2 * _BORDER,
        height=bottom - top + 1 + 2 * _BORDER,
    )
