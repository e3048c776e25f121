import attrs
import pytest

import mirgen
from mirgen.runtime import settings
from mirgen.runtime.jit import cache, nvrtc


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, and settings that the test may change."""
    for name, value in attrs.asdict(settings.Settings(), recurse=False).items():
        monkeypatch.setattr(settings.SETTINGS, name, value)
    monkeypatch.setattr(cache, "_memory", {})
    mirgen.configure(cache_dir=tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """The units that really went through NVRTC."""
    seen, real = [], nvrtc.compile_afresh
    monkeypatch.setattr(
        nvrtc, "compile_afresh", lambda unit, *rest: seen.append(unit) or real(unit, *rest)
    )
    return seen
