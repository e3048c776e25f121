// block_fp8_linear.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/block_fp8_linear.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

[[maybe_unused]] constexpr long long TILE_ROWS = 16;
[[maybe_unused]] constexpr long long TILE_TOKENS = 8;
[[maybe_unused]] constexpr long long QUANTIZE_THREADS = 256;
[[maybe_unused]] constexpr long long QUANTIZE_TURNS = 4;
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long output_features = MIRGEN_output_features;
[[maybe_unused]] constexpr long long warps = MIRGEN_warps;
[[maybe_unused]] constexpr long long turns = MIRGEN_turns;
[[maybe_unused]] constexpr long long batch = MIRGEN_batch;
[[maybe_unused]] constexpr long long blocks = MIRGEN_blocks;
[[maybe_unused]] constexpr long long scale_elements = MIRGEN_scale_elements;

#line 1 "templates/block_fp8_linear.cu.j2"
#include <cuda_fp8.h>

#line 1 "templates/head_tile.cuh"
// How a block multiplies a tile of 16 weight rows by up to 8 tokens.
//
// The warps take turns at 128-byte pieces of the rows, so the block reads its rows whole and at
// once. Loads go straight into tensor-core operands: the order of the columns does not matter so
// long as weights and input agree, so a lane simply takes 16 neighbouring bytes. Lanes 4g to 4g + 3
// serve rows g and g + 8, and token g. The input is read through L1.
#line 1 "mirgen/memory.cuh"
// Wide loads and stores.

#line 4 "mirgen/memory.cuh"
namespace mirgen {

// N elements that move as one access of up to 16 bytes.
template <class T, int N = 16 / sizeof(T)>
struct alignas(sizeof(T) * N) Vec {
    static_assert(sizeof(T) * N <= 16, "one access moves at most 16 bytes");
    T item[N];
    __device__ __forceinline__ T& operator[](int index) { return item[index]; }
    __device__ __forceinline__ const T& operator[](int index) const { return item[index]; }
};

__device__ __forceinline__ bool is_aligned(const void* pointer, unsigned bytes = 16) {
    return reinterpret_cast<unsigned long long>(pointer) % bytes == 0;
}

// The same bits as another type of the same size.
template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

namespace detail {
template <int Bytes> struct Word;
template <> struct Word<1> { using type = unsigned char; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<16> { using type = uint4; };
}  // namespace detail

// Loads a V, such as a Vec, from an address that is aligned to V's size.
template <class V>
__device__ __forceinline__ V load(const void* pointer) {
    using Word = typename detail::Word<sizeof(V)>::type;
    const Word word = *static_cast<const Word*>(pointer);
    return bit_cast<V>(word);
}

template <class V>
__device__ __forceinline__ void store(void* pointer, const V& value) {
    using Word = typename detail::Word<sizeof(V)>::type;
    *static_cast<Word*>(pointer) = bit_cast<Word>(value);
}

// Loads 16 aligned bytes of global memory that this kernel never writes and reads only once. They
// pass by L1, which stays free for data that is used again. With WholeLine, L2 fetches the
// rest of their 128-byte line at the same time.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_once(const void* pointer) {
#ifdef MIRGEN_EMULATOR
    return bit_cast<V>(load<uint4>(pointer));
#else
#line 59 "mirgen/memory.cuh"
    uint4 word;
    if (WholeLine) {
        asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer));
    } else {
        asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer));
    }
    return bit_cast<V>(word);
#endif
#line 69 "mirgen/memory.cuh"
}

}  // namespace mirgen
#line 1 "mirgen/mma.cuh"
// Matrix products on the tensor cores.

