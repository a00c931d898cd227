"""The multi-plane image as a module that can be resized, saved and loaded."""

from __future__ import annotations

import dataclasses
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d, interpolate, max_pool2d

from core_ns.kernels.buffers import aligned_copy, aligned_zeros
from core_ns.runs.checkpoint import require_entries
from mpi_ns.fitting import bases
from mpi_ns.fitting.photos import Photo
from mpi_ns.fitting.rectify import render_frame
from mpi_ns.ops import tiles
from mpi_ns.ops.gradients import by_tiles
from mpi_ns.ops.planes import Planes, groups_of, in_whole_tiles
from mpi_ns.ops.rays import render_rays
from mpi_ns.ops.rules import TILE_HEIGHT, TILE_WIDTH
from mpi_ns.ops.view_dependence import ViewDependence, by_function
from mpi_ns.placement.planes import Placement

_NOWHERE = Placement(torch.eye(3, 4).tolist(), 1.0, (0.0, 0.0), TILE_WIDTH, TILE_HEIGHT, 2, 1.0, [], None, (1, 1), 0.0)
_GREY = 0.5
_REDUCTION, _LEAST_TEXELS_PER_PIXEL = 1.45, 1.2
"""A frame is drawn from a copy of the planes with sides so much shorter, if that leaves it so many texels a pixel."""


