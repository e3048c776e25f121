"""Projects that tests write, build and import."""

import importlib
import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

from mirgen import dsl
from mirgen.compiler import output
from mirgen.compiler.build import generate
from mirgen.compiler.project import find_project

ROOT = Path(__file__).parent.parent

# One line, so that a spec's own text starts at line 2.
PRELUDE = f"import attrs, enum, math, typing; from mirgen.dsl import {', '.join(dsl.__all__)}\n"

SCALE_SPEC = """\
@family(template="scale.cu.j2")
@attrs.frozen(kw_only=True)
class Scale:
    width: Dim = 4

    @kernel
    def run(self, rows: Dim) -> Kernel:
        return Kernel(
            x=In(f32, rows, self.width),
            y=Out(f32, rows, self.width),
            launch=Launch(grid=rows, block=self.width),
        )
"""
SCALE_TEMPLATE = """\
{% kernel run %}
    const long long i = blockIdx.x * width + threadIdx.x;
    y[i] = 2 * x[i];
{% endkernel %}
"""


class Sandbox:
    def __init__(self, root, package=None):
        self.root = root
        self.package = package or f"kernels_{uuid.uuid4().hex[:12]}"
        self.output = root / "generated" / self.package
        (root / "specs").mkdir(parents=True)
        (root / "templates").mkdir()
        self.write("pyproject.toml", f'[tool.mirgen]\npackage = "{self.package}"\n')

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return self

    def scale(self, spec=SCALE_SPEC, template=SCALE_TEMPLATE):
        """Write the family Scale, or a variation on it."""
        self.write("specs/scale.py", PRELUDE + textwrap.dedent(spec))
        return self.write("templates/scale.cu.j2", template)

    def build(self):
        project = find_project(self.root)
        changes = output.changes(project.package_folder, generate(project))
        output.apply(changes)
        return changes

    def files(self):
        return {path.name: path.read_bytes() for path in self.output.iterdir() if path.is_file()}

    def load(self):
        self.build()
        sys.path.insert(0, str(self.output.parent))
        try:
            importlib.invalidate_caches()
            return importlib.import_module(self.package)
        finally:
            sys.path.pop(0)


def environment(*paths, **variables):
    search = os.pathsep.join(map(str, [ROOT, ROOT / "generated", *paths]))
    return os.environ | {"PYTHONPATH": search} | {k: str(v) for k, v in variables.items()}


def python(*arguments, cwd=ROOT, paths=(), **variables):
    """Run Python in another process, with mirgen importable."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(*paths, **variables),
        capture_output=True,
        text=True,
        timeout=280,
    )


def command(*arguments, **options):
    return python("-m", "mirgen", *arguments, **options)


def refusal(*arguments, **options):
    result = command(*arguments, **options)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr
