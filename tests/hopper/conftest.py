import shutil
from pathlib import Path

import pytest

import mirgen
from tests.projects import Sandbox


@pytest.fixture(scope="session")
def hopper(tmp_path_factory):
    """The package that tests/hopper/project generates."""
    project = Sandbox(tmp_path_factory.mktemp("hopper"))
    shutil.copytree(Path(__file__).parent / "project", project.root, dirs_exist_ok=True)
    return project.load()


@pytest.fixture
def card(device):
    """The emulator, and a GPU if it is a Hopper."""
    if device.name == "gpu" and mirgen.device_info().compute_capability != (9, 0):
        pytest.skip("the GPU is no Hopper")
    return device
