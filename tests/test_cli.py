"""The `mirgen` command, run as a user runs it."""

import json
import re
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import mirgen
import mirgen.cli
from tests.kernels.data import BF16, normal
from tests.projects import ROOT, SCALE_SPEC, SCALE_TEMPLATE, command, environment, python, refusal

BUILD_AND_LIST_MODULES = """
import runpy, sys
sys.argv = ["mirgen", "build"]
try:
    runpy.run_module("mirgen", run_name="__main__")
finally:
    print(sorted({"cupy", "mirgen_kernels", "mirgen.runtime", "numpy"} & set(sys.modules)))
"""


def test_check_shows_drift_and_writes_nothing(sandbox):
    assert "wrote generated/" in command("build", cwd=sandbox.scale().root / "specs").stdout
    assert command("build", "--check", "-C", sandbox.root).returncode == 0
    before = sandbox.files()
    result = command(
        "build", "--check", cwd=sandbox.scale(template=SCALE_TEMPLATE.replace("2", "3")).root
    )
    assert result.returncode == 1
    assert "-    y[i] = 2 * x[i];\n+    y[i] = 3 * x[i];\n" in result.stdout
    assert sandbox.files() == before
    assert "out of date: run `mirgen build`" in refusal(
        "compile", "--arch", "sm_90", cwd=sandbox.root
    )


