"""A build changes only what it must, only what is its own, and all of it or none."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mirgen
from tests.projects import SCALE_SPEC, SCALE_TEMPLATE, command, python

OTHER_BODY = SCALE_TEMPLATE.replace("2 *", "3 *")


def names(changes):
    return sorted(change.path.name for change in changes)


def test_only_what_changed_is_written(sandbox):
    assert names(sandbox.scale().build()) == ["__init__.py", "py.typed", "scale.cu", "scale.py"]
    assert sandbox.build() == []
    wrapper = (sandbox.output / "scale.py").stat()
    assert names(sandbox.scale(template=OTHER_BODY).build()) == ["scale.cu"]
    assert (sandbox.output / "scale.py").stat().st_mtime_ns == wrapper.st_mtime_ns
    assert not (sandbox.root / "specs/__pycache__").exists()


def test_stale_files_go_and_other_people_s_stay(sandbox):
    sandbox.scale().build()
    shutil.copy(sandbox.output / "scale.py", sandbox.output / "my_copy.py")
    (sandbox.output / "notes.bin").write_bytes(b"\xff\x00")
    sandbox.scale(SCALE_SPEC.replace("class Scale", "class HTTPGain")).build()
    kept = {"__init__.py", "py.typed", "my_copy.py", "notes.bin"}
    assert set(sandbox.files()) == kept | {"http_gain.cu", "http_gain.py"}


def test_a_file_of_the_user_s_is_never_replaced(sandbox):
    sandbox.scale().write(f"generated/{sandbox.package}/scale.py", "mine = 1\n")
    with pytest.raises(mirgen.SpecError, match=r"scale\.py was not written by mirgen"):
        sandbox.build()
    assert sandbox.files() == {"scale.py": b"mine = 1\n"}


def test_a_bad_spec_leaves_the_earlier_output_whole(sandbox):
    sandbox.scale().build()
    before = sandbox.files()
    sandbox.scale(template=OTHER_BODY).write("specs/zebra.py", "1 +")
    with pytest.raises(mirgen.SpecError):
        sandbox.build()
    assert sandbox.files() == before


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
def test_a_full_disk_leaves_the_earlier_output_whole(sandbox, monkeypatch, step):
    sandbox.scale().build()
    before, real, calls = sandbox.files(), getattr(Path, step), []

    def third_fails(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    sandbox.scale(SCALE_SPEC.replace("class Scale", "class Gain"))
    monkeypatch.setattr(Path, step, third_fails)
    with pytest.raises(mirgen.SpecError, match=r"No space left on device\. Nothing changed"):
        sandbox.build()
    assert sandbox.files() == before


def test_a_header_first_met_in_a_dead_branch_is_still_there_later(sandbox, emulator):
    sandbox.write("templates/gain.cuh", "#pragma once\nconstexpr float GAIN = 3;")
    top = '#if 0\n#include "gain.cuh"\n#endif\n#include "gain.cuh"\n#include "gain.cuh"\n'
    scale = sandbox.scale(template=top + SCALE_TEMPLATE.replace("2 *", "GAIN *")).load().Scale()
    assert scale.run(np.ones(4, "f4")).tolist() == [3] * 4


def test_spaces_at_the_ends_of_a_template_s_lines_change_nothing(sandbox):
    sandbox.scale().build()
    assert sandbox.scale(template=SCALE_TEMPLATE.replace("\n", "  \n")).build() == []


def test_specs_in_folders_are_loaded_only_when_the_project_asks(sandbox):
    sandbox.scale()
    (sandbox.root / "specs/op").mkdir()
    (sandbox.root / "specs/scale.py").rename(sandbox.root / "specs/op/scale.py")
    sandbox.write("specs/_drafts/broken.py", "import absent")
    with pytest.raises(mirgen.SpecError, match="add `subfolders = true`"):
        sandbox.build()
    settings = sandbox.root / "pyproject.toml"
    settings.write_text(settings.read_text() + "\nsubfolders = true\n")
    sandbox.build()
    assert "Scale" in sandbox.load().__all__


KILLED = """
import os, mirgen.cli
os.replace = lambda *_: os.kill(os.getpid(), 9)
mirgen.cli.main()
"""


def test_a_later_build_removes_what_a_killed_one_left(sandbox):
    assert python("-c", KILLED, "build", cwd=sandbox.scale().root).returncode == -9
    left = sandbox.files()
    assert len(left) == 4
    sandbox.build()
    assert set(sandbox.files()) == {"__init__.py", "py.typed", "scale.cu", "scale.py"}
    # Here nothing else is out of date.
    (sandbox.output / min(left)).touch()
    assert names(sandbox.build()) == [min(left)] and len(sandbox.files()) == 4


def test_init_removes_what_a_killed_one_left(tmp_path):
    assert python("-c", KILLED, "init", tmp_path / "mine").returncode == -9
    assert command("init", tmp_path / "mine").returncode == 0
    assert not list(tmp_path.rglob("*.partial"))


def test_a_file_that_is_written_again_keeps_its_mode(sandbox):
    sandbox.scale().build()
    (sandbox.output / "scale.cu").chmod(0o600)
    sandbox.scale(template=OTHER_BODY).build()
    assert (sandbox.output / "scale.cu").stat().st_mode & 0o777 == 0o600
