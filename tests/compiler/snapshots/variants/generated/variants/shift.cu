// shift.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/shift.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_fp16.h>

enum class Mode { up, down };
[[maybe_unused]] constexpr long long width = MIRGEN_width;
[[maybe_unused]] constexpr Mode mode = static_cast<Mode>(MIRGEN_mode);

#line 2 "templates/sign.cuh"
// Signé.
constexpr float SIGN = mode == Mode::up ? 1 : -1;

#line 16 "shift.cu"
#if defined(MIRGEN_ENTRY_Shift_run_f32)
#define MIRGEN_ENTRY Shift_run_f32
using x_type = float;
using y_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const x_type* x,
    y_type* y,
    const long long rows,
    const long long x_stride0,
    const float step) {
#line 8 "templates/shift.cu.j2"
    const float value = x[blockIdx.x * x_stride0 + threadIdx.x];
#line 10 "templates/shift.cu.j2"
    y[blockIdx.x * width + threadIdx.x] = value + SIGN * step;
#line 33 "shift.cu"
}
#undef MIRGEN_ENTRY
#endif

#if defined(MIRGEN_ENTRY_Shift_run_f16)
#define MIRGEN_ENTRY Shift_run_f16
using x_type = __half;
using y_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const x_type* x,
    y_type* y,
    const long long rows,
    const long long x_stride0,
    const float step) {
#line 6 "templates/shift.cu.j2"
    const float value = __half2float(x[blockIdx.x * x_stride0 + threadIdx.x]);
#line 10 "templates/shift.cu.j2"
    y[blockIdx.x * width + threadIdx.x] = value + SIGN * step;
#line 54 "shift.cu"
}
#undef MIRGEN_ENTRY
#endif
