"""The poster's geometry: one photo, lifted onto the planes by a depth map.

Depth is held as normalised disparity: the first plane's depth over a point's, so 1 on that plane and 0 at infinity.
"""

from __future__ import annotations

import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from mpi_ns.field import MPIField
from mpi_ns.fitting.photos import Photo
from mpi_ns.ops.tiles import FAINTEST

_SWEEP_WIDTH = 256
_SWEEP_VIEWS = 12
_SWEEP_DEPTHS = 64
_WINDOWS = (3, 9, 21)
_WORST_MISMATCH = 0.15
"""A view that differs more is taken to see something else, and costs no more."""
_HOLE = float("nan")


def lift_photo(field: MPIField, photo: Photo, disparity: Tensor) -> None:
    """Gives every plane the photo's colours, and makes each pixel opaque from its depth on.

    `disparity` [h, w] covers the photo, with NaN for holes. Holes and margins repeat the closest known pixel.
    """
    place = field.placement
    places = photo.places_of(_texel_points(field, place.height, place.width))
    image = torch.where(photo.pixels[..., 3:] == 255, photo.pixels[..., :3] / 255, _HOLE)
    colours = _sample(_without_holes(image), places, "bilinear")
    depths = (1 - _sample(_without_holes(disparity[..., None]), places, "nearest")[..., 0]) * (place.planes - 1)
    numbers = torch.arange(place.planes, device=field.device).view(-1, 1, 1)
    field.set_planes((numbers + 1 - depths).clamp(FAINTEST, 1), colours.movedim(2, 0)[None])


def sweep_disparity(field: MPIField, reference: Photo, others: list[Photo]) -> tuple[Tensor, Tensor]:
    """The normalised disparity [h, w] at which the others agree best with the reference, and how clearly."""
    focal = reference.focal * _SWEEP_WIDTH / max(reference.pixels.shape[:2])
    reference = reference.reduced(focal)
    origins, directions = reference.rays()
    others = sorted(others, key=lambda photo: float((photo.position - origins[0]).norm()))[:_SWEEP_VIEWS]
    shape, colours = reference.pixels.shape[:2], reference.pixels[..., :3] / 255
    choices = (torch.arange(_SWEEP_DEPTHS, device=field.device) + 0.5) / _SWEEP_DEPTHS
    steps = (directions / (directions @ field.to_planes[2, :3])[:, None]).view(*shape, 3)
    costs, seen = (colours.new_zeros(_SWEEP_DEPTHS, *shape) for _ in range(2))
    for photo in (each.reduced(focal) for each in others):
        image = photo.pixels / 255
        for index, disparity in enumerate(choices):
            places = photo.places_of(origins[0] + steps / disparity)
            warped = _sample(image, places, "bilinear")
            counts = (places.abs().amax(2) < 1) * warped[..., 3]
            costs[index] += counts * (warped[..., :3] - colours).abs().mean(2).clamp(max=_WORST_MISMATCH)
            seen[index] += counts
    # Where no other view sees a depth, it is neither good nor bad.
    costs = (costs + 0.05 * _WORST_MISMATCH) / (seen + 0.1)
    costs = torch.stack([_box_blurred(costs, window) for window in _WINDOWS]).mean(0)
    least, best = costs.min(0)
    return choices[best], 1 - least / costs.mean(0)


def fit_to_sweep(prediction: Tensor, swept: Tensor, clarity: Tensor) -> Tensor:
    """A network's map [H, W], scaled and shifted to the normalised disparity that a sweep found.

    Networks give disparity or depth, so the map and its inverse are both tried. Outliers lose weight in turns.
    """
    fits = []
    for values in (prediction, 1 / prediction.clamp(min=1e-3 * float(prediction.abs().mean()) + 1e-30)):
        values = (values - values.mean()) / values.std().clamp(min=1e-30)
        small = interpolate(values[None, None], swept.shape, mode="area").flatten()
        design, weights = torch.stack([small, torch.ones_like(small)], 1), clarity.flatten().square() + 1e-6
        trust = weights
        for _ in range(10):
            normal = design.T @ (trust[:, None] * design) + 1e-6 * torch.eye(2, device=design.device)
            scale, shift = torch.linalg.solve(normal, design.T @ (trust * swept.flatten()))
            misses = (scale * small + shift - swept.flatten()).abs()
            trust = weights / (misses + 0.01)
        fits.append((float(weights @ misses), scale * values + shift))
    return min(fits, key=lambda fit: fit[0])[1].clamp(0, 1)


def _texel_points(field: MPIField, height: int, width: int) -> Tensor:
    """The world points [height, width, 3] of the texels of the first plane."""
    v, u = ((torch.arange(side, device=field.device) + 0.5) / side for side in (height, width))
    places = torch.stack([*torch.meshgrid(u, v, indexing="xy"), u.new_ones(height, width)], -1)
    return (places - field.to_planes[:, 3]) @ field.to_planes[:, :3].inverse().T


def _sample(image: Tensor, places: Tensor, mode: str) -> Tensor:
    return grid_sample(image.permute(2, 0, 1)[None], places[None], mode, "border", False)[0].permute(1, 2, 0)


def _without_holes(image: Tensor) -> Tensor:
    closest = distance_transform_edt(image[..., 0].isnan().cpu(), return_distances=False, return_indices=True)
    return image[tuple(torch.from_numpy(closest).long())].nan_to_num(0.0)


def _box_blurred(maps: Tensor, window: int) -> Tensor:
    for shape in ((window, 1), (1, window)):
        maps = avg_pool2d(maps, shape, 1, (shape[0] // 2, shape[1] // 2), count_include_pad=False)
    return maps
