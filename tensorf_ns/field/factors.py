"""A grid of components, factored into vectors and matrices (VM) or into vectors (CP)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from core_ns.kernels.buffers import aligned_copy
from tensorf_ns.ops.grid import Decomposition, GridLayout
from tensorf_ns.ops.lookup import FactoredGrid, lookup
from tensorf_ns.ops.scatter import SampleGrads
from tensorf_ns.ops.space import Triple

_START_DEVIATION = {"vm": 0.1, "cp": 0.2}


class Factors(nn.Module):
    """The parameter keeps its identity through every resize, so optimizers never hold a stale one.

    Its gradient is written straight into `values.grad`, and only while an optimizer keeps a buffer there.
    """

    def __init__(self, decomposition: Decomposition, rank: int) -> None:
        super().__init__()
        self.layout = GridLayout(decomposition, (2, 2, 2), rank)
        self.table = nn.Parameter(torch.zeros(self.layout.texels, rank))
        self.defer: Callable[[SampleGrads], None] | None = None
        """Set by an optimizer that scatters the samples' gradients itself."""

    @property
    def values(self) -> nn.Parameter:
        """All lines and planes [texels, rank], as `layout` orders them. Checkpoints call them `table`."""
        return self.table

    def forward(self, points: Tensor, summed: bool = False, known: Tensor | None = None) -> Tensor:
        """The components [N, C] at `points` [N, 3] of the unit cube, or their sum [N]. See `lookup`."""
        return lookup(self.grid(), points, summed=summed, known=known)

    def grid(self) -> FactoredGrid:
        """The factors as the ops take them."""
        if self.training and torch.is_grad_enabled() and self.values.grad is not None:
            return FactoredGrid(self.values, self.layout, self.values.grad, self.defer)
        return FactoredGrid(self.values, self.layout)

    def layout_of(self, size: tuple[int, ...]) -> GridLayout:
        return GridLayout(self.layout.decomposition, size, self.layout.rank)

    def assign(self, size: tuple[int, ...], values: Tensor) -> None:
        """Takes on another size, and the lines and planes [texels, rank] of that size."""
        self.layout = self.layout_of(size)
        self.values.grad = None
        self.values.data = aligned_copy(values, self.values.device)

    def randomize(self, size: tuple[int, ...]) -> None:
        values = torch.randn(self.layout_of(size).texels, self.layout.rank)
        self.assign(size, values * _START_DEVIATION[self.layout.decomposition])

    @torch.no_grad()
    def resample(self, size: tuple[int, ...], lower: Triple, upper: Triple) -> None:
        """Stretches the part of the unit cube between two corners over a grid of another size."""
        resampled = []
        for factor, axes in zip(self.layout.split(self.values), self.layout.factor_axes, strict=True):
            for dim, axis in enumerate(axes):
                last = self.layout.size[axis] - 1
                positions = torch.linspace(lower[axis], upper[axis], size[axis], device=factor.device) * last
                below = positions.long().clamp(max=last - 1)
                fractions = (positions - below).view(-1, *[1] * (factor.ndim - dim - 1))
                factor = factor.index_select(dim, below).lerp_(factor.index_select(dim, below + 1), fractions)
            resampled.append(factor.flatten(0, -2))
        self.assign(size, torch.cat(resampled))

    def dense_sums(self, z_range: slice) -> Tensor:
        """The sum of the components at the grid's corners [z, y, x], for a range of z."""
        x, y, z, *planes = self.layout.split(self.values)
        if not planes:
            return (z[z_range, None] * y) @ x.T
        zy, xz, yx = planes
        sums = (z[z_range] @ yx.flatten(0, 1).T).view(-1, len(y), len(x))
        sums.view(-1, len(x)).addmm_(zy[z_range].flatten(0, 1), x.T)
        return sums.baddbmm_(y.expand(len(sums), -1, -1), xz[:, z_range].permute(1, 2, 0))

    def planes(self, component: int) -> list[Tensor]:
        """One component of the three planes [rows, columns]. For CP, the products of each two of its lines."""
        x, y, z, *planes = (factor[..., component] for factor in self.layout.split(self.values.detach()))
        return planes or [z.outer(y), x.outer(z), y.outer(x)]

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.layout.size)

    def set_extra_state(self, state: Tensor) -> None:
        """The size was taken in `_load_from_state_dict`, before the values arrived."""

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        size = tuple(state[prefix + "_extra_state"].tolist())
        self.assign(size, torch.zeros(()).expand(self.layout_of(size).texels, self.layout.rank))
        super()._load_from_state_dict(state, prefix, *args)
