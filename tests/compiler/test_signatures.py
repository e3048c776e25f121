"""The signatures of hand-written kernels, as people write them."""

import ml_dtypes
import numpy as np
import pytest

import mirgen
from mirgen.runtime.call.kernel import kernels_of
from mirgen.runtime.jit import nvrtc
from mirgen.testing import assert_close
from tests.projects import PRELUDE, Sandbox

pytest.importorskip("tree_sitter_cpp")

SOURCE = """\
enum class Mode : unsigned char { PLAIN, TWICE };
typedef struct { unsigned short scale; signed char codes[2]; } Block;

__global__ void loose(float* x, const void* raw, const float4* wide, const Block* blocks, Mode mode,
                      const float* absent, float (*y)[2], bool overwrite) {
    const float sum = x[0] + ((const int*)raw)[1] + wide[0].w + blocks[1].codes[1] + !!absent;
    y[0][1] = mode == Mode::TWICE ? 2 * sum : sum;
    if (overwrite) x[0] = 0;
}

namespace ops {
using Index = int;
__global__ void pick(const float* x, float* y, Index n) { y[0] = 1; }
__global__ void pick(const int* x, float* y, Index n) { y[0] = 2; }
__global__ void pick(const void* x, float* y, Index n) { y[0] = 3; }
__global__ void pick(float* y) { y[0] = undeclared; }
template <int N = 7> static __global__ void defaulted(float* y) { y[0] = N; }
}

struct Range { short low; long long high; };
template <class T> struct Base { const T* __restrict__ x; };
struct alignas(32) Params : Base<float> {
    char tag;
    float2 shift;
    Range range;
    int sizes[3];
    float* out[2];
    Params() { tag = 1; }
};
__global__ void structs(int first, const __grid_constant__ Params p, dim3 shape) {
    p.out[0][0] = first + p.x[1] + p.tag + p.shift.y + p.range.low + p.range.high;
    p.out[0][0] += p.sizes[2] + shape.z;
    p.out[0][1] = p.out[1] == nullptr;
}

__global__ void tables(const float* const* xs, int count, float** ys, Range range) {
    for (int i = 0; i < count; ++i)
        ys[i][threadIdx.x] += xs[count - 1 - i][threadIdx.x] + range.high;
}

static __constant__ float taps[4];
namespace settings { __constant__ Range range; }
__device__ int offset;
__global__ void filter(float* y) { y[0] = taps[0] + taps[2] + settings::range.high + offset; }
void prepare(int value) { cudaMemcpyToSymbol(offset, &value, sizeof value); }

int main() { filter<<<1, 1>>>(nullptr); }
"""
SPEC = """\
def one():
    return Launch(grid=1, block=1)

@family(source="all.cu")
@attrs.frozen(kw_only=True)
class All:
    @kernel
    def loose(self, overwrite: bool = False) -> Kernel:
        return Kernel(
            x=In(f32, 1),
            raw=In(i32, 2),
            wide=In(f32, 4),
            blocks=In(u8, 8, align=2),
            mode=Scalar(u8, 1),
            absent=None,
            y=Out(f32, 2, zeroed=True),
            overwrite=Scalar(bool_, overwrite),
            launch=one(),
        )

    @kernel
    def pick(self) -> Kernel:
        return Kernel(x=In(f32 | i32 | u8, 1), y=Out(f32, 1), n=Scalar(i32, 1), launch=one())

    @kernel
    def defaulted(self) -> Kernel:
        return Kernel(y=Out(f32, 1), launch=one())

    @kernel
    def structs(self, n: Dim, shift: float) -> Kernel:
        return Kernel(
            first=Scalar(i32, 1),
            p=Struct(
                x=In(f32, n),
                tag=Scalar(i8, 2),
                shift=Struct(x=Scalar(f32, 0), y=Scalar(f32, shift), align=8),
                range=Struct(low=Scalar(i16, -8), high=Scalar(i64, 16)),
                sizes=(Scalar(i32, n),) * 3,
                out=(Out(f32, 2), None),
            ),
            shape=(Scalar(u32, 0), Scalar(u32, 0), Scalar(u32, 64)),
            launch=one(),
        )

    @kernel
    def tables(self, count: Dim, n: Dim, add: I64 = 0) -> Kernel:
        return Kernel(
            xs=In(f32, count, n, table=True),
            count=Scalar(i32, count),
            ys=InOut(SameAs("xs"), count, n, table=True),
            range=Struct(low=Scalar(i16, 0), high=Scalar(i64, add)),
            launch=Launch(grid=1, block=n),
        )

    @kernel
    def filter(self, n: Dim, high: I64, offset: I32) -> Kernel:
        return Kernel(
            y=Out(f32, 1),
            taps=Constant(In(f32, n)),
            range=Constant(Struct(low=Scalar(i16, 0), high=Scalar(i64, high))),
            offset=Constant(Scalar(i32, offset)),
            launch=one(),
        )
"""


