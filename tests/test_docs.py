"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

from tests.projects import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def scripts():
    for page in PAGES:
        for index, (language, note, code) in enumerate(BLOCK.findall(page.read_text())):
            if language == "python" and not note.startswith("file="):
                marks = [pytest.mark.gpu] if note == "gpu" else []
                yield pytest.param(code, id=f"{page.stem}-{index}", marks=marks)


@pytest.mark.parametrize("code", list(scripts()))
def test_a_script_runs(code):
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def test_the_project_of_the_guide_builds_compiles_and_passes_its_test(tmp_path):
    for _, note, code in BLOCK.findall((ROOT / "docs/writing-kernels.md").read_text()):
        if note.startswith("file="):
            path = tmp_path / note.removeprefix("file=")
            path.parent.mkdir(exist_ok=True)
            path.write_text(code)
    for arguments in ("mirgen build", "mirgen compile --arch sm_90", "pytest"):
        result = python("-m", *arguments.split(), cwd=tmp_path, paths=[tmp_path / "generated"])
        assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([\w./-]+\.md)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.MULTILINE)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]