#line 4 "mirgen/mma.cuh"
namespace mirgen {

// sum += A B for one warp, with A 16x16 and B 16x8 in bf16, and the sum 16x8 in f32. All 32 lanes
// must call it. A word holds two neighbours along k. With g = lane / 4 and t = lane % 4, a lane has
//     a0 = A[g][2t]    a1 = A[g + 8][2t]    a2 = A[g][2t + 8]    a3 = A[g + 8][2t + 8]
//     b0 = B[2t][g]    b1 = B[2t + 8][g]
//     sum = {C[g][2t], C[g][2t + 1], C[g + 8][2t], C[g + 8][2t + 1]}
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_bf16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    struct Operands { unsigned a[2][2], b[2]; } lanes[32];
    emulator::gather(Operands{{{a0, a1}, {a2, a3}}, {b0, b1}}, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            const unsigned a = lanes[4 * g + k % 4].a[k / 4][i / 2];
            const unsigned b = lanes[4 * (2 * t + i % 2) + k % 4].b[k / 4];
            sum[i] += __uint_as_float(a << 16) * __uint_as_float(b << 16) +
                      __uint_as_float(a & 0xFFFF0000) * __uint_as_float(b & 0xFFFF0000);
        }
    }
}
#else
#line 27 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_bf16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 37 "mirgen/mma.cuh"
// Loads four 8x8 matrices of 16-bit elements from shared memory, for one warp. Lanes 8i to 8i + 7 each
// give the address of a 16-byte row of matrix i. A lane gets, of each matrix, elements 2t and 2t + 1 of
// row g or, if Transposed, of column g: the layout of mma_bf16's operands.
#ifdef MIRGEN_EMULATOR
template <bool Transposed>
MIRGEN_UNCHECKED uint4 pick_from_matrices(uint4 own_row) {
    struct Row { unsigned short item[8]; } rows[32];
    emulator::gather(__builtin_bit_cast(Row, own_row), rows);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    unsigned words[4];
    for (int i = 0; i < 4; ++i) {
        const Row* matrix = rows + 8 * i;
        words[i] = Transposed ? matrix[2 * t].item[g] | matrix[2 * t + 1].item[g] << 16
                              : matrix[g].item[2 * t] | matrix[g].item[2 * t + 1] << 16;
    }
    return {words[0], words[1], words[2], words[3]};
}
#endif

#line 56 "mirgen/mma.cuh"
template <bool Transposed = false>
__device__ __forceinline__ uint4 load_matrices(const void* row) {
#ifdef MIRGEN_EMULATOR
    return pick_from_matrices<Transposed>(*static_cast<const uint4*>(row));
#else
#line 61 "mirgen/mma.cuh"
    const unsigned address = __cvta_generic_to_shared(row);
    uint4 words;
    if (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(address) : "memory");
    }
    return words;
#endif
#line 72 "mirgen/mma.cuh"
}

}  // namespace mirgen

#line 11 "templates/head_tile.cuh"
static_assert(TILE_ROWS == 16 && TILE_TOKENS == 8, "the shape of one mma");
constexpr int COLUMNS = input_features, WARPS = warps, TURNS = turns;

using Words = mirgen::Vec<unsigned>;

// Eight bf16 of a row from `column` on, with zeros past its end, at any alignment.
__device__ __forceinline__ Words load_ragged(const __nv_bfloat16* row, int column) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        if (column + i < COLUMNS) {
            words[i / 2] |= unsigned(__bfloat16_as_ushort(row[column + i])) << (i % 2 * 16);
        }
    }
    return words;
}

// The same for a token's input. A lane with no token has a null row, and gets zeros.
template <bool Aligned>
__device__ __forceinline__ Words load_input(const __nv_bfloat16* row, int column) {
    if (!row || column >= COLUMNS) return {};
    return Aligned ? mirgen::load<Words>(row + column) : load_ragged(row, column);
}

__device__ __forceinline__ bool input_is_aligned(const __nv_bfloat16* input, long long stride) {
    return COLUMNS % 8 == 0 && mirgen::is_aligned(input) && stride % 8 == 0;
}

