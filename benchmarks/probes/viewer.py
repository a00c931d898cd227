"""Times the viewer on a run, and writes a camera path as its Render tab would."""

import json
import math
import re
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras

from benchmarks.browser import browser_page
from benchmarks.process import tool
from core_ns.runs.opening import open_run

_FRAMES = 5
_VIEWER_SIZE, _VIDEO_SIZE = (512, 288), (1920, 1080)
"""nerfstudio's defaults, the first in a wide window."""


def time_opening(command: list[Any]) -> float:
    """From typing a viewer's command to the first picture in a browser."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    flags = "--viewer.websocket-host", address[0], "--viewer.websocket-port", str(address[1])
    with browser_page(url := f"http://{address[0]}:{address[1]}") as page:
        start = time.perf_counter()
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as viewer:
            try:
                assert viewer.stdout is not None
                next(line for line in viewer.stdout if url in line)
                page.goto(url)
                page.get_by_text(re.compile(r"Resolution: [1-9]")).wait_for()
                return time.perf_counter() - start
            finally:
                viewer.kill()


def main(run: Path, camera_path: Path, output: Path) -> None:
    opening = time_opening([tool("ns-viewer"), "--load-config", run / "config.yml"])
    pipeline = open_run(run / "config.yml")
    cameras = pipeline.training_cameras().to("cpu")
    poses = cameras.camera_to_worlds[torch.linspace(0, len(cameras) - 1, _FRAMES).long()]
    tangent, (width, height) = float((cameras.width / cameras.fx).median()), _VIEWER_SIZE

    seconds = []
    for pose in poses:
        camera = Cameras(pose[None], width / tangent, width / tangent, width / 2, height / 2, width, height)
        start = time.perf_counter()
        pipeline.model.get_outputs_for_camera(camera.to(pipeline.device))["rgb"].cpu()
        seconds.append(time.perf_counter() - start)
    output.write_text(json.dumps({"ns-viewer, to a picture": opening, "a viewer frame": sorted(seconds)[_FRAMES // 2]}))

    fov = math.degrees(2 * math.atan(tangent * height / width / 2))
    path = [{"camera_to_world": [*pose.flatten().tolist(), 0, 0, 0, 1], "fov": fov} for pose in poses]
    width, height = _VIDEO_SIZE
    camera_path.write_text(
        json.dumps({"render_width": width, "render_height": height, "seconds": 1, "camera_path": path})
    )


if __name__ == "__main__":
    tyro.cli(main)
