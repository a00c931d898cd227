"""Which cells of the density grid hold matter, and how far the others are from it."""

import torch
from torch import Tensor

from tensorf_ns.field.factors import Factors
from tensorf_ns.ops.march_kernels import CELL

MAX_DISTANCE = 16
_CELLS_PER_SLAB = 3


def cell_counts(size: tuple[int, ...]) -> tuple[int, ...]:
    """The shape [z, y, x] of a grid's cells."""
    return tuple((count - 2) // CELL + 1 for count in reversed(size))


def _corner_maxima(values: Tensor, dim: int) -> Tensor:
    """The largest of each cell's CELL + 1 corners along one axis."""
    values = values.movedim(dim, 0)
    maxima = values[:-1:CELL].clone()
    for offset in range(1, CELL + 1):
        shifted = values[offset::CELL]
        torch.maximum(maxima[: len(shifted)], shifted, out=maxima[: len(shifted)])
    return maxima.movedim(0, dim)


@torch.no_grad()
def cell_maxima(density: Factors) -> Tensor:
    """The largest density feature in each cell [z, y, x].

    The feature is trilinear inside a voxel, so its corners bound it: no thin part can slip between samples.
    """
    depth, slab = density.layout.size[2], CELL * _CELLS_PER_SLAB
    slabs = (density.dense_sums(slice(start, start + slab + 1)) for start in range(0, depth - 1, slab))
    return torch.cat([_corner_maxima(_corner_maxima(_corner_maxima(sums, 0), 1), 2) for sums in slabs])


def distance_grid(occupied: Tensor) -> Tensor:
    """Each cell's distance to the nearest occupied one, in cells and in the maximum norm, up to MAX_DISTANCE."""
    is_free = (~occupied).to(torch.uint8, memory_format=torch.contiguous_format)
    distances = is_free.clone()
    for _ in range(MAX_DISTANCE - 1):
        for dim, count in enumerate(is_free.shape):
            before = is_free.clone()
            is_free.narrow(dim, 1, count - 1).bitwise_and_(before.narrow(dim, 0, count - 1))
            is_free.narrow(dim, 0, count - 1).bitwise_and_(before.narrow(dim, 1, count - 1))
        distances += is_free
    return distances
