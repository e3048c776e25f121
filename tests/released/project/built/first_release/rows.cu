// rows.cu: written by `mirgen build`. Do not edit.
// Its spec is kernels/rows.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_fp16.h>

enum class Sign { plus, minus };
[[maybe_unused]] constexpr long long width = MIRGEN_width;
[[maybe_unused]] constexpr Sign sign = static_cast<Sign>(MIRGEN_sign);
[[maybe_unused]] constexpr long long block = MIRGEN_block;
[[maybe_unused]] constexpr long long pairs = MIRGEN_pairs;

#if defined(MIRGEN_ENTRY_Rows_scale_f32)
#define MIRGEN_ENTRY Rows_scale_f32
using x_type = float;
using bias_type = float;
using y_type = float;
using threads_type = int;
using scratch_type = int;
#elif defined(MIRGEN_ENTRY_Rows_scale_f16)
#define MIRGEN_ENTRY Rows_scale_f16
using x_type = __half;
using bias_type = float;
using y_type = __half;
using threads_type = int;
using scratch_type = int;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const x_type* x,
    const bias_type* __restrict__ bias,
    y_type* y,
    threads_type* __restrict__ threads,
    scratch_type* __restrict__ scratch,
    const float shift,
    const long long rows,
    const long long multiprocessors,
    const long long x_stride0,
    const float gain) {
#line 2 "cuda/rows.cu.j2"
    if (threadIdx.x == 0 && atomicAdd(scratch, 1) == 0) threads[0] = block;
    for (long long row = blockIdx.x; row < rows; row += multiprocessors) {
        for (int i = threadIdx.x; i < TWO * pairs; i += block) {
            const float value = gain * float(x[row * x_stride0 + i]) + shift + (bias ? bias[i] : 0);
            y[row * width + i] = sign == Sign::minus ? -value : value;
        }
    }
#line 49 "rows.cu"
}
#undef MIRGEN_ENTRY
#endif
