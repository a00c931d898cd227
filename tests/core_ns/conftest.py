import shutil

import pytest

from tests.core_ns.captures import snapshot, tiny


@pytest.fixture(scope="session")
def original_capture(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("original"), camera_model="distorted")


@pytest.fixture(scope="session")
def clean(original_capture):
    return snapshot(original_capture)


@pytest.fixture
def folder(original_capture, tmp_path):
    return shutil.copytree(original_capture, tmp_path / "my [red]scène")
