"""NVRTC and the compile cache. None of this needs a GPU."""

import subprocess
import sys
import warnings

import attrs
import numpy as np
import pytest

import mirgen
from mirgen.runtime.jit import cache, headers, nvrtc
from mirgen.testing import assert_same_bits
from tests.projects import SCALE_SPEC, SCALE_TEMPLATE, environment

COMPILE = """
import hashlib, mirgen_kernels
from mirgen.runtime.jit import nvrtc
unit = next(mirgen_kernels.DenseCast().f32_to_bf16._units())
print(hashlib.sha256(nvrtc.compile_unit(unit, "sm_90").image).hexdigest())
"""
STUCK = """
import time
from mirgen.runtime.jit import nvrtc
nvrtc.compile_afresh = lambda *_: print("compiling", flush=True) or time.sleep(200)
"""
HALF_WRITTEN = """
import pathlib, time
def stall(path, data, write=pathlib.Path.write_bytes):
    write(path, data[:100]), print("writing", flush=True), time.sleep(200)
pathlib.Path.write_bytes = stall
"""


pytestmark = pytest.mark.usefixtures("folder")


def unit_of(sandbox, spec=SCALE_SPEC, template=SCALE_TEMPLATE):
    return next(sandbox.scale(spec, template).load().Scale().run._units())


def test_a_cubin_and_its_report(sandbox):
    shared = "__shared__ float s[99]; s[i] = x[i]; __syncthreads(); y[i] = s[98 - i];"
    cubin = nvrtc.compile_unit(
        unit_of(sandbox, template=SCALE_TEMPLATE.replace("y[i] = 2 * x[i];", shared)), "sm_90"
    )
    assert cubin.image.startswith(b"\x7fELF")
    # An ELF file ends with a table of headers, so its length shows that no byte was dropped.
    assert len(cubin.image) % 8 == 0
    assert (cubin.registers > 0, cubin.spilled_bytes, cubin.static_shared_bytes) == (True, 0, 396)


def test_memory_then_disk_then_a_damaged_entry(sandbox, folder, compiles):
    unit = unit_of(sandbox)
    first = nvrtc.compile_unit(unit, "sm_90")
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for content, total in ((whole, 1), (whole[:-9], 2), (b"", 3)):
        entry.write_bytes(content)
        cache._memory.clear()
        assert nvrtc.compile_unit(unit, "sm_90").image == first.image
        assert len(compiles) == total
    entry.unlink()
    assert nvrtc.compile_unit(unit, "sm_90").image == first.image
    assert len(compiles) == 3


def test_the_key_covers_architecture_constants_options_and_headers(sandbox, tmp_path, compiles):
    (tmp_path / "outer.h").write_text('#include "inner.h"\n')
    (tmp_path / "inner.h").write_text("#define GAIN 2\n")
    mirgen.configure(include_paths=[tmp_path])
    unit = unit_of(
        sandbox, template="#include <outer.h>\n" + SCALE_TEMPLATE.replace("2 *", "GAIN *")
    )
    first = nvrtc.compile_unit(unit, "sm_90")
    nvrtc.compile_unit(unit, "sm_80")
    nvrtc.compile_unit(attrs.evolve(unit, constants=(("width", 5), *unit.constants[1:])), "sm_90")
    (tmp_path / "inner.h").write_text("#define GAIN 3\n")
    assert nvrtc.compile_unit(unit, "sm_90").image != first.image
    mirgen.configure(compile_options=["-lineinfo"])
    nvrtc.compile_unit(unit, "sm_90")
    assert len(compiles) == 5


def test_a_family_s_options_reach_both_compilers(sandbox, device):
    spec = SCALE_SPEC.replace('.j2"', '.j2", options=["-DGAIN=3", "--use_fast_math"]')
    scale = sandbox.scale(spec, SCALE_TEMPLATE.replace("2 *", "GAIN *")).load().Scale()
    assert_same_bits(scale.run(device.array([1, 2, 3, 4], "f32")), np.float32([3, 6, 9, 12]))


def test_a_folder_that_cannot_be_written_warns_once(sandbox, tmp_path, compiles):
    (tmp_path / "file").touch()
    mirgen.configure(cache_dir=tmp_path / "file" / "cache")
    unit = unit_of(sandbox)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(nvrtc.compile_unit(unit, arch).image for arch in ("sm_80", "sm_90", "sm_80"))
    assert ["cannot write its compile cache" in str(w.message) for w in caught] == [True]
    assert len(compiles) == 2


