import json
import shutil

import pytest

from core_ns.capture.posing.cache import posed_capture
from core_ns.demo.generate import write_demo_capture
from tests.commands.plan import PLAN, PLANES_PLAN, PLANES_SIZE, SIDE, SMALL_MODEL
from tests.commands.processes import started
from tests.runs import run_folder, train


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    return write_demo_capture(tmp_path_factory.mktemp("data") / "[my] scène", num_views=24, size=(SIDE, SIDE))


@pytest.fixture(scope="session")
def trained(capture, tmp_path_factory):
    """The folder of an unbroken run of the real ns-train. Tests must leave its config and checkpoint as they are."""
    folder = tmp_path_factory.mktemp("trained")
    flags = ("--data", capture, "--viewer.quit-on-train-completion", True, *PLAN)
    with started(folder, "ns-train", "tensorf-vm", *flags) as command:
        assert command.exit_status() == 0, command.output
    return run_folder(folder / "outputs")


@pytest.fixture(scope="session")
def facing_capture(tmp_path_factory):
    """Its name would break a page that took it for markup."""
    return write_demo_capture(tmp_path_factory.mktemp("data") / "<!--<script>é&amp;", "forward", size=PLANES_SIZE)


@pytest.fixture(scope="session")
def planes_run(facing_capture, tmp_path_factory):
    return train("mpi-fast", tmp_path_factory.mktemp("planes"), "--data", facing_capture, *PLANES_PLAN)


@pytest.fixture(scope="session")
def brief_camp_run(tmp_path_factory):
    """A capture with sparse points, and a run on it that has only begun. Tests must leave both as they are."""
    folder = tmp_path_factory.mktemp("brief")
    capture = write_demo_capture(folder / "capture", "forward", num_views=6, size=(24, 18))
    flags = ("--data", capture, "--max-num-iterations", 3, *SMALL_MODEL, "auto-data", "--eval-interval", 6)
    return capture, train("tensorf-camp", folder / "outputs", *flags)


@pytest.fixture
def camera_path(tmp_path):
    """The flags of ns-render camera-path for two small frames."""
    poses = [[1, 0, 0, x, 0, 0, -1, -2, 0, 1, 0, 0.3, 0, 0, 0, 1] for x in (0, 0.2)]
    cameras = [{"camera_to_world": list(map(float, pose)), "fov": 50} for pose in poses]
    path = tmp_path / "path.json"
    path.write_text(json.dumps({"render_width": 40, "render_height": 30, "seconds": 1, "camera_path": cameras}))
    return "--camera-path-filename", path


@pytest.fixture
def bare_photos(brief_camp_run, tmp_path, monkeypatch):
    """A folder of photos whose poses are in the cache already, so that no test need find them."""
    posed = brief_camp_run[0]

    def write_poses(sources, name, folder):
        shutil.copytree(posed, folder, dirs_exist_ok=True)
        content = json.loads((posed / "transforms.json").read_text())
        (folder / "transforms.json").write_text(json.dumps(content | {"left_out": []}))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("core_ns.capture.posing.cache.run_posing", write_poses)
    posed_capture(photos := shutil.copytree(posed / "images", tmp_path / "holiday" / "monday").parent)
    return photos
