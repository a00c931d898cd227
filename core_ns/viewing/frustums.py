"""The training cameras, as the viewer draws them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from numpy.typing import NDArray
from viser import CameraFrustumHandle, ClientHandle, Icon, ViserServer
from viser.transforms import SO3

from core_ns.cameras.poses import Array
from core_ns.cameras.rig import Rig
from core_ns.viewing.navigation import go_to, is_at
from core_ns.viewing.opening import OpeningView, view_of_photo

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline

_CLEARANCE = 8
"""A frustum nearer to the eye than this many times its size would cover the picture."""
_STOCK_DISTANCE = 0.6
"""nerfstudio's size of frustum suits cameras that are this far from their subject."""


class TrainingCameras:
    """Where the cameras stand, and the buttons that hide and show them in all browsers."""

    def __init__(self, server: ViserServer, pipeline: FastPipeline, config: ViewerConfig, opening: OpeningView) -> None:
        self._pipeline, self.opening = pipeline, opening
        self.follow_refinement()
        count, most = len(self.rig), config.max_num_display_images
        self.views = np.linspace(0, count - 1, count if most < 0 else min(most, count)).astype(int).tolist()
        distance = float(np.linalg.norm(opening.look_at - opening.position))
        self.size = config.camera_frustum_scale * distance / _STOCK_DISTANCE
        self.thumbnail = functools.cache(pipeline.datamanager.thumbnail)
        self._group = server.scene.add_frame("/cameras", show_axes=False)
        self._hide = server.gui.add_button("Hide Train Cams", icon=Icon.EYE_OFF)
        self._show = server.gui.add_button("Show Train Cams", icon=Icon.EYE, visible=False)
        self._hide.on_click(lambda _: self._set_visible(False))
        self._show.on_click(lambda _: self._set_visible(True))

    def follow_refinement(self) -> None:
        """Read the cameras anew. The caller must have the model to itself."""
        self.rig = Rig.from_cameras(self._pipeline.training_cameras().to("cpu"))

    def _set_visible(self, is_visible: bool) -> None:
        self._group.visible = self._hide.visible = is_visible
        self._show.visible = not is_visible


class Frustums:
    """One browser's frustums, less those that are in its way. A click on one goes to that camera."""

    def __init__(self, cameras: TrainingCameras, client: ClientHandle) -> None:
        self._cameras, self._client = cameras, client
        self.handles: dict[int, CameraFrustumHandle] = {}
        self._poses: dict[int, Array] = {}

    def update(self) -> None:
        """Follow the refinement and the browser's camera. A frustum is sent when it is first seen."""
        rig = self._cameras.rig
        is_clear = ~self._in_the_way(rig.origins)
        for view in self._cameras.views:
            if is_clear[view] and view not in self.handles:
                self.handles[view] = self._add(view)
            if handle := self.handles.get(view):
                if not np.array_equal(self._poses.get(view, 0), pose := rig.poses[view]):
                    self._poses[view] = pose
                    handle.position = pose[:, 3] * VISER_NERFSTUDIO_SCALE_RATIO
                    handle.wxyz = SO3.from_matrix(pose[:, :3] * [1, -1, -1]).wxyz
                if handle.visible != is_clear[view]:
                    handle.visible = bool(is_clear[view])

    def _in_the_way(self, origins: Array) -> NDArray[np.bool_]:
        """Those close to the eye, and in the opening view all that are nearer than the subject."""
        opening = self._cameras.opening
        offsets = origins * VISER_NERFSTUDIO_SCALE_RATIO - self._client.camera.position
        to_subject = (opening.look_at - opening.position) * VISER_NERFSTUDIO_SCALE_RATIO
        is_before = (offsets @ to_subject < to_subject @ to_subject) & is_at(self._client, opening)
        return is_before | (np.linalg.norm(offsets, axis=1) < _CLEARANCE * self._cameras.size)

    def _add(self, view: int) -> CameraFrustumHandle:
        cameras = self._cameras
        across, upward = half_tangents = cameras.rig.half_tangents[view]
        handle = self._client.scene.add_camera_frustum(
            f"/cameras/camera_{view:05d}",
            fov=float(2 * np.arctan(upward)),
            aspect=float(across / upward),
            scale=cameras.size,
            image=cameras.thumbnail(view),
            visible=False,
        )
        handle.on_click(lambda _: go_to(self._client, view_of_photo(cameras.rig.poses[view], half_tangents)))
        return handle
