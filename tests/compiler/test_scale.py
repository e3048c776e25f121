"""A large project. `python -m tests.compiler.test_scale` prints the times of `mirgen build`."""

import cProfile
import pstats
import tempfile
import time
from pathlib import Path

from tests.projects import ROOT, Sandbox, command

EXAMPLE = ROOT / "examples/own_kernels"


def project_of(root, kernels):
    """Each kernel is the tutorial's, in a family, a spec file and a template of its own."""
    spec, template = (
        (EXAMPLE / f).read_text() for f in ("specs/rms_norm.py", "templates/rms_norm.cu.j2")
    )
    project = Sandbox(root)
    for n in range(kernels):
        project.write(
            f"specs/s{n}.py", spec.replace("RmsNorm", f"Norm{n}").replace("rms_norm", f"t{n}")
        )
        project.write(f"templates/t{n}.cu.j2", template)
    return project


def test_the_work_of_a_build_grows_linearly(tmp_path):
    def calls(name, kernels):
        project = project_of(tmp_path / name, kernels)
        with cProfile.Profile() as profile:
            assert len(project.build()) == 2 * kernels + 2
        return pstats.Stats(profile).total_calls

    calls("warm-up", 1)
    assert calls("large", 40) < 8.2 * calls("small", 5)


if __name__ == "__main__":
    for kernels in (50, 100, 200, 400, 800):
        with tempfile.TemporaryDirectory() as folder:
            project = project_of(Path(folder), kernels)
            start = time.perf_counter()
            assert command("build", cwd=project.root).returncode == 0
            print(f"{kernels} kernels: {time.perf_counter() - start:.1f} s")
