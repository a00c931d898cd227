"""Puts a viewer, its data and a still picture into one HTML file that asks nothing of the network."""

from __future__ import annotations

import base64
import html
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, Literal

from PIL import Image
from torch import Tensor

from core_ns.dataparser import DEMO_DATA
from core_ns.runs.packed.container import is_packed
from core_ns.runs.scene import Scene
from core_ns.system.media import scene_name

PAGE = "index.html"

_SHELL = files("core_ns.export.web")
_SHELL_SCRIPTS = "gl.js", "input.js", "shell.js"
_IMPORTS_AND_EXPORTS = re.compile(r"^import .*\n|^export ", re.MULTILINE)
_STILL_SIDE, _STILL_QUALITY = 1280, 80


@dataclass(frozen=True)
class Page:
    title: str
    still: Image.Image
    """The opening view. It shows while the page loads, and wherever the viewer cannot run."""
    scripts: Sequence[Traversable]
    """The viewer's modules, each after those that it imports. The last calls `showPage` of shell.js."""
    description: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)
    background: tuple[float, ...] = (0.07, 0.07, 0.07)
    fit: Literal["contain", "cover"] = "contain"
    """Whether a window of another shape shows all of the still, or is filled by it."""

    def html(self) -> bytes:
        """The whole file."""
        scripts = [*(_SHELL / name for name in _SHELL_SCRIPTS), *self.scripts]
        data = {"description": self.description, "files": {name: _base64(file) for name, file in self.files.items()}}
        fields = {
            "title": html.escape(self.title),
            "background": "#" + bytes(round(255 * share) for share in self.background).hex(),
            "fit": self.fit,
            "still": _base64(self._coded_still()),
            "script": "\n".join(_IMPORTS_AND_EXPORTS.sub("", script.read_text("utf-8")) for script in scripts),
            # With no "<" in it, a name cannot end the element that holds it.
            "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        }
        # In one pass, so that a title is never taken for a field.
        page = re.sub(r"{{(\w+)}}", lambda found: fields[found[1]], (_SHELL / "page.html").read_text("utf-8"))
        return page.encode(errors="replace")  # a folder's name may hold bytes that are no text

    def _coded_still(self) -> bytes:
        still = self.still.copy()
        still.thumbnail((_STILL_SIDE, _STILL_SIDE))
        still.save(file := io.BytesIO(), "webp", quality=_STILL_QUALITY)
        return file.getvalue()


def title_of(scene: Scene) -> str:
    """The name of the scene's capture, or of its packed file. The folder round that may bear its owner's name."""
    if is_packed(scene.data):
        return scene.data.stem
    return "demo" if scene.data == DEMO_DATA else scene_name(scene.data)


def as_picture(values: Tensor) -> Image.Image:
    """The 8-bit image of `values` [H, W] or [H, W, 3], from 0 to 1."""
    return Image.fromarray(values.clamp(0, 1).mul_(255).round_().byte().numpy(force=True))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
