"""Opens a packed file as a pipeline, whose scene and viewer are then those of any run."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch
from nerfstudio.configs.method_configs import all_methods

from core_ns.runs.packed.container import Damaged, refusing_damage
from core_ns.runs.packed.views import PackedCapture

_METHOD = "tensorf-vm"
"""It draws every packed file: CP is one of its settings, and refined cameras are stored as plain ones."""


def open_packed(path: Path, device: torch.device | str | None) -> Any:
    """The file chooses no class and no setting but the few that its record of the model has."""
    config: Any = copy.deepcopy(all_methods[_METHOD])
    model, datamanager = config.pipeline.model, config.pipeline.datamanager
    with refusing_damage(path):
        packed = model.read_packed(path)
        datamanager.saved_capture = PackedCapture(packed.views, path)
        state = packed.model_state()
        vars(model).update(packed.model_settings())
        datamanager.data, datamanager.downscale_factor = path, 1
        pipeline = config.pipeline.setup(device=device or config.machine.device_type, test_mode="test")
        try:
            # What serves only to train, such as each photo's exposure, keeps the value that it starts with.
            pipeline.model.load_state_dict(pipeline.model.state_dict() | state)
        except RuntimeError:
            raise Damaged("its weights do not fit its settings") from None
    return pipeline.eval()
