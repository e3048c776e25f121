"""Tiny projects beside their exact output. To update one: `mirgen build -C <its folder>`."""

import shutil
from pathlib import Path

import pytest

from mirgen.compiler import output
from mirgen.compiler.build import generate
from mirgen.compiler.project import find_project

SNAPSHOTS = sorted((Path(__file__).parent / "snapshots").iterdir())
every_snapshot = pytest.mark.parametrize("folder", SNAPSHOTS, ids=lambda folder: folder.name)


def drift(folder):
    project = find_project(folder)
    changes = output.changes(project.package_folder, generate(project))
    return "".join(change.diff(change.path.name) for change in changes)


@every_snapshot
def test_the_output_is_as_recorded(folder):
    assert drift(folder) == ""


@every_snapshot
@pytest.mark.parametrize(("start", "ending"), [(b"", b"\r\n"), (b"\xef\xbb\xbf", b"\n")])
def test_the_output_does_not_depend_on_how_or_where_files_are_saved(
    tmp_path, folder, start, ending
):
    copy = shutil.copytree(folder, tmp_path / "a folder with spaces, é")
    for path in copy.rglob("*.*"):
        if path.is_file() and path.suffix != ".pyc":
            path.write_bytes(start + path.read_bytes().replace(b"\n", ending))
    assert drift(copy) == ""


def test_accented_comments_change_nothing(tmp_path):
    copy = shutil.copytree(SNAPSHOTS[0], tmp_path / "copy")
    for pattern, comment in (("specs/*.py", "# café\n"), ("templates/*.j2", "{# café #}\n")):
        (path,) = copy.glob(pattern)
        path.write_bytes(path.read_bytes() + comment.encode())
    assert drift(copy) == ""
