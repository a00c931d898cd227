import pytest

from core_ns.demo.generate import write_demo_capture
from tests.commands.plan import PLAN, PLANES_PLAN, PLANES_SIZE, SIDE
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
