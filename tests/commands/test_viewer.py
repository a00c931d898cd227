import json
import math
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import tyro

from core_ns.data.stored import StoredDataset
from core_ns.runs.opening import open_run
from tensorf_ns.commands import mesh
from tests.commands.browser import (
    choose_output,
    generated_command,
    opened_viewer,
    press,
    scene_pixels,
    type_into,
    viewer_page,
    wait_until,
)
from tests.commands.plan import SMALL_MODEL, STEPS
from tests.commands.processes import started
from tests.runs import load, run_folder

CROP_BACKGROUND = np.array([38, 42, 55]) / 255
# Far more steps than the test lasts, with the grid grown early.
ENDLESS = ("--max-num-iterations", 1_000_000, "--pipeline.model.grow-at", 0.0001)
AWKWARD = 'it\'s "$my" {run} ``` ![a](b)'


def share_of(pixels, colour):
    return (np.abs(pixels - colour).max(axis=-1) < 0.03).mean()


def shows_the_whole_subject(pixels):
    """In the middle of a white picture, and at no edge. Frustums are grey specks."""
    is_coloured = np.ptp(pixels, axis=-1) > 0.3
    is_at_edge = is_coloured.sum() - is_coloured[8:-8, 8:-8].sum() > 50
    return share_of(pixels, 1) > 0.3 and is_coloured.mean() > 0.02 and not is_at_edge


def wait_for_picture(command, page, condition):
    def matching():
        pixels = scene_pixels(page, command.log.with_suffix(".png"))
        return [pixels] if condition(pixels) else []

    return command.wait_until(matching)[0]


def listening_hosts(command):
    sockets = psutil.Process(command.process.pid).net_connections()
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def test_the_viewer_shows_a_run_live_and_pause_and_ctrl_c_save_it(capture, tmp_path, monkeypatch):
    # What Numba falls back on without OpenMP, as on a Mac. It aborts if the viewer and the trainer enter it together.
    monkeypatch.setenv("NUMBA_THREADING_LAYER", "workqueue")
    flags = "--data", capture, "--seconds-per-save", 1e6, *SMALL_MODEL, *ENDLESS
    with started(tmp_path, "ns-train", "tensorf-vm", *flags) as command:
        url = command.wait_for_text(r"Viewer at (\S+)")[1]
        assert listening_hosts(command) == {"127.0.0.1"}
        with viewer_page(url) as page:
            page.get_by_text(re.compile(r"Step: \d{3}.*Training PSNR: \d\d.*Time left: ", re.DOTALL)).wait_for()
            seen = [wait_for_picture(command, page, shows_the_whole_subject)]

            press(page, "Pause Training")
            paused_at = int(re.search(r"Step: (\d+)", page.locator("p", has_text="paused and saved").inner_text())[1])
            run = run_folder(tmp_path / "outputs")
            assert load(run)["step"] + 1 == paused_at

            def is_new(pixels):
                return pixels.std(axis=(0, 1)).max() > 0.03 and all(np.abs(pixels - old).mean() > 0.1 for old in seen)

            type_into(page, "Component", "16")  # past the slider's end
            for output in ("depth", "normals", "density_planes"):
                choose_output(page, output)
                seen.append(wait_for_picture(command, page, is_new))

            press(page, "Resume Training")
            page.get_by_text(re.compile(rf"Step: (?!{paused_at} )")).wait_for()
            command.process.send_signal(signal.SIGINT)
            assert command.exit_status() == 128 + signal.SIGINT
    assert f"saved after {load(run)['step'] + 1} steps" in command.output
    assert "could not" not in command.output


def test_ns_viewer_opens_on_loopback_and_gives_commands_that_run(trained, capture, tmp_path):
    run = Path(shutil.copytree(trained, tmp_path / AWKWARD))
    capture_files = sorted(capture.rglob("*"))
    with started(tmp_path, "ns-viewer", "--load-config", Path(AWKWARD, "config.yml")) as command:
        url = command.wait_for_text(r"Viewer at (\S+)")[1]
        assert listening_hosts(command) == {"127.0.0.1"}
        with viewer_page(url) as page:
            opening = wait_for_picture(command, page, shows_the_whole_subject)
            page.get_by_text(f"Step: {STEPS} of {STEPS}, finished").wait_for()

            press(page, "Render", "tab")
            press(page, "Generate Command")
            command.wait_for_text("It has no frames")
            press(page, "Add Keyframe")
            page.mouse.move(200, 300)
            page.mouse.wheel(0, 1500)
            wait_for_picture(command, page, lambda pixels: share_of(pixels, 1) > share_of(opening, 1) + 0.05)
            press(page, "Add Keyframe")
            type_into(page, "Render name", "my 'path'")
            page.get_by_label("Loop").click()
            page.get_by_label("Show spline").click()  # it runs through the eye
            render = generated_command(page)

            press(page, "Export", "tab")
            page.get_by_label("Use Crop").click()
            wait_for_picture(command, page, lambda pixels: share_of(pixels, CROP_BACKGROUND) > 0.5)
            export = generated_command(page)

            press(page, "Render", "tab")
            press(page, "Play")  # whose thread must not keep the process alive
            page.get_by_role("button", name="Pause").wait_for()
            command.process.send_signal(signal.SIGINT)
            assert command.exit_status() == 0

    path = run / "camera_paths" / "my 'path'.json"
    assert render[:6] == ["ns-render", "camera-path", "--load-config", str(run / "config.yml"), render[4], str(path)]
    assert len(json.loads(path.read_text())["camera_path"]) == 120
    assert sorted(capture.rglob("*")) == capture_files
    assert export[:2] == ["ns-tensorf", "mesh"] and "--obb-scale" in export
    tyro.cli(mesh, args=[*export[2:], "--resolution", "32"])
    assert (run / "exports" / "mesh.glb").stat().st_size > 1000


def test_planes_open_with_no_photo_and_their_picture_outlives_an_error(planes_run, tmp_path, monkeypatch):
    pipeline = open_run(planes_run / "config.yml")
    monkeypatch.setattr(StoredDataset, "get_numpy_image", lambda *_: pytest.fail("A photo was opened."))
    place = pipeline.model.field.placement
    with opened_viewer(pipeline, tmp_path) as (viewer, page):
        wait_until(lambda: np.ptp(scene_pixels(page), axis=-1).mean() > 0.1)
        assert viewer.cameras.thumbnail(0).std() > 10

        with monkeypatch.context() as patch:
            patch.setattr(pipeline.model, "get_outputs_for_camera", lambda *_, **__: 1 / 0)
            choose_output(page, "depth")
            page.get_by_text("ZeroDivisionError").wait_for()
        choose_output(page, "accumulation")
        wait_until(lambda: np.median(scene_pixels(page)[160:200].std(axis=(0, 1))) < 0.03)

        press(page, "Render", "tab")
        press(page, "Add Keyframe")
        press(page, "Add Keyframe")
        path = Path(generated_command(page)[5])
    width = 2 * math.tan(math.radians(json.loads(path.read_text())["default_fov"]) / 2) * 16 / 9
    assert width == pytest.approx(place.view_size[0] / place.focal, rel=1e-3)
