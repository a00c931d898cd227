"""Keeps the default demo captures in the user's cache folder."""

import tempfile
from pathlib import Path

import platformdirs
from nerfstudio.utils.rich_utils import CONSOLE

from core_ns.demo.generate import write_demo_capture
from core_ns.demo.scene import DemoKind
from core_ns.errors import UserError

VERSION = 1
"""Raise this whenever the default captures change, so that stale ones are not used."""


def cached_demo(kind: DemoKind) -> Path:
    """The folder of the default demo capture of this kind, written on first use."""
    folder = Path(platformdirs.user_cache_dir("fastfields")) / f"demo-{kind}-v{VERSION}"
    if folder.is_dir():
        return folder
    CONSOLE.out(f"Generating the demo scene in {folder}", highlight=False)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The folder appears whole or not at all.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            write_demo_capture(Path(scratch) / kind, kind).rename(folder)
    except OSError as error:
        # Another process may have finished first.
        if not folder.is_dir():
            raise UserError(f"The demo scene cannot be written to {folder}: {error}") from None
    return folder
