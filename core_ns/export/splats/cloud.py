"""Gaussian splats, as 3D Gaussian Splatting (Kerbl et al. 2023) and its viewers define them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from core_ns.export.splats.harmonics import CONSTANT, turning_matrix


@dataclass(frozen=True, eq=False)
class Splats:
    """N Gaussians, one in each row of every field, in float32."""

    means: Tensor
    """[N, 3]"""
    log_scales: Tensor
    """[N, 3]: logarithms of the standard deviations along a splat's own axes."""
    rotations: Tensor
    """[N, 4]: quaternions (w, x, y, z) from a splat's axes to the world's."""
    opacity_logits: Tensor
    """[N]"""
    harmonics: Tensor
    """[N, (degree + 1)^2, 3]. The sRGB colour is 0.5 plus their sum along the direction from the camera to the mean."""

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: slice | Tensor) -> Splats:
        """The splats of a slice, of indices [M] or of a mask [N]."""
        return Splats(**{name: field[rows] for name, field in vars(self).items()})

    @property
    def degree(self) -> int:
        return math.isqrt(self.harmonics.shape[1]) - 1

    @property
    def base_colours(self) -> Tensor:
        """[N, 3]: the mean colour over all directions."""
        return 0.5 + CONSTANT * self.harmonics[:, 0]

    def to(self, device: torch.device | str) -> Splats:
        return Splats(**{name: field.to(device) for name, field in vars(self).items()})

    def moved(self, similarity: Tensor) -> Splats:
        """The same picture under a similarity [4, 4], which may mirror."""
        linear, shift = similarity[:3, :3].double().cpu(), similarity[:3, 3].double().cpu()
        scale = float(linear[0].norm())
        # A Gaussian is its own mirror image through its mean, so a proper rotation always serves.
        w, x, y, z = Rotation.from_matrix((linear.det().sign() * linear / scale).numpy()).as_quat(scalar_first=True)
        product = torch.tensor([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
        return Splats(
            (self.means.double().cpu() @ linear.T + shift).to(self.means),
            self.log_scales + math.log(scale),
            self.rotations @ product.T.to(self.rotations),
            self.opacity_logits,
            turning_matrix(linear / scale, self.harmonics.shape[1]).to(self.harmonics) @ self.harmonics,
        )

    def as_rows(self) -> Tensor:
        """[N, 11 + 3 (degree + 1)^2]: the fields side by side."""
        geometry = self.means, self.log_scales, self.rotations, self.opacity_logits[:, None]
        return torch.cat([*geometry, self.harmonics.flatten(1)], 1)

    @classmethod
    def from_rows(cls, rows: Tensor) -> Splats:
        """Views of what `as_rows` gave."""
        harmonics = rows[:, COLOUR:].unflatten(1, (-1, 3))
        return cls(rows[:, MEAN:SCALE], rows[:, SCALE:ROTATION], rows[:, ROTATION:OPACITY], rows[:, OPACITY], harmonics)


# The columns of `Splats.as_rows` at which each part starts.
MEAN, SCALE, ROTATION, OPACITY, COLOUR, DIRECTIONAL = 0, 3, 6, 10, 11, 14


def morton_order(points: Tensor) -> Tensor:
    """The indices [N] that put points [N, 3] along a Z-order curve, on which neighbours in space stay close."""
    # Ranks spend the curve's cells where the points are, however far a few of them lie.
    cells = points.argsort(0).argsort(0) * 1024 // max(len(points), 1)
    spread = sum((torch.arange(1024, device=points.device) >> bit & 1) << 3 * bit for bit in range(10))
    return (spread[cells] << torch.arange(3, device=points.device)).sum(1).argsort(stable=True)  # type: ignore[index]
