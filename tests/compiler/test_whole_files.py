"""Files that were written for nvcc, with their host code, adopted as they stand."""

import re

import numpy as np
import pytest

import mirgen
from mirgen.runtime.jit import nvrtc
from mirgen.runtime.jit.headers import find_headers
from mirgen.testing import assert_close
from tests.projects import PRELUDE, command, python, refusal

pytest.importorskip("tree_sitter_cpp")

SPEC = """\
@family(source="src/k.cu", include_paths=["include"], options=["-DGAIN=3"])
@attrs.frozen(kw_only=True)
class K:
    @kernel
    def run(self, n: Dim) -> Kernel:
        return Kernel(x=In(f32, n), y=Out(f32, 8), launch=Launch(grid=1, block=1))
"""
COMMON = """\
// Copyright the authors.
#ifndef COMMON_H
#define COMMON_H
#include <cublas_v2.h>
#include <sys/time.h>
#include <string>
#include <vector>
#include <shared/common.h>
#ifdef __cplusplus
extern "C" {
#endif
void report(FILE* file);
#ifdef __cplusplus
}
#endif
#ifdef __CUDACC__
#define BOTH __host__ __device__
#else
#define BOTH
#endif
#define CHECK(call) do { if (call) throw std::runtime_error(#call); } while (0)
#define BEGIN namespace deep {
#define END }
static cublasHandle_t handle;
struct Pair {
    float first, second;
    BOTH Pair(float a, float b) : first{a}, second{b} {}
    explicit Pair(const std::vector<float>& from) : first(from[0]), second(from[1]) {}
    BOTH float sum() const;
    std::string text() const { return std::to_string(first); }
};
BOTH inline float Pair::sum() const { return first + second; }
BOTH inline Pair operator*(Pair p, float by) { return {p.first * by, p.second * by}; }
inline std::ostream& operator<<(std::ostream& out, Pair p) { return out << p.text(); }
#endif
"""
SOURCE = r"""#include <iostream>
#include <torch/extension.h>
#include "shared/common.h"
#include <shared/common.h>
#include <nowhere/logging.h>
#ifdef USE_ROCM
#include <hip/hip_runtime.h>
#endif
using namespace std;
using namespace std::chrono;
typedef long long int64_t;

vector<float> total;  // The kernel has a local of this name.
inline float twice(float v) { cout << v; return v; }
constexpr int larger(int a, int b) { return a > b ? a : b; }
enum { ZERO, ONE };
template <class T> struct Width;
template <> struct Width<float> { static constexpr int value = 4; };
template <> struct Width<torch::Tensor> { static constexpr int value = 0; };

BEGIN
#if __CUDA_ARCH__ >= 900
__device__ int generation() { return 9; }
#else
__device__ int older() { return 8; }
__device__ int generation() { return older(); }
#endif
END

#define WITH_LAUNCHER(name) \
    __device__ float name##_device(float v) { return -v; } \
    void name##_host() { unused<<<1, 1>>>(); }
__global__ void unused() { cuda_has_no_such_function(); }
WITH_LAUNCHER(negate)

/* Two blank lines in a comment


   must not move the lines below. */
__global__ void run(float* x, float* y) {
    uint total = 0;
#pragma unroll
    for (int i = 0; i < larger(2, ONE); ++i) total += x[i];
    y[0] = total * GAIN;
    y[1] = (Pair(x[0], x[1]) * 2).sum();
    y[2] = negate_device(std::max(x[0], x[1]));
    y[3] = deep::generation() + Width<float>::value;
    y[4] = sqrt(4) + int64_t(1) + (FLT_MAX < INFINITY);
    y[5] = __half2float(half(x[0]));
    y[6] = sizeof(R"(} <<< ")") + sizeof('}');
    y[7] = x[2];
}

torch::Tensor forward(torch::Tensor x) {
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "run", ([&] {
#ifdef DEBUG
        CHECK(cudaDeviceSynchronize());
#endif
        run<<<1, 1>>>(x.data_ptr<float>(), nullptr);
    }));
    return x;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
int main() try { return twice(1); } catch (...) { return 1; }
"""


def project(sandbox, source=SOURCE, spec=SPEC):
    sandbox.write("include/shared/common.h", COMMON).write("src/k.cu", source)
    return sandbox.write("specs/k.py", PRELUDE + spec)


