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


def first_resolution(config: TensoRFModelConfig, last: int) -> int:
    return min(config.start_resolution, last) if config.grow_at else last


class Growth:
    """Every decision depends on the step alone, so a resumed run makes the same ones."""

    def __init__(self, config: TensoRFModelConfig, last_resolution: int, planned_steps: int, delay: float = 0) -> None:
        """The grid stays as it began for the part `delay` of the run, and `config.grow_at` divides the rest."""
        self._config = config
        first, stages = first_resolution(config, last_resolution), len(config.grow_at)
        # Haze is slow to march on a fine grid, so a run that is too short to clear it stays coarse.
        span = max(planned_steps - 1 - HAZE_STEPS, 0)
        steps = [HAZE_STEPS + round((delay + (1 - delay) * fraction) * span) for fraction in sorted(config.grow_at)]
        # Of several growths that fall on one step, the last is kept.
        self._resolutions = {
            step: first * (last_resolution / first) ** ((stage + 1) / stages) for stage, step in enumerate(steps)
        }
        self._shrink_steps = list(self._resolutions)[:_SHRINKS]
        self._longest_interval = max(_LEAST_REFRESH_INTERVAL, planned_steps // 10)

    def before_step(self, field: TensoRFField, step: int, find_content: Callable[[], tuple[Triple, Triple]]) -> None:
        interval = min(max(_LEAST_REFRESH_INTERVAL, math.prod(field.size) // _VOXELS_PER_STEP), self._longest_interval)
        if step >= HAZE_STEPS and (step - HAZE_STEPS) % interval == 0:
            _prune(field, step)
        if step in self._resolutions:
            shrink = self._config.shrink and field.space.kind == BOX and step in self._shrink_steps
            field.resize(self._resolutions[step], ranks.agreed(find_content) if shrink else WHOLE)
            ranks.share(field.distance_grid)
