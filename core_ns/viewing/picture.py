"""Turns a browser's camera and the viewer's controls into a picture."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.model_components.renderers import background_color_override_context
from nerfstudio.models.base_model import Model
from nerfstudio.utils.colormaps import apply_colormap
from nerfstudio.viewer.control_panel import ControlPanel
from nerfstudio.viewer.utils import CameraState, get_camera
from numpy.typing import NDArray
from torch import Tensor, nn

from core_ns.viewing.lazy import evaluating
from core_ns.viewing.subject_switch import ModelSource

_LEAST_SIDE, _MOST_SIDE = 64, 2048
"""The ends of the slider Max res, whose box takes any number."""
_DEPTH_SIDE = 256
"""Depth only hides frustums, and is slower to encode than the picture."""
_DIVIDER = 0.133, 0.157, 0.192
_NOTHING = 1e3
"""The depth of an empty ray."""


class Diagram(nn.Module):
    """A part of a model that adds an output type to the viewer alone."""

    name: str

    def draw(self, height: int, width: int) -> Tensor:
        """[H, W, 3] in [0, 1]."""
        raise NotImplementedError


@dataclass
class Picture:
    """What is sent to a browser."""

    colours: NDArray[np.uint8]
    depth: NDArray[np.float32] | None
    """Along the camera's axis, in the model's units."""


def full_pixels(panel: ControlPanel, aspect: float) -> int:
    """The size of the sharpest picture of this width over height that the controls ask for."""
    side = min(max(panel.max_res, _LEAST_SIDE), _MOST_SIDE)
    return math.ceil(side * side * min(aspect, 1 / aspect))


class Canvas:
    """Draws a model as a control panel says, and keeps the panel's lists of outputs and colour maps up to date."""

    def __init__(self, model: Model, panel: ControlPanel, stand_in: Callable[[], ModelSource | None]) -> None:
        """While `stand_in` gives a source, its model is drawn instead. The two share their parts."""
        self._model, self._panel, self._stand_in = model, panel, stand_in
        self._diagrams = {part.name: part for part in model.modules() if isinstance(part, Diagram)}
        self._names: list[str] = []
        self._shown = self._shown_beside = ""

    def draw(self, view: CameraState, pixels: int, strip_pixels: int, is_wanted: Callable[[], bool]) -> Picture | None:
        """A picture of about so many pixels, drawn strip by strip, or None if it is no longer wanted before one."""
        panel = self._panel
        height, width = (max(round(math.sqrt(pixels * ratio)), 1) for ratio in (1 / view.aspect, view.aspect))
        camera = get_camera(view, height, width).to(self._model.device)
        crop = panel.crop_obb if panel.crop_viewport else None
        colour = torch.tensor(panel.background_color, device=self._model.device) / 255
        rows, parts = max(strip_pixels // width, 1), defaultdict(list)
        with evaluating(self._model), nullcontext() if crop is None else background_color_override_context(colour):
            model = source() if (source := self._stand_in()) else self._model
            for top in range(0, height, rows):
                if top and not is_wanted():
                    return None
                strip = replace(camera, cy=camera.cy - top, height=min(rows, height - top))  # type: ignore[arg-type]
                outputs = model.get_outputs_for_camera(strip, obb_box=crop)
                if not top:
                    self._offer([*outputs, *self._diagrams])
                    names = [panel.output_render, panel.split_output_render][: 1 + panel.split]
                for name in {*names, "depth", "accumulation"} - self._diagrams.keys():
                    parts[name].append(outputs[name].cpu())
            maps = {name: torch.cat(strips) for name, strips in parts.items()}
            maps |= {name: self._diagrams[name].draw(height, width).cpu() for name in names if name in self._diagrams}
        has_depth = panel.layer_depth and view.camera_type == CameraType.PERSPECTIVE
        return Picture(self._coloured(maps, *names), _axial_depth(maps, float(camera.fx)) if has_depth else None)

    def _offer(self, names: list[str]) -> None:
        if names != self._names:
            self._names = names
            self._panel.update_output_options(names)

    def _coloured(self, maps: dict[str, Tensor], name: str, beside: str | None = None) -> NDArray[np.uint8]:
        panel = self._panel
        if name != self._shown:
            self._shown = name
            panel.update_colormap_options(maps[name].shape[-1], maps[name].dtype)  # type: ignore[arg-type]
        colours = apply_colormap(maps[name], panel.colormap_options)
        if beside is not None:
            if beside != self._shown_beside:
                self._shown_beside = beside
                panel.update_split_colormap_options(maps[beside].shape[-1], maps[beside].dtype)  # type: ignore[arg-type]
            column = round(min(max(panel.split_percentage, 0), 1) * (colours.shape[1] - 1))
            right = apply_colormap(maps[beside], panel.split_colormap_options)
            colours = torch.cat([colours[:, :column], right[:, column:]], 1)
            colours[:, column] = torch.tensor(_DIVIDER)
        return (colours * 255).clamp_(0, 255).byte().numpy()


def _axial_depth(maps: dict[str, Tensor], focal_length: float) -> NDArray[np.float32]:
    height, width = maps["depth"].shape[:2]
    stride = math.ceil(max(height, width) / _DEPTH_SIDE)
    down, across = ((np.arange(0, side, stride) + 0.5 - side / 2) / focal_length for side in (height, width))
    distances, opacities = (maps[name][::stride, ::stride, 0].numpy() for name in ("depth", "accumulation"))
    depths = distances / np.sqrt(1 + down[:, None] ** 2 + across**2)
    return np.where(opacities > 0.5, depths, _NOTHING).astype(np.float32)


def letterboxed(colours: NDArray[np.uint8], aspect: float) -> NDArray[np.uint8]:
    """The picture between black bars, in a frame of this width over height."""
    height, width = colours.shape[:2]
    above, beside = (max(round(spare / 2), 0) for spare in (width / aspect - height, height * aspect - width))
    return np.pad(colours, ((above, above), (beside, beside), (0, 0)))