def compiled(sandbox, arch="sm_90"):
    return nvrtc.compile_unit(next(sandbox.load().K().run._units()), arch)


def test_a_whole_file_runs(sandbox, device):
    run = project(sandbox).load().K().run
    y = device.numpy(run(device.array([1, 2, 7], "f32")))
    generation = 9 if device.name == "emulator" or mirgen.device_info().arch >= "sm_90" else 8
    assert_close(y, [9, 6, -2, generation + 4, 4, 1, 9, 7])
    if device.name == "emulator":
        line = SOURCE.split("\n").index("    y[7] = x[2];") + 1
        with pytest.raises(mirgen.EmulationError, match=rf"src/k.cu:{line}: y\[7\] = x\[2\];"):
            run(np.ones(2, "f4"))


def test_it_compiles_for_each_generation_and_keeps_no_host_code(sandbox):
    assert all(compiled(project(sandbox), arch).image for arch in ("sm_80", "sm_90"))
    text = sandbox.files()["k.cu"].decode()
    assert text.count("// Copyright the authors.") == 1
    assert not re.search(r"torch::|cublas|vector<|unused\(|hip_|ostream|int main", text)


def test_a_file_as_people_save_it(sandbox):
    project(sandbox).build()
    path, clean = sandbox.root / "src/k.cu", sandbox.files()["k.cu"]
    text = SOURCE.replace("int main", "/* größe */ int main").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "latin-1", "utf-16"):
        path.write_bytes(text.encode(encoding))
        sandbox.build()
        assert sandbox.files()["k.cu"] == clean


def test_an_error_has_the_line_of_the_file_or_of_its_header(sandbox):
    project(sandbox, SOURCE.replace("= x[2]", "= oops"))
    sandbox.write("include/shared/common.h", COMMON.replace("first + second", "third"))
    with pytest.raises(mirgen.CompileError) as error:
        compiled(sandbox)
    assert re.findall(r"^(\S+): error", str(error.value), re.MULTILINE) == [
        "include/shared/common.h:32",
        "src/k.cu:51",
    ]
    assert "The build did not find nowhere/logging.h" in str(error.value)


