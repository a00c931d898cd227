"""What the viewer tells its user: commands to copy, and errors."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from viser import ClientHandle

from core_ns.errors import plain_cause
from core_ns.system.console import say

_COMMAND_STYLE = {"whiteSpace": "pre-wrap", "overflowWrap": "anywhere", "userSelect": "all", "fontSize": "0.8em"}
_ERROR_MILLISECONDS = 10_000


def command_markdown(command: Sequence[object], *notes: str) -> str:
    """A command for a POSIX shell, as a block that one click selects, with notes of our own below it."""
    # The page runs its Markdown as MDX, so paths go in as a string literal. viser would open the file in "![](file)".
    literal = json.dumps(shlex.join(map(str, command))).replace("!", "\\u0021")
    block = f"<pre style={{{json.dumps(_COMMAND_STYLE)}}}>{{{literal}}}</pre>"
    return "\n\n".join(["Run this in a terminal:", block, *filter(None, notes)])


def show_dialog(client: ClientHandle, title: str, markdown: str) -> None:
    """Open a dialog in one browser."""
    with client.gui.add_modal(title) as dialog:
        client.gui.add_markdown(markdown)
        client.gui.add_button("Close").on_click(lambda _: dialog.close())


def report_error(client: ClientHandle, title: str, error: Exception) -> None:
    """Say what went wrong, in the browser and in the terminal."""
    cause = plain_cause(error) or f"{type(error).__name__}: {error}"
    say(f"{title}. {cause}")
    client.add_notification(title, cause, auto_close=_ERROR_MILLISECONDS, color="red")


@contextmanager
def reporting_errors(client: ClientHandle, title: str) -> Iterator[None]:
    """An error in a button's callback would otherwise leave the browser silent."""
    try:
        yield
    except Exception as error:
        report_error(client, title, error)
