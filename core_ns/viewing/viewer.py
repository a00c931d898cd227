"""Where the viewer's camera starts, and how its drawing ends."""

from __future__ import annotations

import threading
from collections.abc import Callable

import numpy as np
from nerfstudio.viewer.render_state_machine import RenderStateMachine
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from torch import Tensor
from viser import ClientHandle


class OpeningView(ViewerControl):
    """Opens the viewer with the pose and field of view that `find_camera` gives.

    The viewer's own choice, half a unit from the origin, is inside the subject. Both ns-train and ns-viewer find this
    control among the attributes of a pipeline.
    """

    def __init__(self, find_camera: Callable[[], tuple[Tensor, float | None]]) -> None:
        super().__init__()
        self._find_camera = find_camera

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        self.viser_server.on_client_connect(self._place_camera)

    def _place_camera(self, client: ClientHandle) -> None:
        pose, field_of_view = self._find_camera()
        backward, position = pose[:, 2:].T.numpy(force=True)
        # The mouse orbits this point: straight ahead, and as far away as the subject.
        look_at = position - backward * max(float(np.linalg.norm(position)), 1.0)
        with client.atomic():
            if field_of_view is not None:
                client.camera.fov = field_of_view
            client.camera.position = position * VISER_NERFSTUDIO_SCALE_RATIO
            client.camera.look_at = look_at * VISER_NERFSTUDIO_SCALE_RATIO


def stop_drawing(viewer: Viewer) -> None:
    """Waits for the viewer's threads. Python aborts if it exits while one of them is inside PyTorch."""
    viewer.ready = False
    # The viewer's own list lacks the thread of a browser that left in the middle of a picture.
    for thread in threading.enumerate():
        if isinstance(thread, RenderStateMachine) and thread.viewer is viewer:
            thread.running, thread.interrupt_render_flag = False, True
            thread.join()