class MPIField(nn.Module):
    """Starts as a grey placeholder, and gets its place from `start` or from a checkpoint.

    The planes change shape and are stored by tiles, so they are extra state and no buffers. They are made on the
    device that the module is on at the time.
    """

    to_planes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("to_planes", torch.zeros(3, 4), persistent=False)
        self.start(_NOWHERE)

    @property
    def device(self) -> torch.device:
        return self.to_planes.device

    def start(self, placement: Placement) -> None:
        self.placement, self.to_planes = placement, placement.to_planes().to(self.device)
        self.fill_evenly((2, TILE_HEIGHT, TILE_WIDTH), 1)
        self.remove_view_dependence()

    def remove_view_dependence(self) -> None:
        cone = self.to_planes.new_tensor([[-1.0, -1.0], [1.0, 1.0]])
        self.set_view_dependence(cone.new_zeros(1, TILE_HEIGHT, TILE_WIDTH, 0, 3), cone.new_zeros(1, 1, 0), cone)

    def fill_evenly(self, shape: tuple[int, int, int], groups: int) -> None:
        """Grey planes, each of which has the same weight along a ray."""
        alpha = 1 / torch.arange(shape[0], 0, -1.0)
        alpha[-1] = 0
        self.set_planes(alpha.view(-1, 1, 1).expand(shape), torch.tensor(_GREY).expand(groups, 3, *shape[1:]))

    def set_planes(self, alpha: Tensor, colours: Tensor) -> None:
        self._adopt(aligned_copy(alpha, self.device), aligned_copy(colours, self.device))

    def _adopt(self, alpha: Tensor, colours: Tensor) -> None:
        self.planes = Planes(self.to_planes, alpha, colours, tiles.live_tiles(alpha))
        self._reduced: Planes | None = None
        self._is_frozen = True

    def thaw(self) -> None:
        """Comes before the planes are changed in place. Until `freeze`, no copy of them is kept."""
        self._reduced, self._is_frozen = None, False

    def freeze(self) -> None:
        self._adopt(self.planes.alpha, self.planes.colours)

    def set_view_dependence(self, coefficients: Tensor, basis: Tensor, cone: Tensor) -> None:
        """Adopts coefficients [groups, h, w, functions, 3] and a tabulated basis [S, S, functions]."""
        self.basis = basis.to(self.device, torch.float32)
        expanded = bases.for_kernels(self.basis)
        padded = aligned_zeros(torch.Size([*coefficients.shape[:3], expanded.shape[2]]), self.device)
        used = tiles.live_in_groups(self.planes.live, len(padded)).float()
        tile_counts = padded.shape[1] // TILE_HEIGHT, padded.shape[2] // TILE_WIDTH
        live = adaptive_max_pool2d(max_pool2d(used, 3, 1, 1), tile_counts).byte()
        self.view_dependence = ViewDependence(padded, expanded, cone.to(self.device), live)
        self.coefficients.copy_(coefficients)

    @property
    def coefficients(self) -> Tensor:
        """A view [groups, h, w, functions, 3] without the padding."""
        return by_function(self.view_dependence.coefficients)[..., : self.basis.shape[2], :3]

    def render_camera(self, position: Tensor, directions: Tensor, focal: float) -> tuple[Tensor, Tensor, Tensor]:
        """Colour, opacity and fractional plane along one camera's `directions` [H, W, 3], by the fastest way."""
        planes = self._planes_for(focal)
        picture = render_frame(planes, self.view_dependence, position, directions, self.placement.resampling)
        if picture is None:
            origins = position.expand_as(directions)
            return render_rays(planes, self.view_dependence, origins.flatten(0, 1), directions.flatten(0, 1))
        return picture[:3].flatten(1).T, torch.ones_like(picture[3]).flatten(), picture[3].flatten()

    def _planes_for(self, focal: float) -> Planes:
        texels_per_pixel = self.placement.focal / focal * self.planes.alpha.shape[2] / self.placement.width
        if not self._is_frozen or texels_per_pixel < _REDUCTION * _LEAST_TEXELS_PER_PIXEL:
            return self.planes
        self._reduced = self._reduced or _reduced_copy(self.planes)
        return self._reduced

    def render_photo(self, photo: Photo) -> Tensor:
        """The colours [H, W, 3] that the photo's camera sees."""
        (origins, directions), size = photo.rays(), photo.pixels.shape[:2]
        return self.render_camera(origins[0], directions.view(*size, 3), photo.focal)[0].unflatten(0, size)

    def typical_disparity(self) -> float:
        """The typical normalised disparity that the reference camera sees: 1 on the first plane, and 0 at infinity."""
        alpha = self.planes.alpha[:-1, ::TILE_HEIGHT, ::TILE_WIDTH]
        height, width = alpha.shape[1:]
        transmittance = (1 - alpha[:, height // 4 : height - height // 4, width // 4 : width - width // 4]).cumprod(0)
        return float((transmittance < 0.5).float().mean(0).median())

    def resize(self, shape: tuple[int, int, int], groups: int) -> None:
        """Resamples the planes to another number, height and width."""
        old, count = self.planes, shape[0]
        alpha, colours = (aligned_zeros(torch.Size(each), self.device) for each in (shape, (groups, 3, *shape[1:])))
        thinning = (len(old.alpha) - 1) / (count - 1)
        for plane in range(count - 1):
            before, share = divmod(plane * thinning, 1)
            between = old.alpha[int(before)].lerp(old.alpha[min(int(before) + 1, len(old.alpha) - 2)], share)
            alpha[plane] = _resized((1 - (1 - between) ** thinning)[None], shape[1:])[0]
        for group, source in enumerate(groups_of(groups, len(old.colours), self.device).tolist()):
            colours[group] = _resized(old.colours[source], shape[1:])
        self._adopt(alpha.clamp_(tiles.FAINTEST, tiles.DENSEST), colours)

    def get_extra_state(self) -> dict[str, Any]:
        live = tiles.live_tiles(self.planes.alpha)
        return {
            "placement": dataclasses.asdict(self.placement),
            "live": live,
            "alpha": by_tiles(self.planes.alpha)[live.bool()].half(),
            "colour_groups": len(self.planes.colours),
            "colours": by_tiles(self.planes.colours.flatten(0, 1))[
                live_colours(live, len(self.planes.colours)).bool()
            ].half(),
            "coefficients": self.coefficients.half(),
            "basis": self.basis,
            "cone": self.view_dependence.cone,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        require_entries(
            state, "placement", "live", "alpha", "colour_groups", "colours", "coefficients", "basis", "cone"
        )
        self.start(Placement(**state["placement"]))
        live = state["live"].to(self.device)
        colours = _unpacked(state["colours"], live_colours(live, state["colour_groups"]), _GREY)
        self._adopt(_unpacked(state["alpha"], live, tiles.FAINTEST), colours.unflatten(0, (-1, 3)))
        self.set_view_dependence(state["coefficients"], state["basis"], state["cone"])


def live_colours(live: Tensor, groups: int) -> Tensor:
    """The tiles in use of each group's red, green and blue."""
    return tiles.live_in_groups(live, groups).repeat_interleave(3, 0)


def _resized(image: Tensor, size: tuple[int, int]) -> Tensor:
    return interpolate(image[None], size, mode="bilinear")[0]


def _reduced_copy(planes: Planes) -> Planes:
    """By a bicubic filter, whose sharpness makes up for the blur of the bilinear samples."""
    size = in_whole_tiles(*(side / _REDUCTION for side in planes.alpha.shape[1:]))

    def reduce(layers: Tensor) -> Tensor:
        result = aligned_zeros(torch.Size([*layers.shape[:-2], *size]), layers.device)
        for source, target in zip(layers.flatten(0, -3), result.flatten(0, -3), strict=True):
            picture = cv2.resize(source.numpy(force=True), size[::-1], interpolation=cv2.INTER_CUBIC)
            target.copy_(torch.from_numpy(picture)).clamp_(0, 1)
        return result

    alpha = reduce(planes.alpha)
    return Planes(planes.to_planes, alpha, reduce(planes.colours), tiles.live_tiles(alpha))


def _unpacked(packed: Tensor, live: Tensor, elsewhere: float) -> Tensor:
    layers, rows, columns = live.shape
    planes = aligned_zeros(torch.Size([layers, rows * TILE_HEIGHT, columns * TILE_WIDTH]), live.device)
    by_tiles(planes.fill_(elsewhere))[live.bool()] = packed.to(planes)
    return planes
