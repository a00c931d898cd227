"""The command `ns-mpi`."""

import signal
import sys
from pathlib import Path
from typing import Literal

import tyro

from core_ns.errors import report_errors_plainly
from core_ns.export.video.settings import USUAL_VIDEO, VideoFlags


def export(
    load_config: Path, output_dir: Path, quarter_turns: Literal[0, 1, 2, 3] | None = None, data: Path | None = None
) -> None:
    """Write the planes as images with a description, and a web page that shows them with no server.

    Args:
        load_config: The config.yml or the folder of a run of mpi-fast.
        output_dir: Where index.html, mpi.json and the folder planes go.
        quarter_turns: Turn the page's picture clockwise so many times. By default, so that it stands upright.
        data: The capture's new place, for a run that asks for it.
    """
    from core_ns.runs.opening import open_scene  # so that --help need not wait for nerfstudio
    from mpi_ns.export.planes import export_planes

    export_planes(open_scene(load_config, data), output_dir, quarter_turns)


def video(load_config: Path, output: Path, settings: VideoFlags = USUAL_VIDEO, data: Path | None = None) -> None:
    """Write a looping video in which the camera sways gently among the photos.

    Args:
        load_config: The config.yml or the folder of a run of mpi-fast.
        output: A file that ends in .mp4, or a folder for PNGs.
        data: The capture's new place, for a run that asks for it.
    """
    from core_ns.runs.opening import open_scene
    from mpi_ns.export.video import export_video

    export_video(open_scene(load_config, data), output, settings)


def build(
    scenes: tyro.conf.Positional[list[Path]],
    output_dir: Path,
    workers: int | None = None,
    scheduler: str | None = None,
    train_flags: str = "",
) -> None:
    """Turn many captures into exported planes, and one index page. Scenes that are finished and unchanged are skipped.

    Args:
        scenes: Videos, folders of photos, or posed captures. All their photos are used, and none is held out.
        output_dir: Where index.html and a folder for each scene go.
        workers: Scenes to build at once on each machine. By default one for every four cores. Memory may allow fewer.
        scheduler: The address of a Dask scheduler, whose workers see the same paths. By default, this machine.
        train_flags: Flags of ns-train mpi-fast for every scene, as in --train-flags="--max-num-iterations 100".
    """
    from mpi_ns.catalogue.build import build_catalogue

    try:
        sys.exit(build_catalogue(scenes, output_dir, workers, scheduler, train_flags))
    except KeyboardInterrupt:
        print("Stopped. The same command goes on with the scenes that are not finished.")
        sys.exit(128 + signal.SIGINT)


def entrypoint() -> None:
    report_errors_plainly()
    tyro.extras.subcommand_cli_from_dict({"export": export, "video": video, "build": build})
