"""The dataparsers `auto-data` and `llff-data`.

Every nerfstudio command imports this module, while its own datamanagers are only half imported. So the readers are
imported when they are first used.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tyro
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.plugins.registry_dataparser import DataParserSpecification
from nerfstudio.utils.rich_utils import CONSOLE

from core_ns.errors import UserError
from core_ns.system.console import say

if TYPE_CHECKING:
    from core_ns.capture.outputs import PreparedCapture
    from core_ns.capture.readers.recognise import Check
    from core_ns.capture.views import Capture
    from core_ns.space.frame import Frame

DEMO_DATA = Path("fastfields-demo")
"""Stands for the demo scene. The cache's own path would tie a saved config to one machine."""
FROM_BARE_INPUT = "from_bare_input"
"""Set in the metadata where the images are frames that we made of a video or of bare photos."""


@dataclass
class CaptureDataParserConfig(DataParserConfig):
    """Reads a nerfstudio, instant-ngp, Blender, COLMAP or LLFF capture."""

    _target: type = field(default_factory=lambda: CaptureDataParser)
    data: Path = DEMO_DATA
    """A video, a folder of photos, or a posed capture's folder or poses file. By default, a generated demo scene."""
    demo: Literal["orbit", "forward", "unbounded"] = "orbit"
    """Which demo scene to use when there is no --data."""
    eval_interval: int = 8
    """Hold out every n-th image by name, unless the capture has a split of its own."""
    train_on_all: bool = False
    """Train on every image and hold none out."""
    cut_out: bool | None = None
    """Whether what is transparent, masked or of one flat colour is the empty space around an object. By default, the
    outlines decide."""
    turn_photos: Literal[0, 90, 180, 270] | None = None
    """The clockwise turn, in degrees, that stands the posed photos up. By default, their EXIF tags or the cameras
    decide."""
    check_poses: bool = True
    """Compare the poses with the photos: mend their convention, leave out misplaced views, and stop if none fits."""
    downscale_factor: tyro.conf.Suppress[int | None] = None
    """Where `ns-render dataset` puts its --downscale-factor. Training has the datamanager's flag."""


class CaptureDataParser(DataParser):
    """Reads the capture once, and serves every split from that."""

    config: CaptureDataParserConfig
    stored_frame: Frame | None = None
    """Set for a run that stored only its frame. The capture is then read as written, and not placed again."""
    refines_cameras = False
    """Set for a method that repairs rough cameras."""
    _is_bare = False

    @property
    def _check(self) -> Check:
        return ("refined" if self.refines_cameras else "fixed") if self.config.check_poses else None

    def _read(self, path: Path) -> Capture:
        from core_ns.capture.posing.cache import capture_folder, describe_poses
        from core_ns.capture.readers.recognise import read_capture

        folder = capture_folder(path) if self.stored_frame is None else path
        self._is_bare = folder != path
        if self._is_bare:
            say(describe_poses(path, folder))
        # Poses that we found ourselves come from these very photos.
        return read_capture(folder, mend=self.stored_frame is None, check=None if self._is_bare else self._check)

    @cached_property
    def _prepared(self) -> PreparedCapture:
        from core_ns.capture.outputs import PreparedCapture
        from core_ns.demo.cache import cached_demo

        config = self.config
        if config.eval_interval < 2:
            raise UserError(f"--eval-interval must be 2 or more, not {config.eval_interval}. See also --train-on-all.")
        path = cached_demo(config.demo) if config.data == DEMO_DATA else config.data.expanduser()
        turns = None if config.turn_photos is None else config.turn_photos // 90
        prepared = PreparedCapture(
            self._read(path), config.eval_interval, config.train_on_all, self.stored_frame, config.cut_out, turns
        )
        for line in prepared.describe():
            CONSOLE.out(line, highlight=False)
        return prepared

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        outputs = self._prepared.outputs(split)
        if self._is_bare:
            outputs.metadata[FROM_BARE_INPUT] = True
        return outputs


@dataclass
class LLFFDataParserConfig(CaptureDataParserConfig):
    """Reads LLFF's poses_bounds.npy, even where the folder holds another format too."""

    _target: type = field(default_factory=lambda: LLFFDataParser)
    demo: tyro.conf.Suppress[Literal["orbit"]] = "orbit"


class LLFFDataParser(CaptureDataParser):
    """Reads only LLFF captures."""

    def _read(self, path: Path) -> Capture:
        from core_ns.capture.readers.recognise import read_llff_capture

        if self.config.data == DEMO_DATA:
            raise UserError("llff-data needs --data with the folder that holds poses_bounds.npy.")
        return read_llff_capture(path, mend=self.stored_frame is None, check=self._check)


def photo_folder(parser: DataParserConfig, data: Path, saved: Collection[str] = (), was_bare: bool = False) -> Path:
    """The folder from which the files of the capture at `data` are named.

    A saved run gives its photos' names as `saved`, and whether they came from a video or bare photos.
    """
    from core_ns.capture.posing.cache import capture_folder, frames_folder
    from core_ns.capture.posing.sources import is_bare
    from core_ns.demo.cache import cached_demo

    if data == DEMO_DATA and isinstance(parser, CaptureDataParserConfig):
        return cached_demo(parser.demo)
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if was_bare and is_bare(data):
        return frames_folder(data, saved)
    if not saved and isinstance(parser, CaptureDataParserConfig):
        data = capture_folder(data)
    return data.parent if data.is_file() else data


auto_data = DataParserSpecification(CaptureDataParserConfig(), "Any nerfstudio, Blender, COLMAP or LLFF capture.")
llff_data = DataParserSpecification(LLFFDataParserConfig(), "An LLFF capture with poses_bounds.npy.")
