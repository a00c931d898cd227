"""Times the viewer of a run that is training, in Chromium, and what it costs the run."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tyro
from playwright.sync_api import Page

from benchmarks.browser import browser_page, limit_frames
from benchmarks.process import tool

_HOST = "http://127.0.0.1:"
_WINDOW = {"width": 960, "height": 540}
_BUSY_FRAME_MS, _RESTING_FRAME_MS = 100, 5000
"""Between the page's own frames. They are drawn in software here, on the trainer's cores, where a user has a GPU."""
_DRAGS, _DRAG_PIXELS, _REST_MS = 7, 120, 3000
_GROWN = 0.26
"""The part of a run after which the grid has its full size."""

_RECORDER = """
window.pictures = [];
addEventListener("pointerdown", () => (window.pressed = Date.now()), true);
const createObjectURL = URL.createObjectURL;
URL.createObjectURL = (blob) => (blob.type === "image/jpeg" && record(blob), createObjectURL(blob));
async function record(blob) {
  if (new Uint8Array(await blob.slice(0, 1).arrayBuffer())[0] !== 0xff) return;  // its depth map, a PNG
  const context = new OffscreenCanvas(32, 32).getContext("2d", { willReadFrequently: true });
  context.drawImage(await createImageBitmap(blob), 0, 0, 32, 32);
  pictures.push({ time: Date.now(), blues: context.getImageData(0, 0, 32, 32).data.filter((_, i) => i % 4 === 2) });
}
window.firstUnlike = (blue, since) => pictures.find(
  ({ time, blues }) => time > since && blues.filter((value, i) => Math.abs(value - blue(blues, i)) > 40).length > 50
)?.time;
"""
"""Keeps each picture that the page has decoded. One is unlike another if 5% of it differs by a sixth of the range."""


class _Run:
    """The output of ns-train, which is read only as far as asked."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout is not None
        self._lines = process.stdout

    def wait_for(self, pattern: str) -> re.Match[str]:
        return next(match for line in self._lines if (match := re.search(pattern, line)))


@contextmanager
def _training(data: Path, steps: int, folder: Path) -> Iterator[tuple[_Run, str]]:
    flags = "--data", data, "--output-dir", folder, "--max-num-iterations", str(steps)
    with subprocess.Popen([tool("ns-train"), "tensorf-vm", *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            run = _Run(process)
            yield run, run.wait_for(r"Viewer at (\S+)")[1]
        finally:
            process.kill()


@contextmanager
def _recording_page() -> Iterator[Page]:
    with browser_page(_HOST, viewport=_WINDOW) as page:
        limit_frames(page, _BUSY_FRAME_MS)
        page.add_init_script(_RECORDER)
        yield page


def _time_run(data: Path, steps: int, folder: Path, page: Page | None) -> dict[str, float]:
    """From the first step to the last, and to the first picture that is more than its background."""
    with _training(data, steps, folder) as (run, url):
        run.wait_for("^Step 1 of")
        start, figures = time.time(), {}
        if page is not None:
            page.goto(url)
            shown = page.wait_for_function("firstUnlike((blues) => blues[0], 0)", polling=200).json_value()
            figures["picture"] = shown / 1000 - start
            page.evaluate(f"window.frameGap = {_RESTING_FRAME_MS}")
        run.wait_for(f"^Step {steps} of")
        return figures | {"training": time.time() - start}


def _time_drags(data: Path, steps: int, folder: Path, page: Page) -> list[float]:
    """From pressing the mouse for a drag to the first picture that is unlike the one before it."""
    seconds = []
    with _training(data, steps, folder) as (run, url):
        while int(run.wait_for(r"^Step (\d+) of")[1]) < _GROWN * steps:
            pass
        page.goto(url)
        page.wait_for_function("pictures.length", polling=200)
        for _ in range(_DRAGS):
            page.mouse.move(10, 10)
            page.wait_for_timeout(_REST_MS)
            page.evaluate("window.before = pictures.at(-1).blues, null")
            page.mouse.down()
            page.mouse.move(10 + _DRAG_PIXELS, 10)
            page.mouse.up()
            shown = page.wait_for_function("firstUnlike((_, i) => before[i], pressed)", polling=200).json_value()
            seconds.append((shown - page.evaluate("pressed")) / 1000)
        assert page.get_by_text("Time left").count(), "The run ended before the last drag. Give it more steps."
    return seconds


def main(data: Path, steps: int, output: Path) -> None:
    runs = output.parent / "runs"
    alone = _time_run(data, steps, runs, None)["training"]
    with _recording_page() as page:
        watched = _time_run(data, steps, runs, page)
    with _recording_page() as page:
        drags = _time_drags(data, 2 * steps, runs, page)  # or it might end before the last
    figures = {
        "first_picture_seconds": watched["picture"],
        "move_seconds": statistics.median(drags),
        "added_percent": 100 * (watched["training"] / alone - 1),
        "note": f"{alone:.0f} s alone and {watched['training']:.0f} s watched; slowest move {max(drags):.2f} s",
    }
    output.write_text(json.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main)