def project(sandbox, spec=SPEC, source=SOURCE):
    return sandbox.write("all.cu", source).write("specs/all.py", PRELUDE + spec)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return project(Sandbox(tmp_path_factory.mktemp("signatures"))).load().All()


def test_nvrtc_compiles_them_all_and_finds_the_variables(kernels):
    cubins = {
        unit.entry: nvrtc.compile_unit(unit, "sm_90")
        for kernel in kernels_of(kernels)
        for unit in kernel._units()
    }
    assert len({cubins[f"All_pick_{dtype}"].symbol for dtype in ("f32", "i32", "u8")}) == 3
    filled = cubins["All_filter"].filled
    assert len(filled) == 3 and all(name.encode() in cubins["All_filter"].image for name in filled)


def test_pointers_that_are_not_what_they_point_to(kernels, device):
    x, raw, wide = (
        device.array([1], "f32"),
        device.array([0, 2], "i32"),
        device.array([0, 0, 0, 4, 0], "f32"),
    )
    blocks = device.array([0] * 7 + [8], "u8")
    assert_close(kernels.loose(x, raw, wide[:4], blocks), [0, 30])
    with pytest.raises(mirgen.ArgumentError, match="wide must be aligned to 16 bytes"):
        kernels.loose(x, raw, wide[1:], blocks)
    if device.name == "emulator":
        with pytest.raises(mirgen.EmulationError, match=r"(?s)\bx\b.*all.cu:8: if \(overwrite\)"):
            kernels.loose(x, raw, wide[:4], blocks, overwrite=True)


def test_the_overload_that_fits_best_and_a_template_s_defaults(kernels, device):
    for dtype, chosen in (("i32", 2), ("u8", 3)):
        assert_close(kernels.pick(device.array([0], dtype)), [chosen])
    assert_close(kernels.defaulted(device.poisoned(1, "f32")), [7])


def test_structs(kernels, device):
    x = device.array([0, 128, 0, 0], "f32")

    @mirgen.program
    def twice(x, shift):
        return kernels.structs(kernels.structs(x, shift=shift), shift=shift)

    for shift in (0.5, 0.25):
        assert_close(kernels.structs(x, shift=shift), [207 + shift, 1])
        assert_close(kernels.structs.bind(x, shift=shift)(), [207 + shift, 1])
        assert_close(twice(x, shift), [78 + shift, 1])


def test_tables(kernels, device):
    @mirgen.program
    def twice(xs, ys):
        kernels.tables(xs, ys, add=1)
        kernels.tables(xs[:1], ys[:1])

    for count in (1, 3, 3):
        xs = [device.array([i, 10 * i], "f32") for i in range(1, count + 1)]
        ys = [device.array([0, 0], "f32") for _ in xs]
        kernels.tables(xs, ys)
        kernels.tables.bind(tuple(xs), ys, add=100)()
        twice(xs, ys)
        for index, y in enumerate(ys):
            times = 3 * (count - index) + (index == 0)
            assert_close(y, [times + 101, 10 * times + 101])
    for arguments, message in [
        ((xs, ys[:2]), "ys must be a list of 3 arrays, got 2"),
        ((xs[0], ys), "xs must be a list of 1 to 256 arrays, got ndarray"),
        (([], []), "got 0 of them"),
        (([*xs[:2], xs[2][:1]], ys), r"xs\[2\] must be f32\[n=2\], got f32\[1\]"),
        ((xs, [ys[0], ys[1], ys[0]]), r"ys\[2\] is written by the kernel, but overlaps ys\[0\]"),
    ]:
        with pytest.raises(mirgen.ArgumentError, match=message):
            kernels.tables(*arguments)


