"""The viewer of ns-train and ns-viewer: nerfstudio's panels around pictures that we pace and draw.

nerfstudio's own `Viewer` gives no say in its tabs, opens every photo, and stops drawing at the first error.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.viewer.control_panel import ControlPanel
from nerfstudio.viewer.utils import parse_object
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from nerfstudio.viewer.viewer_elements import ViewerControl, ViewerElement
from viser import ClientHandle, Icon

from core_ns.system.console import say
from core_ns.training.progress import Report
from core_ns.viewing.export_tab import ExportTab
from core_ns.viewing.frustums import TrainingCameras
from core_ns.viewing.navigation import go_to, open_at
from core_ns.viewing.next_commands import usable_with
from core_ns.viewing.painter import STILL_SECONDS, Painter
from core_ns.viewing.picture import Canvas
from core_ns.viewing.render_tab import RenderTab
from core_ns.viewing.server import address_of, start_server, stop_server
from core_ns.viewing.status import State, StatusPanel
from core_ns.viewing.subject_switch import ModelSource, SubjectSwitch

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline

_TRAINING_SHARE = 0.95
"""Where the slider Train Util starts: the share of the time that training keeps while no camera moves."""


class FastViewer:
    """Serves a pipeline's model to browsers, from the moment that it is made until `close`.

    Args:
        config: Where to listen, and how to draw.
        config_path: The run's config.yml, which commands name and beside which camera paths are saved.
        pipeline: The model and its cameras.
        report: How far the run is.
        state: What the run is doing.
        model_lock: Held by whoever uses the model.
        on_resume: Called when a paused run is to go on.
    """

    def __init__(
        self,
        config: ViewerConfig,
        config_path: Path,
        pipeline: FastPipeline,
        report: Report,
        state: State,
        model_lock: threading.Lock,
        on_resume: Callable[[], None] = lambda: None,
    ) -> None:
        self.config, self._model_lock = config, model_lock
        self._queue = threading.Lock()
        self._last_move = 0.0
        self._is_open = False
        self.painters: dict[int, Painter] = {}
        self._threads: list[Painter] = []
        self._opening = pipeline.opening_view()
        self.viser_server = server = start_server(config)
        self.status = StatusPanel(server, report, state, on_resume)
        self.cameras = TrainingCameras(server, pipeline, config, self._opening)
        reset = server.gui.add_button("Opening View", icon=Icon.HOME, color="gray")
        reset.on_click(lambda event: go_to(event.client, self._opening) if event.client else None)
        self._add_tabs(pipeline, config_path.absolute())
        self.canvas = Canvas(pipeline.model, self.control_panel, self._subject_source)
        for _, control in parse_object(pipeline, ViewerControl, ""):
            control._setup(self)
        self._is_open = True
        server.on_client_disconnect(self._disconnect)
        server.on_client_connect(self._connect)
        say(f"Viewer at {address_of(server)}")
        if config.make_share_url:
            server.request_share_url()

    def _add_tabs(self, pipeline: FastPipeline, config_path: Path) -> None:
        server, note = self.viser_server, self.status.checkpoint_note
        tabs = server.gui.add_tab_group()
        with tabs.add_tab("Control", Icon.SETTINGS):
            isolate = pipeline.subject_isolator()
            self._subject = SubjectSwitch(server, isolate, self.turn, self._redraw_all) if isolate else None
            self.control_panel = panel = ControlPanel(
                server,
                time_enabled=False,
                scale_ratio=VISER_NERFSTUDIO_SCALE_RATIO,
                rerender_cb=self._redraw_all,
                update_output_cb=lambda _: None,
                update_split_output_cb=lambda _: None,
                default_composite_depth=self.config.default_composite_depth,
            )
            panel._train_util.value = _TRAINING_SHARE
            panel.update_control_panel()
            if not self.status.is_training and not self.status.wants_pause:
                panel._train_speed.set_hidden(True)
                panel._train_util.set_hidden(True)
            for _, element in parse_object(pipeline, ViewerElement, ""):
                self._install(element)
        with tabs.add_tab("Render", Icon.CAMERA):
            self.render_tab = RenderTab(server, panel, config_path, self._opening, note)
        with tabs.add_tab("Export", Icon.PACKAGE_EXPORT):
            commands = usable_with(config_path, pipeline.export_commands())
            self._export_tab = ExportTab(
                server, panel, config_path, commands, note, lambda: self._subject_source() is not None
            )

    def _subject_source(self) -> ModelSource | None:
        return self._subject.source if self._subject else None

    def _install(self, element: ViewerElement) -> None:
        """A model's own control. As in nerfstudio, its callback has the model to itself."""
        callback = element.cb_hook

        def on_change(changed: Any) -> None:
            with self.turn():
                callback(changed)
            self._redraw_all()

        element.cb_hook = on_change
        element.install(self.viser_server)

    def _connect(self, client: ClientHandle) -> None:
        if not self._is_open:
            return
        self.painters[client.client_id] = painter = Painter(self, client)
        self._threads = [*(thread for thread in self._threads if thread.is_alive()), painter]
        open_at(client, self._opening)

        @client.camera.on_update
        def _(_: object) -> None:
            self._last_move = time.monotonic()
            painter.redraw()

        painter.redraw()
        painter.start()

    def _disconnect(self, client: ClientHandle) -> None:
        if painter := self.painters.pop(client.client_id, None):
            painter.stop()

    def _redraw_all(self) -> None:
        if self._is_open:
            self._export_tab.follow_crop()
        for painter in list(self.painters.values()):
            painter.redraw()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Take the model, at the latest once the trainer has ended its step."""
        with self._queue, self._model_lock:
            yield

    @property
    def is_moving(self) -> bool:
        """Whether a browser's camera is being moved."""
        return time.monotonic() < self._last_move + STILL_SECONDS

    def close(self) -> None:
        """Wait for the threads that draw. Python aborts if it exits while one of them is inside PyTorch."""
        self._is_open = False
        self.render_tab.stop_playing()
        for painter in self._threads:
            painter.stop()
        for painter in self._threads:
            painter.join()
        stop_server(self.viser_server)