@pytest.mark.slow
def test_eight_processes_on_a_cold_cache_while_others_are_killed(folder):
    def start(script):
        variables = environment(MIRGEN_CACHE_DIR=folder)
        return subprocess.Popen(
            [sys.executable, "-c", script], env=variables, stdout=subprocess.PIPE
        )

    with start(STUCK + COMPILE) as compiling, start(HALF_WRITTEN + COMPILE) as writing:
        reached = [victim.stdout.readline() for victim in (compiling, writing)]
        processes = [start(COMPILE) for _ in range(8)]
        # One must finish while both still hold whatever they have taken.
        processes[0].wait(timeout=150)
        compiling.kill()
        writing.kill()
    assert reached == [b"compiling\n", b"writing\n"]
    outputs = {process.communicate(timeout=200)[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 8
    assert len(outputs) == 1
    assert sorted(path.suffix for path in folder.iterdir()) == [cache.SUFFIX, ".partial"]


def test_an_error_names_the_template_s_line_through_includes_and_loops(sandbox):
    sandbox.write(
        "templates/helper.cuh", "#if 0\nskipped\n#endif\n\n\n__device__ int f() { return oops; }\n"
    )
    template = """\
        #include "helper.cuh"
        {% kernel run %}
        {% for i in range(3) %}
            y[{{ i }}] = width;
        {% endfor %}
            y[0] = widht;
        {% endkernel %}
    """
    with pytest.raises(mirgen.CompileError) as error:
        nvrtc.compile_unit(unit_of(sandbox, template=template), "sm_90")
    assert str(error.value).startswith("Scale.run does not compile for sm_90:")
    assert 'templates/helper.cuh:6: error: identifier "oops" is undefined' in str(error.value)
    assert 'cu.j2:6: error: identifier "widht" is undefined. Did you mean `width`?' in str(
        error.value
    )


@pytest.mark.parametrize("arch", ["sm_75", "sm_999", "90", "sm_90a"])
def test_an_architecture_that_is_not_supported(sandbox, arch):
    with pytest.raises(mirgen.CompileError, match=f"cannot compile for {arch}: .* supports sm_80"):
        nvrtc.compile_unit(unit_of(sandbox), arch)


def test_a_toolkit_supplies_the_headers_that_pytorch_s_wheels_lack(tmp_path, monkeypatch):
    for name in ("crt/host_defines.h", "cccl/nv/target"):
        (path := tmp_path / "toolkit" / name).parent.mkdir(parents=True)
        path.touch()
    found = [headers.Headers(tmp_path / name, (13, 0)) for name in ("wheel", "toolkit")]
    monkeypatch.setattr(headers, "_installed", lambda: found)
    folders = headers.find_headers.__wrapped__((13, 0)).search_path()
    assert [folder.name for folder in folders] == ["wheel", "toolkit", "cccl"]


def test_the_headers_match_nvrtc_and_not_an_older_toolkit(tmp_path, monkeypatch):
    (tmp_path / "cuda_runtime_api.h").write_text("#define CUDART_VERSION  11080\n")
    real = headers.find_headers(nvrtc.version())
    monkeypatch.setattr(headers, "_candidates", lambda: iter([tmp_path, real.folder]))
    assert headers.find_headers.__wrapped__(nvrtc.version()) == real
    with pytest.raises(mirgen.CompileError, match=r"for NVRTC 99\.0; .* is from CUDA 11\.8"):
        headers.find_headers.__wrapped__((99, 0))


def test_configure_refuses_what_would_be_misread(tmp_path):
    with pytest.raises(mirgen.ArgumentError, match="compile_options must be a list"):
        mirgen.configure(compile_options="-lineinfo")
    with pytest.raises(mirgen.ArgumentError, match="is not a folder"):
        mirgen.configure(include_paths=[tmp_path / "absent"])


@pytest.mark.parametrize(
    "call",
    [
        "min(width, 3)",
        "max(x[i], 0)",
        "min(sizeof(float), 3ull)",
        "atomicMax(y, 1.0f)",
        "atomicAdd((long long*)y, 1LL)",
        "__shfl_xor_sync(~0u, float2{}, 1).x",
    ],
)
@pytest.mark.slow
def test_both_compilers_refuse_types_that_cuda_lacks_a_function_for(sandbox, emulator, call):
    kernel = sandbox.scale(template=SCALE_TEMPLATE.replace("2 *", f"{call} *")).load().Scale().run
    expected = rf"scale\.cu\.j2:3.*{call.partition('(')[0]}"
    with pytest.raises(mirgen.CompileError, match=expected):
        nvrtc.compile_unit(next(kernel._units()), "sm_90")
    with pytest.raises(mirgen.CompileError, match=expected):
        kernel(np.ones(4, "f4"))


def test_the_operands_of_inline_ptx_are_no_jinja2_tag(sandbox):
    load = 'asm("ld.global.v2.f32 {%0, %1}, [%2];" : "=f"(y[0]), "=f"(y[1]) : "l"(x));'
    unit = unit_of(sandbox, template=SCALE_TEMPLATE.replace("y[i] = 2 * x[i];", load))
    assert load in unit.source.text
    assert nvrtc.compile_unit(unit, "sm_90").image


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("int64_t n = 1;", '"int64_t" is undefined. Add `#include <cstdint>`'),
        ("y[i] = -INFINITY;", '"INFINITY" is undefined. Add `#include <cmath>`'),
        ("__shared__ volatile float s[16384]; s[i] = 1;", "sm_90:\nptxas error .* too much shared"),
    ],
)
def test_an_error_of_nvrtc_is_put_plainly(sandbox, line, message):
    unit = unit_of(sandbox, template=SCALE_TEMPLATE.replace("y[i] = 2 * x[i];", line))
    with pytest.raises(mirgen.CompileError, match=message) as error:
        nvrtc.compile_unit(unit, "sm_90")
    assert "\0" not in str(error.value)
