"""Draws and fits splats with the fused CPU kernels."""

from __future__ import annotations

import torch
from torch import Tensor

from core_ns.errors import UserError
from core_ns.export.splats import bin_kernels, splat_kernels, tile_kernels
from core_ns.export.splats.cloud import OPACITY
from core_ns.export.splats.optimizer import Target
from core_ns.export.splats.pinhole import Pinhole
from core_ns.kernels.buffers import aligned_copy, aligned_zeros, scratch
from core_ns.kernels.launch import count_parts
from core_ns.kernels.simd import WIDTH

_CPU = torch.device("cpu")
_LONGEST_SIDE = 2**15
"""Of a picture. `pack_box` has 15 bits for each edge, and the kernels index memory with them."""


class CpuRasteriser:
    """Holds splats as the rows [N, C] of `Splats.as_rows`, with their state [N, STATE] if they are fitted."""

    device = _CPU
    least_transmittance = 2e-3
    """A block is opaque once all that lies behind could change none of its pixels by half a level."""

    def __init__(self, rows: Tensor, state: Tensor | None = None) -> None:
        self._count, self._table = len(rows), _grouped(rows)
        self._table[-1:, OPACITY, (self._count - 1) % WIDTH + 1 :] = -100.0  # the padding is never drawn
        self._state = None if state is None else _grouped(state)
        self._canvases = aligned_copy(tile_kernels.new_canvases(count_parts(_CPU)))
        self._notes = aligned_zeros(torch.Size([count_parts(_CPU), splat_kernels.NOTES]), _CPU)

    def contents(self) -> tuple[Tensor, Tensor]:
        """The rows and the state as they are now."""
        assert self._state is not None
        return self._table.mT.flatten(0, 1)[: self._count], self._state.mT.flatten(0, 1)[: self._count]

    def draw(self, camera: Pinhole) -> Tensor:
        """The premultiplied picture [H, W, 4]."""
        tiles, picture = self._project(camera)[0], torch.empty(camera.height, camera.width, 4)
        tile_kernels.draw_tiles(*tiles, picture)
        return picture

    def step(self, target: Target, background: Tensor, rates: Tensor) -> None:
        """Takes one `adam_step` down the gradient of `picture_loss`."""
        camera = target.camera
        assert target.pixels.shape == (camera.height, camera.width, 5), "the kernel reads them by the camera's size"
        tiles, slots, first_slots, colours = self._project(camera)
        sums, is_filled = scratch(_CPU, len(slots) + 1, tile_kernels.SUMS), torch.zeros(len(slots), dtype=torch.uint8)
        lighting = torch.cat([torch.tensor(target.gains), background])
        tile_kernels.fit_tiles(*tiles, target.pixels, lighting, camera.stride**2, sums, is_filled)
        splat_kernels.step_splats(
            *self._groups(camera), sums, is_filled, slots, first_slots, colours, rates, self._state
        )

    def _groups(self, camera: Pinhole) -> tuple:
        """The arguments with which both kernels over groups begin."""
        return len(self._table), self._table, self._table.shape[1], splat_kernels.pack_camera(camera), self._notes

    def _project(self, camera: Pinhole) -> tuple[tuple, Tensor, Tensor, Tensor]:
        """The arguments with which both kernels over tiles begin, the slots, each splat's first, and its colour."""
        if (side := max(camera.width, camera.height)) > _LONGEST_SIDE:
            raise UserError(f"A picture of splats has at most {_LONGEST_SIDE:,} pixels a side, not {side:,}.")
        count = len(self._table) * WIDTH
        records, colours = scratch(_CPU, count, tile_kernels.RECORD), scratch(_CPU, count, 3)
        boxes, depths, first_slots = (_integers(count + 1) for _ in range(3))
        splat_kernels.project_splats(*self._groups(camera), records, boxes, depths, colours)

        across, down = -(-camera.width // tile_kernels.TILE_WIDTH), -(-camera.height // tile_kernels.TILE_HEIGHT)
        corners = torch.zeros(down + 1, across + 1, dtype=torch.int64)
        bin_kernels.count_entries(1, boxes, count, across, corners)
        starts = torch.nn.functional.pad(corners.cumsum(0).cumsum(1)[:-1, :-1].flatten().cumsum(0), (1, 0))
        slots, entries, spare = (_integers(int(starts[-1])) for _ in range(3))
        bin_kernels.fill_entries(1, boxes, depths, count, across, starts.clone(), entries, slots, first_slots)
        bin_kernels.sort_entries(
            across * down, starts, entries, spare, _integers(len(self._notes) * bin_kernels.DIGITS)
        )
        lists = records, slots, entries, starts, tile_kernels.SPANS, spare, self._canvases
        return (
            (across * down, *lists, camera.width, camera.height, self.least_transmittance),
            slots,
            first_slots,
            colours,
        )


def _integers(count: int) -> Tensor:
    return scratch(_CPU, 2 * count + 2).view(torch.int64)[:count]


def _grouped(rows: Tensor) -> Tensor:
    """Rows [N, C] as a table [groups, C, WIDTH], padded with zeros."""
    whole, rest = divmod(len(rows), WIDTH)
    table = aligned_zeros(torch.Size([whole + bool(rest), rows.shape[1], WIDTH]), _CPU)
    table[:whole] = rows[: whole * WIDTH].unflatten(0, (whole, WIDTH)).mT
    table[whole:, :, :rest] = rows[whole * WIDTH :].T
    return table