def test_variables_are_filled_at_every_call(kernels, device):
    @mirgen.program
    def both(first, second, high):
        return [kernels.filter(taps, high=high, offset=0) for taps in (first, second)]

    first, second = device.array([1, 0, 2], "f32"), device.array([4, 0, 8, 0], "f32")
    bound = kernels.filter.bind(first, high=16, offset=32)
    assert_close(kernels.filter(second, high=64, offset=128), [204])
    assert_close(bound(), [51])
    for high in (0, 16):
        assert [device.numpy(y)[0] for y in both(first, second, high)] == [3 + high, 12 + high]
    with pytest.raises(mirgen.ArgumentError, match="20 bytes, but the variable taps has 16"):
        kernels.filter(device.array([0] * 5, "f32"), high=0, offset=0)


@pytest.mark.gpu
def test_tables_and_variables_in_a_graph(kernels, cupy):
    taps, y = cupy.ones(3, "f4"), cupy.zeros(1, "f4")
    xs, ys = [cupy.ones(2, "f4") for _ in range(2)], [cupy.zeros(2, "f4") for _ in range(2)]
    kernels.filter(taps, y, high=0, offset=0), kernels.tables(xs, ys)
    with mirgen.capture() as graph:
        kernels.filter(taps, y, high=16, offset=32)
        kernels.tables(xs, ys)
    kernels.filter(taps, y, high=0, offset=0), kernels.tables(ys[:1], xs[:1])
    taps *= 2
    cupy.cuda.Device().synchronize()
    graph.replay()
    cupy.cuda.Device().synchronize()
    assert (y.tolist(), [each.tolist() for each in ys]) == ([52], [[2, 2], [3, 3]])


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "loose",
            "wide=In(f32",
            "wide=In(i32",
            r"parameter 3 of loose must be const int\*, for wide",
        ),
        ("loose", "raw=In(", "raw=InOut(", r"parameter 2 .* but is declared as const void\* raw"),
        ("loose", ", align=2", "", "blocks points to a type that needs more alignment"),
        ("loose", "mode=Scalar(u8", "mode=Scalar(i32", "parameter 5 of loose must be int"),
        ("loose", "overwrite=Scalar(bool_, overwrite)", "overwrite=None", "must be a pointer"),
        ("structs", "low=Scalar(i16", "low=Scalar(u16", r"p\.range\.low must be unsigned short"),
        ("structs", ", align=8", "", r"p\.shift is not at byte 12"),
        ("structs", "* 3", "* 2", r"p\.sizes must be an array of 8 bytes"),
        ("structs", "Scalar(u32, 0), Scalar(u32, 0),", "Scalar(u32, 0),", "an array of 8 bytes"),
        ("tables", "n, table=True),\n            count", "n),\n count", "parameter 1 of tables"),
        ("filter", "Constant(In(f32", "Constant(In(i32", "taps must be made of int"),
        ("filter", "Scalar(i32, offset)", "Scalar(f32, offset)", "offset must be float"),
    ],
)
def test_what_does_not_fit_fails_to_compile(sandbox, name, old, new, message):
    assert old in SPEC
    kernel = getattr(project(sandbox, SPEC.replace(old, new)).load().All(), name)
    with pytest.raises(mirgen.CompileError, match=rf"specs/all\.py:\d+: error: .*{message}"):
        nvrtc.compile_unit(next(kernel._units()), "sm_90")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "taps=Constant(In(f32, n))",
            "x=In(f32, n)",
            "__constant__ variable `taps`, which has no initializer",
        ),
        ("offset=Constant(Scalar(i32, offset)),", "", "__device__ variable `offset`, which has no"),
        ("taps=Constant", "tabs=Constant", "variable `tabs`. Did you mean `taps`?"),
        ("Constant(In(f32, n", "Constant(InOut(f32, n", "so it must be a plain In"),
        (", n=Scalar(i32, 1)", "", "no overload of `pick` has the 2 parameters"),
        ("@kernel\n    def pick", "@kernel(function='pick<4>')\n    def pick", "is no template"),
        ("count, n, table=True", "count, n, table=True, strided=1", "is not strided or optional"),
        ("align=8", "align=3", "a constant power of two"),
        ("first=Scalar", "p_x=Scalar", "`p_x` would name two things"),
        ("block=n", "block=n, cooperative=True, overlap=True", "cannot overlap"),
        ("block=n", "block=n, overlap=True", "`tables` must call mirgen::wait_for_previous_kernel"),
    ],
)
def test_a_mistake_that_the_build_sees(sandbox, old, new, message):
    with pytest.raises(mirgen.SpecError) as error:
        project(sandbox, SPEC.replace(old, new)).build()
    assert message in str(error.value)


