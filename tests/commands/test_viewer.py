import re
import signal
import socket

import numpy as np
import psutil

from tests.commands.browser import choose_output, enable_crop, scene_pixels, viewer_page
from tests.commands.plan import SMALL_MODEL
from tests.commands.processes import started
from tests.runs import load, run_folder

CROP_BACKGROUND = np.array([38, 42, 55]) / 255
# Far more steps than the test lasts, with the grid grown early.
ENDLESS = ("--max-num-iterations", 1_000_000, "--pipeline.model.grow-at", 0.0001)


def share_of(pixels, colour):
    return (np.abs(pixels - colour).max(axis=-1) < 0.03).mean()


def shows_colours_on_white(pixels):
    return share_of(pixels, 1) > 0.3 and (np.ptp(pixels, axis=-1) > 0.3).mean() > 0.01


def wait_for_picture(command, page, condition):
    def matching():
        pixels = scene_pixels(page)
        return [pixels] if condition(pixels) else []

    return command.wait_until(matching)[0]


def test_the_viewer_shows_a_run_live_and_ctrl_c_saves_it(capture, tmp_path, monkeypatch):
    # What Numba falls back on without OpenMP, as on a Mac. It aborts if the viewer and the trainer enter it together.
    monkeypatch.setenv("NUMBA_THREADING_LAYER", "workqueue")
    with started(tmp_path, "ns-train", "tensorf-vm", "--data", capture, *SMALL_MODEL, *ENDLESS) as command:
        url = command.wait_for_text(r"Viewer at (\S+)")[1]
        sockets = psutil.Process(command.process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        with viewer_page(url) as page:
            page.get_by_text(re.compile(r"Step: \d{3}")).wait_for()
            seen = [wait_for_picture(command, page, shows_colours_on_white)]

            def is_new(pixels):
                return pixels.std(axis=(0, 1)).max() > 0.03 and all(np.abs(pixels - old).mean() > 0.1 for old in seen)

            for output in ("depth", "accumulation", "normals", "density_planes"):
                choose_output(page, output)
                seen.append(wait_for_picture(command, page, is_new))

            choose_output(page, "rgb")
            wait_for_picture(command, page, shows_colours_on_white)
            enable_crop(page)
            # The default box cuts part of the subject away, so more background shows than before.
            wait_for_picture(command, page, lambda pixels: share_of(pixels, CROP_BACKGROUND) > share_of(seen[0], 1))

            command.process.send_signal(signal.SIGINT)
            assert command.exit_status() == 128 + signal.SIGINT
    assert f"saved after {load(run_folder(tmp_path / 'outputs'))['step'] + 1} steps" in command.output


def test_ns_viewer_shows_a_finished_run(trained, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ("--load-config", trained / "config.yml", "--viewer.websocket-host", "127.0.0.1")
    with started(tmp_path, "ns-viewer", *flags, "--viewer.websocket-port", port) as command:
        command.wait_for_text("disabled local writer")  # its last words before it draws the scene
        with viewer_page(f"http://127.0.0.1:{port}") as page:
            wait_for_picture(command, page, shows_colours_on_white)
            assert command.process.poll() is None
