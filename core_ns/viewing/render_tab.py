"""nerfstudio's Render tab, with its paths beside the run, the scene's field of view, and a command that is quoted."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nerfstudio.viewer.control_panel import ControlPanel
from nerfstudio.viewer.render_panel import populate_render_tab
from viser import GuiEvent, ViserServer

from core_ns.errors import UserError
from core_ns.runs.packed.container import is_packed
from core_ns.viewing.camera_path import mend_camera_path
from core_ns.viewing.dialogs import command_markdown, reporting_errors
from core_ns.viewing.opening import OpeningView
from core_ns.viewing.overridden import Overridden

_VIDEO_ASPECT = 1920 / 1080
_Callback = Callable[[GuiEvent], None]


class RenderTab:
    """The stock tab keeps its controls in closures, so it is built on a server that lets us see and adjust them."""

    def __init__(
        self, server: ViserServer, panel: ControlPanel, config_path: Path, view: OpeningView, note: Callable[[], str]
    ) -> None:
        self._gui, self._config_path, self._note = server.gui, config_path, note
        self._degrees = round(math.degrees(view.video_field_of_view(_VIDEO_ASPECT)), 2)
        self._controls: dict[str, Any] = {}
        adders = {name: self._adder(name) for name in ("add_slider", "add_button", "add_number", "add_text")}
        watched: Any = Overridden(server, gui=Overridden(server.gui, **adders))
        mend_camera_path()
        self.state = populate_render_tab(watched, config_path, config_path.parent, panel)

    def stop_playing(self) -> None:
        """The thread of the button Play runs until that is visible again, and would keep the process alive."""
        self._controls["Play"].visible = True

    def _adder(self, method: str) -> Callable[..., Any]:
        def add(label: str, *arguments: Any, **settings: Any) -> Any:
            if label == "Default FOV":
                settings["initial_value"] = self._degrees
            control = self._controls[label] = getattr(self._gui, method)(label, *arguments, **settings)
            mended = {"Generate Command": self._generate, "Load Path": self._open_load_dialog}.get(label)
            return control if mended is None else _routed(control, mended)

        return add

    def _generate(self, stock: _Callback, event: GuiEvent) -> None:
        """`stock` writes the path, and opens a dialog whose text is replaced."""
        client, name, run = event.client, self._controls["Render name"].value, self._config_path.parent
        assert client is not None
        with reporting_errors(client, "The camera path was not saved"):
            if is_packed(self._config_path):
                raise UserError("ns-render opens only runs. ns-tensorf video makes a video of a packed file.")
            if self._controls["Duration (sec)"].value * self._controls["FPS"].value < 1:
                raise UserError("It has no frames. Press Add Keyframe in two places or more.")
            if not name or Path(name).name != name:
                raise UserError("The render name must be a file's name, with no folder.")
            command = (
                *("ns-render", "camera-path", "--load-config", self._config_path),
                *("--camera-path-filename", run / "camera_paths" / f"{name}.json"),
                *("--output-path", run / "renders" / f"{name}.mp4"),
            )
            text = command_markdown(command, self._note())
            stock(_with_gui(event, add_markdown=lambda _: client.gui.add_markdown(text)))

    def _open_load_dialog(self, stock: _Callback, event: GuiEvent) -> None:
        client = event.client
        assert client is not None

        def add_button(label: str) -> Any:
            button = client.gui.add_button(label)
            return _routed(button, self._load) if label == "Load" else button

        with reporting_errors(client, "The camera paths cannot be listed"):
            stock(_with_gui(event, add_button=add_button))

    def _load(self, stock: _Callback, event: GuiEvent) -> None:
        """`stock` leaves the keyframes that have the file's default field of view with the slider's."""
        assert event.client is not None
        with reporting_errors(event.client, "The camera path cannot be read"):
            stock(event)
            path = self._config_path.parent / "camera_paths" / f"{self._controls['Render name'].value}.json"
            slider = self._controls["Default FOV"]
            slider.value = json.loads(path.read_bytes()).get("default_fov", slider.value)


def _routed(button: Any, route: Callable[[_Callback, GuiEvent], None]) -> Any:
    """A button whose clicks go to `route`, along with the callback that was meant."""
    return Overridden(button, on_click=lambda stock: button.on_click(lambda event: route(stock, event)))


def _with_gui(event: GuiEvent, **methods: Any) -> GuiEvent:
    assert event.client is not None
    client: Any = Overridden(event.client, gui=Overridden(event.client.gui, **methods))
    return replace(event, client=client)
