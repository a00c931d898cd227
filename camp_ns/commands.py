"""The command `ns-camp`."""

import signal
import sys
from pathlib import Path

import tyro

from core_ns.errors import report_errors_plainly


def cameras(load_config: Path, output_dir: Path, data: Path | None = None) -> None:
    """Write the refined cameras as a capture that any method accepts, with seed points and a plot of the changes.

    Args:
        load_config: The config.yml or the folder of a run of tensorf-camp or nerfacto-camp.
        output_dir: Where transforms.json, seed_points.ply and camera_changes.png go.
        data: The capture's place, if it has moved. Its photos serve to score the views and to fit held-out cameras.
    """
    from camp_ns.export.cameras import export_cameras  # so that --help need not wait for nerfstudio
    from core_ns.runs.opening import open_scene

    export_cameras(open_scene(load_config, data), output_dir)


def poses(data: Path, output_dir: Path) -> None:
    """Find the camera poses of a video or of photos, and write a capture that any method accepts.

    Args:
        data: A video, or a folder of photos. Any poses that it holds are ignored.
        output_dir: Where transforms.json, the frames and sparse_pc.ply go.
    """
    from core_ns.capture.posing.export import export_poses

    try:
        export_poses(data, output_dir)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def entrypoint() -> None:
    report_errors_plainly()
    tyro.extras.subcommand_cli_from_dict({"cameras": cameras, "poses": poses})
