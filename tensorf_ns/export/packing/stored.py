"""What a packed file holds, as typed records, and the model's settings and state that they stand for."""

from __future__ import annotations

import base64
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import torch
from msgspec import Meta
from torch import Tensor

from core_ns.errors import UserError
from core_ns.runs.packed.container import (
    Damaged,
    Number,
    Record,
    Vector,
    deflate,
    inflate,
    inflate_bits,
    read_sealed,
)
from core_ns.runs.packed.views import Views
from core_ns.system.memory import require_memory
from tensorf_ns.export.packing.images import Line, Plane, decode_line, decode_plane
from tensorf_ns.field.occupancy import cell_counts, distance_grid
from tensorf_ns.ops.grid import Decomposition, GridLayout

MOST_VALUES, MOST_CELLS = 2**28, 2**26
"""Of the factors, and of the occupancy grid. A default run has a fifth and a tenth as many."""
_MOST_WEIGHTS = 2**24
"""Of the head. The largest that `Settings` allows has 14 million."""
_MOST_VOXELS = 2**24
"""Of a subject's mask. One that is found has about 6 million at most."""
_BYTES_PER_VALUE = 10  # the decoded factors, the model's own, and one plane's images
_HEAD = "field.head."

_Width = Annotated[int, Meta(ge=1, le=1024)]
_Side = Annotated[int, Meta(ge=2, le=8192)]
_MaskSide = Annotated[int, Meta(ge=1, le=8192)]
_Length = Annotated[float, Meta(ge=1e-4, le=1e4)]
_Distance = Annotated[float, Meta(ge=0, le=1e4)]
_Cut = tuple[Number, Number, Number, Number]
_Share = Annotated[float, Meta(ge=0, le=1)]


class Settings(Record, frozen=True):
    """Those of `TensoRFModelConfig` that a picture depends on."""

    decomposition: Decomposition
    density_rank: _Width
    appearance_rank: _Width
    head: Literal["mlp", "sh"]
    features: _Width
    hidden_width: _Width
    feature_octaves: Annotated[int, Meta(ge=0, le=4)]
    view_octaves: Annotated[int, Meta(ge=0, le=10)]


class Space(Record, frozen=True):
    kind: Literal[0, 1, 2]
    to_canonical: Annotated[tuple[Number, ...], Meta(min_length=12, max_length=12)]
    aspect: tuple[_Length, _Length, _Length]
    lower: Vector
    upper: Vector
    shell: _Share
    near: _Distance
    has_backdrop: bool
    finest_voxel: _Distance


class Part(Record, frozen=True, omit_defaults=True):
    axes: tuple[Vector, Vector, Vector]
    center: Vector
    sides: Vector
    planes: Annotated[list[_Cut], Meta(min_length=1, max_length=256)]
    ground: _Cut | None = None
    shape: tuple[_MaskSide, _MaskSide, _MaskSide] | None = None
    mask: str | None = None


class Field(Record, frozen=True, omit_defaults=True):
    """The field's extra state."""

    space: Space
    is_pruned: bool
    step: Annotated[float, Meta(ge=0.1, le=4)]
    defers_shading: bool = False
    part: Part | None = None


class Grid(Record, frozen=True):
    lines: tuple[Line, Line, Line]
    planes: Annotated[list[Plane], Meta(max_length=3)]


class Weights(Record, frozen=True):
    shape: Annotated[list[Annotated[int, Meta(ge=1, le=2**14)]], Meta(min_length=1, max_length=2)]
    values: bytes

    @classmethod
    def of(cls, tensor: Tensor) -> Weights:
        return cls(list(tensor.shape), deflate(tensor.numpy(force=True).astype("<f2")))


