"""Reads `[tool.mirgen]` from a project's pyproject.toml."""

import keyword
import tomllib
from pathlib import Path

import attrs

from mirgen.compiler.diagnostics import Location, Problem, Problems, read_text, suggestion
from mirgen.errors import SpecError, os_errors

_FOLDERS = ("specs", "templates", "generated")
_SETTINGS: dict[str, type] = {
    **dict.fromkeys(_FOLDERS, str),
    "package": str,
    "profile": str,
    "subfolders": bool,
}


@attrs.frozen
class Project:
    """Where a project's inputs are, and where its generated package goes."""

    root: Path
    specs: Path
    templates: Path
    generated: Path
    package: str
    subfolders: bool = False
    """Spec files are looked for below the specs folder too."""
    profile: Path | None = None
    """A tuning profile that ships in the generated package."""

    @property
    def package_folder(self) -> Path:
        return self.generated / self.package

    def spec_files(self) -> list[Path]:
        """Return the files to load: all but those with a name that starts with `_` or a dot."""
        found = self.specs.glob("**/*.py" if self.subfolders else "*.py")
        return sorted(
            path
            for path in found
            if not any(part.startswith(("_", ".")) for part in path.relative_to(self.specs).parts)
        )

    def display(self, path: Path) -> str:
        """Name a file in the same way on every machine."""
        inside = path.is_relative_to(self.root)
        return (path.relative_to(self.root) if inside else Path(*path.parts[-2:])).as_posix()


def is_package_name(name: str) -> bool:
    """Tell whether a generated package can have this name."""
    return (
        name.isidentifier() and name.isascii() and not keyword.iskeyword(name) and name != "mirgen"
    )


@os_errors()
def find_project(start: Path) -> Project:
    """Return the project that `start` is in, or refuse."""
    if project := nearest_project(start):
        return project
    raise SpecError(
        f"found no pyproject.toml with a [tool.mirgen] table in or above {start.resolve()}"
    )


@os_errors()
def nearest_project(start: Path) -> Project | None:
    """Find the nearest pyproject.toml with a `[tool.mirgen]` table, at or above `start`."""
    start = start.resolve()
    if not start.is_dir():
        raise SpecError(f"{start} is not a folder")
    for root in (start, *start.parents):
        problems = Problems(start)
        with problems.gathered():
            if project := _read(root / "pyproject.toml"):
                return project
        problems.raise_any()
    return None


def _read(path: Path) -> Project | None:
    # A link that leads nowhere must not pass the search on to a project above.
    if not (path.is_file() or path.is_symlink()):
        return None
    here = Location(path)
    try:
        tools = tomllib.loads(read_text(path)).get("tool")
    except (ValueError, RecursionError) as error:
        raise Problem(here, f"this is not valid TOML: {error}") from None
    if not (isinstance(tools, dict) and "mirgen" in tools):
        return None
    if not isinstance(table := tools["mirgen"], dict):
        raise Problem(here, f"tool.mirgen must be one table, [tool.mirgen], got {table!r}")
    for key, value in table.items():
        if key not in _SETTINGS:
            hint = suggestion(key, _SETTINGS)
            raise Problem(here, f"[tool.mirgen] has no setting `{key}`.{hint}")
        if not isinstance(value, _SETTINGS[key]):
            wanted = "a string" if _SETTINGS[key] is str else "true or false"
            raise Problem(here, f"[tool.mirgen] {key} must be {wanted}, got {value!r}")
    package = table.get("package", "")
    if not is_package_name(package):
        raise Problem(
            here,
            '[tool.mirgen] needs package = "my_kernels", a Python name of its own for the '
            f"generated package, got {package!r}",
        )
    specs, templates, generated = ((path.parent / table.get(k, k)).resolve() for k in _FOLDERS)
    # A project that only adopts hand-written sources has no templates.
    for key, folder in (("specs", specs), ("templates", templates))[: 1 + ("templates" in table)]:
        if not folder.is_dir():
            raise Problem(here, f"the {key} folder, {folder}, does not exist")
    profile = path.parent / table["profile"] if "profile" in table else None
    subfolders = table.get("subfolders", False)
    return Project(path.parent, specs, templates, generated, package, subfolders, profile)
