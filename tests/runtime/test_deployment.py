"""Filling a cache ahead of time, and running from it, in real processes."""

import os
import shutil
import time

import pytest

import mirgen
from mirgen.ops.moe.layer import layer_like
from mirgen.runtime import profile
from mirgen.runtime.jit import cache
from mirgen_kernels import SelectedDenseMoe
from tests.projects import SCALE_SPEC, command, python, refusal

LOAD = """
import sys
from mirgen.runtime.jit import nvrtc
from {package} import Scale
nvrtc.compile_unit(next(Scale(**eval(sys.argv[1])).run._units()), "sm_90")
print("cupy" in sys.modules)
"""


@pytest.fixture
def load(sandbox):
    """Fetch a cubin, as a first call on a GPU does."""
    sandbox.scale().build()
    script = LOAD.format(package=sandbox.package)
    paths = [sandbox.output.parent]
    return lambda fields, **more: python("-c", script, fields, paths=paths, **more)


def fill(sandbox, folder, *arguments):
    result = command(
        "compile", "--arch", "sm_90", "--cache-dir", folder, *arguments, cwd=sandbox.root
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def cubin_in(entry):
    return cache.read(entry).split(b"\0", 2)[2]


def test_a_filled_cache_moves_and_serves_with_no_compiler(sandbox, load, tmp_path):
    fill(sandbox, tmp_path / "made", "--geometry", "width=7", "--geometry", "width=9")
    moved = shutil.move(tmp_path / "made", tmp_path / "moved")
    before = {path: path.read_bytes() for path in moved.iterdir()}
    for path in (*before, moved):
        path.chmod(0o555)
    settings = {"MIRGEN_CACHE_DIR": moved, "MIRGEN_ALLOW_COMPILE": 0}
    assert load("dict(width=9)", **settings).stdout == "False\n"
    assert load("dict(width=7)", MIRGEN_CACHE_DIR=moved).stderr == ""
    missing = load("dict(width=8)", **settings).stderr
    assert "CompileError: Scale_run(width=8, " in missing and "compiling is turned off" in missing
    assert {path: path.read_bytes() for path in moved.iterdir()} == before
    assert "must be 0 or 1" in load("{}", MIRGEN_ALLOW_COMPILE="no").stderr


def test_a_truncated_entry_is_compiled_again_or_named(sandbox, load, tmp_path):
    fill(sandbox, tmp_path / "cache")
    (entry,) = (tmp_path / "cache").iterdir()
    whole, image = entry.read_bytes(), cubin_in(entry)
    entry.write_bytes(whole[:-9])
    assert (
        "is damaged in" in load("{}", MIRGEN_CACHE_DIR=entry.parent, MIRGEN_ALLOW_COMPILE=0).stderr
    )
    assert load("{}", MIRGEN_CACHE_DIR=entry.parent).returncode == 0
    assert cubin_in(entry) == image


TWICE = """
import mirgen_kernels
from mirgen.runtime.jit import nvrtc
real = nvrtc.compile_afresh
nvrtc.compile_afresh = lambda unit, arch: print(arch) or real(unit, arch)
unit = next(mirgen_kernels.DenseCast().f32_to_bf16._units())
assert all(nvrtc.compile_unit(unit, arch).image for arch in ("sm_80", "sm_90") * 2)
"""


def test_a_cache_that_cannot_be_written(sandbox):
    folder = sandbox.scale().root / "pyproject.toml" / "cache"
    result = python("-W", "always", "-c", TWICE, MIRGEN_CACHE_DIR=folder)
    assert result.returncode == 0 and result.stderr.count("cannot write its compile cache") == 1
    assert result.stdout == "sm_80\nsm_90\n"
    sandbox.build()
    arguments = "compile", "--arch", "sm_90", "--cache-dir", folder
    message = refusal(*arguments, cwd=sandbox.root)
    assert message == f"error: the cache, {folder}, cannot be written\n"


def test_pip_s_headers_are_used_beside_an_older_toolkit(load, tmp_path):
    (tmp_path / "old/include").mkdir(parents=True)
    (tmp_path / "old/include/cuda_runtime_api.h").write_text("#define CUDART_VERSION 11080\n")
    assert load("{}", CUDA_HOME=tmp_path / "old", MIRGEN_CACHE_DIR=tmp_path / "new").stderr == ""
    assert "headers11" not in next((tmp_path / "new").iterdir()).name


def test_the_variants_that_a_profile_names_are_compiled_too(sandbox, tmp_path, user_profile):
    spec = SCALE_SPEC.replace("= 4", "= 4\n    block: int = tunable(4, 8)")
    scale = sandbox.scale(spec.replace("block=self.width", "block=self.block")).load().Scale
    fields = {"geometry": {"width": 4}, "values": {"block": 8}, "microseconds": {}}
    entry = profile.Entry(card="any", kernel="Scale.run", source=scale._source.digest, **fields)
    profile.record(user_profile, entry)
    assert fill(sandbox, tmp_path / "cache").count("Scale_run") == 2


def test_an_moe_layer_s_families_cover_every_batch():
    general = SelectedDenseMoe(
        input_features=64, output_features=16, expert_count=32, selected_count=2
    )
    layer = layer_like(general)
    runs = [
        layer.dry_run("Moe", tokens, 2) for tokens in (*range(1, 99, 7), *range(99, 20000, 131))
    ]
    assert {family for run in runs for family in run.families} == set(layer.families(2))


SERVE = """
import cupy, ml_dtypes, mirgen
weight = cupy.ones((4, 64, 64)).astype(ml_dtypes.bfloat16)
for execution in mirgen.ops.Execution:
    head = mirgen.ops.OutputHead(weight.reshape(256, 64), execution)
    head.logits(weight[0]), head.top_k(weight[0], 200), head.sample(weight[0], temperature=0)
moe = mirgen.ops.Moe(gate=weight, up=weight, down=weight)
for tokens in (1, 9, 64, 256):
    routes = cupy.zeros((tokens, 2), int), cupy.ones((tokens, 2), "f4")
    moe(weight.reshape(256, 64)[:tokens], *routes)
"""


@pytest.mark.gpu
def test_a_head_and_a_layer_start_with_no_compile(tmp_path):
    layer = "input_features=64,output_features=64,expert_count=4,selected_count=2"
    result = command("compile", "--shape", "64x256", "--moe", layer, "--cache-dir", tmp_path)
    assert result.returncode == 0, result.stderr
    result = python("-c", SERVE, MIRGEN_CACHE_DIR=tmp_path, MIRGEN_ALLOW_COMPILE=0)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_pruning_removes_only_what_is_ours_and_useless(sandbox, load, tmp_path):
    folder, long_ago = tmp_path / "cache", (time.time() - 40 * 86_400,) * 2
    fill(sandbox, folder, *(f"--geometry=width={width}" for width in (1, 2, 3)))
    for name in ("notes.mirgen", f".{'0' * 32}.partial"):
        (folder / name).touch()
    for path in folder.iterdir():
        os.utime(path, long_ago)
    (folder / f"Damaged.{'0' * 40}.emulator.mirgen").touch()
    assert "4 entries" in command("cache", "--cache-dir", folder).stdout
    load("dict(width=2)", MIRGEN_CACHE_DIR=folder)
    assert "removed 4 files" in command("cache", "--prune", MIRGEN_CACHE_DIR=folder).stdout
    assert load("dict(width=2)", MIRGEN_CACHE_DIR=folder, MIRGEN_ALLOW_COMPILE=0).returncode == 0
    command("cache", "--prune", "--days", 0, MIRGEN_CACHE_DIR=folder)
    assert [path.name for path in folder.iterdir()] == ["notes.mirgen"]


def test_configure_takes_only_a_bool():
    with pytest.raises(mirgen.ArgumentError, match="allow_compile must be a bool, got '0'"):
        mirgen.configure(allow_compile="0")
