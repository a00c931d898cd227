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

_COARSE_PIXELS, _FINE_PIXELS = 12_000, 6000
_CANDIDATES = 60_000
"""The fine steps' pixels are chosen from so many, however large the photo."""
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_BLURS = (8.0, 8.0, 4.0, 4.0, 4.0, 2.0, 2.0, 1.0, 1.0)
"""In cells of the coarse grid, one for each coarse step."""
_LEAST_MOVE = 0.05
"""A coarse step that would move the picture by less than this share of its blur is left to the sharper ones."""
_FINE_STEPS, _LEAST_GAIN = 8, 0.002
"""The fine steps end early once the last one's direction can remove no more than this share of the squared error."""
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
        pixels = self._edge_pixels()
        rows, columns = pixels.unbind(1)
        truth, mask = self.photo[rows, columns], self.mask[rows, columns]

        def attempt(camera: CameraTable) -> tuple[float, CameraTable, Tensor, Tensor]:
            colours, points = self.render(camera, pixels)
            errors = ((colours - truth) * mask).flatten()
            return float(errors.square().sum().nan_to_num(math.inf)), camera, errors, points

        starts = dict.fromkeys([camera, self.solve_coarsely(camera)])
        loss, camera, errors, points = min(map(attempt, starts), key=lambda tried: tried[0])
        jacobian = (_gradients_at(self.photo, pixels) * mask[..., None]) @ self._pixel_jacobian(camera, points)
        solver, length = self._solver(jacobian, _FINE_DAMPING), 1.0
        for _ in range(_FINE_STEPS):
            tried = attempt(self._moved(camera, length * solver @ errors))
            # A photo's gradients are not the rendering's, so the best length of a step is read off the last one.
            change = tried[2] - errors
            fall, size = -float(errors @ change), float(change @ change)
            is_settled = not fall * fall > _LEAST_GAIN * loss * size
            if tried[0] < loss:
                loss, camera, errors, _ = tried
            if is_settled:
                break
            length *= min(max(fall / size, 0.3), 1.5)
        return camera

    def solve_coarsely(self, camera: CameraTable) -> CameraTable:
        """The camera after steps on a blurred, regular grid of pixels, which reach tens of pixels far."""
        if min(self.photo.shape[:2]) < 2:
            return camera
        stride, compared = self._stride, None
        for blur in _BLURS:
            errors, jacobian, motions = compared = compared or self._compare_coarsely(camera)
            solver = self._solver(_blurred(jacobian, blur), _COARSE_DAMPING * blur**2)
            residuals = solver @ _blurred(errors, blur).flatten()
            if (motions @ residuals).norm(dim=1).mean() > _LEAST_MOVE * blur * stride:
                camera, compared = self._moved(camera, residuals), None
        return camera

    def squared_error(self, camera: CameraTable) -> float:
        """The mean squared error of the camera's picture, on the coarse grid."""
        return float(self._draw_coarsely(camera)[0].square().mean())

    @property
    def _stride(self) -> int:
        height, width = self.photo.shape[:2]
        return max(min(math.ceil(math.sqrt(height * width / _COARSE_PIXELS)), height - 1, width - 1), 1)

    def _draw_coarsely(self, camera: CameraTable) -> tuple[Tensor, Tensor, Tensor]:
        """The errors and colours [h, w, 3] on the coarse grid, and the points [h w, 3] that it shows."""
        stride = self._stride
        photo, mask = self.photo[::stride, ::stride], self.mask[::stride, ::stride]
        pixels = stride * torch.cartesian_prod(*(torch.arange(side, device=photo.device) for side in photo.shape[:2]))
        colours, points = self.render(camera, pixels)
        return (colours.view(photo.shape) - photo) * mask, colours.view(photo.shape), points

    def _compare_coarsely(self, camera: CameraTable) -> tuple[Tensor, Tensor, Tensor]:
        """The errors [h, w, 3], their Jacobian [h, w, 3, 11] and that of the pixels [h w, 2, 11]."""
        stride, (errors, colours, points) = self._stride, self._draw_coarsely(camera)
        grads = torch.stack(torch.gradient(colours, dim=(1, 0)), -1) * self.mask[::stride, ::stride, None] / stride
        motions = self._pixel_jacobian(camera, points)
        return errors, (grads.flatten(0, 1) @ motions).view(*errors.shape, -1), motions

    def _edge_pixels(self) -> Tensor:
        """Rows and columns [R, 2], as dense as the photo is steep: flat areas say nothing about the camera."""
        height, width = self.photo.shape[:2]
        spread = (torch.arange(min(height * width, _CANDIDATES), device=self.photo.device) + 0.5).double()
        # Steps of the golden ratio cover the columns evenly, and fall in with no pattern of the photo.
        places = spread * (height / len(spread)), spread * _GOLDEN_RATIO % 1 * width
        candidates = torch.stack(places, 1).long()
        steepness = _gradients_at(self.photo, candidates).abs().sum((1, 2)) * self.mask[(*candidates.T, 0)]
        summed = (steepness + 1e-9).double().cumsum(0)
        marks = (torch.arange(_FINE_PIXELS, device=summed.device) + 0.5) * (summed[-1] / _FINE_PIXELS)
        return candidates[torch.searchsorted(summed, marks).unique()]

    def _pixel_jacobian(self, camera: CameraTable, points: Tensor) -> Tensor:
        """How the free residuals move the pixels [R, 2, 11] of `points` [R, 3]."""
        return pixel_jacobians(self.kind, camera, self.pivot_depth, points[None])[0] * self.is_free

    def _solver(self, jacobian: Tensor, damping: float) -> Tensor:
        """The matrix [11, 3 R] from errors to the residuals that remove them."""
        rows = jacobian.flatten(0, -2).double()
        return (torch.linalg.inv_ex(damped(rows.T @ rows, self.is_free, damping))[0] @ rows.T).float()

    def _moved(self, camera: CameraTable, residuals: Tensor) -> CameraTable:
        residuals = residuals.nan_to_num(0.0)
        shortening = (_LONGEST_STEP / residuals.abs().max()).clamp(max=1)
        return corrected(self.kind, camera, shortening * residuals[None], self.pivot_depth)


def _gradients_at(image: Tensor, pixels: Tensor) -> Tensor:
    """The gradients [R, 3, 2] along x and y of an `image` [H, W, 3], at rows and columns [R, 2]."""
    last, grads = pixels.new_tensor(image.shape[:2]) - 1, []
    for step in pixels.new_tensor([[0, 1], [1, 0]]):
        before, after = (pixels - step).clamp(min=0), (pixels + step).minimum(last)
        grads.append((image[after.unbind(1)] - image[before.unbind(1)]) / (after - before).sum(1, keepdim=True))
    return torch.stack(grads, -1)


def _blurred(image: Tensor, deviation: float) -> Tensor:
    for dim in (0, 1):
        places = torch.arange(image.shape[dim]).to(image)
        weights = torch.softmax(-((places[:, None] - places) / deviation).square().clamp(max=60) / 2, 1)
        image = (image.movedim(dim, -1) @ weights.T).movedim(-1, dim)
    return image
