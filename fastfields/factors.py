"""A TensoRF field's factors, as plain arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class FactoredGrid:
    """A grid whose first and last samples lie on the faces of the unit cube, and which is linear between them.

    With the indices i, j and k along x, y and z, and `x, y, z = vectors`, the components at a sample are

    - for CP: `x[i] * y[j] * z[k]`;
    - for VM, with `yz, xz, xy = matrices`: `x[i] * yz[j, k]`, `y[j] * xz[i, k]` and `z[k] * xy[i, j]`, end to end.

    Attributes:
        vectors: [X, rank], [Y, rank] and [Z, rank].
        matrices: [Y, Z, rank], [X, Z, rank] and [X, Y, rank]. Empty for CP.
    """

    vectors: tuple[Array, ...]
    matrices: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class Factors:
    """Copies of what the field has learnt.

    Attributes:
        density: Density grows as `softplus(s - 9)`, where `s` is the sum of these components.
        appearance: The components that `appearance_matrix` turns into the features of the colour.
        appearance_matrix: The paper's B, [features, components].
        to_unit_cube: Takes points [..., 3] to where they lie in the grids. It is not linear for an unbounded or a
            forward-facing scene.
    """

    density: FactoredGrid
    appearance: FactoredGrid
    appearance_matrix: Array
    to_unit_cube: Callable[[ArrayLike], Array]


def factored_grid(factors: Any) -> FactoredGrid:
    """A copy of a `tensorf_ns.field.factors.Factors`."""
    x, y, z, *planes = (factor.numpy(force=True).copy() for factor in factors.layout.split(factors.values))
    if not planes:
        return FactoredGrid((x, y, z), ())
    zy, xz, yx = planes
    return FactoredGrid((x, y, z), (zy.swapaxes(0, 1), xz, yx.swapaxes(0, 1)))
