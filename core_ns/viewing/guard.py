"""Turns away the requests that viser's server should not answer.

It would serve any file that a path with ".." names, and let any web page that the user visits join the viewer.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import websockets.server
from viser.infra import _infra
from websockets.legacy.server import serve

from core_ns.viewing.overridden import Overridden

_PLAIN_PATH = re.compile(r"(/[\w-][\w.,-]*)*/?(\?.*)?")


def is_allowed(path: str, headers: Mapping[str, str]) -> bool:
    """A file below the page's folder, or a connection from the viewer's own page."""
    if headers.get("Upgrade") != "websocket":  # as viser tells them apart
        return bool(_PLAIN_PATH.fullmatch(path))
    is_proxied = "X-Forwarded-For" in headers or "X-Forwarded-Host" in headers  # a page cannot set these
    return is_proxied or "Origin" not in headers or urlsplit(headers["Origin"]).netloc == headers.get("Host")


def guard_servers() -> None:
    """For the servers that viser starts from now on. It has no hook for this."""
    vars(_infra)["websockets"] = Overridden(websockets, server=Overridden(websockets.server, serve=_serve))


def _serve(*arguments: Any, process_request: Callable[..., Awaitable[Any]], **options: Any) -> Any:
    async def answer(path: str, headers: Mapping[str, str]) -> Any:
        return await process_request(path, headers) if is_allowed(path, headers) else (HTTPStatus.FORBIDDEN, {}, b"")

    return serve(*arguments, process_request=answer, **options)
