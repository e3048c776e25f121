import shutil

import numpy as np
import pytest

import mirgen
from mirgen.testing import assert_same_bits
from tests.projects import SCALE_SPEC, SCALE_TEMPLATE

X = np.arange(4, dtype=np.float32)


def run(sandbox, line, top=""):
    template = f"{top}\n{{% kernel run %}}\n    {line}\n{{% endkernel %}}\n"
    return sandbox.scale(template=template).load().Scale().run(X)


def test_a_mistake_is_a_compile_error_with_the_template_s_line(sandbox, emulator):
    with pytest.raises(mirgen.CompileError, match=r"templates/scale.cu.j2:3: error: .*widht"):
        run(sandbox, "y[0] = widht;")


@pytest.mark.parametrize(
    "text", ["int broken = ;", "template <class T> int f(T t) { return t.x; }\nint a = f(1);"]
)
def test_a_mistake_in_a_header_has_the_header_s_own_line(sandbox, emulator, text):
    sandbox.write("headers/v.h", f"#pragma once\n{text}\n")
    spec = SCALE_SPEC.replace('.j2"', f'.j2", options=["-I{sandbox.root}/headers"]')
    scale = sandbox.scale(spec, "#include <v.h>\n" + SCALE_TEMPLATE).load().Scale()
    with pytest.raises(mirgen.CompileError, match=r"headers/v\.h:2: error: (expected|expr)"):
        scale.run(X)


@pytest.mark.parametrize("_", range(2))
def test_a_fault_in_a_header_has_the_header_s_own_line(sandbox, emulator, _):
    """The second time, the cache has the code of the same header, from a folder that is gone."""
    sandbox.write("headers/v.h", "\n__device__ float last(const float* x) { return x[4]; }\n")
    spec = SCALE_SPEC.replace('.j2"', f'.j2", options=["-I{sandbox.root}/headers"]')
    template = "#include <v.h>\n" + SCALE_TEMPLATE.replace("x[i]", "last(x)")
    with pytest.raises(mirgen.EmulationError, match=r"(?s)v\.h:2: __device__ float last.*j2:4: y"):
        sandbox.scale(spec, template).load().Scale().run(X)
    (sandbox.root / "headers/v.h").unlink()


def test_ptx_with_a_twin_runs(sandbox, device):
    template = """\
        __device__ unsigned lane_id() {
        #ifdef MIRGEN_EMULATOR
            return mirgen::emulator::lane();
        #else
            unsigned lane;
            asm("mov.u32 %0, %%laneid;" : "=r"(lane));
            return lane;
        #endif
        }
        {% kernel run %}
            y[threadIdx.x] = lane_id();
        {% endkernel %}
    """
    assert_same_bits(sandbox.scale(template=template).load().Scale().run(device.array(-X)), X)


def test_two_kernels_do_not_share_the_shared_memory_of_a_function(sandbox, emulator):
    template = """
        inline __device__ float mirrored(float value) {
            __shared__ float row[width];
            row[threadIdx.x] = value;
            __syncthreads();
            return row[width - 1 - threadIdx.x];
        }
        {% kernel run %}
            y[threadIdx.x] = mirrored(x[threadIdx.x]);
        {% endkernel %}
    """
    scale = sandbox.scale(template=template).load().Scale
    for x in (X, np.arange(512, dtype=np.float32)):
        assert_same_bits(scale(width=len(x)).run(x), x[::-1])


def test_more_static_shared_memory_than_cuda_allows(sandbox, emulator):
    with pytest.raises(mirgen.CompileError, match="65536 bytes of static shared memory"):
        run(sandbox, "__shared__ float s[16384]; s[threadIdx.x] = 1; __syncthreads(); y[0] = s[3];")


@pytest.mark.parametrize("compiler", ["g++ -DMIRGEN_PORTABLE_FIBERS", "clang++"])
@pytest.mark.slow
def test_other_toolchains_run_and_find_bugs(trial, emulator, monkeypatch, compiler):
    """The portable fibers are the ones that Arm uses."""
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CXX", compiler)
    x, bugs = np.arange(128, dtype=np.float32).reshape(2, 64), trial.Bugs()
    assert_same_bits(bugs.barriers(x, planted=0), x[:, ::-1])
    with pytest.raises(mirgen.EmulationError, match=r"(?s)missing barrier.*bugs\.cu\.j2:\d+"):
        bugs.barriers(x, planted=5)


def test_a_missing_compiler_is_named(trial, emulator, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(mirgen.CompileError, match="found no no-such-compiler: install g"):
        trial.Features().reverse(X)
