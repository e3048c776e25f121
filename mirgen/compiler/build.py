"""The whole compiler: from a project to the text of its generated files."""

import json
from pathlib import Path

from mirgen.compiler import emit_cuda, emit_python
from mirgen.compiler.check import check_project
from mirgen.compiler.diagnostics import Location, Problem, Problems, read_text
from mirgen.compiler.lift import lift_families
from mirgen.compiler.load import loaded_specs
from mirgen.compiler.output import banner, changes
from mirgen.compiler.project import Project
from mirgen.compiler.templating import Templates
from mirgen.errors import SpecError, os_errors

# The runtime looks for this name.
_PROFILE = "tuning.profile"


def require_current(project: Project) -> None:
    """Refuse to go on with a generated package that a build would change."""
    if changes(project.package_folder, generate(project)):
        raise SpecError(f"{project.package} is out of date: run `mirgen build` first")


@os_errors()
def generate(project: Project) -> dict[str, str]:
    """Return each file of the generated package by name, or raise with all that is wrong."""
    problems = Problems(project.root)
    with loaded_specs(project, problems) as modules:
        families = [family for module in modules for family in lift_families(module, problems)]
    if not families and not problems:
        below = not project.subfolders and any(project.specs.glob("[!_.]*/*.py"))
        hint = ". To load its folders too, add `subfolders = true` to [tool.mirgen]" * below
        problems.add(Location(project.specs), f"no file here has a @family class{hint}")
    families.sort(key=lambda family: family.name)
    check_project(families, problems)

    files = {}
    templates = Templates(project.templates)
    for family in families:
        with problems.gathered():
            spec = project.display(family.location.path)
            cuda, python = f"{family.module}.cu", f"{family.module}.py"
            files[cuda], whole, constants = emit_cuda.emit_source(
                project, templates, family, banner(cuda, spec), problems
            )
            files[python] = banner(python, spec) + emit_python.emit_family(whole, constants)
    if project.profile:
        with problems.gathered():
            files[_PROFILE] = banner(_PROFILE) + _profile_text(project.profile)
    problems.raise_any()

    enums = sorted({enum for family in families for enum in family.enums}, key=lambda e: e.name)
    if enums:
        files["enums.py"] = banner("enums.py") + emit_python.emit_enums(enums)
    files["__init__.py"] = banner("__init__.py") + emit_python.emit_package(families, enums)
    files["py.typed"] = banner("py.typed")
    return files


def _profile_text(path: Path) -> str:
    text = read_text(path)
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        raise Problem(Location(path, error.lineno), f"this is not JSON: {error.msg}") from None
    return text
