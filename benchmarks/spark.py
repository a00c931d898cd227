"""Draws a file of splats with Spark, a viewer that we did not write."""

from __future__ import annotations

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from benchmarks.browser import NODE_MODULES, browser_page
from benchmarks.pages import from_data_address, to_page_camera

_Z_UP_TO_Y_UP = torch.tensor([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]], dtype=torch.float64)
_AS_3DGS = {
    "rendererOptions": {"sortRadial": False, "preBlurAmount": 0.3, "blurAmount": 0, "accumExtSplats": True},
    "meshOptions": {"extSplats": True},
}
"""Spark's settings for the original method's sorting and blur, at full precision."""


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def spark() -> Iterator[Callable[..., list[Tensor]]]:
    """A function that draws a file from cameras whose z is up, and gives their pictures [H, W, 3]."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "node_modules").symlink_to(NODE_MODULES)
        shutil.copy(Path(__file__).with_name("spark.html"), folder)
        # Browsers load no modules from files.
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        try:
            with browser_page(address) as page:
                page.goto(f"{address}spark.html")

                def draw(file: Path, cameras: list[Cameras], background: Tensor, as_3dgs: bool = True) -> list[Tensor]:
                    name = shutil.copy(file, tempfile.mkdtemp(dir=folder))
                    request = {
                        "file": Path(name).relative_to(folder).as_posix(),
                        "cameras": [to_page_camera(camera, _Z_UP_TO_Y_UP) for camera in cameras],
                        "background": background.tolist(),
                    }
                    addresses = page.evaluate("(request) => draw(request)", request | (_AS_3DGS if as_3dgs else {}))
                    return list(map(from_data_address, addresses))

                yield draw
        finally:
            server.shutdown()
            server.server_close()
