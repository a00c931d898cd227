"""The map from the world into the unit cube that the grids cover."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

BOX, CONTRACT, NDC = 0, 1, 2

FAR = 1e4
"""Where rays end, in a world whose subject lies within [-1, 1]."""

# Positions in `Space.on(device)`, which starts with the twelve numbers of `to_canonical`.
LOWER, UPPER, SHELL, KIND, BACKDROP, INVERSE_SIDES, SPAN = 12, 15, 18, 19, 20, 21, 24

Triple = tuple[float, ...]
WHOLE: tuple[Triple, Triple] = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
"""The corners of the unit cube."""


@dataclass(frozen=True)
class Space:
    """An affine map to canonical coordinates q, then a warp, then the box [lower, upper] stretched to the unit cube.

    BOX does not warp. CONTRACT keeps |q| <= 1 (in the maximum norm) and squeezes the rest of space into a shell
    around it. NDC maps to (x / z, y / z, 1 - 2 / z), which keeps rays straight and spaces depth by disparity.
    """

    kind: int
    to_canonical: tuple[float, ...]
    """A 3 x 4 matrix, row by row."""
    aspect: Triple
    """The length of one warped unit along each axis. Voxels are cubes in this measure."""
    lower: Triple
    upper: Triple
    shell: float
    near: float
    """The distance from a camera at which its rays start."""
    has_backdrop: bool = False
    """Whether the grid's far side is opaque, as it must be for photos, in which every pixel shows something."""
    finest_voxel: float = 0.0
    """The smallest voxel that the images can fill."""

    @property
    def sides(self) -> Triple:
        return tuple(unit * (high - low) for unit, low, high in zip(self.aspect, self.lower, self.upper, strict=True))

    def grid_size(self, resolution: float) -> tuple[int, ...]:
        """The size of a grid of cubic voxels whose three planes are together as large as a cube's of that side.

        Planes, not voxels, are what takes memory, so this bounds it whatever the shape of the scene.
        """
        x, y, z = self.sides
        voxel = max(math.sqrt((x * y + y * z + z * x) / 3) / resolution, self.finest_voxel)
        return tuple(max(2, round(side / voxel)) for side in self.sides)

    def voxel_length(self, size: tuple[int, ...]) -> float:
        return math.prod(side / (count - 1) for side, count in zip(self.sides, size, strict=True)) ** (1 / 3)

    def cropped(self, lower: Triple, upper: Triple) -> "Space":
        """The part of this space between two corners, given in the unit cube."""

        def warped(corner: Triple) -> Triple:
            return tuple(low + (high - low) * at for at, low, high in zip(corner, self.lower, self.upper, strict=True))

        return dataclasses.replace(self, lower=warped(lower), upper=warped(upper))

    def on(self, device: torch.device) -> Tensor:
        """The space as kernels read it."""
        return _as_tensor(self, device)

    def matrix(self, device: torch.device) -> Tensor:
        """`to_canonical` as [3, 4]."""
        return self.on(device)[:LOWER].view(3, 4)

    def whole_spans(self, count: int, device: torch.device) -> tuple[Tensor, ...]:
        """The near and far distances [count] of rays that start at a camera."""
        return self.on(device)[SPAN:].expand(count, 2).unbind(1)

    def to_unit(self, points: Tensor) -> Tensor:
        """World points [..., 3] in the unit cube, or outside it where the grids do not reach."""
        values = self.on(points.device)
        matrix, lower, upper = self.matrix(points.device), values[LOWER:UPPER], values[UPPER:SHELL]
        q = points @ matrix[:, :3].T + matrix[:, 3]
        if self.kind == CONTRACT:
            norm = q.abs().amax(-1, keepdim=True).clamp(min=1)
            q = q / norm * (1 + self.shell * (1 - 1 / norm))
        elif self.kind == NDC:
            q = (q - torch.tensor([0, 0, 2], device=values.device)) / q[..., 2:].clamp(min=1e-6)
        return (q - lower) / (upper - lower)

    def pull_back(self, points: Tensor, grads: Tensor) -> Tensor:
        """Turns gradients [N, 3] with respect to the unit cube into gradients with respect to these world points."""
        return torch.autograd.functional.vjp(self.to_unit, points, grads)[1]


@functools.lru_cache(maxsize=16)
def _as_tensor(space: Space, device: torch.device) -> Tensor:
    values = [*space.to_canonical, *space.lower, *space.upper, space.shell, space.kind, space.has_backdrop]
    values += [*(1 / (high - low) for low, high in zip(space.lower, space.upper, strict=True)), space.near, FAR]
    return torch.tensor(values, dtype=torch.float32, device=device)
