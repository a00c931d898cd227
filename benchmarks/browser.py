"""Headless Chromium that can reach nothing but this machine."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

NODE_MODULES = Path(__file__).parents[1] / "node_modules"
"""The packages of package.json, which `make test` installs."""

# Software WebGL, and no name resolves but this machine's: nerfstudio's viewer asks for a logo from the web.
CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def browser_page(allowed: str, **options: Any) -> Iterator[Page]:
    """A blank page whose requests are blocked unless their address starts with `allowed`."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS).new_page(**options)
        page.set_default_timeout(120_000)
        page.route(lambda address: not address.startswith(allowed), lambda route: route.abort())
        yield page


def limit_frames(page: Page, milliseconds: int) -> None:
    """Makes the next page wait between its frames, for as long as `window.frameGap` says.

    The viewer draws without end, which in software takes every core.
    """
    page.add_init_script(
        f"""window.frameGap = {milliseconds};
        window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), window.frameGap);
        window.cancelAnimationFrame = clearTimeout;"""
    )
