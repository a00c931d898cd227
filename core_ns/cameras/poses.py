"""Checks camera poses."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

STRAY_DISTANCE = 30
"""A stray lies this many times farther from the middle than four fifths of its kind."""


class NotFiniteError(ValueError):
    """A camera holds NaN or infinity, which is how solvers mark a view that they failed on."""


def clean_pose(matrix: ArrayLike) -> Array:
    """The camera-to-world matrix as [3, 4] with an exact rotation. Raises ValueError if it is no pose."""
    pose = np.array(matrix, dtype=np.float64)
    if pose.shape in ((12,), (16,)):
        pose = pose.reshape(-1, 4)
    if pose.shape not in ((3, 4), (4, 4)):
        raise ValueError(f"its pose has shape {pose.shape}, not 4x4 or 3x4")
    if not np.isfinite(pose).all():
        raise NotFiniteError("its pose holds NaN or infinity")
    if np.abs(pose[3:, :3]).sum() > 1e-4:
        raise ValueError("the last row of its pose is not 0 0 0 1, as if the matrix were transposed")
    left, stretch, right = np.linalg.svd(pose[:3, :3])
    # An even scale is harmless: Blender writes one for a camera whose parent is scaled.
    if stretch[2] <= 0.9 * stretch[0]:
        raise ValueError("its pose is singular" if stretch[2] <= 1e-4 * stretch[0] else "its pose is not a rotation")
    return np.column_stack([left @ right, pose[:3, 3]])


def find_strays(positions: Array) -> NDArray[np.bool_]:
    """Marks the few of `positions` [N, 3] that lie absurdly far from the rest, as failed registrations do."""
    distances = np.linalg.norm(positions - np.median(positions, axis=0), axis=-1)
    usual = np.quantile(distances, 0.8, method="lower")
    strays = distances > STRAY_DISTANCE * usual
    # Many distant positions are a second part of the capture, not a mistake.
    return strays if usual > 0 and strays.sum() <= max(1, 0.1 * len(positions)) else np.zeros_like(strays)
