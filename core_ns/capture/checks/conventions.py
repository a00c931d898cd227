"""The ways in which tools write a camera's pose."""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from core_ns.cameras.poses import Array

_DIRECTIONS = (("right", "left"), ("up", "down"), ("backward", "forward"))
_OPENGL, _OPENCV = ((0, 1), (1, 1), (2, 1)), ((0, 1), (1, -1), (2, -1))
_NAMES: dict[tuple[tuple[int, int], ...], str] = {_OPENGL: "OpenGL", _OPENCV: "OpenCV"}
_LAYOUTS = {
    (False, False): "camera-to-world",
    (True, True): "world-to-camera",
    (True, False): "a world-to-camera rotation with the camera's position",
    (False, True): "a camera-to-world rotation with a world-to-camera translation",
}


@dataclass(frozen=True)
class Convention:
    """By default nerfstudio's: camera to world, with x right, y up and z backward."""

    inverse_rotation: bool = False
    inverse_translation: bool = False
    axes: tuple[tuple[int, int], ...] = _OPENGL
    """For the camera's x, y and z: which of nerfstudio's axes it lies along, and its sign."""

    @property
    def is_common(self) -> bool:
        return self.axes in (_OPENGL, _OPENCV) and self.inverse_rotation == self.inverse_translation

    def decode(self, written: Array) -> Array:
        """Poses [N, 3, 4] that were written in this convention, in nerfstudio's."""
        rotations, positions = written[:, :, :3], written[:, :, 3:]
        if self.inverse_rotation:
            rotations = rotations.swapaxes(1, 2)
        if self.inverse_translation:
            positions = -rotations @ positions
        change = np.array([sign * np.eye(3)[axis] for axis, sign in self.axes])
        return np.concatenate([rotations @ change, positions], axis=-1)

    def __str__(self) -> str:
        axes = ", ".join(
            f"{name} {_DIRECTIONS[axis][sign < 0]}" for name, (axis, sign) in zip("xyz", self.axes, strict=True)
        )
        is_mirrored = np.linalg.det(self.decode(np.eye(4)[None, :3])[0, :, :3]) < 0
        kind = _NAMES.get(self.axes, "mirrored" if is_mirrored else "other")
        return f"{_LAYOUTS[self.inverse_rotation, self.inverse_translation]}, with {kind} axes ({axes})"


def _rarity(convention: Convention) -> int:
    is_reordered = [axis for axis, _ in convention.axes] != [0, 1, 2]
    is_mixed = convention.inverse_rotation != convention.inverse_translation
    return (convention.axes not in (_OPENGL, _OPENCV)) + 2 * is_reordered + 2 * is_mixed


CONVENTIONS = sorted(
    (
        Convention(*layout, tuple(zip(order, signs, strict=True)))
        for layout, order, signs in product(_LAYOUTS, permutations(range(3)), product((1, -1), repeat=3))
    ),
    key=_rarity,
)
"""All 192, from nerfstudio's own to the rarest."""
