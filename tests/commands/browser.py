"""nerfstudio's viewer in headless Chromium."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Page

from benchmarks.browser import browser_page, find_chromium

WINDOW = {"width": 860, "height": 640}
# The part of the window that neither the title bar nor the control panel covers.
SCENE = {"x": 0, "y": 70, "width": 500, "height": 500}


needs_chromium = pytest.mark.skipif(find_chromium() is None, reason="Chromium is not installed")


@contextmanager
def viewer_page(url: str) -> Iterator[Page]:
    if find_chromium() is None:
        pytest.skip("Chromium is not installed")
    with browser_page(url, viewport=WINDOW) as page:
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
