"""A trained scene: all that is needed to draw or export a run, with no trainer, datamanager or photo."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray
from torch import Tensor

from core_ns.data.stored import StoredDataset
from core_ns.errors import UserError


@dataclass(frozen=True)
class Scene:
    """Positions are in the model's frame: z is up, and the subject lies inside `model.scene_box`."""

    model: Any
    """The nerfstudio model, whose config holds the settings as they were resolved."""
    cameras: Cameras
    """The training cameras at the size that training used, refined if the method refines them."""
    held_out_cameras: Cameras
    """The cameras that ns-eval scores, with any refined lens. They are the training cameras if none was held out."""
    names: list[str]
    """The training photos' paths within the capture."""
    held_out_names: list[str]
    """Empty if none was held out."""
    outputs: DataparserOutputs
    """The training views as the dataparser gave them, with the frame."""
    data: Path
    """What --data named, which may be gone."""
    views: Callable[[str], StoredDataset]
    """The views of "train", "val" or "test". Reading one's photo raises a `UserError` if the capture is gone."""

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def to_input_frame(self) -> Tensor:
        """[4, 4] in double precision: from a point of the model's frame to the capture's own frame and scale."""
        return to_input_frame(self.outputs)

    @property
    def capture_files(self) -> list[Path]:
        """The capture, and then the video, photos and masks that it trained on, which no export may change."""
        return capture_files(self.data, self.outputs)

    def thumbnail(self, view: int) -> NDArray[np.uint8] | None:
        """A training photo [h, w, 3], small and on white. A packed file has none."""
        return self.views("train").thumbnail(view)

    def mask(self, view: int) -> NDArray[np.bool_] | None:
        """A training view's coarse mask at its camera's size, or None if the capture has no masks."""
        return self.views("train").coarse_mask(view)


def capture_files(data: Path, outputs: DataparserOutputs) -> list[Path]:
    """`Scene.capture_files`, before there is a scene."""
    from core_ns.capture.posing.sources import is_bare, list_sources  # every command imports this module

    files = [data, *outputs.image_filenames, *filter(None, outputs.mask_filenames or ())]
    with suppress(UserError):  # too few photos are left
        files += list_sources(data) if is_bare(data) else ()
    return files


def to_input_frame(outputs: DataparserOutputs) -> Tensor:
    """`Scene.to_input_frame` for any dataparser's outputs."""
    to_model = torch.eye(4, dtype=torch.float64)
    to_model[:3] = outputs.dataparser_scale * outputs.dataparser_transform[:3].double()
    return to_model.inverse()
