"""nerfstudio's viewer in headless Chromium."""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Page, sync_playwright

# Software WebGL, and no name resolves but this machine's: the page asks for a logo from the web.
CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
WINDOW = {"width": 860, "height": 640}
# The part of the window that neither the title bar nor the control panel covers.
SCENE = {"x": 0, "y": 70, "width": 500, "height": 500}


def find_chromium() -> str:
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    return next(found, None) or pytest.skip("Chromium is not installed")


@contextmanager
def viewer_page(url: str) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport=WINDOW)
        page.set_default_timeout(120_000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(url)
        page.get_by_role("button", name="Hide Train Cams").click()
        yield page


def scene_pixels(page: Page) -> np.ndarray:
    """[H, W, 3] in [0, 1]."""
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=SCENE))).convert("RGB")) / 255


def choose_output(page: Page, name: str) -> None:
    page.get_by_label("Output type").first.click()
    page.get_by_role("option", name=name, exact=True).click()


def enable_crop(page: Page) -> None:
    page.get_by_label("Enable").last.click()
