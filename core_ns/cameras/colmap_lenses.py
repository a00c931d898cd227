"""COLMAP's camera models, through pycolmap.

A model that nerfstudio lacks is replaced by the nearest lens that it has, and the photo is resampled to that lens.
"""

import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import CameraType
from numpy.typing import NDArray

from core_ns.cameras.lens import Lens, make_cameras
from core_ns.cameras.poses import Array, NotFiniteError
from core_ns.cameras.rig import rays_through
from core_ns.capture.images import Size

FITTED_MODELS = (
    "FULL_OPENCV",
    "FOV",
    "THIN_PRISM_FISHEYE",
    "RAD_TAN_THIN_PRISM_FISHEYE",
    "SIMPLE_DIVISION",
    "DIVISION",
    "EUCM",
)
EXACT_PIXELS = 0.05
"""A lens that fits this closely needs no resampling."""
FIT_GRID, WARP_GRID = 24, 96


@cache
def _pycolmap() -> ModuleType:
    handler = signal.getsignal(signal.SIGTERM)
    import pycolmap

    # The import takes SIGTERM over, to print a stack trace. Only the main thread may take it back.
    with suppress(ValueError):
        signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
    return pycolmap


@cache
def model_names() -> dict[int, str]:
    """The names of the models, by the number that binary files hold."""
    return {int(model): name for name, model in _pycolmap().CameraModelId.__members__.items() if name != "INVALID"}


@cache
def parameter_names(model: str) -> list[str]:
    """Such as "f", "cx", "cy" and "k", in the order of COLMAP's files."""
    if model not in model_names().values():
        raise ValueError(f"COLMAP {_pycolmap().__version__} has no camera model {model}")
    return _pycolmap().Camera.create_from_model_name(1, model, 1.0, 1, 1).params_info.replace(" ", "").split(",")


def fit_lens(model: str, pinhole: Lens, keys: Mapping[str, Any]) -> Lens:
    """The lens nearest to `model`, which has the focal lengths and centre of `pinhole` and the rest in `keys`."""
    names = parameter_names(model)
    count = names.index("cx")
    # A coefficient may be left out for zero, but a lens's only one may not.
    rest = keys.get("distortion_params") or [
        keys.get(name, 0) if name[-1].isdigit() else keys[name] for name in names[count + 2 :]
    ]
    params = (*(pinhole.fx, pinhole.fy)[:count], pinhole.cx, pinhole.cy, *map(float, rest))
    if len(params) != len(names):
        raise ValueError(f"the distortion_params of {model} must hold {', '.join(names[count + 2 :])}")
    if not np.isfinite(params).all():
        raise NotFiniteError("its distortion is not a finite number")
    return _fit(model, pinhole, params)


def _camera(model: str, size: Size, params: Any) -> Any:
    return _pycolmap().Camera(model=model, width=size[0], height=size[1], params=list(params))


def _grid(low: Any, high: Any, count: int) -> Array:
    """[count * count, 2]: x and y, row by row."""
    return np.stack(np.meshgrid(*np.linspace(low, high, count).T), axis=-1).reshape(-1, 2)


@lru_cache(maxsize=64)
def _fit(model: str, pinhole: Lens, params: tuple[float, ...]) -> Lens:
    camera = _camera(model, pinhole.size, params)
    pixels = _grid((0, 0), pinhole.size, FIT_GRID)
    rays = camera.cam_ray_from_img(pixels)
    # The corners of a very wide picture may lie where the model has no ray.
    has_ray = (np.linalg.norm(camera.img_from_cam(rays) - pixels, axis=-1) < 0.01) & (rays[:, 2] > 0)
    if has_ray.mean() < 0.25:
        raise ValueError(f"its {model} distortion leaves most of the picture without a ray")
    types = [CameraType.FISHEYE] if camera.is_perspective_fisheye() else [CameraType.PERSPECTIVE, CameraType.FISHEYE]
    fits = [_fit_type(camera_type, pinhole, rays[has_ray], pixels[has_ray]) for camera_type in types]
    miss, lens = min(fits, key=lambda fit: max(fit[0], EXACT_PIXELS))
    if miss <= EXACT_PIXELS:
        return lens
    target = [lens.fx, lens.fy, lens.cx, lens.cy, list(lens.distortion), lens.camera_type.value]
    return replace(lens, source={"model": model, "size": list(lens.size), "params": list(params), "target": target})


def _fit_type(camera_type: CameraType, pinhole: Lens, rays: Array, pixels: Array) -> tuple[float, Lens]:
    """The greatest miss in pixels, and the lens. nerfstudio's distortion is linear in its coefficients."""
    off_axis = np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-12)
    scale = np.arctan2(off_axis, rays[:, 2]) / off_axis if camera_type is CameraType.FISHEYE else 1 / rays[:, 2]
    u, v = rays[:, :2].T * scale
    r = u * u + v * v
    radial = [[u * r**power, v * r**power] for power in range(5)]
    tangential = [[2 * u * v, r + 2 * v * v], [r + 2 * u * u, 2 * u * v]]
    terms = (np.array(radial + tangential) * [[pinhole.fx], [pinhole.fy]]).reshape(7, -1).T
    offsets = (pixels - [pinhole.cx, pinhole.cy]).T.reshape(-1)
    weights = np.linalg.lstsq(terms, offsets, rcond=None)[0]
    zoom, distortion = float(weights[0]), tuple((weights[1:] / weights[0]).round(10).tolist())
    lens = replace(pinhole, fx=zoom * pinhole.fx, fy=zoom * pinhole.fy, distortion=distortion, camera_type=camera_type)
    return float(np.abs(terms @ weights - offsets).max()), lens


def source_places(source: Mapping[str, Any], size: Size) -> NDArray[np.float32]:
    """[H, W, 2]: where the file shows each pixel of the fitted lens at `size`, as fractions of its width and height.

    `source` is the lens's `Lens.source`. Pixels that the file does not show lie outside 0 to 1.
    """
    file_size = (source["size"][0], source["size"][1])
    fx, fy, cx, cy, distortion, camera_type = source["target"]
    lens = Lens(file_size, fx, fy, cx, cy, tuple(distortion), CameraType(camera_type))
    half_pixel = 0.5 / np.array(size)
    coords = torch.from_numpy(_grid(half_pixel, 1 - half_pixel, WARP_GRID) * file_size).float().flip(-1)
    rays = rays_through(make_cameras(np.eye(4)[None, :3], [lens]), 0, coords).directions.double().numpy()
    places = _camera(source["model"], file_size, source["params"]).img_from_cam(rays * [1, -1, -1]) / file_size
    grid = torch.from_numpy(places).float().T.reshape(1, 2, WARP_GRID, WARP_GRID)
    full = torch.nn.functional.interpolate(grid, size[::-1], mode="bilinear", align_corners=True)
    return full[0].permute(1, 2, 0).nan_to_num(-1.0).clamp(-1, 2).contiguous().numpy()
