"""Real spherical harmonics up to degree 3, in the order and with the signs of 3D Gaussian Splatting."""

from typing import Any

import torch
from torch import Tensor

from core_ns.kernels.language import inline

MAX_DEGREE = 3
CONSTANT = 0.28209479177387814
"""The harmonic of degree 0."""


@inline
def directional_harmonics(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """The 15 harmonics of degrees 1 to 3 at a unit direction, for tensors and for a kernel's lanes alike."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        -0.4886025119029199 * y,
        0.4886025119029199 * z,
        -0.4886025119029199 * x,
        1.0925484305920792 * x * y,
        -1.0925484305920792 * y * z,
        0.31539156525252005 * (3.0 * zz - 1.0),
        -1.0925484305920792 * x * z,
        0.5462742152960396 * (xx - yy),
        -0.5900435899266435 * y * (3.0 * xx - yy),
        2.890611442640554 * x * y * z,
        -0.4570457994644658 * y * (5.0 * zz - 1.0),
        0.3731763325901154 * z * (5.0 * zz - 3.0),
        -0.4570457994644658 * x * (5.0 * zz - 1.0),
        1.445305721320277 * z * (xx - yy),
        -0.5900435899266435 * x * (xx - 3.0 * yy),
    )


def basis(directions: Tensor, count: int) -> Tensor:
    """The first `count` harmonics [N, count] along `directions` [N, 3] of any length."""
    x, y, z = torch.nn.functional.normalize(directions, dim=1).unbind(1)
    return torch.stack([torch.full_like(x, CONSTANT), *directional_harmonics(x, y, z)[: count - 1]], 1)


def turning_matrix(rotation: Tensor, count: int) -> Tensor:
    """[count, count]: maps coefficients to those of the same function turned by an orthogonal matrix [3, 3]."""
    # Each degree is closed under rotation, so a fit on any spread of directions is exact.
    directions = torch.randn(4 * count, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return torch.linalg.pinv(basis(directions @ rotation.double().cpu().T, count)) @ basis(directions, count)
