"""Fits one camera to its photo against a frozen field, by Gauss-Newton steps on rendered colour and depth.

The field is asked only for pictures, so any model will do, and a fit costs less than rendering one frame.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from camp_ns.geometry.jacobians import pixel_jacobians
from camp_ns.geometry.parameterisations import Parameterisation, corrected
from camp_ns.geometry.preconditioner import damped
from core_ns.cameras.table import CameraTable

_PIXELS = 12_000
_BLURS = (8.0, 8.0, 4.0, 4.0, 4.0, 2.0, 2.0, 1.0, 1.0)
"""In cells of the coarse grid, one for each coarse step."""
_FINE_STEPS = 8
_COARSE_DAMPING, _FINE_DAMPING = 2e-3, 1e-5
_LONGEST_STEP = 0.2


@dataclass
class CameraFit:
    """The problem of one photo."""

    render: Callable[[CameraTable, Tensor], tuple[Tensor, Tensor]]
    """From a camera and rows and columns [R, 2] to colours [R, 3] and world points [R, 3]."""
    photo: Tensor
    """[H, W, 3]"""
    mask: Tensor
    """[H, W, 1], 0 where the photo does not count."""
    kind: Parameterisation
    pivot_depth: Tensor
    """[1]"""
    is_free: Tensor
    """[11]"""

    def solve(self, camera: CameraTable) -> CameraTable:
        """The best camera found from this start, which it is never worse than on the pixels tried."""
        if min(self.photo.shape[:2]) < 2:
            return camera
        start, pixels = camera, self._edge_pixels()
        for blur in _BLURS:
            camera = self._coarse_step(camera, blur)
        rows, columns = pixels.unbind(1)
        truth, grads = (
            self.photo[rows, columns],
            _image_gradients(self.photo)[rows, columns] * self.mask[rows, columns, None],
        )

        def attempt(camera: CameraTable) -> tuple[float, CameraTable, Tensor, Tensor]:
            colours, points = self.render(camera, pixels)
            errors = (colours - truth) * self.mask[rows, columns]
            return float(errors.square().sum().nan_to_num(math.inf)), camera, errors, points

        loss, camera, errors, points = min(attempt(start), attempt(camera), key=lambda tried: tried[0])
        solver, gain = self._solver(self._jacobian(camera, points, grads), _FINE_DAMPING), 1.0
        for _ in range(_FINE_STEPS):
            # A photo's gradients are not the rendering's, so the length of a step is found by trial.
            tried = attempt(self._moved(camera, gain * solver @ errors.flatten()))
            gain *= 1.3 if tried[0] < loss else 0.4
            if tried[0] < loss:
                loss, camera, errors, _ = tried
        return camera

    def _coarse_step(self, camera: CameraTable, blur: float) -> CameraTable:
        """Compares both images on a regular grid, blurred, which widens the reach of a step to tens of pixels."""
        height, width = self.photo.shape[:2]
        stride = min(math.ceil(math.sqrt(height * width / _PIXELS)), height - 1, width - 1)
        photo, mask = self.photo[::stride, ::stride], self.mask[::stride, ::stride]
        pixels = stride * torch.cartesian_prod(*(torch.arange(side, device=photo.device) for side in photo.shape[:2]))
        colours, points = self.render(camera, pixels)
        colours = colours.view(photo.shape)
        grads = (_image_gradients(colours) * mask[..., None] / stride).flatten(0, 1)
        jacobian = _blurred(self._jacobian(camera, points, grads).view(*photo.shape, -1), blur)
        errors = _blurred((colours - photo) * mask, blur)
        return self._moved(camera, self._solver(jacobian, _COARSE_DAMPING * blur**2) @ errors.flatten())

    def _edge_pixels(self) -> Tensor:
        """Rows and columns [R, 2], as dense as the photo is steep: flat areas say nothing about the camera."""
        summed = (
            (_image_gradients(self.photo).abs().sum((2, 3)) * self.mask[..., 0] + 1e-9).flatten().double().cumsum(0)
        )
        marks = (torch.arange(_PIXELS, device=summed.device) + 0.5) * (summed[-1] / _PIXELS)
        chosen, width = torch.searchsorted(summed, marks).unique(), self.photo.shape[1]
        return torch.stack([chosen // width, chosen % width], 1)

    def _jacobian(self, camera: CameraTable, points: Tensor, grads: Tensor) -> Tensor:
        """How the residuals change the photo's colours [R, 3, 11] at `points`, given image gradients [R, 3, 2]."""
        return grads @ pixel_jacobians(self.kind, camera, self.pivot_depth, points[None])[0] * self.is_free

    def _solver(self, jacobian: Tensor, damping: float) -> Tensor:
        """The matrix [11, 3 R] from errors to the residuals that remove them."""
        rows = jacobian.flatten(0, -2).double()
        return (torch.linalg.inv_ex(damped(rows.T @ rows, self.is_free, damping))[0] @ rows.T).float()

    def _moved(self, camera: CameraTable, residuals: Tensor) -> CameraTable:
        residuals = residuals.nan_to_num(0.0)
        shortening = (_LONGEST_STEP / residuals.abs().max()).clamp(max=1)
        return corrected(self.kind, camera, shortening * residuals[None], self.pivot_depth)


def _image_gradients(image: Tensor) -> Tensor:
    """[H, W, 3] to its gradients along x and y [H, W, 3, 2]."""
    return torch.stack(torch.gradient(image, dim=(1, 0)), -1)


def _blurred(image: Tensor, deviation: float) -> Tensor:
    for dim in (0, 1):
        places = torch.arange(image.shape[dim]).to(image)
        weights = torch.softmax(-((places[:, None] - places) / deviation).square().clamp(max=60) / 2, 1)
        image = (image.movedim(dim, -1) @ weights.T).movedim(-1, dim)
    return image
