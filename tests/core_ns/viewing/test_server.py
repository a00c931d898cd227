import os
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
import viser
from nerfstudio.configs.base_config import ViewerConfig
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from core_ns.errors import UserError
from core_ns.viewing.guard import is_allowed
from core_ns.viewing.server import address_of, start_server, stop_server


@pytest.fixture(scope="module")
def server():
    yield (server := start_server(ViewerConfig(websocket_host="127.0.0.1")))
    stop_server(server)


def status_of(server, path):
    with closing(HTTPConnection("127.0.0.1", server.get_port())) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def test_the_pages_files_are_served_and_no_others(server, tmp_path):
    page = Path(viser.__file__).parent / "client" / "build"
    paths = ["", "?a=b", *(path.relative_to(page).as_posix() for path in page.rglob("*") if path.is_file())]
    assert {status_of(server, f"/{path}") for path in paths} == {200}
    (tmp_path / "private.txt").write_text("private")
    assert status_of(server, "/" + os.path.relpath(tmp_path / "private.txt", page)) == 403


def test_only_the_viewers_own_page_joins_it(server):
    url = address_of(server).replace("http", "ws")
    with connect(url, origin=address_of(server), proxy=None) as socket:
        assert socket.recv()
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="http://another.invalid", proxy=None)


@pytest.mark.parametrize(("name", "is_own"), [("localhost", True), ("[::1]", True), ("another.invalid", False)])
def test_a_local_viewer_is_joined_only_by_a_local_name(name, is_own):
    headers = {"Upgrade": "websocket", "Origin": f"http://{name}:7007", "Host": f"{name}:7007"}
    assert (is_allowed("/", headers, is_local=True), is_allowed("/", headers, is_local=False)) == (is_own, True)


def test_a_port_out_of_range_is_refused():
    with pytest.raises(UserError, match="between 1 and 65535"):
        start_server(ViewerConfig(websocket_host="127.0.0.1", websocket_port=70007))


def test_a_host_that_cannot_be_bound_is_refused(monkeypatch):
    def refuse(*_, **__):
        raise OSError(99, "Cannot assign requested address")

    monkeypatch.setattr("socket.create_server", refuse)
    with pytest.raises(UserError, match="cannot listen on 127.0.0.1: Cannot assign"):
        start_server(ViewerConfig(websocket_host="127.0.0.1"))