KERNEL = "\n__global__ void run(const float* x, float* y) {{ {} }}\nint main() {{}}\n"


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("#ifdef A\n__global__ void f(int a) {\n#else\n__global__ void f() {\n#endif\n}", ""),
        (
            '#define LOG(...) printf("" __VA_OPT__(,) __VA_ARGS__)\n#define P(a, b...) a(0, ##b)',
            "P(sizeof);",
        ),
        (
            "#if defined(_WIN32) || !defined(__CUDA_ARCH__)\n#error no\n"
            "#elif CUDART_VERSION < 12000\n#error old\n#endif",
            "",
        ),
        (
            "__device__ float f() { return 1; }\n"
            "#ifdef FAST\n#define F 0\n#else\n#define F f()\n#endif",
            "y[0] = F;",
        ),
        (
            "typedef struct __align__(8) { float a; } S, *P;\nnamespace n { const int N(2); }",
            "P p = (P)y; p->a = n::N;",
        ),
        (
            "template <class T, bool = (sizeof(T) < 4)> struct S { static const int n; };\n"
            "template <class T, bool B> const int S<T, B>::n = 1;",
            "y[0] = S<int>::n;",
        ),
        (
            "namespace { template <class F> __device__ auto call(F f)"
            " -> decltype(f()) { return f(); } }",
            "call([&] { y[0] = x[0]; });",
        ),
        (
            "template <class T> __device__ constexpr int f() { return 0; }\n"
            "__device__ int g(int);\n"
            "template <> constexpr int f<int>() { return 1; }\nint g(int a) { return a; }",
            "static_assert(f<int>()); y[0] = g(1);",
        ),
        (
            "#define D __device__",
            "[=] __host__ D (int i) { y[i] = [&]() __device__ { return 1; }(); }(0);",
        ),
        (
            "typedef struct UNKNOWN(1) { int a; } Odd;\nnamespace n { constexpr int N = 1; }",
            "y[0] = n::N;",
        ),
        ("", '__asm__ __volatile__("" ::: "memory"); y[0] = __extension__ (__int128)x[0];'),
        ("", "cudaGridDependencySynchronize(); cudaError_t e = cudaSuccess; y[0] = e + M_SQRT2;"),
        (
            "using std::is_same_v;",
            "y[0] = is_same_v<int, std::decay_t<int&>> * std::numeric_limits<float>::max();",
        ),
        (
            "__device__ float f(const float __restrict__* a, __restrict__ float* b) { return *a; }",
            "register float v = f(x, y); y[0] = v;",
        ),
        (
            "struct S { int a, b; };\ntemplate <std::integral T> __device__ T f(T v) { return v; }",
            "y[0] = f(S{.b = 1}.b);",
        ),
        (
            "template <class T> struct Of { T v; };\n"
            "template <std::integral T> struct Of<T> { T whole; };",
            "y[0] = Of<int>{1}.whole;",
        ),
        (
            "template <class T> __device__ struct alignas(8) Box {\n"
            "template <class U> __host__ __device__ struct In { U u; }; In<T> in;"
            "__device__ T get() { return in.u; } };\n"
            "struct P { int a; };\ntemplate <int N> __device__ struct P make() { return {N}; }",
            "y[0] = Box<int>{{1}}.get() + make<2>().a;",
        ),
        (
            "#ifdef __CUDACC_RTC__\n__device__ float __builtin_inff() { return INFINITY; }\n#endif",
            "y[0] = __builtin_inff();",
        ),
        (
            "struct Name { constexpr Name(const char* s) { only_on_the_host(s); } };\n"
            'constexpr Name operator""_a(const char* s, size_t) { return s; }\n'
            'constexpr int operator""_k(unsigned long long n) { return 1024 * n; }',
            "const float* x_a = x; y[0] = 2_k * *x_a;",
        ),
        (
            "inline bool operator==(Unknown a, Unknown b) { return a.id == b.id; }\n"
            "struct S { __device__ float operator()() { return 1; } };",
            "y[0] = S().operator()();",
        ),
        (
            'constexpr int bits(int n) { TORCH_CHECK(n > 0, "got ", std::to_string(n)) return n; }'
            "\ntemplate <at::ScalarType> constexpr int size = bits(16);\n"
            "template <class T> struct Of;\ntemplate <class Int> struct Of<Int*> { Int v; };",
            "y[0] = size<torch::kBFloat16> + size<at::ScalarType::Half> + Of<int*>{1}.v;"
            "y[1] = size<at::ScalarType::Undefined>;",
        ),
        (
            "struct H {};\nnamespace std { template <> struct numeric_limits<H> {"
            " static const float_round_style round_style = round_to_nearest; }; }",
            "y[0] = std::numeric_limits<H>::round_style;",
        ),
    ],
)
def test_other_ways_to_write_it(sandbox, top, body):
    assert compiled(project(sandbox, top + KERNEL.format(body))).image


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "body"),
    [
        (
            "#include <cub/cub.cuh>",
            "using R = cub::BlockReduce<float, 32>; __shared__ R::TempStorage s;"
            "__shared__ cub::WarpScan<float>::TempStorage t;"
            "cub::WarpScan<float>(t).InclusiveSum(R(s).Reduce(x[0], cub::Max{}), y[0]);"
            "cub::CTA_SYNC(); y[cub::LaneId()] = cub::FpLimits<float>::Lowest();",
        ),
        (
            "#include <cooperative_groups/memcpy_async.h>\n#include <cooperative_groups/reduce.h>\n"
            "#include <cooperative_groups/scan.h>\nnamespace cg = cooperative_groups;",
            "auto tile = cg::tiled_partition<32>(cg::this_thread_block()); __shared__ float s[4];"
            "cg::memcpy_async(tile, s, x, 16); cg::wait(tile); cg::this_grid().sync();"
            "y[0] = cg::inclusive_scan(tile, cg::reduce(tile, s[0], cg::plus<float>()));",
        ),
        (
            "#include <cuda/barrier>\n#include <cuda/pipeline>\n#include <cuda/std/array>",
            "__shared__ cuda::barrier<cuda::thread_scope_block> b; init(&b, 1);"
            "b.arrive_and_wait();"
            "auto p = cuda::make_pipeline(); __shared__ cuda::std::array<float, 4> s;"
            "cuda::memcpy_async(s.data(), x, 16, p); p.producer_commit(); p.consumer_wait();",
        ),
        (
            "#include <mma.h>\nusing namespace nvcuda;",
            "wmma::fragment<wmma::accumulator, 16, 16, 16, float> c; wmma::fill_fragment(c, 0.f);"
            "wmma::store_matrix_sync(y, c, 16, wmma::mem_row_major);",
        ),
        (
            "#include <bits/stdc++.h>",
            "auto [a, b] = std::make_tuple(std::array<int, 1>{1}, std::make_pair(1, x[0]));"
            "y[0] = std::plus<>()(a[0], std::optional<float>(b.second).value_or(0));"
            "y[1] = std::complex<float>(1, 2).imag() + std::clamp(std::exp(x[0]), 0.f, 1.f);",
        ),
    ],
    ids=["cub", "groups", "barriers", "wmma", "std"],
)
def test_nvidia_s_libraries_and_the_standard_one_compile(sandbox, top, body):
    assert compiled(project(sandbox, top + KERNEL.format(body))).image


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ("", "run<<<1, 1>>>(x, y);", "k.cu:2: a kernel cannot launch another"),
        ("struct S { std::vector<int> v; };", "S* s;", "k.cu:1: a kernel cannot use `std::vector`"),
        ("", "at::Generator g;", "k.cu:2: a kernel cannot use `at::Generator`"),
        ("#if 1", "", "k.cu:1: this #if has no #endif"),
        ("", "{", "k.cu:2: this `{` has no partner"),
        pytest.param(
            "#define A(x) x x x x\n#define B(x) A(A(A(A(x))))",
            "B(B(B(B(;))))",
            "k.cu:3: this macro grows",
            marks=pytest.mark.slow,
        ),
        (
            "__constant__ int c;\n#ifndef __CUDACC_RTC__\n"
            "void f() { cudaMemcpyToSymbol(c, 0, 4); }\n#endif",
            "y[0] = c;",
            "k.py:6: `run` reads the __constant__ variable `c`, which has no initializer",
        ),
    ],
)
def test_what_cannot_be_adopted_gets_one_line(sandbox, top, body, message):
    with pytest.raises(mirgen.SpecError) as error:
        project(sandbox, top + KERNEL.format(body)).build()
    assert message in str(error.value) and str(error.value).count("\n") == 1