def test_a_build_from_nothing_is_the_committed_one_and_needs_no_runtime(tmp_path):
    for folder in ("specs", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", "profile.json"):
        shutil.copy(ROOT / name, tmp_path)
    result = python("-c", BUILD_AND_LIST_MODULES, cwd=tmp_path, PYTHONHASHSEED=123)
    assert result.stdout.endswith("[]\n"), result.stderr
    built, committed = (
        {path.name: path.read_text() for path in root.glob("generated/*/*.*")}
        for root in (tmp_path, ROOT)
    )
    assert built == committed


def test_running_kernels_needs_no_compiler_and_importing_needs_no_cupy():
    heavy = {"jinja2", "mirgen.compiler", "mirgen.dsl", "cupy", "torch"}
    result = python("-c", f"import sys, mirgen; mirgen.ops; print({heavy} & set(sys.modules))")
    assert result.stdout == "set()\n", result.stderr


def test_compile_reports_each_example_for_each_architecture(sandbox):
    sandbox.scale().build()
    result = command("compile", "--arch", "sm_80", "--arch", "sm_120", cwd=sandbox.root)
    assert "registers   spilled bytes   static shared bytes" in result.stdout
    assert re.findall(r"Scale_run +default +(\w+) +\d+ +0 +0", result.stdout) == ["sm_80", "sm_120"]


def test_without_cupy_build_works_and_compile_names_the_extra(sandbox):
    sandbox.scale().write("cupy.py", "raise ImportError('No module named cupy')")
    assert command("build", cwd=sandbox.root).returncode == 0
    assert "`cuda13` extra" in refusal("compile", "--arch", "sm_90", cwd=sandbox.root)


def test_a_bad_spec_gives_no_traceback(sandbox):
    sandbox.write("specs/bad.py", "\nimport absent\n")
    assert refusal("build", cwd=sandbox.root).startswith("error: specs/bad.py:2: ModuleNotFound")


def test_a_traceback_comes_when_asked_for(sandbox):
    sandbox.write("specs/bad.py", "def f(): return 1 / 0\nf()")
    assert 'bad.py", line 1, in f' in command("--traceback", "build", cwd=sandbox.root).stderr


def test_compile_reports_each_cuda_error_once(sandbox):
    spec = SCALE_SPEC + SCALE_SPEC[SCALE_SPEC.index("    @kernel") :].replace("run", "walk")
    walk = SCALE_TEMPLATE.replace("run", "walk").replace("2 *", "two *")
    sandbox.scale(spec, SCALE_TEMPLATE.replace("* width", "* widht") + walk).build()
    errors = refusal("compile", "--arch", "sm_80", "--arch", "sm_90", cwd=sandbox.root)
    assert re.findall(r"^templates/scale.cu.j2:(\d+): error", errors, re.MULTILINE) == ["2", "7"]
    assert "y[i] = two * x[i];" in errors


def test_compile_refuses_a_block_that_cannot_launch(sandbox):
    sandbox.scale().build()
    arguments = "compile", "--arch", "sm_90", "--geometry", "width=2048"
    assert "the block would be (2048, 1, 1)" in refusal(*arguments, cwd=sandbox.root)


def test_init_refuses_a_bad_name_and_replaces_nothing(tmp_path):
    for name in ("json", "3d", "mirgen", "größe/.."):
        assert "as in --package my_kernels" in refusal("init", tmp_path, "--package", name)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_normalize.py").write_text("mine")
    assert "is already there" in refusal("init", tmp_path, "--package", "mine")
    assert [path.name for path in tmp_path.rglob("*")] == ["tests", "test_normalize.py"]


@pytest.fixture
def refused(monkeypatch, capsys):
    """Run a command in this process, and return the one line of its refusal."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mirgen", *map(str, arguments)])
        with pytest.raises(SystemExit, match="1"):
            mirgen.cli.main()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.parametrize(
    ("link", "arguments"),
    [
        ("generated", "build"),
        ("specs", "build"),
        ("templates", "compile --arch sm_90"),
        ("pyproject.toml", "build"),
        ("loop", "build -C loop"),
        ("loop", "init loop"),
        ("loop", "init loop/below --package mine"),
    ],
)
def test_a_loop_of_links_is_named(sandbox, refused, monkeypatch, link, arguments):
    monkeypatch.chdir(sandbox.scale().root)
    if (path := sandbox.root / link).exists():
        path.rename("away")
    path.symlink_to(link)
    assert link in refused(*arguments.split())


def test_whatever_else_the_system_refuses(refused, monkeypatch, tmp_path):
    assert "File name too long" in refused("build", "-C", "a" * 300)
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert "No such file or directory" in refused("build")


def test_a_package_that_cannot_be_imported(refused, monkeypatch, tmp_path):
    for name in ("./generated/pk", ".pk", "a..b"):
        assert "an importable name" in refused("compile", "--arch", "sm_90", "--package", name)
    (tmp_path / "broken_package.py").write_text("1 +")
    monkeypatch.syspath_prepend(tmp_path)
    assert "SyntaxError" in refused("compile", "--arch", "sm_90", "--package", "broken_package")


def test_watch_builds_on_save_and_outlives_an_error(sandbox):
    sandbox.scale()
    arguments = [sys.executable, "-m", "mirgen", "build", "--watch", "-C", sandbox.root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(arguments, env=environment(), **pipes) as watch:
        (timer := threading.Timer(60, watch.kill)).start()

        def wait_for(text):
            assert any(text in line for line in watch.stdout)

        wait_for("Watching")
        sandbox.scale(SCALE_SPEC.replace("grid=rows", "grid=row"))
        wait_for("unknown name `row`")
        sandbox.scale(template=SCALE_TEMPLATE.replace("2 *", "3 *"))
        wait_for("wrote")
        watch.send_signal(signal.SIGINT)
        assert "Traceback" not in watch.stdout.read()
        timer.cancel()
    assert b"3 * x[i]" in sandbox.files()["scale.cu"]


def test_doctor_gives_a_mend_for_each_problem(sandbox, user_profile):
    result = command("doctor")
    assert result.returncode == 0 and len(result.stdout.splitlines()) == 7, result.stdout
    user_profile.write_text("{")
    sandbox.write("cupy.py", "raise ImportError('No module named cupy')")
    result = command("doctor", cwd=sandbox.root, CXX="absent", MIRGEN_CACHE_DIR=user_profile / "x")
    mends = ["`cuda13` extra"] * 4 + ["install g++", "set MIRGEN_CACHE_DIR", "Move it away"]
    lines = zip(result.stdout.splitlines(), mends, strict=True)
    assert result.returncode == 1 and all(mend in line for line, mend in lines), result.stdout


@pytest.mark.slow
def test_the_demo_says_where_it_runs():
    result = command("demo")
    assert ("CPU emulator" in result.stdout) == (mirgen.device_count() == 0)
    assert result.stdout.endswith("Every result matches NumPy.\n"), result.stderr


@pytest.fixture
def checkpoint(tmp_path, random):
    """A sharded checkpoint with an f16 head of its own."""
    save = pytest.importorskip("safetensors.numpy").save_file
    files = {"model.embed_tokens.weight": "one.safetensors", "lm_head.weight": "two.safetensors"}
    for (name, file), dtype in zip(files.items(), (BF16, np.float16), strict=True):
        save({name: normal(random, (301, 64)).astype(dtype)}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return tmp_path


def test_the_demo_on_a_checkpoint(checkpoint):
    result = command("demo", "--model", checkpoint)
    assert "hidden size 64, vocabulary 301" in result.stdout
    assert result.stdout.endswith("Every result matches NumPy.\n"), result.stderr


@pytest.mark.slow
def test_a_damaged_checkpoint_is_explained(checkpoint):
    shard = checkpoint / "two.safetensors"
    shard.write_bytes(shard.read_bytes()[:-10])
    assert "two.safetensors is cut short" in refusal("demo", "--model", checkpoint)
    shard.unlink()
    assert "lacks two.safetensors" in refusal("demo", "--model", checkpoint)
    assert "is not a folder" in refusal("demo", "--model", checkpoint / "absent")


def test_bench_refuses_before_it_measures(tmp_path):
    assert "--shape must be like 2880x201088" in refusal("bench", "--shape", "100x100")
    assert "a folder that exists" in refusal("bench", "--json", tmp_path / "absent/out.json")
    assert "no usable GPU" in refusal("bench", CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
def test_bench_prints_and_saves_a_head_s_results(tmp_path):
    result = command("bench", "head", "--shape", "576x49152", "--json", tmp_path / "out.json")
    assert result.stdout.startswith(mirgen.device_info().name), result.stderr
    sections = json.loads((tmp_path / "out.json").read_text())["sections"]
    names = [row["name"] for section in sections for row in section["results"]]
    assert {name.partition(",")[0] for name in names} > set(mirgen.ops.Execution)
    assert all(name in result.stdout for name in names)


@pytest.mark.slow
def test_plan_needs_no_gpu():
    shape = "2880x201088"
    result = command("plan", shape, "--arch", "sm_90", CUDA_VISIBLE_DEVICES="")
    assert result.stdout.startswith("execution: int8_bounded\nsource:    tuned\nreason:    int8")
    result = command("plan", shape, "--arch", "sm_120", "--output-head", "fp8_residual")
    assert 'also needs numerical="throughput" and admission="experimental"' in result.stdout
    assert "name an architecture" in refusal("plan", shape, CUDA_VISIBLE_DEVICES="")
    assert "the shape must be like" in refusal("plan", "0x5", "--arch", "sm_90")
    assert "numerical must be one of" in refusal("plan", shape, "--numerical", "fast")


def test_the_version():
    result = command("--version")
    assert (result.returncode, result.stdout) == (0, f"mirgen {mirgen.__version__}\n")
