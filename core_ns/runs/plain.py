"""A dataparser's outputs as the tensors and plain values that a `weights_only` checkpoint can hold, and back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.scene_box import SceneBox
from torch import Tensor

from core_ns.capture.outputs import CaptureOutputs

_SEED_POINTS = "points3D_"
"""They can be millions, and serve only to start a run."""


def pack_outputs(outputs: DataparserOutputs, folder: Path) -> dict[str, Any]:
    """Files inside `folder` are named from there, so that it can move."""
    state = {each.name: getattr(outputs, each.name) for each in fields(CaptureOutputs) if hasattr(outputs, each.name)}
    state["cameras"] = {each.name: getattr(outputs.cameras, each.name) for each in fields(Cameras)}
    state["scene_box"] = outputs.scene_box.aabb
    state["dataparser_transform"] = outputs.dataparser_transform[:3].double()
    state["metadata"] = {}
    state = _packed(state, folder)
    for name, value in outputs.metadata.items():
        if not name.startswith(_SEED_POINTS):
            with suppress(TypeError):  # objects that a stock dataparser makes for other methods
                state["metadata"][name] = _packed(value, folder)
    return state


def unpack_outputs(state: dict[str, Any], locate: Callable[[str], Path]) -> CaptureOutputs:
    """`locate` gives the path for a file's stored name."""
    state = _unpacked(state, locate)
    return CaptureOutputs(**state | {"cameras": Cameras(**state["cameras"]), "scene_box": SceneBox(state["scene_box"])})


def image_names(state: dict[str, Any]) -> list[str]:
    """The photos' stored names, from what `pack_outputs` gave."""
    return [file["path"] for file in state["image_filenames"]]


def _packed(value: Any, folder: Path) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Tensor):
        return value.detach().cpu().clone()
    if isinstance(value, Path):
        return {"path": (value.relative_to(folder) if value.is_relative_to(folder) else value.absolute()).as_posix()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_packed(each, folder) for each in value)
    if isinstance(value, dict):
        return {name: _packed(each, folder) for name, each in value.items()}
    raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")


def _unpacked(value: Any, locate: Callable[[str], Path]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_unpacked(each, locate) for each in value)
    if not isinstance(value, dict):
        return value
    if value.keys() == {"path"}:
        return locate(value["path"])
    return {name: _unpacked(each, locate) for name, each in value.items()}