def test_gcc_s_built_in_constants_have_the_same_bits_for_both_compilers(sandbox, emulator):
    top = """
    constexpr float LOWEST = -__builtin_huge_valf();
    static_assert(__builtin_bit_cast(unsigned, LOWEST) == 0xFF800000);
    static_assert(__builtin_bit_cast(unsigned, __builtin_nanf("")) == 0x7FC00000);
    static_assert(__builtin_bit_cast(long long, __builtin_inf()) == 0x7FFll << 52);
    static_assert(__builtin_bit_cast(long long, __builtin_nan("")) == 0xFFFll << 51);
    static_assert(__builtin_huge_val() == __builtin_inf() && __builtin_inff() == -LOWEST);
    """
    body = 'y[0] = LOWEST; y[1] = __builtin_nanf("");'
    assert compiled(project(sandbox, top + KERNEL.format(body))).image
    assert_close(sandbox.load().K().run(np.ones(1, "f4"))[:2], [-np.inf, np.nan])


GUARDED = """\
#ifndef SETUP_VERSION
#define VERSION 7
#define SETUP_VERSION VERSION
__device__ int NAME() { return 1; }
#elif SETUP_VERSION != VERSION
#error two versions are mixed
#endif
"""


@pytest.mark.parametrize(
    ("top", "copies"),
    [
        ('#include "setup.h"\n' * 3, 1),
        ('#ifdef A\n#include "setup.h"\n#endif\n' + '#include "setup.h"\n' * 2, 2),
        (
            '#include "setup.h"\n#undef SETUP_VERSION\n#undef NAME\n#define NAME two\n'
            '#include "setup.h"\n#define BOTH two() +',
            2,
        ),
    ],
    ids=["again", "first under an if", "undefined between"],
)
def test_a_header_with_an_unusual_guard_is_not_copied_at_each_include(sandbox, top, copies):
    body = f"y[0] = {'BOTH' * ('BOTH' in top)} one();"
    sandbox.write("src/setup.h", GUARDED)
    assert compiled(project(sandbox, f"#define NAME one\n{top}{KERNEL.format(body)}")).image
    assert sandbox.files()["k.cu"].decode().count("int NAME()") == copies


