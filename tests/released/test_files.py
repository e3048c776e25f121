"""What the first release wrote still works. None of these files is ever written again.

`project/built` is its build of `project`, profile.json its tuning of that, and modules.pt its
`torch.save` of whole modules. Its saved heads are in tests/head/saved.
"""

import hashlib
import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import mirgen
from mirgen.runtime.jit import nvrtc
from mirgen.testing import assert_close
from tests.projects import command, python

HERE = Path(__file__).parent
BUILT = HERE / "project/built"
X = np.arange(24, dtype="f4").reshape(3, 8)


def load(folder, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module(name)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """The project, built again under another name, with no C++ parser: that release needed none."""
    root = shutil.copytree(HERE / "project", tmp_path_factory.mktemp("released") / "project")
    settings = root / "pyproject.toml"
    settings.write_text(settings.read_text().replace("first_release", "built_again"))
    (root / "tree_sitter.py").write_text("raise ImportError")
    result = command("build", cwd=root)
    assert result.returncode == 0, result.stderr
    (root / "tree_sitter.py").unlink()
    return root


@pytest.fixture(params=["as it was", "built again"])
def package(request, copy):
    if request.param == "as it was":
        return load(BUILT, "first_release")
    return load(copy / "built", "built_again")


def test_the_package_is_that_release_s():
    files = sorted(path for path in (BUILT / "first_release").iterdir() if path.is_file())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    assert digest.startswith("ebb31af13cbf4e56")


def test_its_kernels_run(package, device):
    rows, x = package.Rows(width=4, sign="minus", gain=2), device.array(X)[:, :4]
    y, threads = rows.scale(x, device.array([1, 2, 3, 4], "f32"), shift=0.5)
    assert_close(y, -(2 * X[:, :4] + [1.5, 2.5, 3.5, 4.5]))
    assert_close(threads, [32])
    x = device.array(X[:, :4], "f16")
    assert_close(rows.scale.bind(x, y=x)()[0], -2 * X[:, :4])
    package.Blas().axpy(device.array(X[0])[::2], y := device.array(X[1, :4]), a=3)
    assert_close(y, X[1, :4] + 3 * X[0, ::2])
    with pytest.raises(mirgen.ArgumentError, match="A row is made of pairs"):
        package.Rows(width=3)
    with pytest.raises(mirgen.ArgumentError, match="too many rows"):
        rows.scale(device.array(np.ones((100, 4)), "f32"))


def test_its_kernels_join_a_program(package, device):
    @mirgen.program
    def step(x, a):
        y, _ = package.Rows(width=4).scale(x, shift=a)
        package.Blas().axpy(x.reshape(-1), y.reshape(-1), a=a)
        return y

    for a in (2.0, 3.0):
        assert_close(step(device.array(X[:, :4]), a), X[:, :4] * (1 + a) + a)


@pytest.mark.parametrize("variable", ["MIRGEN_PROFILE", "XDG_CONFIG_HOME"])
def test_its_profile_applies(package, emulator, monkeypatch, tmp_path, variable):
    (tmp_path / "mirgen").mkdir()
    path = shutil.copy(HERE / "profile.json", tmp_path / "mirgen")
    monkeypatch.delenv("MIRGEN_PROFILE")
    monkeypatch.setenv(variable, str(path if variable == "MIRGEN_PROFILE" else tmp_path))
    assert package.Rows(width=4).scale(X[:, :4])[1] == 64


def test_the_command_compiles_it(tmp_path):
    options = "--package", "first_release", "--arch", "sm_90", "--cache-dir", tmp_path
    result = command("compile", *options, cwd=tmp_path, paths=[BUILT])
    assert "Blas_axpy" in result.stdout and "Rows_scale_f16" in result.stdout, result.stderr


def test_the_parser_changes_nothing_and_the_plugin_runs(copy):
    (copy / "test_it.py").write_text(
        "import pytest\n"
        "def test_fixture(device): assert device.name == 'emulator'\n"
        "@pytest.mark.gpu\n"
        "def test_marker(): pass\n"
    )
    options = "-p", "mirgen.testing.plugin", "--strict-markers", "-m", "not gpu"
    result = python("-m", "pytest", *options, cwd=copy)
    assert "1 passed, 2 deselected" in result.stdout, result.stdout + result.stderr


def test_a_file_for_nvrtc_may_fill_std_itself(sandbox):
    root = shutil.copytree(HERE / "project", sandbox.root, dirs_exist_ok=True)
    sandbox.write("pyproject.toml", f'[tool.mirgen]\npackage = "{sandbox.package}"')
    for old, new in (("kernels", "specs"), ("cuda", "templates")):
        (root / old).replace(root / new)
    text = (root / "legacy/axpy.cu").read_text().replace("i < n", "i < std::min(n, 9)")
    own = (
        "namespace std { template <class T> __device__ T min(T a, T b) { return b < a ? b : a; } }"
    )
    sandbox.write("legacy/axpy.cu", f"{own}\n{text}")
    assert nvrtc.compile_unit(next(sandbox.load().Blas().axpy._units()), "sm_90").image


@pytest.mark.slow
def test_its_pickled_modules_load(torch, emulator):
    head, embedding, experts, activation = torch.load(HERE / "modules.pt", weights_only=False)
    assert head.plan.execution == "int8_bounded"
    assert head.top_k(head.weight[3].detach(), 1)[1].item() == 3
    assert embedding(torch.tensor(1))[:2].tolist() == [2, 3]
    assert activation == mirgen.ops.ClampedSilu(100, 2, 1)
    x, ids = torch.ones(1, 8, dtype=torch.bfloat16), torch.zeros(1, 1, dtype=torch.int64)
    assert experts(x, ids, torch.ones(1, 1)).tolist() == [[8 * 2 * 3] * 8]
