"""Puts the keys and units that other tools write into nerfstudio's, and finds the keys that are left over."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from core_ns.cameras.colmap_lenses import FITTED_MODELS, fit_lens, parameter_names
from core_ns.cameras.lens import DISTORTION_KEYS, FOCAL_KEYS, Lens, parse_lens, whole_ratio
from core_ns.capture.images import Size

Keys = Mapping[str, Any]

_MATRIX_KEYS = ("K", "intrinsic_matrix", "intrinsics", "camera_matrix")
_SYNONYMS = {"fx": "fl_x", "fy": "fl_y", "width": "w", "height": "h", "transform_matrix_start": "transform_matrix"}
_FISHEYES = ("FISHEYE", "SIMPLE_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE")
_MODELS = {"FISHEYE624": "RAD_TAN_THIN_PRISM_FISHEYE", "PERSPECTIVE": "OPENCV"}
_MODELS |= dict.fromkeys(_FISHEYES, "OPENCV_FISHEYE")
_UNSUPPORTED_LENSES = ("ftheta_p0", "ftheta_p1", "equirectangular", "orthographic")
"""instant-ngp's. Its `equirectangular` has rows of equal area; the usual panorama is its `latlong`."""

_READ = """
    file_path transform_matrix mask_path depth_path depth_file_path ply_file_path integer_depth_scale w h cx cy
    camera_model is_fisheye latlong distortion_params fisheye_crop_radius orientation_override focal focal_length
    train_filenames val_filenames test_filenames sensor_width
"""
_HARMLESS = """
    aabb aabb_scale scale offset render_aabb near far sharpness sharpen importance_sampling n_extra_learnable_dims
    rotation applied_transform applied_scale colmap_im_id timestamp id name version psnr written_by
    left_out
"""
_KNOWN = {*_READ.split(), *_HARMLESS.split(), *FOCAL_KEYS}

_WIDEST_USUAL = math.radians(110)
_WIDEST_POSSIBLE = math.radians(160)
"""No lens keeps lines straight over such a field of view."""
_MOST_CROPPED = 1.9
"""Few crops put the principal point at the picture's edge, or beyond."""


def standard_keys(written: Keys) -> dict[str, Any]:
    """The keys of a file or of one frame, under nerfstudio's names. A key that it has itself wins."""
    keys = {key: value if key.endswith("_path") else _truth(value) for key, value in written.items()}
    translated = {_SYNONYMS[key]: keys.pop(key) for key in _SYNONYMS if key in keys}
    for key in _MATRIX_KEYS:
        if key in keys and (matrix := _square(keys[key])) is not None:
            # Apple's tools store it column by column.
            (fx, skew, cx), (_, fy, cy) = (matrix.T if matrix[2, :2].any() else matrix)[:2, :3].tolist()
            translated |= {"cx": cx, "cy": cy, "skew": skew}
            if not any(key in keys for key in FOCAL_KEYS):
                translated |= {"fl_x": fx, "fl_y": fy}
            del keys[key]
    keys = translated | keys
    pose = _square(keys.get("transform_matrix"))
    if pose is not None and len(pose) == 4 and pose[3, :3].any() and not pose[:3, 3].any():
        keys["transform_matrix"] = pose.T
    return keys


def _truth(value: Any) -> Any:
    return False if isinstance(value, str) and value.lower() in ("false", "no", "0") else value


def _square(value: Any) -> Any:
    """`value` as a 3x3 or 4x4 array, or None."""
    with suppress(ValueError, TypeError, OverflowError):
        matrix = np.array(value, dtype=np.float64)
        if matrix.size in (9, 16):
            return matrix.reshape(math.isqrt(matrix.size), -1)
    return None


def unknown_keys(cameras: Iterable[Keys]) -> list[str]:
    """The keys that are not read and might matter. One that is zero, false or empty asks for nothing."""
    found: set[str] = set()
    for keys in map(_with_model, cameras):
        model = keys["camera_model"]
        used = _KNOWN.union(parameter_names(model) if model in FITTED_MODELS else DISTORTION_KEYS)
        found |= {key for key in keys.keys() - used if _asks_for_something(keys[key])}
    return sorted(found)


def _asks_for_something(value: Any) -> bool:
    return any(map(_asks_for_something, value)) if isinstance(value, list) else bool(value)


def _with_model(written: Keys) -> dict[str, Any]:
    """The keys of one camera, with the model that they describe and its names for the coefficients."""
    keys = dict(written)
    model = str(keys.get("camera_model", "OPENCV")).upper()
    model = _MODELS.get(model, model)
    # Only OpenCV's rational model has these. With k4 alone, nerfstudio's polynomial is meant.
    is_rational = (keys.get("k5") or keys.get("k6")) and not keys.get("is_fisheye")
    if model == "OPENCV" and is_rational and np.size(keys.get("distortion_params", [])) != len(DISTORTION_KEYS):
        model = "FULL_OPENCV"
    if "k" in keys and str(written.get("camera_model")).upper().startswith("SIMPLE_RADIAL") and not keys.get("k1"):
        keys["k1"] = keys.pop("k")
    return keys | {"camera_model": model}