def test_curand_is_left_to_its_own_header(sandbox):
    body = "curandState s; curand_init(1, 2, 3, &s); y[0] = curand_uniform(&s);"
    project(sandbox, "#include <curand_kernel.h>" + KERNEL.format(body))
    folders = find_headers(nvrtc.version()).search_path()
    if any((folder / "curand_kernel.h").is_file() for folder in folders):
        assert compiled(sandbox).image
    else:
        with pytest.raises(mirgen.CompileError, match=r"pip install 'cuda-toolkit\[curand\]==1"):
            compiled(sandbox)


NESTED = """\
namespace outer::inner {
enum class Way { up, down };
namespace steps { __device__ float twice(float v) { return 2 * v; } }
constexpr int n = 100, LAST = 7;
template <Way W, float (*F)(float), int N, int Index>
__global__ void run(const float* x, float* y) { y[Index] = W == Way::up ? F(*x) + N : 0; }
}
"""


def test_template_arguments_are_named_as_beside_the_kernel(sandbox, device):
    named = '    n: int = 3\n    @kernel(function="run<Way::up, steps::twice, n, LAST>")'
    spec = SPEC.replace("    @kernel", named).replace("n: Dim", "m: Dim").replace("2, n", "2, m")
    run = project(sandbox, NESTED, spec).load().K().run
    assert device.numpy(run(device.array([5], "f32")))[7] == 13


def test_adopt_takes_the_file_that_a_header_relies_on(sandbox):
    kernel = "__global__ void {}(float* y) {{ y[0] = {}; }}\n"
    sandbox.write("old/kernels/needy.cuh", kernel.format("needy", "WIDTH"))
    sandbox.write("old/kernels/whole.cuh", kernel.format("whole", "1"))
    sandbox.write("old/all.h", '#include "kernels/needy.cuh"\n#include "kernels/whole.cuh"')
    sandbox.write(
        "old/main.cu", f'const int WIDTH = 3;\n#include "all.h"\n{kernel.format("own", 1)}'
    )
    for name, source in (("needy", "old/main.cu"), ("whole", "old/kernels/whole.cuh")):
        said = command("adopt", f"old/kernels/{name}.cuh", cwd=sandbox.root).stdout
        assert ("takes `WIDTH` from main.cu" in said) == (name == "needy")
        spec = (sandbox.root / f"specs/{name}.py").read_text()
        assert f'source="{source}"' in spec and re.findall(r"def (\w+)", spec) == [name]


HINTED = """\
#if FOR_HIP
__device__ float __saturatef(float v) { return v; }
#endif
#ifdef WIDE
constexpr int WIDTH = 2;
#endif
template <class T, template <class> class Op, template <class> class Spare = Op>
__global__ void run(T* y) { y[0] = Op<T>()(__saturatef(WIDTH)); }
void launch(Card card, Plan* plan) { run<float, Twice><<<card.count, (plan->threads)>>>(nullptr); }
"""


def test_adopt_names_template_parameters_and_only_the_switches_that_a_kernel_needs(sandbox):
    said = command("adopt", "k.cu", cwd=sandbox.write("k.cu", HINTED).root).stdout
    assert "run<T, Op, Spare>(T* y)" in said
    spec = (sandbox.root / "specs/k.py").read_text()
    assert "run<y_type, {todo('class Op')}>" in spec
    assert re.findall(r"-D(\w+)", spec) == ["WIDE"]
    assert "launches run<float, Twice><<<card.count, (plan->threads)>>>" in spec


def test_adopt_s_marks_for_template_parameters_can_be_read(sandbox):
    head = "template <float (*Step)(const float&, int), Tag<1, 2>* Where, class... Rest>"
    sandbox.write("k.cu", f"{head} __global__ void run(float* y) {{}}")
    assert command("adopt", "k.cu", cwd=sandbox.root).returncode == 0
    marks = re.findall(r"todo\('(.*?)'\)", (sandbox.root / "specs/k.py").read_text())
    assert marks == ["function Step", "Tag<1, 2>* Where", "class ... Rest"]


def test_a_header_that_only_the_compile_finds_is_not_called_missing(sandbox):
    sandbox.write("elsewhere/nowhere/logging.h", "__device__ int broken() { return oops; }")
    spec = SPEC.replace('"-DGAIN=3"', f'"-DGAIN=3", {f"-I{sandbox.root}/elsewhere"!r}')
    with pytest.raises(mirgen.CompileError, match="oops") as error:
        compiled(project(sandbox, spec=spec))
    assert "did not find" not in str(error.value)


