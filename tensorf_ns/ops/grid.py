"""Where the lines and planes of a factored grid lie in one tensor of texels."""

import functools
import itertools
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Decomposition = Literal["vm", "cp"]

USUAL_DENSITY_RANK, USUAL_APPEARANCE_RANK = 16, 48
"""The kernels hold a faster copy of their code for VM grids of these ranks."""

# Positions in `GridLayout.on(device)`, which starts with the three sizes.
RANK, TERMS, STARTS = 3, 4, 5


@dataclass(frozen=True)
class GridLayout:
    """The shape of a factored grid, whose factors are one tensor [texels, rank]: three lines, then for VM three planes.

    Term m of VM is line m times the plane whose columns run along axis m + 1 and whose rows run along axis m + 2
    (modulo 3). CP has one term, the product of the lines. The first and last texel lie on the unit cube's faces.
    """

    decomposition: Decomposition
    size: tuple[int, ...]
    rank: int

    @property
    def terms(self) -> int:
        return 3 if self.decomposition == "vm" else 1

    @property
    def components(self) -> int:
        return self.terms * self.rank

    @functools.cached_property
    def factor_axes(self) -> list[tuple[int, ...]]:
        """The axes along which each factor runs, slowest first."""
        planes = [((m + 2) % 3, (m + 1) % 3) for m in range(3)] if self.decomposition == "vm" else []
        return [(0,), (1,), (2,), *planes]

    @functools.cached_property
    def factor_shapes(self) -> list[torch.Size]:
        return [torch.Size(self.size[axis] for axis in axes) for axes in self.factor_axes]

    @functools.cached_property
    def starts(self) -> list[int]:
        """The first texel of each factor, and then the number of texels."""
        return [0, *itertools.accumulate(shape.numel() for shape in self.factor_shapes)]

    @property
    def texels(self) -> int:
        return self.starts[-1]

    def split(self, factors: Tensor) -> list[Tensor]:
        """A view of each factor: lines [size, rank], then planes [rows, columns, rank]."""
        pieces = factors.split([shape.numel() for shape in self.factor_shapes])
        return [piece.view(*shape, self.rank) for piece, shape in zip(pieces, self.factor_shapes, strict=True)]

    def on(self, device: torch.device) -> Tensor:
        """The layout as kernels read it."""
        return _as_tensor(self, device)


@functools.lru_cache(maxsize=16)
def _as_tensor(layout: GridLayout, device: torch.device) -> Tensor:
    return torch.tensor([*layout.size, layout.rank, layout.terms, *layout.starts], device=device)
