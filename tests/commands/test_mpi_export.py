import json
import shutil

import pytest
import torch
from nerfstudio.scripts.exporter import ExportCameraPoses
from PIL import ExifTags, Image

from benchmarks.browser import browser_page
from benchmarks.probes.page import rendered_in_python, screenshot, shown_position
from core_ns.errors import UserError
from core_ns.runs.opening import open_run
from core_ns.viewing.metrics import psnr
from mpi_ns.commands import export as export_run
from tests.commands.browser import needs_chromium
from tests.commands.processes import started
from tests.core_ns.captures import parse
from tests.runs import train


@pytest.fixture(scope="module")
def export(planes_run, tmp_path_factory):
    """By the real command, from a moved run."""
    folder = tmp_path_factory.mktemp("export")
    shutil.copytree(planes_run, folder / "moved")
    with started(folder, "ns-mpi", "export", "--load-config", "moved/config.yml", "--output-dir", "web") as command:
        assert command.exit_status() == 0, command.output
    return folder / "web"


def described(folder):
    return json.loads((folder / "mpi.json").read_text())


def test_the_description_names_exactly_the_images(export):
    description = described(export)
    assert (description["format"], description["version"]) == ("fastfields-mpi", 1)
    alphas = [plane["alpha"] for plane in description["planes"]]
    named = [*alphas, *description["colours"], *(name for group in description["gloss"] for name in group["images"])]
    assert {export / name for name in named} == set((export / "planes").iterdir())
    assert Image.open(export / alphas[0]).size == (description["camera"]["width"], description["camera"]["height"])
    # The demo's nearest content is about 2.3 of its units from the cameras.
    assert 1.5 < 1 / description["planes"][0]["disparity"] < 3


@needs_chromium
def test_the_page_alone_draws_what_python_does_and_asks_for_nothing(export, planes_run, facing_capture, tmp_path):
    description, address, events = described(export), shutil.copy(export / "index.html", tmp_path), []
    width, height = description["view"]["size"]
    pipeline = open_run(planes_run / "config.yml")
    with browser_page(tmp_path.as_uri(), viewport={"width": width, "height": height}) as page:
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.on("pageerror", events.append)
        page.goto(f"file://{address}")
        middle = shown_position(page)
        page.mouse.move(0.9 * width, 0.1 * height)
        position, shown = shown_position(page), screenshot(page)
        assert page.title() == facing_capture.name
    assert events == [(tmp_path / "index.html").as_uri()]
    assert all(middle[axis] < position[axis] <= description["view"]["range"][1][axis] for axis in (0, 1))
    error = psnr(shown, rendered_in_python(pipeline, description, position))
    pipeline.model.field.remove_view_dependence()
    assert error > max(35, psnr(shown, rendered_in_python(pipeline, description, position)))


@needs_chromium
def test_a_diffuse_page_in_a_sandboxed_frame_follows_a_finger(facing_capture, tmp_path):
    flags = ("--data", facing_capture, "--max-num-iterations", 10, "--pipeline.model.basis", "none")
    export_run(train("mpi-fast", tmp_path / "outputs", *flags) / "config.yml", tmp_path)
    (tmp_path / "host.html").write_text('<body style="margin:0"><iframe sandbox="allow-scripts" src="index.html">')
    with browser_page(tmp_path.as_uri(), has_touch=True, viewport={"width": 300, "height": 150}) as page:
        page.goto((tmp_path / "host.html").as_uri())
        middle = shown_position(page.frames[1])
        page.touchscreen.tap(20, 75)
        assert shown_position(page.frames[1])[0] < middle[0]
        assert torch.std(screenshot(page)[20:130, 70:230]) > 0.1


@needs_chromium
def test_photos_stored_on_their_side_give_an_upright_page(facing_capture, tmp_path):
    capture, exif = shutil.copytree(facing_capture, tmp_path / "capture"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for path in (capture / "images").iterdir():
        Image.open(path).save(path, exif=exif)
    run = train("mpi-fast", tmp_path / "outputs", "--data", capture, "--max-num-iterations", 12)
    export_run(run / "config.yml", tmp_path)
    view = described(tmp_path)["view"]
    assert view["size"][0] < view["size"][1] and view["quarter_turns"] == 0

    ExportCameraPoses(run / "config.yml", tmp_path / "cameras").main()
    listed = torch.tensor(
        [frame["transform"] for frame in json.loads((tmp_path / "cameras/transforms_train.json").read_text())]
    )
    torch.testing.assert_close(listed, parse(capture).cameras.camera_to_worlds)

    export_run(run / "config.yml", tmp_path, quarter_turns=1)
    height, width = view["size"]
    with browser_page(tmp_path.as_uri(), viewport={"width": width, "height": height}) as page:
        page.goto((tmp_path / "index.html").as_uri())
        middle = shown_position(page)
        page.mouse.move(width - 1, height / 2)
        position, shown = shown_position(page), screenshot(page)
    assert position[1] > middle[1]
    assert psnr(shown, rendered_in_python(open_run(run / "config.yml"), described(tmp_path), position).rot90(-1)) > 35


def test_an_export_replaces_only_an_earlier_one(export, planes_run, trained, tmp_path):
    folder = shutil.copytree(export, tmp_path / "web")
    (folder / "planes/alpha_999.png").touch()
    export_run(planes_run / "config.yml", folder)
    assert (folder / "planes/alpha_999.png").exists()
    with (folder / "index.html").open("a") as page:
        page.write("<!-- mine -->")
    (tmp_path / "index.html").write_text("my site, made with fastfields-mpi")
    for run, target, cause in (
        (planes_run, tmp_path, "would be lost"),
        (planes_run, folder, "index.html was changed"),
        (planes_run, tmp_path / "index.html" / "below", "Cannot write"),
        (trained, folder, "has no planes"),
        (tmp_path, folder, "no run"),
    ):
        with pytest.raises(UserError, match=cause):
            export_run(run / "config.yml", target)
    assert (tmp_path / "index.html").read_text() == "my site, made with fastfields-mpi"
