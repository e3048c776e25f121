import shutil
from pathlib import Path

import pytest

from tests.projects import Sandbox


@pytest.fixture(scope="session")
def steps_project(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("steps"), "program_steps")
    shutil.copytree(Path(__file__).parent / "project", project.root, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="session")
def k(steps_project):
    """Tiny kernels on f32: scale, add, hasty, window and total."""
    return steps_project.load().Steps()
