"""What every page does alike, tried on a page of planes: the still, input, embedding and lost contexts."""

import pytest
import torch

from benchmarks.browser import browser_page
from benchmarks.pages import resting_camera, screenshot
from mpi_ns.commands import export
from tests.commands.browser import Finger, is_taken, needs_chromium, visit, write_article

pytestmark = needs_chromium

LOSE = "canvas.getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()"
BARE = "nav, p { display: none }"


@pytest.fixture(scope="module")
def site(planes_run, tmp_path_factory):
    export(planes_run, folder := tmp_path_factory.mktemp("site"))
    write_article(folder)
    return folder


@pytest.fixture(scope="module")
def browser(site):
    with browser_page(site.as_uri()) as page:
        yield page.context.browser


def shows_the_scene(page):
    return torch.std(screenshot(page, style=BARE)[50:150, 100:200]) > 0.08


def status(page):
    return page.locator("[role=status]").inner_text()


def test_it_sways_until_touched(browser, site):
    with visit(browser, site / "index.html", reduced_motion="no-preference") as page:
        page.wait_for_selector("[data-state=ready]")
        assert "look around" in status(page)
        page.wait_for_function(
            "(x) => fastfields.camera.position[0] !== x", arg=page.evaluate("fastfields.camera.position[0]")
        )
        page.keyboard.press("Home")
        resting_camera(page)
        assert status(page) == ""


def test_keys_work_at_once_and_the_browsers_own_are_left_to_it(browser, site):
    with visit(browser, site / "index.html") as page:
        first = resting_camera(page)  # with reduced motion it rests untouched
        assert not any(is_taken(page, key) for key in ("Alt+ArrowRight", "Control+=", "Meta+ArrowRight", "PageDown"))
        assert resting_camera(page) == first
        assert is_taken(page, "ArrowLeft")
        assert resting_camera(page)["position"][0] < first["position"][0]
        before = screenshot(page)
        page.keyboard.press("Tab")
        assert (screenshot(page) - before)[1].abs().mean() > 0.1  # the ring of the focus


def test_in_an_article_a_finger_scrolls_it_or_moves_the_camera(browser, site):
    with visit(browser, site / "article.html", has_touch=True, is_mobile=True) as page:
        first, finger = resting_camera(page.frames[1]), Finger(page)
        finger.swipe([(100, 100)], [(200, 110)])
        moved = resting_camera(page.frames[1])
        assert moved["position"][0] < first["position"][0] and page.evaluate("scrollY") == 0
        finger.swipe([(150, 150)], [(155, 90)])
        page.wait_for_function("scrollY > 0")
        assert page.frames[1].evaluate("fastfields.camera") == moved


def test_a_page_far_down_an_article_waits_for_the_reader(browser, site):
    write_article(site, "far.html", gap=5000)
    with visit(browser, site / "far.html") as page:
        page.frames[1].wait_for_function("window.fastfields", polling=50)
        assert page.frames[1].locator("canvas").count() == 0
        page.locator("iframe").scroll_into_view_if_needed()
        resting_camera(page.frames[1])


def test_without_webgl2_or_scripts_or_the_files_end_there_is_a_still(browser, site):
    with visit(browser, site / "index.html", "HTMLCanvasElement.prototype.getContext = () => null") as page:
        page.wait_for_selector("[data-state=failed]")
        assert "no WebGL2" in status(page) and shows_the_scene(page)
    write_article(site, "no_scripts.html", sandbox="")
    with visit(browser, site / "no_scripts.html") as page:
        assert shows_the_scene(page) and page.frames[1].locator("[role=status]").is_hidden()
    (site / "cut.html").write_bytes((site / "index.html").read_bytes()[:-2000])
    with visit(browser, site / "cut.html") as page:
        page.wait_for_selector("[data-state=failed]")
        assert "did not load whole" in status(page) and shows_the_scene(page)


def test_a_lost_context_is_named_and_the_view_comes_back(browser, site):
    with visit(browser, site / "index.html") as page:
        resting_camera(page)
        page.keyboard.press("ArrowUp")
        camera, before = resting_camera(page), screenshot(page, style=BARE)
        while_lost = page.locator("canvas").evaluate(f"""(canvas) => new Promise((done) => {{
            const look = () => done([document.body.innerText, document.images[0].checkVisibility()]);
            canvas.addEventListener("webglcontextlost", look);
            {LOSE};
        }})""")
        assert "Loading again" in while_lost[0] and while_lost[1]
        assert resting_camera(page) == camera and torch.equal(screenshot(page, style=BARE), before)


def test_a_context_lost_during_loading_is_replaced(browser, site):
    lose_once = f"""const decode = createImageBitmap;
    window.createImageBitmap = (...values) => {{
        const canvas = document.querySelector("canvas");
        {LOSE};
        window.wasLost = true;
        return (window.createImageBitmap = decode)(...values);
    }};"""
    with visit(browser, site / "index.html", lose_once) as page:
        resting_camera(page)
        assert page.evaluate("wasLost") and shows_the_scene(page)
