// _shipped_weights.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/checkpoints/shipped_weights.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long THREADS = 128;
[[maybe_unused]] constexpr long long THREAD_WORDS = 32;
[[maybe_unused]] constexpr long long WARP_COLUMNS = 1024;

#line 1 "templates/checkpoints/shipped_weights.cu.j2"
// Value `index` of a stream. It touches at most two words.
template <class Word>
__device__ __forceinline__ unsigned value_at(const Word* stream, long long index, unsigned bits) {
    constexpr unsigned WORD_BITS = 8 * sizeof(Word);
    const unsigned long long bit = index * bits;
    const Word* word = stream + bit / WORD_BITS;
    const unsigned shift = bit % WORD_BITS, high = shift + bits > WORD_BITS ? word[1] : 0;
    return (word[0] | high << WORD_BITS) >> shift & ((1u << bits) - 1);
}

// A thread owns THREAD_WORDS words of one new line, and its neighbours the same of the next lines.
#line 25 "_shipped_weights.cu"
// Make value j of line i value i of line j, with `added` added, in `new_bits` bits.
#if defined(MIRGEN_ENTRY_ShippedWeights_transpose)
#define MIRGEN_ENTRY ShippedWeights_transpose
using input_type = unsigned short;
using output_type = unsigned short;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    output_type* __restrict__ output,
    const unsigned values,
    const unsigned bits,
    const unsigned new_bits,
    const unsigned added,
    const bool interleaved,
    const long long matrices,
    const long long lines,
    const long long line_words) {
#line 13 "templates/checkpoints/shipped_weights.cu.j2"
    const long long thread = 1ll * blockIdx.x * THREADS + threadIdx.x;
    const long long words = (lines * new_bits + 15) / 16, runs = (words + THREAD_WORDS - 1) / THREAD_WORDS;
    const long long own = thread % values, first = thread / values % runs * THREAD_WORDS, matrix = thread / values / runs;
    if (matrix >= matrices) return;
    const long long place = interleaved ? own / 8 * 8 + own % 2 * 4 + own % 8 / 2 : own;
    const unsigned short* source = input + matrix * lines * line_words;
    const int each = 16 / new_bits;
    for (long long word = first; word < min(first + THREAD_WORDS, words); ++word) {
        unsigned packed = bits == 32 ? source[word / 2 * line_words + 2 * place + word % 2] : 0;
        for (int i = 0; i < each && word * each + i < lines; ++i) {
            packed |= (value_at(source + (word * each + i) * line_words, place, bits) + added) << i * new_bits;
        }
        output[(matrix * values + own) * words + word] = packed;
    }
#line 59 "_shipped_weights.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 29 "templates/checkpoints/shipped_weights.cu.j2"
// A float with a sign, and no infinity.
template <int ExponentBits, int FractionBits>
__device__ __forceinline__ float small_float(unsigned code) {
    constexpr int SIZE_BITS = ExponentBits + FractionBits, BIAS = (1 << (ExponentBits - 1)) - 1;
    const unsigned moved = code >> SIZE_BITS << 31 | (code & ((1 << SIZE_BITS) - 1)) << (23 - FractionBits);
    return __fmul_rn(__uint_as_float(moved), __uint_as_float((254 - BIAS) << 23));
}

__device__ __forceinline__ float e4m3(unsigned code) {
    return (code & 0x7F) == 0x7F ? __uint_as_float(0x7FFFFFFF) : small_float<4, 3>(code);
}

template <class Scale>
__device__ __forceinline__ float scale_value(Scale scale, bool) { return float(scale); }

__device__ __forceinline__ float scale_value(unsigned char scale, bool is_e4m3) {
    if (is_e4m3) return e4m3(scale);
    return __uint_as_float(scale == 255 ? 0x7FFFFFFF : scale == 0 ? 1 << 22 : scale << 23);
}

// A warp owns WARP_COLUMNS columns of one row. No operation is fused, so each rounds as NumPy's does.
#line 86 "_shipped_weights.cu"
// Write each weight times `output_scale`, worked out in f32 and rounded once.
#if defined(MIRGEN_ENTRY_ShippedWeights_decode_u8_bf16)
#define MIRGEN_ENTRY ShippedWeights_decode_u8_bf16
using codes_type = unsigned char;
using scales_type = unsigned char;
using offsets_type = unsigned char;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_ShippedWeights_decode_u8_f16)
#define MIRGEN_ENTRY ShippedWeights_decode_u8_f16
using codes_type = unsigned char;
using scales_type = unsigned char;
using offsets_type = unsigned char;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __half;
#elif defined(MIRGEN_ENTRY_ShippedWeights_decode_bf16_bf16)
#define MIRGEN_ENTRY ShippedWeights_decode_bf16_bf16
using codes_type = unsigned char;
using scales_type = __nv_bfloat16;
using offsets_type = __nv_bfloat16;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_ShippedWeights_decode_bf16_f16)
#define MIRGEN_ENTRY ShippedWeights_decode_bf16_f16
using codes_type = unsigned char;
using scales_type = __nv_bfloat16;
using offsets_type = __nv_bfloat16;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __half;
#elif defined(MIRGEN_ENTRY_ShippedWeights_decode_f16_bf16)
#define MIRGEN_ENTRY ShippedWeights_decode_f16_bf16
using codes_type = unsigned char;
using scales_type = __half;
using offsets_type = __half;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_ShippedWeights_decode_f16_f16)
#define MIRGEN_ENTRY ShippedWeights_decode_f16_f16
using codes_type = unsigned char;
using scales_type = __half;
using offsets_type = __half;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __half;
#elif defined(MIRGEN_ENTRY_ShippedWeights_decode_f32_bf16)
#define MIRGEN_ENTRY ShippedWeights_decode_f32_bf16
using codes_type = unsigned char;
using scales_type = float;
using offsets_type = float;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_ShippedWeights_decode_f32_f16)
#define MIRGEN_ENTRY ShippedWeights_decode_f32_f16
using codes_type = unsigned char;
using scales_type = float;
using offsets_type = float;
using zeros_type = short;
using group_index_type = int;
using global_scales_type = float;
using ids_type = long long;
using output_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const codes_type* __restrict__ codes,
    const scales_type* __restrict__ scales,
    const offsets_type* __restrict__ offsets,
    const zeros_type* __restrict__ zeros,
    const group_index_type* __restrict__ group_index,
    const global_scales_type* __restrict__ global_scales,
    const ids_type* __restrict__ ids,
    output_type* __restrict__ output,
    const unsigned columns,
    const unsigned bits,
    const unsigned group_size,
    const unsigned rows_per_scale,
    const bool float_codes,
    const bool divide,
    const float output_scale,
    const long long matrices,
    const long long rows,
    const long long row_bytes,
    const long long scale_rows,
    const long long groups,
    const long long tokens) {
#line 51 "templates/checkpoints/shipped_weights.cu.j2"
    const long long warp = (1ll * blockIdx.x * THREADS + threadIdx.x) / 32, runs = (columns + WARP_COLUMNS - 1) / WARP_COLUMNS;
    const long long token = warp / runs, first = warp % runs * WARP_COLUMNS;
    if (token >= tokens) return;
    const long long row = ids ? ids[token] : token, end = min(first + WARP_COLUMNS, 1ll * columns);
    output_type* target = output + token * columns;
    if (row < 0 || row >= matrices * rows) {
        for (long long column = first + threadIdx.x % 32; column < end; column += 32) target[column] = output_type(0.0f);
        return;
    }
    const long long matrix = row / rows, start = (matrix * scale_rows + row % rows / rows_per_scale) * groups;
    const float whole = global_scales ? global_scales[matrix] : 1.0f;
#pragma unroll 4
    for (long long column = first + threadIdx.x % 32; column < end; column += 32) {
        const unsigned code = value_at(codes + row * row_bytes, column, bits);
        const unsigned group = group_index ? group_index[matrix * columns + column] : unsigned(column) / group_size;
        const long long at = start + min(1ll * group, groups - 1);
        const int zero = zeros ? zeros[at] : offsets ? 0 : 1 << (bits - 1);
        const float level = !float_codes ? float(int(code) - zero) : bits == 4 ? small_float<2, 1>(code) : e4m3(code);
        float value = __fmul_rn(level, scale_value(scales[at], global_scales != nullptr));
        if (offsets) value = __fadd_rn(value, float(offsets[at]));
        value = divide ? __fdiv_rn(value, whole) : __fmul_rn(value, whole);
        target[column] = output_type(__fmul_rn(value, output_scale));
    }
#line 216 "_shipped_weights.cu"
}
#undef MIRGEN_ENTRY
#endif
