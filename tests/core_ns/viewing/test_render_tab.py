import json
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from nerfstudio.configs.base_config import ViewerConfig
from viser import GuiEvent

from core_ns.viewing.render_tab import RenderTab
from core_ns.viewing.server import start_server, stop_server


@pytest.fixture
def server():
    yield (server := start_server(ViewerConfig(websocket_host="127.0.0.1")))
    stop_server(server)


def test_a_loaded_path_keeps_its_field_of_view_and_its_keyframes_can_be_clicked(server, tmp_path, monkeypatch):
    keyframes = [{"matrix": np.eye(4).flatten().tolist(), "fov": 75.0, "aspect": 1.5} for _ in range(3)]
    for index, keyframe in enumerate(keyframes):
        keyframe["matrix"][3] = index
    (path := tmp_path / "camera_paths" / "mine.json").parent.mkdir()
    path.write_text(json.dumps({"default_fov": 75.0, "keyframes": keyframes}))
    view = SimpleNamespace(video_field_of_view=lambda _: 0.5)
    controls = RenderTab(
        server, MagicMock(crop_viewport=False, _time_enabled=False), tmp_path / "config.yml", view, str
    )._controls
    client, buttons = MagicMock(), {}
    client.gui.add_button = lambda label: buttons.setdefault(label, MagicMock())
    client.gui.add_dropdown.return_value.value = path.name
    event = GuiEvent(client, 0, None)

    controls["Load Path"]._impl.update_cb[0](event)
    monkeypatch.setattr(server.gui, "_thread_executor", SimpleNamespace(submit=lambda callback: callback()))
    buttons["Load"].on_click.call_args.args[0](event)
    controls["Generate Command"]._impl.update_cb[0](event)
    assert {round(frame["fov"]) for frame in json.loads(path.read_text())["camera_path"]} == {75}

    server.scene._handle_from_node_name["/render_cameras/0"]._impl.click_cb[0](event)
    assert {"Delete", "Go to", "Close"} <= set(controls)
