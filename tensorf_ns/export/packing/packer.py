"""From a scene to a packed file of a given size. docs/packing.md explains the steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import torch
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import Progress
from torch import Tensor

from core_ns.errors import UserError
from core_ns.runs.packed.container import MOST_BYTES, SUFFIX, deflate_bits, sealed, size_of
from core_ns.runs.packed.views import pack_views
from core_ns.runs.scene import Scene
from core_ns.space.crop import WHOLE, Crop
from core_ns.system.console import say
from core_ns.system.destination import Destination
from core_ns.system.memory import require_memory
from tensorf_ns.export.cropping import cropped, is_object
from tensorf_ns.export.packing.images import (
    Channels,
    Line,
    Plane,
    Tiles,
    WhitenedPlane,
    decode_line,
    decode_plane,
    encode_line,
)
from tensorf_ns.export.packing.stored import Field, Grid, Packed, Settings, Weights, require_packable
from tensorf_ns.export.packing.student import RAYS_PER_STEP, PlaneKey, Student
from tensorf_ns.model import TensoRFModel

OBJECT_MEGABYTES, SCENE_MEGABYTES = 2.5, 4.0
_BYTES_PER_VALUE = 20  # the copy, its gradient, the whitened planes, and what one plane's coding takes
_LEAST_ERROR = 1e-6
"""A mean squared error that 8 bits cannot show. No bytes are spent to get below it."""
_ERROR_PER_VALUE = 0.2
"""In squared steps."""
_SIZE_POWER, _SIZE_TOLERANCE, _MOST_PROBES = 1.0, 0.04, 8
"""The size falls about as this power of the step."""
_FIRST_GUESS, _MOST_GROWTH = 12, 4096
"""Of the step, as multiples of the finest. Nothing is left of a field at the second."""
_AIMED_SHARE = 0.99
_ENVELOPE_BYTES = 32
"""By which the headers of the lists of tiles may grow."""
_SENSITIVITY_RAYS, _FIT_RAYS = 1.0, 3.5
"""For each texel of the largest plane."""
_FEWEST_STEPS, _MOST_FIT_STEPS, _SCORING_STEPS = 8, 200, 8
_STEPS_PER_PLANE = 8
"""What coding a part of a plane counts for on the progress bar."""


def export_packed(scene: Scene, output: Path, megabytes: float | None = None, crop: Crop = WHOLE) -> None:
    """Writes a file of at most `megabytes`: by default 2.5 for an object, and 4 for a scene with its surroundings."""
    if not isinstance(scene.model, TensoRFModel):
        raise UserError("Only a run of tensorf-vm, tensorf-cp or tensorf-camp can be packed.")
    if output.suffix.lower() != SUFFIX:
        raise UserError(f"The name of a packed file must end in {SUFFIX}, and {output} does not.")
    if megabytes is not None and not 0 < megabytes * 1e6 <= MOST_BYTES:
        raise UserError(f"The size must lie above 0 and at most at {MOST_BYTES / 1e6:.0f} MB, not at {megabytes}.")
    with Destination.of_file(output, "ns-tensorf pack", scene.capture_files).staged() as staging:
        scene = cropped(scene, crop)
        budget = int(1e6 * (megabytes or (OBJECT_MEGABYTES if is_object(scene) else SCENE_MEGABYTES)))
        with Progress(console=CONSOLE, transient=True) as progress:
            content, psnr = _Packer(scene, budget, progress).pack()
        (staging / output.name).write_bytes(content)
    say(f"Wrote {len(content) / 1e6:.2f} MB to {output}. Against the run's own pictures it scores {psnr:.1f} dB.")


class _Packer:
    """Codes the factors in turn, so that those which come later make up for the errors of the earlier ones."""

    def __init__(self, scene: Scene, budget: int, progress: Progress) -> None:
        field = scene.model.field
        values = require_packable(field.density.layout, field.appearance.layout)
        require_memory(_BYTES_PER_VALUE * values, "Packing", "Use a machine with more.", scene.device)
        self._scene, self._budget, self._views = scene, budget, pack_views(scene)
        self._occupancy = deflate_bits((field.distance_grid == 0).numpy(force=True))
        self._planes: dict[PlaneKey, Plane] = {}

        x, y, z = field.size
        steps_to_cover = max(x * y, y * z, z * x) / RAYS_PER_STEP
        self._sensitivity_steps = max(round(_SENSITIVITY_RAYS * steps_to_cover), _FEWEST_STEPS)
        self._fit_steps = min(max(round(_FIT_RAYS * steps_to_cover), _FEWEST_STEPS), _MOST_FIT_STEPS)
        self._has_planes = field.density.layout.decomposition == "vm"
        total = self._sensitivity_steps + self._has_planes * (self._fit_steps + 12 * _STEPS_PER_PLANE)
        self._progress, self._task = progress, progress.add_task("Packing", total=total)
        say("Finding what the pictures depend on")
        self._student = Student(scene, self._advance)
        self._sensitivities = self._student.sensitivities(self._sensitivity_steps)
        read = sum(
            sum(int(line.count_nonzero()) for line in each.lines)
            + sum(int(plane.count_nonzero()) for plane in each.by_texel) * each.lines[0].shape[1]
            for each in self._sensitivities
        )
        self._finest_step = math.sqrt(_LEAST_ERROR / _ERROR_PER_VALUE / max(read, 1))

    def _advance(self, steps: int = 1) -> None:
        self._progress.advance(self._task, steps)

    def pack(self) -> tuple[bytes, float]:
        """The file, and its PSNR against the scene."""
        step = self._code_planes() if self._has_planes else self._step_for([])
        while len(content := sealed(packed := self._record(step))) > self._budget:
            step = self._coarser(step, len(content) / self._budget)
        for grid, coded in enumerate((packed.density, packed.appearance)):
            for line, values in zip(coded.lines, self._student.factors(grid), strict=False):
                decode_line(line, values)
        return content, self._student.psnr(_SCORING_STEPS)

    def _code_planes(self) -> float:
        """Returns the last step that was used."""
        planes = {
            (grid, index): WhitenedPlane.of(self._student.factors(grid)[3 + index].cpu(), *found)
            for grid, each in enumerate(self._sensitivities)
            for index, found in enumerate(zip(each.by_texel, each.by_channel, strict=True))
        }
        self._planes = {key: plane.flat for key, plane in planes.items()}
        step = self._step_for([part for plane in planes.values() for part in (plane.strong, plane.weak)])
        say("Coding the planes' weak channels, and fitting the rest to make up for them")
        for key, plane in planes.items():
            self._take(key, plane.weak.encode(step), plane.strong_part())
        self._student.refit(self._fit_steps, planes, self._sensitivities, step)
        say("Coding the strong channels")
        coded, step = self._filling({key: plane.strong for key, plane in planes.items()}, step)
        for key, tiles in coded.items():
            self._take(key, tiles)
        return step

    def _filling(self, parts: dict[PlaneKey, Channels], step: float) -> tuple[dict[PlaneKey, list[Tiles]], float]:
        """Codes the last of the planes so that the file is within the budget and near it, and gives the step too."""
        is_first = True
        while True:
            coded = {key: part.encode(step) for key, part in parts.items()}
            size = sum(size_of(each) for tiles in coded.values() for each in tiles)
            room = self._budget - len(sealed(self._record(step))) - _ENVELOPE_BYTES
            fullness = max(size, 1) / max(room, size / 2, 1)
            if size > room:
                step = self._coarser(step, fullness / _AIMED_SHARE)
            elif is_first and fullness < _AIMED_SHARE**2 and step > self._finest_step:
                step = max(step * (fullness / _AIMED_SHARE) ** (1 / _SIZE_POWER), self._finest_step)
            else:
                return coded, step
            is_first = False

    def _take(self, key: PlaneKey, tiles: list[Tiles], uncoded: Tensor | float = 0.0) -> None:
        """Adds tiles to a plane of the file, and gives the student what a reader gets of it, plus what is `uncoded`."""
        grid, index = key
        record = self._planes[key] = msgspec.structs.replace(self._planes[key], tiles=self._planes[key].tiles + tiles)
        values = self._student.factors(grid)[3 + index]
        decode_plane(record, decoded := torch.empty(values.shape))
        values.copy_(decoded.add_(uncoded))
        self._advance(_STEPS_PER_PLANE)

    def _step_for(self, parts: Sequence[Channels]) -> float:
        """The step at which these channels and the lines would just fill what is left of the budget."""
        fixed = size_of(self._record(_MOST_GROWTH * self._finest_step))
        if fixed >= (aim := _AIMED_SHARE * self._budget):
            raise self._too_small()

        def fullness_at(step: float) -> float:
            size = size_of(self._record(step)) + sum(part.probable_size(step) for part in parts)
            return max(size - fixed, 1) / (aim - fixed)

        return _solve(fullness_at, _FIRST_GUESS * self._finest_step, self._finest_step)

    def _coarser(self, step: float, excess: float) -> float:
        if step > _MOST_GROWTH * self._finest_step:
            raise self._too_small()
        return step * max(excess, 1.02) ** (1.15 / _SIZE_POWER)

    def _too_small(self) -> UserError:
        fixed = len(sealed(self._record(_MOST_GROWTH * self._finest_step)))
        return UserError(
            f"The scene does not fit in {self._budget / 1e6:g} MB: its cameras, head and occupancy alone take "
            f"{fixed / 1e6:.3f} MB. Ask for more megabytes."
        )

    def _record(self, step: float) -> Packed:
        """The file with the planes that are coded so far, and with the student's lines at this step."""
        model = self._student.model
        settings = {name: getattr(model.config, name) for name in Settings.__struct_fields__}
        settings["view_octaves"] = model.config.view_octaves_for(model.num_train_data)
        density, appearance = (
            Grid(self._lines(grid, step), [plane for key, plane in self._planes.items() if key[0] == grid])
            for grid in (0, 1)
        )
        return Packed(
            views=self._views,
            settings=Settings(**settings),
            field=msgspec.convert(model.field.get_extra_state(), Field),
            background=tuple(model.background.clamp(0, 1).tolist()),
            size=model.field.size,
            occupancy=self._occupancy,
            head={name: Weights.of(values) for name, values in model.field.head.state_dict().items()},
            density=density,
            appearance=appearance,
        )

    def _lines(self, grid: int, step: float) -> tuple[Line, Line, Line]:
        lines = zip(self._student.factors(grid), self._sensitivities[grid].lines, strict=False)
        x, y, z = (encode_line(values.cpu(), sensitivity, step) for values, sensitivity in lines)
        return x, y, z


def _solve(fullness_at: Callable[[float], float], step: float, finest: float) -> float:
    """The step, no less than `finest`, at which a falling function is 1: by secants between logarithms."""
    power, before = _SIZE_POWER, None
    for _ in range(_MOST_PROBES):
        excess = math.log(fullness_at(step))
        if before is not None:
            power = min(max((before[1] - excess) / math.log(step / before[0]), 0.3), 3.0)
        before = step, excess
        step = min(max(step * math.exp(min(max(excess / power, -2), 2)), finest), _MOST_GROWTH * finest)
        if abs(excess) < _SIZE_TOLERANCE or step == before[0]:
            break
    return step
