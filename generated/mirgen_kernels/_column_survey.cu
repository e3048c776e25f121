// _column_survey.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/column_survey.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

[[maybe_unused]] constexpr long long THREADS = 128;

#line 1 "templates/head/column_survey.cu.j2"
// The last step of SplitMix64. Saved heads hold these hashes, so it must not change.
__device__ __forceinline__ unsigned long long mix(unsigned long long word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

// A thread owns one column of one slab, which is every `slabs`-th row.
#line 19 "_column_survey.cu"
// Write the count, sum and sum of squares of the finite values, and a hash of all.
#if defined(MIRGEN_ENTRY_ColumnSurvey_execute)
#define MIRGEN_ENTRY ColumnSurvey_execute
using matrix_type = __nv_bfloat16;
using moments_type = double;
using hashes_type = long long;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const matrix_type* __restrict__ matrix,
    moments_type* __restrict__ moments,
    hashes_type* __restrict__ hashes,
    const long long rows,
    const long long columns,
    const long long slabs,
    const long long matrix_stride0) {
#line 10 "templates/head/column_survey.cu.j2"
    const long long column = blockIdx.x * THREADS + threadIdx.x, slab = blockIdx.y;
    if (column >= columns) return;
    double count = 0, sum = 0, squares = 0;
    unsigned long long hash = 0;
#pragma unroll 8
    for (long long row = slab; row < rows; row += slabs) {
        const unsigned bits = __bfloat16_as_ushort(matrix[row * matrix_stride0 + column]);
        hash += mix(row << 16 | bits);
        const bool finite = (bits & 0x7FFF) < 0x7F80;
        const double value = finite ? __uint_as_float(bits << 16) : 0.0f;
        count += finite;
        sum += value;
        squares += value * value;
    }
    moments[3 * slab * columns + column] = count;
    moments[(3 * slab + 1) * columns + column] = sum;
    moments[(3 * slab + 2) * columns + column] = squares;
    hashes[slab * columns + column] = hash;
#line 55 "_column_survey.cu"
}
#undef MIRGEN_ENTRY
#endif
