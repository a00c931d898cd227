"""Places a browser's camera."""

from __future__ import annotations

import numpy as np
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from viser import CameraHandle, ClientHandle

from core_ns.viewing.opening import OpeningView


def go_to(client: ClientHandle, view: OpeningView) -> None:
    """Move the camera there, with the field of view that fits its window."""
    camera = client.camera
    with client.atomic():
        camera.position = view.position * VISER_NERFSTUDIO_SCALE_RATIO
        camera.look_at = view.look_at * VISER_NERFSTUDIO_SCALE_RATIO
        camera.up_direction = view.up
        camera.fov = view.field_of_view(camera.aspect)


def is_at(client: ClientHandle, view: OpeningView) -> bool:
    """Whether the camera stands there."""
    return np.allclose(client.camera.position / VISER_NERFSTUDIO_SCALE_RATIO, view.position, atol=1e-3)


def open_at(client: ClientHandle, view: OpeningView) -> None:
    """Go there, keep it all in sight as the window changes, and come back on the page's own Reset View."""
    aspect = client.camera.aspect

    @client.camera.on_update
    def _(camera: CameraHandle) -> None:
        nonlocal aspect
        is_resized, aspect = camera.aspect != aspect, camera.aspect
        # The page starts at, and resets to, a place that is inside the subject.
        is_reset = np.allclose(np.abs(camera.position), 3, atol=1e-2) and np.allclose(camera.look_at, 0, atol=1e-2)
        if is_reset or (is_resized and is_at(client, view)):
            go_to(client, view)

    go_to(client, view)
