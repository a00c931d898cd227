"""Set-up shared by all tests."""

import pytest
from nerfstudio.configs.method_configs import all_methods

from tests.seed import SEED


@pytest.fixture(scope="session", autouse=True)
def default_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FASTFIELDS_LPIPS", raising=False)
        patch.delenv("FASTFIELDS_DATA", raising=False)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))  # where catalogues keep their logs
        for method in ("tensorf-vm", "tensorf-cp", "tensorf-camp", "nerfacto-camp", "mpi-fast"):
            patch.setattr(all_methods[method].machine, "seed", SEED)
        yield
