"""Set-up shared by all tests."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def default_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FASTFIELDS_LPIPS", raising=False)
        yield
