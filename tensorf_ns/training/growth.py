"""When the grid grows, shrinks to its content, and has its occupancy refreshed."""

import math
from collections.abc import Callable

from torch import Tensor

from core_ns.errors import UserError
from core_ns.pipeline import require_finite
from core_ns.training import ranks
from tensorf_ns.config import TensoRFModelConfig
from tensorf_ns.field.radiance import TensoRFField
from tensorf_ns.ops.space import BOX, WHOLE, Triple

HAZE_STEPS = 60
"""The steps that a new field needs to gather its haze into surfaces, however short the run."""

_SETTLING_STEPS = 4 * HAZE_STEPS  # a first, faint surface may come and go
_SHRINKS = 2
_LEAD_IN_RESOLUTION, _LEAD_IN_STAGES = 16, 3
_VOXELS_PER_STEP = 300_000  # a refresh is so seldom that a step pays for this many voxels
_LEAST_REFRESH_INTERVAL = 16


def require_matter(field: TensoRFField, occupied: Tensor) -> None:
    if not occupied.any():
        require_finite(field.parameters())  # NaN is not matter either
        raise UserError(
            "The field has become empty. The likely causes are images that show nothing (all transparent or masked), "
            "poses that do not belong to the images, a scene that lies outside the scene space (see "
            "--pipeline.datamanager.scene-space and scene-scale), or a learning rate or penalty that is too high."
        )


def _prune(field: TensoRFField, step: int) -> None:
    may_be_haze = field.space.has_backdrop and (not field.is_pruned or step < _SETTLING_STEPS)
    field.is_pruned = True
    field.refresh_occupancy()
    ranks.share(field.distance_grid)  # GPUs of different kinds may round differently
    if may_be_haze and field.distance_grid.min() > 0:
        # Photos with little parallax are first painted on the backdrop alone, and need their haze for longer.
        field.is_pruned = False
        field.refresh_occupancy()
    require_matter(field, field.distance_grid == 0)


def _start_resolution(config: TensoRFModelConfig, last: int) -> int:
    return min(config.start_resolution, last) if config.grow_at else last


def first_resolution(config: TensoRFModelConfig, last: int) -> int:
    """The resolution of a new field."""
    start = _start_resolution(config, last)
    return min(start, _LEAD_IN_RESOLUTION) if config.lead_in else start


def _growths(first: int, last: int, steps: list[int]) -> dict[int, float]:
    """The resolution from each of `steps` on, by equal ratios. Of several growths on one step, the last is kept."""
    return {step: first * (last / first) ** ((stage + 1) / len(steps)) for stage, step in enumerate(steps)}


class Growth:
    """Every decision depends on the step alone, so a resumed run makes the same ones."""

    def __init__(self, config: TensoRFModelConfig, last_resolution: int, planned_steps: int) -> None:
        self._config = config
        start = _start_resolution(config, last_resolution)
        # Haze is slow to march on a fine grid, so a run that is too short to clear it stays coarse.
        span = max(planned_steps - 1 - HAZE_STEPS, 0)
        lead_in = round((config.lead_in or 0) * span)
        steps = [HAZE_STEPS + lead_in + round(fraction * (span - lead_in)) for fraction in sorted(config.grow_at)]
        self._resolutions = _growths(start, last_resolution, steps)
        self._shrink_steps = list(self._resolutions)[:_SHRINKS]
        if config.lead_in:
            steps = [HAZE_STEPS + lead_in * (stage + 1) // _LEAD_IN_STAGES for stage in range(_LEAD_IN_STAGES)]
            self._resolutions = _growths(first_resolution(config, last_resolution), start, steps) | self._resolutions
        self._longest_interval = max(_LEAST_REFRESH_INTERVAL, planned_steps // 10)

    def before_step(self, field: TensoRFField, step: int, find_content: Callable[[], tuple[Triple, Triple]]) -> None:
        interval = min(max(_LEAST_REFRESH_INTERVAL, math.prod(field.size) // _VOXELS_PER_STEP), self._longest_interval)
        if step >= HAZE_STEPS and (step - HAZE_STEPS) % interval == 0:
            _prune(field, step)
        if step in self._resolutions:
            shrink = self._config.shrink and field.space.kind == BOX and step in self._shrink_steps
            field.resize(self._resolutions[step], ranks.agreed(find_content) if shrink else WHOLE)
            ranks.share(field.distance_grid)