class Packed(Record, frozen=True):
    views: Views
    settings: Settings
    field: Field
    background: tuple[_Share, _Share, _Share]
    size: tuple[_Side, _Side, _Side]
    occupancy: bytes
    head: Annotated[dict[str, Weights], Meta(max_length=8)]
    density: Grid
    appearance: Grid

    def model_settings(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self.settings)

    def model_state(self) -> dict[str, Any]:
        """The entries of the model's state dict that a picture depends on."""
        settings = self.settings
        density, appearance = (
            GridLayout(settings.decomposition, self.size, rank)
            for rank in (settings.density_rank, settings.appearance_rank)
        )
        values = require_packable(density, appearance)
        require_memory(_BYTES_PER_VALUE * values, f"A field of {values:,} values", "Open it on a larger machine.")
        _check_field(self.field)
        if sum(math.prod(weights.shape) for weights in self.head.values()) > _MOST_WEIGHTS:
            raise Damaged("its head is too large")
        state: dict[str, Any] = {
            _HEAD + name: torch.from_numpy(inflate(weights.values, "<f2", weights.shape, "the head's weights"))
            for name, weights in self.head.items()
        }
        if set(self.head) != _head_names(settings):
            raise Damaged("its head has the wrong layers")
        for name, grid, layout in (("density", self.density, density), ("appearance", self.appearance, appearance)):
            state[f"field.{name}.table"] = _decode_grid(grid, layout)
            state[f"field.{name}._extra_state"] = torch.tensor(self.size)
        occupied = torch.from_numpy(inflate_bits(self.occupancy, cell_counts(self.size), "the occupied cells"))
        return state | {
            "field.clearances": distance_grid(occupied),
            "field._extra_state": msgspec.to_builtins(self.field),
            "background": torch.tensor(self.background),
        }


def read_packed(path: Path) -> Packed:
    """The hook `TensoRFModelConfig.read_packed`."""
    return read_sealed(path, Packed)


def require_packable(density: GridLayout, appearance: GridLayout) -> int:
    """The number of values in the factors, unless there are more than a packed file may have."""
    values, cells = density.texels * (density.rank + appearance.rank), math.prod(cell_counts(density.size))
    if values > MOST_VALUES or cells > MOST_CELLS:
        raise UserError(
            f"A grid of {' x '.join(map(str, density.size))} with {values:,} values is too large for a packed file, "
            f"which holds up to {MOST_VALUES:,} values and {MOST_CELLS:,} cells of occupancy."
        )
    return values


def _head_names(settings: Settings) -> set[str]:
    layers = range(3 if settings.head == "mlp" else 0)
    return {"appearance_matrix.weight", *(f"layers.{layer}.{part}" for layer in layers for part in ("weight", "bias"))}


def _check_field(field: Field) -> None:
    """The march would take steps of no length in a space that is flat."""
    space, part = field.space, field.part
    stretches = torch.linalg.svdvals(torch.tensor(space.to_canonical).view(3, 4)[:, :3])
    lengths = torch.cat([stretches, torch.tensor(space.upper) - torch.tensor(space.lower)])
    if not ((lengths > 1e-4) & (lengths < 1e4)).all():
        raise Damaged("its space is flat or endless")
    if part is None:
        return
    if min(part.sides) <= 0 or (part.mask is None) != (part.shape is None):
        raise Damaged("its crop is not valid")
    if part.mask is not None and part.shape is not None:
        if math.prod(part.shape) > _MOST_VOXELS:
            raise Damaged("its subject has too many voxels")
        try:
            inflate(base64.b64decode(part.mask), "u1", [-(-math.prod(part.shape) // 8)], "the subject's voxels")
        except ValueError:
            raise Damaged("its crop is not valid") from None


def _decode_grid(grid: Grid, layout: GridLayout) -> Tensor:
    values = torch.empty(layout.texels, layout.rank)
    factors = layout.split(values)
    if len(grid.planes) != len(factors[3:]):
        raise Damaged("it has the wrong number of planes")
    for line, factor in zip(grid.lines, factors, strict=False):
        decode_line(line, factor)
    for plane, factor in zip(grid.planes, factors[3:], strict=True):
        decode_plane(plane, factor)
    return values
