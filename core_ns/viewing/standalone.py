"""The viewer of `ns-tensorf view`, which opens a run or a packed file without reading any config.yml."""

from dataclasses import replace
from pathlib import Path

from core_ns.config import FastTrainerConfig
from core_ns.runs.checkpoint import absolute, find_checkpoint
from core_ns.runs.opening import open_run
from core_ns.runs.packed.container import is_packed
from core_ns.training.progress import Report
from core_ns.viewing.ns_viewer import serve
from core_ns.viewing.server import checked_address


def view_scene(path: Path, host: str, port: int) -> None:
    """Serves the scene until Ctrl-C or SIGTERM."""
    config = replace(FastTrainerConfig().viewer, websocket_host=host, websocket_port=port)
    checked_address(config)
    path = absolute(path)
    named = path if is_packed(path) else find_checkpoint(path).parent.parent / "config.yml"
    serve(config, named, open_run(path), Report(1, 1), "saved")
