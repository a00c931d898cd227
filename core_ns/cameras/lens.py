"""A camera's intrinsics, from the keys that `transforms.json` files use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from nerfstudio.cameras.cameras import CAMERA_MODEL_TO_TYPE, Cameras, CameraType

from core_ns.cameras.poses import Array, NotFiniteError
from core_ns.capture.images import Size

DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
FOCAL_KEYS = ("fl_x", "fl_y", "camera_angle_x", "camera_angle_y", "x_fov", "y_fov")
SUPPORTED_TYPES = (CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.EQUIRECTANGULAR)


@dataclass(frozen=True)
class Lens:
    """Intrinsics in pixels, with nerfstudio's conventions."""

    size: Size
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 6
    camera_type: CameraType = CameraType.PERSPECTIVE
    source: dict[str, Any] | None = field(default=None, compare=False)
    """The photo's own lens, if it must be resampled to this one. See `colmap_lenses.source_places`."""
    other_scale: float | None = field(default=None, compare=False)
    """The lens may instead be for this many times `size`, if its file gives none. Only the photos can tell."""

    @property
    def is_perspective(self) -> bool:
        return self.camera_type is CameraType.PERSPECTIVE

    def resized(self, size: Size) -> "Lens":
        """The same lens on an image of another size."""
        across, down = size[0] / self.size[0], size[1] / self.size[1]
        return replace(self, size=size, fx=self.fx * across, fy=self.fy * down, cx=self.cx * across, cy=self.cy * down)


def make_cameras(poses: Array, lenses: list[Lens]) -> Cameras:
    """nerfstudio's cameras for `poses` [N, 3, 4]."""
    fx, fy, cx, cy = torch.tensor([[[lens.fx], [lens.fy], [lens.cx], [lens.cy]] for lens in lenses]).float().unbind(1)
    width, height = torch.tensor([lens.size for lens in lenses])[..., None].unbind(1)
    distortion = torch.tensor([lens.distortion for lens in lenses])
    types = [lens.camera_type for lens in lenses]
    return Cameras(torch.from_numpy(poses).float(), fx, fy, cx, cy, width, height, distortion, types, metadata={})


def parse_lens(keys: Mapping[str, Any], default_size: Size) -> Lens:
    """Reads the keys of nerfstudio, instant-ngp and Blender files. Raises ValueError on ones that make no camera."""
    width, height = round(float(keys.get("w", default_size[0]))), round(float(keys.get("h", default_size[1])))
    if min(width, height) < 1:
        raise ValueError(f"its size is {width}x{height}")
    camera_type = _camera_type(keys)
    if camera_type is CameraType.EQUIRECTANGULAR:
        # A panorama spans the sphere, whatever focal length was written beside it.
        return Lens((width, height), width / 2, float(height), width / 2, height / 2, camera_type=camera_type)

    fx, fy = _focal_length(keys, "x", width), _focal_length(keys, "y", height)
    fx, fy = fy if fx is None else fx, fx if fy is None else fy
    if fx is None or fy is None:
        raise ValueError("it has no focal length (fl_x or camera_angle_x)")
    require_focal_lengths(fx, fy)
    cx, cy = float(keys.get("cx", width / 2)), float(keys.get("cy", height / 2))
    distortion = tuple(map(float, keys.get("distortion_params") or [keys.get(key, 0) for key in DISTORTION_KEYS]))
    if len(distortion) != len(DISTORTION_KEYS):
        raise ValueError(f"distortion_params must hold {', '.join(DISTORTION_KEYS)}")
    if not all(map(math.isfinite, (cx, cy, *distortion))):
        raise NotFiniteError("its principal point or distortion is not a finite number")
    return Lens((width, height), fx, fy, cx, cy, distortion, camera_type)


def require_focal_lengths(fx: float, fy: float) -> None:
    """Raises ValueError unless both are positive and finite."""
    if not (math.isfinite(fx) and math.isfinite(fy)):
        raise NotFiniteError("its focal length is not a finite number")
    if not (fx > 0 and fy > 0):
        raise ValueError(f"its focal length is {fx:g} by {fy:g}")


def _camera_type(keys: Mapping[str, Any]) -> CameraType:
    if keys.get("is_fisheye"):
        return CameraType.FISHEYE
    if keys.get("latlong"):
        return CameraType.EQUIRECTANGULAR
    model = str(keys.get("camera_model", "OPENCV")).upper()
    supported = [name for name, camera_type in CAMERA_MODEL_TO_TYPE.items() if camera_type in SUPPORTED_TYPES]
    if model not in supported:
        raise ValueError(f"its camera_model {model} is none of {', '.join(supported)}")
    return CAMERA_MODEL_TO_TYPE[model]


def _focal_length(keys: Mapping[str, Any], axis: str, pixels: int) -> float | None:
    if f"fl_{axis}" in keys:
        return float(keys[f"fl_{axis}"])
    if f"{axis}_fov" in keys:
        angle = math.radians(float(keys[f"{axis}_fov"]))
    elif f"camera_angle_{axis}" in keys:
        angle = float(keys[f"camera_angle_{axis}"])
    else:
        return None
    if angle <= 0 or angle >= math.pi:
        raise ValueError(f"its field of view is {angle:g} radians, which is not between 0 and pi")
    return pixels / 2 / math.tan(angle / 2)


def whole_ratio(factor: float) -> float:
    """The nearest whole number or its reciprocal, if `factor` is as close to that as a lens's centre can tell."""
    whole = round(factor) if factor > 1 else 1 / round(1 / factor)
    return whole if abs(whole / factor - 1) < 0.04 else factor