def test_only_a_module_that_needs_the_new_runtime_asks_for_it(sandbox):
    project(sandbox).build()
    assert b"require_interface(2," in sandbox.files()["all.py"]
    project(sandbox, SPEC[: SPEC.index("    @kernel\n    def structs")]).build()
    assert b"require_interface(1," in sandbox.files()["all.py"]


TORCH = """\
#include <torch/extension.h>

template <class scalar_t>
__global__ void mix(const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x,
                    scalar_t* y, c10::Half gain) {
    CUDA_KERNEL_LOOP(i, x.size(0)) {
        at::acc_type<scalar_t, true> sum = x[i][0] * x[i][1];
        scalar_t value = sum * gain;
        value += 1;
        y[i] = value > std::numeric_limits<scalar_t>::lowest() ? value : -value;
    }
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("mix", [](torch::Tensor x) { return x; }); }
"""
TORCH_SPEC = """\
@family(source="all.cu")
@attrs.frozen(kw_only=True)
class All:
    @kernel(function="mix<at::NAME>")
    def mix(self, n: Dim) -> Kernel:
        sizes, strides = (Scalar(i32, n), Scalar(i32, 2)), (Stride(i32, "x_data"), Scalar(i32, 1))
        return Kernel(
            x=Struct(data_=In(DTYPE, n, 2, strided=1), sizes_=sizes, strides_=strides),
            y=Out(DTYPE, n),
            gain=Scalar(f16, 3),
            launch=Launch(grid=1, block=2),
        )
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "kind"),
    [("Half", "f16", np.float16), ("BFloat16", "bf16", ml_dtypes.bfloat16)],
)
def test_pytorch_s_types(sandbox, device, random, name, dtype, kind):
    spec = TORCH_SPEC.replace("NAME", name).replace("DTYPE", dtype)
    mix = project(sandbox, spec, TORCH).load().All().mix
    assert nvrtc.compile_unit(next(mix._units()), "sm_90").image
    x = random.normal(size=(5, 3)).astype(kind)
    # Each step rounds, as NumPy's do.
    expected = x[:, 0] * x[:, 1] * kind(3) + kind(1)
    assert device.numpy(mix(device.array(x, dtype)[:, :2])).tolist() == expected.tolist()


LAYOUTS = """\
#include <ATen/cuda/CUDAGraphsUtils.cuh>
#include <ATen/cuda/detail/TensorInfo.cuh>
using at::cuda::detail::TensorInfo;

