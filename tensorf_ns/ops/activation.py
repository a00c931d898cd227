"""Kernel code for the density's activation, on lanes or scalars. Calls of the C library would spill every register."""

from core_ns.kernels.language import Lanes, inline, where_positive


@inline
def decay(x: Lanes) -> Lanes:
    """exp(-x) for x >= 0, to about 1e-7 of 1."""
    y = x * (1 / 8)
    small = y * (1.0 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720 + y * (1 / 5040)))))))
    for _ in range(3):  # squares 1 + small, without rounding a small one away
        small = small * (2.0 + small)
    return 1.0 / (1.0 + small)


@inline
def softplus(x: Lanes) -> tuple[Lanes, Lanes]:
    """log(1 + exp(x)) and its derivative."""
    size = where_positive(x, x, 0.0 - x)
    tail = decay(size)
    z = tail / (2.0 + tail)
    q = z * z
    series = 2.0 * z * (1.0 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11))))))
    lower = tail / (1.0 + tail)
    return 0.5 * (x + size) + series, where_positive(x, 1.0 - lower, lower)
