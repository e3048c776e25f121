"""The pytest plugin: the `device` fixture and the `gpu` marker."""

from collections.abc import Iterator

import pytest

from mirgen.compiler.build import require_current
from mirgen.compiler.project import nearest_project
from mirgen.errors import SpecError
from mirgen.runtime.cuda import device_count
from mirgen.testing.devices import Device


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped where there is none")


def pytest_sessionstart(session: pytest.Session) -> None:
    """Tests of generated code that is out of date would pass for nothing."""
    if not hasattr(session.config, "workerinput"):
        try:
            if project := nearest_project(session.config.rootpath):
                require_current(project)
        except SpecError as error:
            raise pytest.UsageError(str(error)) from None


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not device_count():
        pytest.skip("no GPU")


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Run the test on the emulator, and again on the GPU where there is one."""
    with Device(request.param) as chosen:
        yield chosen
