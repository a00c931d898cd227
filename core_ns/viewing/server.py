"""Starts and stops the web server of the viewer."""

import logging
import socket

import rich
from nerfstudio.configs.base_config import ViewerConfig
from viser import ViserServer

from core_ns.errors import UserError
from core_ns.viewing.guard import guard_servers, is_loopback

_NERFSTUDIO_YELLOW = 255, 211, 105
_LAST_PORT = 65535


def start_server(config: ViewerConfig) -> ViserServer:
    """A server with an empty page. It takes the first free port from the one that is asked for."""
    host, port = checked_address(config)
    guard_servers(is_local=is_loopback(host) and not config.make_share_url)
    with rich.get_console().capture():  # its banner
        server = ViserServer(host, port, verbose=False)
    server.gui.configure_theme(
        control_layout="collapsible",
        dark_mode=True,
        brand_color=_NERFSTUDIO_YELLOW,
        show_logo=False,
        show_share_button=config.make_share_url,  # one click on it would publish a page that has no login
    )
    return server


def checked_address(config: ViewerConfig) -> tuple[str, int]:
    """Host and port. On a bad port viser would hang, and on a bad host it would serve nothing and say nothing."""
    host, port = config.websocket_host, config.websocket_port or config.websocket_port_default
    if not 0 < port <= _LAST_PORT:
        raise UserError(f"--viewer.websocket-port must be between 1 and {_LAST_PORT}.")
    try:
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UserError(
            f"The viewer cannot listen on {host}: {error.strerror}. "
            "Give --viewer.websocket-host an address of this machine, or leave it out."
        ) from None
    return host, port


def address_of(server: ViserServer) -> str:
    """What a browser opens."""
    host = server.get_host()
    return f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"


def stop_server(server: ViserServer) -> None:
    """Stop it, and free its port."""
    logging.getLogger("websockets.server").disabled = True  # a message that arrives from now on raises in its handler
    server.stop()
    server.flush()  # wakes its thread, which does the closing