// Adds up the warps' sums in a fixed order, and calls `write(row, token, total)` for each row of the
// tile and each of its first `tokens` tokens. The whole block must call it.
template <class Write>
__device__ __forceinline__ void finish_tile(const float (&sum)[4], int tokens, Write write) {
    __shared__ float4 shares[WARPS * 32];
    if (threadIdx.x < WARPS * 32) shares[threadIdx.x] = {sum[0], sum[1], sum[2], sum[3]};
    __syncthreads();
    for (int i = threadIdx.x; i < tokens * 16; i += blockDim.x) {
        const int row = i % 16, token = i / 16;
        const float* share = &shares[row % 8 * 4 + token / 2].x + row / 8 * 2 + token % 2;
        float total = 0.0f;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) total += share[warp * 128];
        write(row, token, total);
    }
}

// The tile of this block. Blocks that share rows are neighbours, so a batch reads them through L2.
struct Tile {
    int first_row, tokens;
    long long first_token;

    __device__ __forceinline__ explicit Tile(long long count) {
        const unsigned groups = (count + TILE_TOKENS - 1) / TILE_TOKENS;
        first_row = blockIdx.x / groups * int(TILE_ROWS);
        first_token = static_cast<long long>(blockIdx.x % groups) * TILE_TOKENS;
        tokens = count - first_token < TILE_TOKENS ? count - first_token : TILE_TOKENS;
    }

    // This lane's upper (0) or lower (1) row. Past the last row, the last row stands in.
    __device__ __forceinline__ long long lane_row(int half) const {
        return min(first_row + half * 8 + int(threadIdx.x % 32 / 4), int(output_features - 1));
    }

    __device__ __forceinline__ const __nv_bfloat16* lane_input(
        const __nv_bfloat16* input, long long stride) const {
        const int token = threadIdx.x % 32 / 4;
        return token < tokens ? input + (first_token + token) * stride : nullptr;
    }

    // Calls `write(index, total)` for each logit of the tile, with its index in the output.
    template <class Write>
    __device__ __forceinline__ void finish(const float (&sum)[4], Write write) const {
        finish_tile(sum, tokens, [&](int row, int token, float total) {
            if (first_row + row < output_features) {
                write((first_token + token) * output_features + first_row + row, total);
            }
        });
    }
};

#line 5 "templates/block_fp8_linear.cu.j2"
constexpr int BLOCKS = blocks;

// Sixteen lanes own one block of 128 columns at a time, eight columns each, QUANTIZE_TURNS times.
#line 269 "block_fp8_linear.cu"
#if defined(MIRGEN_ENTRY_BlockFp8Linear_quantize)
#define MIRGEN_ENTRY BlockFp8Linear_quantize
using source_type = __nv_bfloat16;
using weight_type = unsigned char;
using scales_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const source_type* __restrict__ source,
    weight_type* __restrict__ weight,
    scales_type* __restrict__ scales) {
#line 9 "templates/block_fp8_linear.cu.j2"
    constexpr int GROUPS = QUANTIZE_THREADS / 16;
    const unsigned long long first = blockIdx.x * (GROUPS * QUANTIZE_TURNS) + threadIdx.x / 16;

    long long offset[QUANTIZE_TURNS];
    Words words[QUANTIZE_TURNS] = {};
#pragma unroll
    for (int i = 0; i < QUANTIZE_TURNS; ++i) {
        const unsigned long long block = first + i * GROUPS;
        const int column = block % BLOCKS * 128 + threadIdx.x % 16 * 8;
        offset[i] = block < scale_elements && column < COLUMNS ? block / BLOCKS * COLUMNS + column : -1;
        if (offset[i] >= 0) words[i] = mirgen::load_once<Words>(source + offset[i]);
    }

#pragma unroll
    for (int i = 0; i < QUANTIZE_TURNS; ++i) {
        // Magnitudes are compared as integers, so a NaN wins and reaches the scale.
        float values[8];
        unsigned largest = 0;
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            const unsigned value = j % 2 ? words[i][j / 2] & 0xFFFF0000 : words[i][j / 2] << 16;
            values[j] = __uint_as_float(value);
            largest = max(largest, value & 0x7FFFFFFF);
        }
#pragma unroll
        for (int step = 8; step > 0; step /= 2) largest = max(largest, __shfl_xor_sync(~0u, largest, step));
        if (offset[i] < 0) continue;

        const float scale = largest ? __fdiv_rn(__uint_as_float(largest), 448.0f) : 1.0f;
        mirgen::Vec<__nv_fp8x2_storage_t, 4> codes;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 pair = {__fdiv_rn(values[2 * j], scale), __fdiv_rn(values[2 * j + 1], scale)};
            codes[j] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
        }
        mirgen::store(weight + offset[i], codes);
        if (threadIdx.x % 16 == 0) scales[first + i * GROUPS] = scale;
    }
