"""Which of nerfstudio's commands is opening a run. They tell a plugin nothing, so this is read from the call stack."""

import traceback
from pathlib import Path
from typing import Any


def running_command() -> Any:
    """The parsed flags of the ns-eval, ns-render, ns-viewer or ns-export that is calling, or None. They may be changed.

    Their class names the command: `ComputePSNR`, `RunViewer`, `RenderCameraPath`, `ExportPointCloud` and so on.
    """
    return _argument("main", "self")


def opened_config() -> Path | None:
    """The config.yml that nerfstudio's `eval_setup` is opening, if that is calling."""
    return _argument("eval_setup", "config_path")


def _argument(function: str, name: str) -> Any:
    for frame, _ in traceback.walk_stack(None):
        package = frame.f_globals.get("__package__") or ""
        if frame.f_code.co_name == function and package.startswith("nerfstudio.") and name in frame.f_locals:
            return frame.f_locals[name]
    return None
