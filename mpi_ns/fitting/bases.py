"""Fixed functions of the view direction.

The direction is measured from the reference camera's own at the same place, and scaled so that the captured cone
is the square [-1, 1]. Each basis is tabulated over that square, so that no renderer needs its formulas.
"""

import itertools
import math
from typing import Literal

import torch
from torch import Tensor

from mpi_ns.ops.view_dependence import CHANNELS

Basis = Literal["fourier", "sh"]

SIDE = 64
_FUNCTIONS_PER_REGISTER = 16 // CHANNELS


def tabulate(basis: Basis, count: int) -> Tensor:
    """[SIDE, SIDE, count], the smoothest functions first."""
    places = (2 * torch.arange(SIDE, dtype=torch.float64) + 1) / SIDE - 1
    y, x = torch.meshgrid(places, places, indexing="ij")
    return torch.stack((_fourier if basis == "fourier" else _harmonics)(x, y, count)[:count], -1).float()


def _fourier(x: Tensor, y: Tensor, count: int) -> list[Tensor]:
    """The cone spans half of the longest wave. Shorter waves are fainter, so that the ridge holds them back more."""
    reach = math.isqrt(count) + 1
    waves = [wave for wave in itertools.product(range(-reach, reach + 1), repeat=2) if wave > (0, 0)]
    waves.sort(key=lambda wave: (math.hypot(*wave), -wave[0]))
    phases = [(math.pi / 2 * (i * x + j * y), math.hypot(i, j)) for i, j in waves[: (count + 1) // 2]]
    return [function(phase) / frequency for phase, frequency in phases for function in (torch.sin, torch.cos)]


def _harmonics(x: Tensor, y: Tensor, count: int) -> list[Tensor]:
    """Real harmonics from degree 1 on, with Schmidt's scaling. The cone spans 90 degrees."""
    cosine, azimuth = (1 + x * x + y * y).rsqrt(), torch.atan2(y, x)
    sine, functions = (1 - cosine.square()).sqrt(), []
    legendre = {(0, 0): torch.ones_like(x)}
    for degree in range(1, math.isqrt(count) + 1):
        legendre[degree, degree] = math.sqrt(1 - 0.5 / degree) * sine * legendre[degree - 1, degree - 1]
        for order in range(degree):
            before = math.sqrt((degree - 1) ** 2 - order**2) * legendre.get((degree - 2, order), 0.0)
            last = (2 * degree - 1) * cosine * legendre[degree - 1, order]
            legendre[degree, order] = (last - before) / math.sqrt(degree**2 - order**2)
        for order in range(degree, 0, -1):
            functions += [
                math.sqrt(2) * legendre[degree, order] * turn(order * azimuth) for turn in (torch.cos, torch.sin)
            ]
        functions.append(legendre[degree, 0])
    return functions


def untangled(basis: Tensor, seen: Tensor) -> Tensor:
    """`basis` turned so that its functions are orthogonal over the values `seen` [R, count].

    A rotation changes neither their span nor the ridge, and makes a diagonal preconditioner nearly exact.
    """
    return basis @ torch.linalg.eigh(seen.double().T @ seen.double())[1].flip(1).float()


def for_kernels(basis: Tensor) -> Tensor:
    """[S, S, count] as `ViewDependence.basis`."""
    basis = torch.nn.functional.pad(basis, (0, -basis.shape[2] % _FUNCTIONS_PER_REGISTER))
    return torch.stack([basis, basis, basis, basis.square()], -1).flatten(2)
