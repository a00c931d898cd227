"""The depth maps that come with a capture."""

import numpy as np
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray

from core_ns.cameras.turning import upright_turns
from core_ns.capture.images import read_depth
from core_ns.errors import UserError

_REMEDY = "--pipeline.model.geometry sweep finds depth from the photos."


def views_with_depth(outputs: DataparserOutputs) -> list[int]:
    views = [index for index, path in enumerate(outputs.metadata.get("depth_filenames") or []) if path]
    if not views:
        raise UserError(f"No training view of the capture has a depth_file_path. {_REMEDY}")
    return views


def depth_of_view(outputs: DataparserOutputs, view: int) -> NDArray[np.float32]:
    """Depth [H, W] of the upright picture, along the camera's axis, in the model's units. NaN is a hole."""
    if view not in views_with_depth(outputs):
        raise UserError(f"{outputs.image_filenames[view]} has no depth_file_path. {_REMEDY}")
    size = int(outputs.cameras.width[view]), int(outputs.cameras.height[view])
    unit = outputs.metadata["depth_unit_scale_factor"] * outputs.dataparser_scale
    depth = read_depth(outputs.metadata["depth_filenames"][view], size) * np.float32(unit)
    return np.rot90(depth, -upright_turns(outputs)[view]).copy()