def test_a_file_s_own_error_is_not_blamed_on_a_header(sandbox):
    project(sandbox, SOURCE + '#if __CUDA_ARCH__ < 9999\n#error "Needs a later card"\n#endif\n')
    with pytest.raises(mirgen.CompileError, match="Needs a later card") as error:
        compiled(sandbox)
    assert "did not find" not in str(error.value)


def test_a_variable_that_a_local_hides_needs_no_filling(sandbox):
    assert project(sandbox, "__constant__ int c;" + KERNEL.format("int c = 1; y[0] = c;")).build()


def test_only_a_file_with_host_code_needs_the_parser(sandbox):
    sandbox.scale().write("tree_sitter.py", "raise ImportError('No module named tree_sitter')")
    assert command("build", cwd=sandbox.root).returncode == 0
    assert "pip install tree-sitter" in refusal("build", cwd=project(sandbox).root)


LEGACY = """\
#include <limits.h>
#include <util.h>
struct Shape { int rows, columns; float scale; };
__constant__ float bias[2];
namespace blas {
template <class T, int BLOCK, bool FLAG = true>
__global__ void kernel(const T* in, T* out, uint lambda, Shape shape) {
    extern __shared__ float staged[];
    out[threadIdx.x] = in[threadIdx.x] * shape.scale * lambda + bias[ONE] + BLOCK;
}
}
__global__ void other(void* raw, float** tables) {}
int main() { blas::kernel<float, 32><<<1, 32, 128>>>(nullptr, nullptr, 1, {}); }
"""
ANSWERS = {
    "the dtype of T": "f32",
    "In, Out or InOut": "Out",
    "its shape": "2",
    "its grid": "1",
    "its block": "2",
    "its bytes of dynamic shared memory": "8",
    "its value": "3",
    "int BLOCK": "32",
    "its dtype": '"f32"',
    "what it must hold, worked out with NumPy": "in_ * 9 + bias[1] + 32",
}


@pytest.mark.slow
def test_adopt_writes_a_spec_and_a_test_that_work_once_their_marks_are_gone(sandbox):
    sandbox.write("old code/src/2-Blas.cu", LEGACY).write("old code/common/util.h", "#define ONE 1")
    arguments, root = ("adopt", "old code/src/2-Blas.cu"), sandbox.root
    listed = command(*arguments, "--list", cwd=root).stdout.splitlines()
    assert listed == [
        "2-Blas.cu:6: blas::kernel<T, BLOCK, FLAG>(const T* in, T* out, uint lambda, Shape shape)",
        "2-Blas.cu:12: other(void* raw, float** tables)",
    ]
    assert "Did you mean `other`?" in refusal(*arguments, "--kernel", "otter", cwd=root)
    assert command(*arguments, "--kernel", "kernel", cwd=root).returncode == 0
    assert "is already there" in refusal(*arguments, cwd=root)
    spec, test = root / "specs/k2_blas.py", root / "tests/test_k2_blas.py"
    assert "launches kernel<float, 32><<<1, 32, 128>>>" in spec.read_text()
    with pytest.raises(mirgen.SpecError) as error:
        sandbox.build()
    left = set(re.findall(r"^specs/k2_blas.py:\d+: a todo is left: (.*)", str(error.value), re.M))
    assert left == set(list(ANSWERS)[:-2])

    for path in (spec, test):
        path.write_text(
            re.sub(r"""todo\(["'](.*?)["']\)""", lambda m: ANSWERS.get(m[1], ""), path.read_text())
        )
    sandbox.build()
    arguments = "-m", "pytest", "-p", "mirgen.testing.plugin", "-k", "emulator"
    result = python(*arguments, cwd=root, paths=[sandbox.output.parent])
    assert "1 passed" in result.stdout, result.stdout


def test_headers_that_include_each_other_under_an_if_are_read_a_few_times_at_most(sandbox):
    for number in range(30):
        includes = "".join(f'#include "cuda/{later}.h"\n' for later in range(number + 1, 30))
        text = f"#pragma once\n{includes}const int N{number} = 1;"
        sandbox.write(f"include/cuda/{number}.h", text)
    top = '#ifdef OLD\n#include "cuda/0.h"\n#endif\n#include "cuda/1.h"'
    assert compiled(project(sandbox, top + KERNEL.format("y[0] = N29;"))).image
    assert sandbox.files()["k.cu"].count(b"N29 = 1") == 2
