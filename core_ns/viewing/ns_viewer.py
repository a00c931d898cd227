"""Makes ns-viewer show our runs in our viewer, on this machine alone unless a host is named."""

from __future__ import annotations

import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerfstudio.configs.base_config import ViewerConfig

from core_ns.config import FastTrainerConfig
from core_ns.runs.command import running_command
from core_ns.system.console import say
from core_ns.training.interrupts import StopRequest
from core_ns.training.progress import Report
from core_ns.viewing.status import State
from core_ns.viewing.viewer import FastViewer

if TYPE_CHECKING:
    from core_ns.pipeline import FastPipeline


def mend_ns_viewer() -> None:
    """Does nothing in any other command. ns-viewer discards a run's own viewer settings, and has no hook."""
    command = running_command()
    if type(command).__name__ != "RunViewer":
        return
    ours, stock = FastTrainerConfig().viewer, ViewerConfig()
    # A value that was typed cannot be told from the same default, but by the command line.
    typed = {word.partition("=")[0].replace("-", "_") for word in sys.argv}
    for name in ("websocket_host", "max_num_display_images"):
        if getattr(command.viewer, name) == getattr(stock, name) and f"__viewer.{name}" not in typed:
            setattr(command.viewer, name, getattr(ours, name))
    if command.viewer.websocket_port is None:  # or the legacy viewer would search for one on all interfaces
        command.viewer.websocket_port = command.viewer.websocket_port_default

    def start_viewer(config: Any, pipeline: FastPipeline, step: int) -> None:
        report = Report(step + 1, config.max_num_iterations)
        state: State = "finished" if report.steps_done >= report.planned_steps else "unfinished"
        serve(config.viewer, command.load_config, pipeline, report, state)

    def start_legacy_viewer(config: Any, pipeline: FastPipeline, step: int) -> None:
        pipeline.datamanager.get_datapath = config.get_base_dir  # where it saves camera paths
        start_stock_viewer(config, pipeline, step)

    script = vars(sys.modules[type(command).__module__])
    start_stock_viewer = script["_start_viewer"]
    script["_start_viewer"] = start_viewer if command.vis == "viewer" else start_legacy_viewer


def serve(config: ViewerConfig, config_path: Path, pipeline: FastPipeline, report: Report, state: State) -> None:
    """Serve a saved run until Ctrl-C or SIGTERM."""
    stop_request = StopRequest()
    with stop_request.listening():
        viewer = FastViewer(config, config_path, pipeline, report, state, threading.Lock())
        say("Press Ctrl-C to quit.")
        while stop_request.signal_number is None:
            time.sleep(0.05)
        viewer.close()
