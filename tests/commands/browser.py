"""nerfstudio's viewer and the exported pages in headless Chromium."""

from __future__ import annotations

import io
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from nerfstudio.configs.base_config import ViewerConfig
from PIL import Image
from playwright.sync_api import Browser, Page

from benchmarks.browser import browser_page, find_chromium, limit_frames
from core_ns.training.progress import Report
from core_ns.viewing.viewer import FastViewer
from tests.commands.processes import PATIENCE_SECONDS

WINDOW = {"width": 640, "height": 360}
SCENE = {"x": 0, "y": 0, "width": 320, "height": 360}
"""The part of the window beside the control panel."""


needs_chromium = pytest.mark.skipif(find_chromium() is None, reason="Chromium is not installed")


@contextmanager
def viewer_page(url: str) -> Iterator[Page]:
    if find_chromium() is None:
        pytest.skip("Chromium is not installed")
    with browser_page(url, viewport=WINDOW) as page:
        limit_frames(page, 300)
        page.goto(url)
        yield page


@contextmanager
def opened_viewer(pipeline, run: Path) -> Iterator[tuple[FastViewer, Page]]:
    """The viewer of a saved run in this process, and a page that shows its first picture."""
    config = ViewerConfig(websocket_host="127.0.0.1")
    viewer = FastViewer(config, run / "config.yml", pipeline, Report(1, 1), "finished", threading.Lock())
    with closing(viewer), viewer_page(f"http://127.0.0.1:{viewer.viser_server.get_port()}") as page:
        page.get_by_text(re.compile("Resolution: [1-9]")).wait_for()
        yield viewer, page


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def scene_pixels(page: Page, keep_at: Path | None = None) -> np.ndarray:
    """[H, W, 3] in [0, 1]. The picture that is kept tells why a test failed."""
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=SCENE, path=keep_at))).convert("RGB")) / 255


def choose_output(page: Page, name: str) -> None:
    page.get_by_label("Output type").first.click()
    page.get_by_role("option", name=name, exact=True).click()


def press(page: Page, name: str, role: str = "button") -> None:
    page.get_by_role(role, name=name, exact=True).first.click()


def type_into(page: Page, label: str, text: str) -> None:
    """Into the box of a control, which for a slider is not what its label points at."""
    page.locator(f"xpath=//label[normalize-space()='{label}']/following::input[@type='text' or not(@type)]").first.fill(
        text
    )


def generated_command(page: Page) -> list[str]:
    """Press the open tab's first Generate Command, and give the words that a shell would make of its answer."""
    press(page, "Generate Command")
    command = page.get_by_role("dialog").locator("pre").inner_text()
    press(page, "Close")
    page.get_by_role("dialog").wait_for(state="detached")
    return shlex.split(command)


@contextmanager
def visit(browser: Browser, file: Path, script: str = "", **options) -> Iterator[Page]:
    """A small window on a file, which can reach only the files beside it. `script` runs first. No error may occur."""
    options, errors = {"viewport": {"width": 300, "height": 200}, "reduced_motion": "reduce"} | options, []
    with closing(browser.new_page(**options)) as page:
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.route(lambda address: not address.startswith(file.parent.as_uri()), lambda route: route.abort())
        page.on("pageerror", errors.append)
        page.add_init_script(script)
        page.goto(file.as_uri())
        yield page
    assert not errors


def write_article(folder: Path, name: str = "article.html", gap: int = 0, sandbox: str = "allow-scripts") -> None:
    """A long page that embeds the folder's index.html, `gap` pixels down."""
    (folder / name).write_text(
        f'<meta name="viewport" content="width=device-width"><body style="margin: {gap}px 0 0; height: 3000px">'
        f'<iframe sandbox="{sandbox}" src="index.html" style="width: 300px; height: 200px; border: 0"></iframe>'
    )


def is_taken(page: Page, keys: str) -> bool:
    """Press the keys, and tell whether the page kept them from the browser."""
    page.evaluate("addEventListener('keydown', (event) => (window.isTaken = event.defaultPrevented))")
    page.keyboard.press(keys)
    return page.evaluate("isTaken")


class Finger:
    """Real touches, which the browser may take for scrolling."""

    def __init__(self, page: Page) -> None:
        self._session = page.context.new_cdp_session(page)

    def swipe(self, starts: list[tuple[int, int]], ends: list[tuple[int, int]]) -> None:
        """One finger for each start."""
        for step, places in enumerate(np.linspace(starts, ends, 6).tolist()):
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(places)]
            event = {"type": "touchMove" if step else "touchStart", "touchPoints": points}
            self._session.send("Input.dispatchTouchEvent", event)
        self._session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
