"""ns-tensorf export and its page in Chromium."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.browser import browser_page
from benchmarks.pages import from_data_address, from_page_camera, picture, resting_camera, screenshot, to_page_camera
from core_ns.export.splats.drawing import draw_splats
from core_ns.runs.opening import open_scene
from core_ns.viewing.metrics import psnr
from tensorf_ns.export.page import write_page
from tests.commands.browser import Finger, is_taken, needs_chromium, visit, write_article
from tests.commands.in_process import assert_refused, succeed
from tests.commands.plan import SIDE
from tests.core_ns.export.splats.examples import random_splats

pytestmark = needs_chromium

BRIEF = "--max-splats", 2000, "--steps", 150


@pytest.fixture(scope="module")
def scene(trained):
    return open_scene(trained)


@pytest.fixture(scope="module")
def splats():
    """Shiny, and of all shapes, so that a wrong harmonic or axis shows."""
    splats = random_splats(300, size=-3.4)
    return replace(splats, means=0.3 * splats.means)


@pytest.fixture(scope="module")
def site(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    succeed("ns-tensorf export", "--load-config", trained, "--output-dir", folder, *BRIEF)
    write_article(folder)
    return folder


@pytest.fixture(scope="module")
def browser(site):
    with browser_page(site.as_uri()) as page:
        yield page.context.browser


def position(camera):
    return np.array(camera["position"])


def test_the_page_draws_splats_as_python_does(browser, scene, splats, tmp_path):
    write_page(scene, splats, tmp_path)
    with visit(browser, tmp_path / "index.html") as page:
        resting_camera(page)
        for camera in (scene.cameras[:1], scene.cameras[9:10]):
            own = draw_splats(splats, camera, scene.model.background)[0]
            assert psnr(picture(page, to_page_camera(camera)), own) > 44


def test_it_opens_on_its_still_which_shows_the_scene(browser, site, scene):
    with visit(browser, site / "index.html", viewport={"width": SIDE, "height": SIDE}) as page:
        camera, shown = resting_camera(page), screenshot(page, style="nav, p { display: none }")
        still = from_data_address(page.get_attribute("img", "src"))
        assert page.title() == scene.data.name
    still = torch.nn.functional.interpolate(still.mean(2)[None, None], SIDE, mode="bicubic")[0, 0]
    assert psnr(still, shown.mean(2)) > 28
    assert psnr(shown, scene.model.get_outputs_for_camera(from_page_camera(camera))["rgb"]) > 20


def test_the_mouse_and_keys_orbit_zoom_and_pan_within_limits(browser, site, scene):
    with visit(browser, site / "index.html") as page:
        first = resting_camera(page)

        def dragged(across, down, button="left"):
            page.mouse.move(150, 100)
            page.mouse.down(button=button)
            page.mouse.move(150 + across, 100 + down)
            page.mouse.up(button=button)
            return resting_camera(page)

        right = np.array(first["rotation"][::3])
        assert (position(dragged(30, 0)) - position(first)) @ right < -0.1  # the scene follows the hand
        lowest = scene.cameras.camera_to_worlds[:, 2, 2].min().asin()
        assert lowest - 0.2 < math.asin(dragged(0, -1000)["rotation"][8]) < math.asin(first["rotation"][8])
        page.mouse.move(150, 100)
        page.mouse.wheel(0, -100)
        page.wait_for_function("(focal) => fastfields.camera.fx > focal", arg=first["fx"])
        before = resting_camera(page)
        assert dragged(20, 0, "right") != before
        assert all(is_taken(page, "+") for _ in range(12))
        nearest = resting_camera(page)
        page.keyboard.press("+")
        assert resting_camera(page)["fx"] == nearest["fx"]
        page.get_by_title("Back to the first view").click()
        assert resting_camera(page) == first


def test_in_an_article_the_wheel_scrolls_and_two_fingers_zoom(browser, site):
    with visit(browser, site / "article.html", has_touch=True) as page:
        first = resting_camera(page.frames[1])
        Finger(page).swipe([(130, 100), (170, 100)], [(100, 100), (200, 100)])
        assert (pinched := resting_camera(page.frames[1]))["fx"] > 1.5 * first["fx"]
        page.mouse.move(150, 150)
        page.keyboard.down("Control")
        page.mouse.wheel(0, 50)
        page.keyboard.up("Control")
        page.frames[1].wait_for_function("(focal) => fastfields.camera.fx < focal", arg=pinched["fx"])
        zoomed = resting_camera(page.frames[1])
        assert page.evaluate("scrollY") == 0
        page.mouse.wheel(0, 50)
        page.wait_for_function("scrollY > 0")
        assert resting_camera(page.frames[1]) == zoomed


def test_it_replaces_no_page_of_the_users_and_takes_no_planes(trained, planes_run, tmp_path):
    flags = "--output-dir", tmp_path, *BRIEF
    assert_refused("ns-mpi export", tmp_path, "ns-tensorf export", "--load-config", planes_run, *flags)
    (tmp_path / "index.html").write_text("mine")
    assert_refused("would be lost", tmp_path, "ns-tensorf export", "--load-config", trained, *flags)
