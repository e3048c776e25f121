import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import mirgen
from tests.projects import Sandbox


@pytest.fixture(scope="session", autouse=True)
def user_folders(tmp_path_factory):
    """Keep the tests from the user's profile, and cache unless MIRGEN_CACHE_DIR asks for one."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("MIRGEN_CACHE_DIR", str(shared / "cache"))
    os.environ["MIRGEN_PROFILE"] = str(base / "profile.json")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A run in the background starts with Ctrl-C ignored, and would hand that down."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def emulator():
    with mirgen.emulate():
        yield


@pytest.fixture
def sandbox(tmp_path):
    """An empty project."""
    return Sandbox(tmp_path / "project")


@pytest.fixture(scope="session")
def trial_project(tmp_path_factory):
    """A built copy of tests/project, whose kernels use what mirgen's own do not."""
    project = Sandbox(tmp_path_factory.mktemp("trial"))
    shutil.copytree(Path(__file__).parent / "project", project.root, dirs_exist_ok=True)
    project.build()
    return project


@pytest.fixture(scope="session")
def trial(trial_project):
    """The package that tests/project generates."""
    return trial_project.load()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cuda_torch(torch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    return torch


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def user_profile(tmp_path, monkeypatch):
    """The path of a tuning profile that this test alone uses."""
    monkeypatch.setenv("MIRGEN_PROFILE", str(tmp_path / "profile.json"))
    return tmp_path / "profile.json"