def read_lens(written: Keys, default_size: Size) -> tuple[Lens, str | None]:
    """The lens of any model and in any unit, and a line on what had to be mended. Raises as `parse_lens` does."""
    keys = _with_model(written)
    model = keys["camera_model"]
    if unsupported := [key for key in _UNSUPPORTED_LENSES if keys.get(key)]:
        raise ValueError(f"its key {unsupported[0]} asks for a lens that is not supported")
    if not any(key in keys for key in FOCAL_KEYS) and (focal := keys.get("focal_length", keys.get("focal"))):
        # Blender gives both in millimetres.
        width = float(keys.get("w", default_size[0]))
        keys["fl_x"] = float(focal) * width / float(keys.get("sensor_width") or width)
    if model in FITTED_MODELS:
        pinhole = parse_lens(keys | {"camera_model": "OPENCV", "distortion_params": [0] * 6}, default_size)
        return fit_lens(model, pinhole, keys), None
    lens = parse_lens(keys, default_size)
    if scale := _scale_by_centre(keys, lens):
        lens, note = _cropped_or_resized(keys, lens, scale)
    else:
        changes, note = _mend_units(keys, lens)
        lens = parse_lens(keys | changes, default_size) if changes else lens
    if lens.is_perspective and _field_of_view(lens) > _WIDEST_POSSIBLE:
        raise ValueError(
            f"its focal length of {lens.fx:g} is too short for {max(lens.size)} pixels, as if it were in millimetres. "
            "Write fl_x and fl_y in pixels: millimetres times the image's width, divided by the sensor's"
        )
    return lens, note


def _field_of_view(lens: Lens) -> float:
    return 2 * math.atan(max(lens.size[0] / lens.fx, lens.size[1] / lens.fy) / 2)


def _by_angle(keys: Keys, lens: Lens) -> Lens:
    """The lens by its field of view, which has no unit. `lens` if the keys give none."""
    with suppress(ValueError):
        return parse_lens({key: value for key, value in keys.items() if not key.startswith("fl_")}, lens.size)
    return lens


def _has_centre_in_fractions(lens: Lens) -> bool:
    return 0.2 < lens.cx < 0.8 and 0.2 < lens.cy < 0.8 and min(lens.size) > 2


def _scale_by_centre(keys: Keys, lens: Lens) -> float | None:
    """How many times the image's size a lens with no `w` and `h` is for, if its centre suggests another size."""
    across, down = 2 * lens.cx / lens.size[0], 2 * lens.cy / lens.size[1]
    if "w" in keys or "h" in keys or _has_centre_in_fractions(lens):
        return None
    if down <= 0 or not 0.85 < across / down < 1.18 or 0.8 < across < 1.25:
        return None
    scale = lens.fx / _by_angle(keys, lens).fx
    return scale if 0.85 < scale / across < 1.18 and scale != 1 else whole_ratio((across + down) / 2)


def _cropped_or_resized(keys: Keys, lens: Lens, scale: float) -> tuple[Lens, str | None]:
    """A crop towards a corner has the same keys as a resized image. The likelier is taken, with the other on offer."""
    if 1 / _MOST_CROPPED < scale < _MOST_CROPPED:
        return replace(lens, other_scale=scale), None
    resized = parse_lens({**keys, "w": lens.size[0] * scale, "h": lens.size[1] * scale}, lens.size)
    note = f"w and h are missing. cx and cy suggest that the lens is for {scale:.3g} times the images' size."
    return replace(resized, other_scale=lens.size[0] / resized.size[0]), note


def _mend_units(keys: Keys, lens: Lens) -> tuple[dict[str, Any], str | None]:
    """The keys to change, and why. Each case is one that no real camera gives."""
    width, height = lens.size
    if _has_centre_in_fractions(lens):
        changes = {"cx": lens.cx * width, "cy": lens.cy * height}
        if "fl_x" not in keys or lens.fx > max(lens.size) / 12:
            return changes, "cx and cy are fractions of the image's size, and were read so."
        changes |= {"fl_x": lens.fx * width, "fl_y": lens.fy * (width if lens.fx == lens.fy else height)}
        return changes, "The focal lengths, cx and cy are fractions of the image's size, and were read so."

    by_angle = _by_angle(keys, lens)
    is_too_wide = lens.is_perspective and _field_of_view(by_angle) < _WIDEST_USUAL < _field_of_view(lens)
    if is_too_wide and by_angle.fx > 1.5 * lens.fx:
        changes = {"fl_x": by_angle.fx, "fl_y": by_angle.fy}
        return changes, "fl_x is too short to be in pixels, as if in millimetres. The field of view was used."
    if not lens.is_perspective or 0.75 < by_angle.fx / lens.fx < 1.33:
        return {}, None
    if keys.keys().isdisjoint(("w", "h", "cx", "cy")):
        changes = {"fl_x": by_angle.fx, "fl_y": by_angle.fy}
        return changes, "w and h are missing, and fl_x is not for the images' size. The field of view was used."
    # Images that were cropped later keep their focal length, and not their field of view.
    return {}, f"fl_x is {lens.fx:.4g} pixels, but the field of view gives {by_angle.fx:.4g}. fl_x was used."
