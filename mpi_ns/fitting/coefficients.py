"""Fits the coefficients of the view basis to the frozen planes.

Colour is linear in them, so this is ridge least squares, solved by preconditioned conjugate gradients. A step is one
pass of the renderer and of its gradient over all views, on planes reduced to the coefficients' size.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from core_ns.kernels.buffers import aligned_zeros
from mpi_ns.config import MPIModelConfig
from mpi_ns.field import MPIField
from mpi_ns.fitting import bases
from mpi_ns.fitting.photos import Photo, averaged
from mpi_ns.fitting.rectify import rectify
from mpi_ns.ops.gradients import dense_gradient
from mpi_ns.ops.planes import Planes, in_whole_tiles, lines
from mpi_ns.ops.spans import Window, add_photo_gradient
from mpi_ns.ops.tiles import live_tiles
from mpi_ns.ops.view_dependence import add_coefficient_gradient, basis_of, by_function, residual_colours
from mpi_ns.placement.planes import Placement

_LEAST_CONE_RATIO = 0.2
"""Cameras on a line still get a cone that is so wide across it."""
_CONVERGED = 1e-6
_COPIES = 5


class CoefficientFit:
    """It starts from the field's coefficients, so a resumed fit forgets only its search direction."""

    def __init__(self, field: MPIField, photos: list[Photo], config: MPIModelConfig) -> None:
        self._field, self._ridge = field, config.ridge
        if not field.basis.shape[2]:
            _start_coefficients(field, photos, config)
        coefficients = field.view_dependence.coefficients
        groups, rows, columns = coefficients.shape[:3]
        alpha = field.planes.alpha
        if alpha.shape[1:] != (rows, columns):
            alpha = torch.stack([averaged(plane, (rows, columns)) for plane in alpha])
        self._planes = Planes(field.to_planes, alpha, alpha.new_zeros(groups, 3, rows, columns), live_tiles(alpha))
        self._residual, self._direction, self._product = (
            aligned_zeros(coefficients.shape, field.device) for _ in "rdp"
        )
        self._residual_grads = aligned_zeros(self._planes.colours.shape, field.device)
        self._gradient = dense_gradient(self._residual_grads)
        self._views: list[tuple[Window, Tensor]] = []
        self._error = torch.stack([self._add_view(photo) for photo in photos]).mean()
        self._values = 3 * sum(int(blank[3].count_nonzero()) for _, blank in self._views)
        self._preconditioner = 1 / (by_function(self._residual)[..., 3:] + self._ridge)
        by_function(self._residual)[..., 3] = 0
        self._residual.sub_(coefficients, alpha=self._ridge)
        self._size = self._first_size = self._precondition(self._direction)

    def _grads(self, residuals: Tensor, window: Window, photo: Tensor) -> Tensor:
        """The gradient by the residual colours. The next call writes over it."""
        self._residual_grads.zero_()
        add_photo_gradient(replace(self._planes, colours=residuals), window, photo, self._gradient)
        return self._residual_grads

    def _add_view(self, photo: Photo) -> Tensor:
        """Adds what one photo asks of the coefficients, and returns its mean squared error."""
        field, black = self._field, self._planes.colours
        # The errors are found at full size, where the planes are sharp.
        errors = photo.pixels.float()
        errors[..., :3].sub_(field.render_photo(photo), alpha=255).neg_()
        error = (errors[..., :3] * (photo.pixels[..., 3:] == 255)).square().mean() / 255**2
        focal = field.placement.focal * black.shape[3] / field.placement.width
        window, wanted = rectify(replace(photo, pixels=errors).reduced(focal), self._planes, field.placement.resampling)
        grads = self._grads(black, window, wanted).clone()
        wanted[:3] = -255
        weights = self._grads(black, window, wanted)[:, :1]
        add_coefficient_gradient(field.view_dependence, window.origin, torch.cat([grads, weights], 1), self._residual)
        wanted[:3] = 0
        self._views.append((window, wanted.byte()))
        return error

    def _precondition(self, target: Tensor) -> float:
        torch.mul(by_function(self._residual), self._preconditioner, out=by_function(target))
        return _dot(self._residual, target)

    def step(self) -> Tensor:
        """Returns an estimate of the views' mean squared error."""
        if self._size <= _CONVERGED * self._first_size:
            return self._error
        view_dependence = replace(self._field.view_dependence, coefficients=self._direction)
        torch.mul(self._direction, self._ridge, out=self._product)
        for window, blank in self._views:
            grads = self._grads(residual_colours(view_dependence, window.origin), window, blank)
            add_coefficient_gradient(view_dependence, window.origin, grads, self._product)
        length = self._size / _dot(self._direction, self._product)
        self._field.view_dependence.coefficients.add_(self._direction, alpha=length)
        self._residual.sub_(self._product, alpha=length)
        self._error = (self._error - length * self._size / self._values).clamp(min=1e-10)
        previous, self._size = self._size, self._precondition(self._product)
        torch.add(self._product, self._direction, alpha=self._size / previous, out=self._direction)
        return self._error


def _start_coefficients(field: MPIField, photos: list[Photo], config: MPIModelConfig) -> None:
    assert config.basis != "none"
    place, count = field.placement, config.basis_functions
    parallax = torch.cat([lines(field.to_planes, *photo.reduced(8.0).rays())[1] for photo in photos])
    low, high = parallax.aminmax(dim=0)
    sides = parallax.new_tensor([place.width, place.height])
    reach = (high - low).maximum(_LEAST_CONE_RATIO * ((high - low) * sides).max() / sides) / 2
    cone = torch.stack([(low + high) / 2 - reach, (low + high) / 2 + reach])
    basis = bases.tabulate(config.basis, count).to(field.device)
    basis = bases.untangled(basis, basis_of(replace(field.view_dependence, basis=basis, cone=cone), parallax))
    field.set_view_dependence(basis.new_zeros(()).expand(*_shape(place, config), count, 3), basis, cone)


def _shape(place: Placement, config: MPIModelConfig) -> torch.Size:
    size = in_whole_tiles(place.height / config.basis_stride, place.width / config.basis_stride)
    return torch.Size([min(config.basis_groups, place.planes), *size])


def coefficient_bytes(place: Placement, config: MPIModelConfig) -> int:
    """The coefficients, with the solver's vectors."""
    channels = bases.for_kernels(torch.zeros(1, 1, config.basis_functions)).shape[2]
    return 0 if config.basis == "none" else _COPIES * 4 * _shape(place, config).numel() * channels


def _dot(a: Tensor, b: Tensor) -> float:
    return float(a.view(-1) @ b.view(-1))
