"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

from tests.projects import ROOT, command, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def scripts():
    for page in PAGES:
        for index, (language, note, code) in enumerate(BLOCK.findall(page.read_text())):
            if language == "python" and not note.startswith("file="):
                marks = [pytest.mark.gpu] if note == "gpu" else []
                yield pytest.param(code, id=f"{page.stem}-{index}", marks=marks)


@pytest.mark.parametrize("code", list(scripts()))
@pytest.mark.slow
def test_a_script_runs(code):
    for optional in ("torch", "transformers"):
        if f"import {optional}" in code or f", {optional}" in code:
            pytest.importorskip(optional)
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def files_of(page):
    blocks = BLOCK.findall((ROOT / "docs" / page).read_text())
    return {note.removeprefix("file="): code for _, note, code in blocks if "file=" in note}


@pytest.mark.slow
def test_a_new_project_takes_the_manual_s_files_and_passes_their_tests(tmp_path):
    root = tmp_path / "Own Kernels"
    assert command("init", root).returncode == 0
    for name, code in (
        files_of("tutorial.md") | files_of("adopting.md") | files_of("hopper.md")
    ).items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(code)
    for arguments in ("mirgen build", "mirgen compile --arch sm_90", "pytest -m not(gpu)"):
        result = python("-m", *arguments.split(), cwd=root)
        assert result.returncode == 0, result.stdout + result.stderr
    assert "6 passed" in result.stdout

    template, check = root / "templates/rms_norm.cu.j2", "if (!inside(i)) continue;"
    template.write_text(template.read_text().replace(check, "", 1))
    assert "out of date: run `mirgen build`" in python("-m", "pytest", cwd=root).stderr
    command("build", cwd=root)
    assert "past the end of x" in python("-m", "pytest", "-k", "emulator-bf16", cwd=root).stdout


def test_the_tutorial_is_the_example_s_first_kernel():
    files = files_of("tutorial.md")
    assert files == {name: (ROOT / "examples/own_kernels" / name).read_text() for name in files}
    assert files["specs/rms_norm.py"].count("\n") < 40


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([\w./-]+\.md)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub("[.,']", "", heading).lower().replace(" ", "-") for heading in headings),
        ]
