"""The pipeline that our methods build on.

ns-eval, ns-render, ns-viewer and ns-export use no trainer and hand the pipeline only its own part of a checkpoint,
so that part carries the format version and the capture's identity, and is checked here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig
from torch import Tensor

from core_ns.checkpoint import FORMAT_VERSION, check_version, require_entries
from core_ns.errors import UserError
from core_ns.identity import capture_identity, check_same_capture
from core_ns.progress import say
from core_ns.viewer import OpeningView

MODEL_PREFIX = "_model."


@dataclass
class FastPipelineConfig(VanillaPipelineConfig):
    """The data and the model."""

    _target: type = field(default_factory=lambda: FastPipeline)


class FastPipeline(VanillaPipeline):
    """A pipeline that loads strictly, and never passes training views off as held-out ones.

    The model provides `finished_state_dict()` and `check_health()`; the datamanager provides `training_state()` and
    `load_training_state(state)`.
    """

    datamanager: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.opening_view = OpeningView(self.datamanager.train_dataset.cameras.camera_to_worlds)

    @cached_property
    def _capture_identity(self) -> dict[str, Tensor]:
        return capture_identity(self.datamanager.train_dataparser_outputs, self.datamanager.train_dataset)

    def checkpoint_state(self, finished: bool) -> dict[str, Any]:
        """What `load_pipeline` takes. A finished model may store itself more compactly."""
        model_state = self.model.finished_state_dict() if finished else self.model.state_dict()
        return {
            "format_version": FORMAT_VERSION,
            "capture": self._capture_identity,
            **{MODEL_PREFIX + name: value for name, value in model_state.items()},
        }

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        """Load all of a checkpoint or none: the stock method silently accepts missing tensors."""
        check_version(loaded_state)
        require_entries(loaded_state, "capture", *(MODEL_PREFIX + name for name in self.model.state_dict()))
        check_same_capture(loaded_state["capture"], self._capture_identity)
        model_state = {
            name.removeprefix(MODEL_PREFIX): value
            for name, value in loaded_state.items()
            if name.startswith(MODEL_PREFIX)
        }
        self.model.update_to_step(step)
        try:
            self.model.load_state_dict(model_state, strict=True)
        except RuntimeError as error:
            raise UserError(f"The checkpoint does not fit the model that the settings describe.\n{error}") from error

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        metrics = super().get_average_eval_image_metrics(step, output_path, get_std)
        # One view has no deviation, and NaN is not JSON.
        metrics.update({name: 0.0 for name, value in metrics.items() if name.endswith("_std") and math.isnan(value)})
        if self.datamanager.eval_dataset.metadata.get("held_out", True):
            return metrics
        say("This run holds out no views. These scores are of training views, and their names begin with train_.")
        return {f"train_{name}": value for name, value in metrics.items()}
