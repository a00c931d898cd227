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
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|::1")


def is_allowed(path: str, headers: Mapping[str, str], is_local: bool) -> bool:
    """A file below the page's folder, or a connection from the viewer's own page.

    If the server `is_local`, that page must have a local name, since any site can point its own at 127.0.0.1.
    """
    if headers.get("Upgrade") != "websocket":  # as viser tells them apart
        return bool(_PLAIN_PATH.fullmatch(path))
    if "X-Forwarded-For" in headers or "X-Forwarded-Host" in headers or "Origin" not in headers:  # no page can do that
        return True
    origin = urlsplit(headers["Origin"])
    return origin.netloc == headers.get("Host") and (not is_local or is_loopback(origin.hostname or ""))


def is_loopback(host: str) -> bool:
    return bool(_LOOPBACK.fullmatch(host))


def guard_servers(is_local: bool) -> None:
    """For the servers that viser starts from now on. It has no hook for this."""

    def guarded(*arguments: Any, process_request: Callable[..., Awaitable[Any]], **options: Any) -> Any:
        async def answer(path: str, headers: Mapping[str, str]) -> Any:
            if not is_allowed(path, headers, is_local):
                return HTTPStatus.FORBIDDEN, {}, b""
            return await process_request(path, headers)

        return serve(*arguments, process_request=answer, **options)

    vars(_infra)["websockets"] = Overridden(websockets, server=Overridden(websockets.server, serve=guarded))