__global__ void gather(TensorInfo<float, int> x, at::PhiloxCudaState state, float* y) {
    const auto [seed, offset] = at::cuda::philox::unpack(state);
    const int at = at::cuda::detail::IndexToOffset<float, int, -1>::get(threadIdx.x, x);
    y[threadIdx.x] = x.data[at] * seed + offset;
}
"""
LAYOUTS_SPEC = """\
@family(source="all.cu")
@attrs.frozen(kw_only=True)
class All:
    @kernel
    def gather(self) -> Kernel:
        rest = (Scalar(i32, 0),) * 23
        return Kernel(
            x=Struct(
                data=In(f32, 2, 3),
                sizes=(Scalar(i32, 3), Scalar(i32, 2), *rest),
                strides=(Scalar(i32, 1), Scalar(i32, 3), *rest),
                dims=Scalar(i32, 2),
            ),
            state=Struct(
                seed_=Struct(val=Scalar(u64, 10)),
                offset_=Struct(val=Scalar(u64, 1)),
                offset_intragraph_=Scalar(u64, 5),
                captured_=Scalar(bool_, False),
            ),
            y=Out(f32, 3, 2),
            launch=Launch(grid=1, block=6),
        )
"""


def test_pytorch_s_layouts_and_seeds(sandbox, device):
    x = np.arange(6, dtype="f4").reshape(2, 3)
    y = project(sandbox, LAYOUTS_SPEC, LAYOUTS).load().All().gather(device.array(x))
    assert device.numpy(y).tolist() == (x.T * 10 + 1).tolist()


HELPERS = """\
#include <ATen/cuda/DeviceUtils.cuh>
#include <ATen/cuda/NumericLimits.cuh>
#include <ATen/native/cuda/KernelUtils.cuh>
using at::native::memory::aligned_vector;

__global__ void helpers(const float* x, std::true_type, float* y) {
    const auto pair = reinterpret_cast<const aligned_vector<float, 2>*>(x)[threadIdx.x];
    const unsigned larger = WARP_BALLOT(pair.val[0] > pair.val[1], 7);
    WARP_SYNC(ACTIVE_MASK());
    at::native::fastAtomicAdd(y, 0, 6, doLdg(x + threadIdx.x), true);
    if (threadIdx.x) return;
    y[1] = larger;
    y[2] = at::numeric_limits<at::Half>::max();
    y[3] = at::numeric_limits<at::BFloat16>::lower_bound();
    y[4] = at::numeric_limits<float>::upper_bound();
    y[5] = at::numeric_limits<int8_t>::lower_bound();
}
"""
HELPERS_SPEC = """\
@family(source="all.cu")
@attrs.frozen(kw_only=True)
class All:
    @kernel
    def helpers(self) -> Kernel:
        return Kernel(
            x=In(f32, 6, align=8), tag=Struct(), y=InOut(f32, 6), launch=Launch(grid=1, block=3)
        )
"""


def test_pytorch_s_limits_and_helpers(sandbox, device):
    helpers = project(sandbox, HELPERS_SPEC, HELPERS).load().All().helpers
    assert nvrtc.compile_unit(next(helpers._units()), "sm_90").image
    helpers(device.array([2, 1, 4, 8, 6, 5], "f32"), y := device.array([0] * 6, "f32"))
    assert device.numpy(y).tolist() == [7, 0b101, 65504, -np.inf, np.inf, -128]


GRID = """\
#include <cooperative_groups.h>
{% kernel run %}
    work[blockIdx.x] = blockIdx.x;
    cooperative_groups::this_grid().sync();
    y[blockIdx.x] = work[gridDim.x - 1 - blockIdx.x];
{% endkernel %}
"""
GRID_SPEC = """\
@family(template="grid.cu.j2")
@attrs.frozen(kw_only=True)
class Grid:
    @kernel
    def run(self, n: Dim) -> Kernel:
        launch = Launch(grid=n, block=1, cooperative=True)
        return Kernel(y=InOut(i32, n), work=Workspace(i32, n), launch=launch)
"""


@pytest.mark.slow
def test_a_cooperative_launch(sandbox, device):
    sandbox.write("templates/grid.cu.j2", GRID).write("specs/grid.py", PRELUDE + GRID_SPEC)
    run = sandbox.load().Grid().run
    run(y := device.array([0] * 6, "i32"))
    assert_close(y, [5, 4, 3, 2, 1, 0])
    with pytest.raises(mirgen.ArgumentError, match="needs all its 100000 blocks to run at once"):
        run(device.poisoned(100_000, "i32"))
