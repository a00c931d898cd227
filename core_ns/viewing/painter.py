"""The thread that keeps one browser's picture up to date."""

from __future__ import annotations

import math
import threading
import time
from typing import TYPE_CHECKING, Any

import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.viewer.utils import CameraState
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from viser import ClientHandle
from viser.transforms import SO3

from core_ns.viewing.dialogs import report_error
from core_ns.viewing.frustums import Frustums
from core_ns.viewing.pacing import Pace
from core_ns.viewing.picture import full_pixels, letterboxed

if TYPE_CHECKING:
    from core_ns.viewing.viewer import FastViewer

STILL_SECONDS = 0.15
"""A camera that has not moved for so long is at rest."""
_STRIP_SECONDS = 0.08
"""A picture can be given up after each strip."""
_COARSE_JPEG_QUALITY = 60
_SECONDS_BEFORE_FRUSTUMS = 1.5
"""A browser takes a while to build them, and the model is to be seen first."""


class Painter(threading.Thread):
    """Answers each change with a coarse picture, sharpens it, and then follows the training."""

    def __init__(self, viewer: FastViewer, client: ClientHandle) -> None:
        super().__init__(daemon=True)
        self._viewer, self._client = viewer, client
        self._pace = Pace()
        self.frustums = Frustums(viewer.cameras, client)
        self._frustums_time = math.inf
        self._changed = threading.Event()
        self._is_running = True
        self._shown_step = -1
        self._shown_time = self._start_time = time.monotonic()
        self._error: type | None = None

    def redraw(self) -> None:
        """The camera or a control has changed."""
        self._changed.set()

    def stop(self) -> None:
        """End after the current strip."""
        self._is_running = False
        self._changed.set()

    def run(self) -> None:
        while self._is_running:
            has_changed = self._changed.wait(STILL_SECONDS)
            if has_changed:
                self._changed.clear()
            try:
                self._paint_if_due(has_changed)
                if not has_changed and time.monotonic() > self._frustums_time:
                    self._frustums_time = math.inf
                    self.frustums.update()
            except Exception as error:  # whatever went wrong, the next change must get its picture
                self._pace.is_refining, self._shown_step = False, self._viewer.status.steps_done
                self._shown_time = time.monotonic()  # or a lasting error would be retried at once, and starve training
                if type(error) is not self._error and self._is_running:
                    report_error(self._client, "This picture could not be drawn", error)
                self._error = type(error)

    def _paint_if_due(self, has_changed: bool) -> None:
        viewer, pace, status = self._viewer, self._pace, self._viewer.status
        is_stale, is_training = status.steps_done != self._shown_step, status.is_training
        if not self._is_running or (self._error and not has_changed and not is_stale):
            return
        full = full_pixels(viewer.control_panel, self._view().aspect)
        if has_changed:
            pixels = pace.after_change(full)
        elif is_training:
            share = (1 - viewer.control_panel.train_util) / max(len(viewer.painters), 1)
            waited, run_seconds = (time.monotonic() - then for then in (self._shown_time, self._start_time))
            pixels = pace.while_training(full, is_stale, share, waited, max(run_seconds, status.seconds_trained))
        else:
            pixels = pace.at_rest(full, is_stale)
        if pixels:
            self._paint(pixels, has_changed, is_training)

    def _paint(self, pixels: int, is_coarse: bool, was_training: bool) -> None:
        viewer, client = self._viewer, self._client

        def is_wanted() -> bool:
            return is_coarse or not (self._changed.is_set() or viewer.status.is_training > was_training)

        with viewer.turn():
            start, view, step = time.monotonic(), self._view(), viewer.status.steps_done
            picture = viewer.canvas.draw(view, pixels, self._pace.affordable(_STRIP_SECONDS, pixels), is_wanted)
            if picture is None or not self._is_running:
                return
            colours, depth = picture.colours, picture.depth
            if viewer.render_tab.state.preview_render:
                colours, depth = letterboxed(colours, client.camera.aspect), None
            client.scene.set_background_image(
                colours,
                format=viewer.config.image_format,
                jpeg_quality=_COARSE_JPEG_QUALITY if is_coarse else viewer.config.jpeg_quality,
                depth=None if depth is None else depth * VISER_NERFSTUDIO_SCALE_RATIO,
            )
            client.flush()
            shown_step, self._shown_step, self._shown_time, self._error = self._shown_step, step, time.monotonic(), None
            self._pace.record(pixels, self._shown_time - start)
            if step != shown_step:
                viewer.cameras.follow_refinement()
        first_time = self._shown_time + _SECONDS_BEFORE_FRUSTUMS * (not self.frustums.handles)
        self._frustums_time = min(self._frustums_time, first_time)
        if not self._changed.is_set():  # the page compiles each text anew, which would slow a drag
            viewer.status.show_picture(*picture.colours.shape[:2])

    def _view(self) -> CameraState:
        camera, path = self._client.camera, self._viewer.render_tab.state
        # The browser's camera looks along its z axis, and nerfstudio's against it.
        rotation = torch.tensor(SO3(camera.wxyz).as_matrix() * [1, -1, -1])
        pose = torch.column_stack([rotation, torch.tensor(camera.position) / VISER_NERFSTUDIO_SCALE_RATIO])
        if path.preview_render and path.preview_fov:
            lens: Any = CameraType[path.preview_camera_type.upper()]
            return CameraState(path.preview_fov, path.preview_aspect, pose, lens)
        return CameraState(camera.fov, camera.aspect, pose, CameraType.PERSPECTIVE)
