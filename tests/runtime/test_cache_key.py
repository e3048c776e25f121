"""Compile options in every spelling, and a cache key that follows what the compilers read."""

import os
import shutil
import tempfile

import numpy as np
import pytest

import mirgen
from mirgen.options import read_options
from mirgen.runtime.jit import cache, nvrtc
from mirgen.runtime.jit.source import Source, Unit
from tests.projects import SCALE_SPEC, SCALE_TEMPLATE, python

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def headers(tmp_path, monkeypatch):
    """The current folder, which has `inc/v.h`."""
    (tmp_path / "inc/sub").mkdir(parents=True)
    (tmp_path / "inc/v.h").write_text("#define V 1\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def unit(top, *options, value="V"):
    text = f'{top}\nextern "C" __global__ void run(int* y) {{ y[0] = {value}; }}\n'
    return Unit("K.run", Source("k.cu", text, options), "run", ())


def image(top, *options, arch="sm_90"):
    return nvrtc.compile_unit(unit(top, *options), arch).image


@pytest.mark.parametrize(
    ("top", "options"),
    [
        ("#define H <v.h>\n#include H", ["-Iinc"]),
        ("/* */ #include <v.h>", ["-Iinc"]),
        ("%:inc\\\nlude <v.h>", ["-Iinc"]),
        ("#define S(x) #x\n#include S(v.h)", ["-Iinc"]),
        ("#include H", ["-Iinc", "-DH=<v.h>"]),
        ("#include <v.h>", ["--include-path=inc"]),
        ("#include <v.h>", ["--include-path", "inc"]),
        ("#include <v.h>", ["-I", "inc"]),
        ("#include <v.h>", [" -I=inc/sub/.."]),
        ("#include <v.h>", ["-Iinc", "--pch"]),
        ("", ["--pre-include=inc/v.h"]),
        ("", ["-I inc", "-include", "v.h"]),
        ('#include "inc/v.h"', []),
        ('#include "{here}/inc/v.h"', []),
    ],
)
@pytest.mark.parametrize("configured", [False, True])
def test_a_changed_header_is_seen(headers, compiles, top, options, configured):
    top = top.replace("{here}", str(headers))
    if configured:
        mirgen.configure(compile_options=options)
        options = []
    assert image(top, *options) == image(top, *options) and len(compiles) == 1
    (headers / "inc/v.h").write_text("#error changed\n")
    with pytest.raises(mirgen.CompileError, match="changed"):
        image(top, *options)


@pytest.mark.parametrize(
    ("top", "new"),
    [
        ("#include <v.h>", "first/v.h"),
        ("#include <sub/outer.h>", "inc/sub/v.h"),
        ('#include "v.h"', "v.h"),
        ("#include <v.h>\n#if __has_include(<more.h>)\n#error changed\n#endif", "inc/more.h"),
        (
            "#include <v.h>\n#define H <more.h>\n#if __has_include(H)\n#include H\n#endif",
            "inc/more.h",
        ),
        ("#include <v.h>\n#include <cuComplex.h>", "first/cuComplex.h"),
    ],
)
def test_a_header_that_turns_up_later_is_seen(headers, top, new):
    (headers / "first").mkdir()
    (headers / "inc/sub/outer.h").write_text('#include "v.h"\n')
    image(top, "-Ifirst", "-Iinc")
    (headers / new).write_text("#error changed\n")
    with pytest.raises(mirgen.CompileError, match="changed"):
        image(top, "-Ifirst", "-Iinc")


def test_each_version_of_a_header_is_kept_and_the_cache_moves(headers, folder, compiles):
    top, images = "#define H <v.h>\n#include H", {}
    for value in (1, 2, 3, 1, 2):
        (headers / "inc/v.h").write_text(f"#define V {value}\n")
        images[value] = image(top, "-Iinc")
    assert len(set(images.values())) == len(compiles) == 3
    shutil.move(headers / "inc", headers / "moved headers")
    mirgen.configure(cache_dir=shutil.move(folder, headers / "moved"), allow_compile=False)
    cache._memory.clear()
    assert image(top, "-Imoved headers") == images[2]
    (headers / "moved headers/v.h").write_text("#define V 4\n")
    with pytest.raises(mirgen.CompileError, match="compiling is turned off"):
        image(top, "-Imoved headers")


def test_a_header_that_is_saved_during_its_compile(headers, monkeypatch):
    def then_save(*arguments, real=nvrtc.compile_afresh):
        cubin = real(*arguments)
        (headers / "inc/v.h").write_text("#error changed\n")
        return cubin

    monkeypatch.setattr(nvrtc, "compile_afresh", then_save)
    image("#include <v.h>", "-Iinc")
    with pytest.raises(mirgen.CompileError, match="changed"):
        image("#include <v.h>", "-Iinc")


def test_the_emulator_sees_the_same_macros_and_headers(sandbox, headers, emulator):
    mirgen.configure(cache_dir=os.environ["MIRGEN_CACHE_DIR"])
    (headers / "a #1 $b").mkdir()
    (headers / "a #1 $b/w.h").write_text("#define W 10\n")
    top = "#define H <w.h>\n#include H\n#ifndef U\n#define U 0\n#endif\n"
    spec = SCALE_SPEC.replace('.j2"', '.j2", options=["--include-path", "a #1 $b", "-DU=5"]')
    package = sandbox.scale(spec, top + SCALE_TEMPLATE.replace("2 * x[i]", "U + V + W")).load()
    mirgen.configure(compile_options=["--define-macro=U=100", "-include", "inc/v.h"])

    def result():
        return package.Scale().run(np.ones(4, "f4"))[0]

    assert result() == 111
    (headers / "a #1 $b/w.h").write_text("#define W 20\n")
    assert result() == 121
    (headers / "inc/v.h").write_text("#define V 2\n")
    assert result() == 122


@pytest.mark.parametrize(
    "options",
    [
        ["-D V=2"],
        ["-D", "V=2"],
        ["-D=V=2"],
        ["--define-macro", "V=2"],
        ["--define-macro= V=2"],
        ["-DV=1", "--undefine-macro=V", "-DV=2"],
    ],
)
def test_the_spellings_of_a_macro(options):
    assert read_options(tuple(options)) == read_options(("-DV=2",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-I"], "-I needs a value"),
        (["-D=1"], "needs a C name"),
        (["-Xcudafe", "--define_macro=V"], "the emulator would not see"),
        ([1], "must be a list of strings"),
    ],
)
def test_options_that_cannot_be_read_change_no_setting(headers, options, message):
    with pytest.raises(mirgen.ArgumentError, match=message):
        mirgen.configure(compile_options=options, include_paths=["inc"])
    assert unit("").options().folders == ()


@pytest.mark.parametrize(
    ("options", "served", "refused"),
    [
        (["-arch=sm_90a"], ["sm_90"], ["sm_80", "sm_120"]),
        (["--gpu-architecture", "sm_86"], ["sm_89"], ["sm_80", "sm_90"]),
        (["-Xptxas", "--gpu-name=sm_90a"], ["sm_90"], ["sm_80"]),
        (["-arch=compute_90"], [], ["sm_90"]),
    ],
)
def test_an_architecture_in_the_options_serves_only_its_devices(options, served, refused):
    assert all(image("#define V 1", *options, arch=arch) for arch in served)
    for arch in refused:
        with pytest.raises(mirgen.CompileError, match=f"does not run on {arch}"):
            image("#define V 1", *options, arch=arch)


def test_options_that_give_no_machine_code():
    with pytest.raises(mirgen.CompileError, match="-dlto, NVRTC makes no machine code"):
        image("#define V 1", "-dlto")


@pytest.mark.parametrize(
    "header",
    [
        pytest.param("cuda/std/type_traits", marks=pytest.mark.slow),
        "cuda_pipeline_primitives.h",
        pytest.param("cooperative_groups.h", marks=pytest.mark.slow),
        pytest.param("cub/block/block_reduce.cuh", marks=pytest.mark.slow),
    ],
)
def test_the_fixed_width_integers_stand_beside_nvidia_s(headers, header):
    (headers / "inc/v.h").write_text(f"#include <{header}>\n#define V sizeof(std::uint64_t)\n")
    assert image("#include <cstdint>\n#include <v.h>", "-Iinc")
    assert image(f"#include <{header}>\n#include <stdint.h>\n#define V int64_t(1)")


def test_alone_they_are_those_of_nvcc():
    assert image("#include <cstdint>\n#define V min(uint64_t(1), sizeof(int))")


def test_nvrtc_works_with_no_temporary_folder(headers, folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(headers / "absent"))
    with pytest.warns(RuntimeWarning, match="Set TMPDIR"):
        assert image("#define V 1")
    assert not folder.exists()


NO_ROOM = """
import resource, sys, numpy, mirgen, mirgen_kernels
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))
with mirgen.emulate():
    mirgen_kernels.DenseCast().f32_to_bf16(numpy.ones(4, "f4"))
"""


@pytest.mark.slow
def test_the_emulator_with_no_room_in_tmpdir(tmp_path):
    assert python("-c", NO_ROOM, 2**40).returncode == 0
    for cache_dir in (os.environ["MIRGEN_CACHE_DIR"], tmp_path / "cold"):
        result = python("-c", NO_ROOM, 1000, TMPDIR=tmp_path, MIRGEN_CACHE_DIR=cache_dir)
        last = result.stderr.splitlines()[-1]
        assert f"FileError: the emulator cannot work in {tmp_path}" in last and "TMPDIR" in last
