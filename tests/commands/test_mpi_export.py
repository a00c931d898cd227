import json
import shutil

import pytest
import torch
from nerfstudio.scripts.exporter import ExportCameraPoses
from PIL import ExifTags, Image

from benchmarks.browser import browser_page
from benchmarks.pages import from_data_address, opened_page, picture, resting_camera, screenshot, to_page_camera
from benchmarks.probes.planes_page import rendered_in_python, to_reference
from core_ns.cameras.projection import project
from core_ns.cameras.rays import frame_rays, to_table
from core_ns.errors import UserError
from core_ns.runs.opening import open_scene
from core_ns.viewing.metrics import psnr
from mpi_ns.commands import export as export_run
from mpi_ns.export.framing import choose_framing
from tests.commands.browser import needs_chromium
from tests.commands.plan import PLANES_SIZE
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


def test_the_description_names_exactly_the_files(export):
    description = described(export)
    assert (description["format"], description["version"]) == ("fastfields-mpi", 2)
    stacks = [description[name] for name in ("alpha", "colour", "gloss")]
    named = [name for stack in stacks for name in (stack["tiles"], *stack["images"])]
    assert {export / name for name in named} == set((export / "planes").iterdir())
    # The demo's nearest content is about 2.3 of its units from the cameras.
    assert 1.5 < 1 / description["planes"][0]["disparity"] < 3


@needs_chromium
def test_the_page_alone_draws_what_python_does_and_asks_for_nothing(export, planes_run, facing_capture, tmp_path):
    description, address, events = described(export), shutil.copy(export / "index.html", tmp_path), []
    scene, (width, height) = open_scene(planes_run), description["view"]["size"]
    held_out = to_page_camera(scene.held_out_cameras[0], to_reference(scene, description))
    with browser_page(tmp_path.as_uri(), viewport={"width": width, "height": height}, reduced_motion="reduce") as page:
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.on("pageerror", events.append)
        page.goto(f"file://{address}")
        middle, still = resting_camera(page), from_data_address(page.get_attribute("img", "src"))
        luma = torch.tensor([0.299, 0.587, 0.114])  # the still's chroma has half the resolution
        assert psnr(still @ luma, picture(page, middle) @ luma) > 32
        page.mouse.move(0.1 * width, 0.9 * height)
        moved = resting_camera(page)
        shown = [(moved, screenshot(page, style="nav { display: none }")), (held_out, picture(page, held_out))]
        assert page.title() == facing_capture.name
    assert events == [(tmp_path / "index.html").as_uri()]
    assert all(middle["position"][i] > moved["position"][i] >= description["view"]["range"][0][i] for i in (0, 1))
    likenesses = [psnr(pixels, rendered_in_python(scene, description, camera)) for camera, pixels in shown]
    scene.model.field.remove_view_dependence()
    for likeness, (camera, pixels) in zip(likenesses, shown, strict=True):
        assert likeness > max(35, psnr(pixels, rendered_in_python(scene, description, camera)))


def test_the_rim_of_the_range_shows_only_what_two_photos_saw(planes_run):
    scene = open_scene(planes_run)
    framing, photos = choose_framing(scene), to_table(scene.cameras)
    assert framing.size[0] > 0.8 * PLANES_SIZE[0]
    for way in torch.tensor([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]]):
        camera = framing.camera(framing.range[0].lerp(framing.range[1], way))
        rays = frame_rays(camera)
        points = (rays.origins + rays.directions * scene.model.get_outputs_for_camera(camera)["depth"]).view(1, -1, 3)
        pixels = project(photos, points.expand(len(photos), -1, -1))
        sightings = ((pixels >= 0) & (pixels <= photos.sizes[:, None])).all(2).sum(0)
        assert (sightings >= 2).float().mean() > 0.998


@needs_chromium
def test_a_diffuse_image_that_lifts_one_photo_has_a_page(facing_capture, tmp_path):
    flags = ("--max-num-iterations", 1, "--pipeline.model.basis", "none", "--pipeline.model.geometry", "sweep")
    export_run(run := train("mpi-fast", tmp_path / "outputs", "--data", facing_capture, *flags), tmp_path)
    description = described(tmp_path)
    assert description["gloss"] is None
    with opened_page(tmp_path, *PLANES_SIZE) as page:
        page.keyboard.press("ArrowLeft")
        camera = resting_camera(page)
        assert psnr(picture(page, camera), rendered_in_python(open_scene(run), description, camera)) > 35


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
    with opened_page(tmp_path, width, height) as page:
        middle = resting_camera(page)
        page.mouse.move(width - 1, height - 1)
        camera, shown = resting_camera(page), screenshot(page, style="nav { display: none }")
    assert camera["position"][1] > middle["position"][1]
    scene = open_scene(run)
    position = torch.tensor(camera["position"][:2]) / float(scene.to_input_frame[0, :3].norm())
    assert psnr(shown, scene.model.get_outputs_for_camera(choose_framing(scene).camera(position))["rgb"].rot90(-1)) > 35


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