#line 320 "block_fp8_linear.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 49 "templates/block_fp8_linear.cu.j2"
// Two E4M3 codes as two bf16, which hold every one of them exactly.
__device__ __forceinline__ unsigned widen(__nv_fp8x2_storage_t codes) {
    const float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
    return __byte_perm(__float_as_uint(pair.x), __float_as_uint(pair.y), 0x7632);
}

// Adds this warp's share of the products of two FP8 rows to `sum`. A piece of a row is one block.
template <bool Aligned>
__device__ __forceinline__ void multiply_fp8(
    float (&sum)[4], const unsigned char* weight, const float* scales, long long upper,
    long long lower, const __nv_bfloat16* x) {
    constexpr int STEP = Aligned ? batch : 1;
    const long long rows[2] = {upper, lower};
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += STEP) {
        const auto block = [&](int i) -> int { return (turn + i) * WARPS + threadIdx.x / 32; };
        const auto column = [&](int i, int half) -> int { return block(i) * 128 + half * 64 + threadIdx.x % 4 * 16; };
        Words codes[STEP][2][2] = {};
        float scale[STEP][2] = {};
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
#pragma unroll
            for (int r = 0; r < 2; ++r) {
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    if (column(i, half) < COLUMNS) {
                        codes[i][half][r] = mirgen::load_once<Words>(weight + rows[r] * COLUMNS + column(i, half));
                    }
                }
                if (block(i) < BLOCKS) scale[i][r] = scales[rows[r] * BLOCKS + block(i)];
            }
        }
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            float part[4] = {};
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const Words v[2] = {load_input<Aligned>(x, column(i, half)),
                                    load_input<Aligned>(x, column(i, half) + 8)};
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const unsigned u = codes[i][half][0][j], l = codes[i][half][1][j];
                    mirgen::mma_bf16(part, widen(u), widen(l), widen(u >> 16), widen(l >> 16),
                                     v[j / 2][j % 2 * 2], v[j / 2][j % 2 * 2 + 1]);
                }
            }
#pragma unroll
            for (int j = 0; j < 4; ++j) sum[j] = fmaf(part[j], scale[i][j / 2], sum[j]);
        }
    }
}

// A block owns a tile of 16 rows and up to 8 tokens.
#line 379 "block_fp8_linear.cu"
#if defined(MIRGEN_ENTRY_BlockFp8Linear_project_bf16)
#define MIRGEN_ENTRY BlockFp8Linear_project_bf16
using input_type = __nv_bfloat16;
using weight_type = unsigned char;
using scales_type = float;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_BlockFp8Linear_project_f32)
#define MIRGEN_ENTRY BlockFp8Linear_project_f32
using input_type = __nv_bfloat16;
using weight_type = unsigned char;
using scales_type = float;
using output_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    const weight_type* __restrict__ weight,
    const scales_type* __restrict__ scales,
    output_type* __restrict__ output,
    const long long tokens,
    const long long input_stride0) {
#line 103 "templates/block_fp8_linear.cu.j2"
    const Tile tile(tokens);
    const __nv_bfloat16* x = tile.lane_input(input, input_stride0);
    float sum[4] = {};
    if (input_is_aligned(input, input_stride0)) {
        multiply_fp8<true>(sum, weight, scales, tile.lane_row(0), tile.lane_row(1), x);
    } else {
        multiply_fp8<false>(sum, weight, scales, tile.lane_row(0), tile.lane_row(1), x);
    }
    tile.finish(sum, [&](long long index, float total) { output[index] = output_type(total); });
#line 411 "block_fp8_linear.cu"
}
#undef MIRGEN_ENTRY
#endif
