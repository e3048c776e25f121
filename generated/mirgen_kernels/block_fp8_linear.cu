// block_fp8_linear.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/block_fp8_linear.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

[[maybe_unused]] constexpr long long TILE_TOKENS = 16;
[[maybe_unused]] constexpr long long QUANTIZE_THREADS = 256;
[[maybe_unused]] constexpr long long QUANTIZE_TURNS = 4;
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long output_features = MIRGEN_output_features;
[[maybe_unused]] constexpr long long tile_rows = MIRGEN_tile_rows;
[[maybe_unused]] constexpr long long batch = MIRGEN_batch;
[[maybe_unused]] constexpr long long warps = MIRGEN_warps;
[[maybe_unused]] constexpr long long turns = MIRGEN_turns;
[[maybe_unused]] constexpr long long blocks = MIRGEN_blocks;
[[maybe_unused]] constexpr long long scale_elements = MIRGEN_scale_elements;

#line 1 "templates/head/fp8_product.cuh"
// The product of a tile, from E4M3 weights. A piece of a row is one block of 128 columns.
#line 1 "templates/head/fp8_codes.cuh"
// Rounding to E4M3 and back, eight values to a lane.
#line 3 "templates/head/fp8_codes.cuh"
#include <cuda_fp8.h>

#line 1 "templates/head/head_tile.cuh"
// How a block multiplies a tile of weight rows by up to 16 tokens, with one read of the rows.
//
// The warps take turns at 128-byte pieces of the rows, so the block reads its rows whole and at
// once. Loads go straight into tensor-core operands: the order of the columns does not matter so
// long as weights and input agree, so a lane simply takes 16 neighbouring bytes. Lanes 4g to 4g + 3
// serve rows g, g + 8, ... and tokens g and g + 8. The input is read through L1.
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

#ifndef MIRGEN_EMULATOR
// `load` is the start of the instruction. The rest is its clobber list, if it has one.
#define MIRGEN_LOAD_PAST_L1(load, ...)                                                                     \
    uint4 word;                                                                                            \
    if (sizeof(V) == 8) {                                                                                  \
        asm volatile(load ".L1::no_allocate.v2.u32 {%0, %1}, [%2];"                                        \
                     : "=r"(word.x), "=r"(word.y) : "l"(pointer) __VA_ARGS__);                             \
    } else if (WholeLine) {                                                                                \
        asm volatile(load ".L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"                       \
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer) __VA_ARGS__); \
    } else {                                                                                               \
        asm volatile(load ".L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"                                \
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer) __VA_ARGS__); \
    }                                                                                                      \
    V value;                                                                                               \
    memcpy(&value, &word, sizeof(V));                                                                      \
    return value
#endif

#line 70 "mirgen/memory.cuh"
// Loads 8 or 16 aligned bytes of global memory that are read only once. They pass by L1, which stays
// free for data that is used again. With WholeLine, L2 fetches the rest of their 128-byte line at the
// same time.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_streaming(const void* pointer) {
    static_assert(sizeof(V) == 16 || (sizeof(V) == 8 && !WholeLine), "load_streaming moves 8 or 16 bytes");
#ifdef MIRGEN_EMULATOR
    return load<V>(pointer);
#else
#line 79 "mirgen/memory.cuh"
    MIRGEN_LOAD_PAST_L1("ld.global", : "memory");
#endif
#line 81 "mirgen/memory.cuh"
}

// The same by the read-only path, for bytes such as weights that nothing writes during this kernel's
// life. In an overlapping launch, that life starts before the kernels ahead of it have ended, and the
// load may move above the wait for them.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_once(const void* pointer) {
    static_assert(sizeof(V) == 16 || (sizeof(V) == 8 && !WholeLine), "load_once moves 8 or 16 bytes");
#ifdef MIRGEN_EMULATOR
    return bit_cast<V>(__ldg(static_cast<const typename detail::Word<sizeof(V)>::type*>(pointer)));
#else
#line 92 "mirgen/memory.cuh"
    MIRGEN_LOAD_PAST_L1("ld.global.nc");
#endif
#line 94 "mirgen/memory.cuh"
}

#undef MIRGEN_LOAD_PAST_L1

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
// The same in f16.
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_f16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    const auto widen = [](unsigned half) {
        const float size = (half & 0x7C00) == 0x7C00 ? __uint_as_float(half << 13 | 0x7F800000)
                                                     : __uint_as_float((half & 0x7FFF) << 13) * 0x1p112f;
        return __builtin_copysignf(size, half & 0x8000 ? -1.0f : 1.0f);
    };
    const unsigned words[6] = {a0, a1, a2, a3, b0, b1};
    struct Operands { float item[6][2]; } own, lanes[32];
    for (int i = 0; i < 12; ++i) own.item[i / 2][i % 2] = widen(words[i / 2] >> i % 2 * 16 & 0xFFFF);
    emulator::gather(own, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            const float* a = lanes[4 * g + k % 4].item[k / 4 * 2 + i / 2];
            const float* b = lanes[4 * (2 * t + i % 2) + k % 4].item[4 + k / 4];
            sum[i] += a[0] * b[0] + a[1] * b[1];
        }
    }
}
#else
#line 60 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_f16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 70 "mirgen/mma.cuh"
// The same in tf32, which is an f32 without its last 13 bits, with A 16x8 and B 8x8:
//     a0 = A[g][t]    a1 = A[g + 8][t]    a2 = A[g][t + 4]    a3 = A[g + 8][t + 4]
//     b0 = B[t][g]    b1 = B[t + 4][g]
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_tf32(float (&sum)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    struct Operands { float item[6]; } own = { {a0, a1, a2, a3, b0, b1} }, lanes[32];
    for (float& value : own.item) value = __uint_as_float(__float_as_uint(value) & 0xFFFFE000);
    emulator::gather(own, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            sum[i] += lanes[4 * g + k % 4].item[k / 4 * 2 + i / 2] * lanes[4 * (2 * t + i % 2) + k % 4].item[4 + k / 4];
        }
    }
}
#else
#line 86 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_tf32(float (&sum)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)), "r"(__float_as_uint(a3)),
          "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}
#endif

#line 96 "mirgen/mma.cuh"
// The same for signed bytes, with A 16x32, B 32x8 and an exact sum. A word holds four neighbours along k:
//     a0 = A[g][4t]    a1 = A[g + 8][4t]    a2 = A[g][4t + 16]    a3 = A[g + 8][4t + 16]
//     b0 = B[4t][g]    b1 = B[4t + 16][g]
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_i8(
    int (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    struct Operands { unsigned a[2][2], b[2]; } lanes[32];
    emulator::gather(Operands{{{a0, a2}, {a1, a3}}, {b0, b1}}, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int quarter = 0; quarter < 4; ++quarter) {
            const auto* a = reinterpret_cast<const signed char*>(lanes[4 * g + quarter].a[i / 2]);
            const auto* b = reinterpret_cast<const signed char*>(lanes[4 * (2 * t + i % 2) + quarter].b);
            for (int k = 0; k < 8; ++k) sum[i] += a[k] * b[k];
        }
    }
}
#else
#line 114 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_i8(
    int (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 124 "mirgen/mma.cuh"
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

#line 143 "mirgen/mma.cuh"
template <bool Transposed = false>
__device__ __forceinline__ uint4 load_matrices(const void* row) {
#ifdef MIRGEN_EMULATOR
    return pick_from_matrices<Transposed>(*static_cast<const uint4*>(row));
#else
#line 148 "mirgen/mma.cuh"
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
#line 159 "mirgen/mma.cuh"
}

}  // namespace mirgen
#line 1 "mirgen/pipeline.cuh"
// Work that goes on in the background: copies into shared memory, and the launch of the next kernel.

#line 4 "mirgen/pipeline.cuh"
namespace mirgen {

// Starts copying 16 aligned bytes from global to shared memory. Unless `valid`, it reads nothing and
// writes zeros. The bytes are this thread's after `wait_for_copies`, and others' after a barrier too.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_async(shared, valid ? global : nullptr);
#else
#line 12 "mirgen/pipeline.cuh"
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global), "r"(valid ? 16 : 0) : "memory");
#endif
#line 15 "mirgen/pipeline.cuh"
}

// Makes a group of the copies that this thread has started since its last group.
__device__ __forceinline__ void commit_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_commit_copies();
#else
#line 22 "mirgen/pipeline.cuh"
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
#line 24 "mirgen/pipeline.cuh"
}

// Waits for all but this thread's latest Pending groups.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_copies(Pending);
#else
#line 32 "mirgen/pipeline.cuh"
    asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
#line 34 "mirgen/pipeline.cuh"
}

// Asks L2 for the global memory at an address. It reads nothing, so it may come before any wait.
__device__ __forceinline__ void prefetch_to_l2(const void* global) {
#ifndef MIRGEN_EMULATOR
    asm volatile("prefetch.global.L2 [%0];" :: "l"(global));
#endif
#line 41 "mirgen/pipeline.cuh"
}

// The same for a range of whole, aligned 16-byte chunks. From sm_90 on, that is one instruction.
__device__ __forceinline__ void prefetch_to_l2(const void* global, unsigned bytes) {
#if !defined(MIRGEN_EMULATOR) && __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(global), "r"(bytes));
#else
#line 48 "mirgen/pipeline.cuh"
    for (unsigned offset = 0; offset < bytes; offset += 128) prefetch_to_l2(static_cast<const char*>(global) + offset);
#endif
#line 50 "mirgen/pipeline.cuh"
}

// In a kernel whose launch has `overlap=True`: waits until the kernel before it has ended, and its
// writes can be seen. Every block must call it.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_previous_kernel();
#elif __CUDA_ARCH__ >= 900
#line 58 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#line 60 "mirgen/pipeline.cuh"
}

// Once every block has called this or exited, a next kernel with `overlap=True` may start. If they all
// do so before their wait, it may also run beside the kernels before this one.
__device__ __forceinline__ void allow_next_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_allow_next_kernel();
#elif __CUDA_ARCH__ >= 900
#line 68 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
#line 70 "mirgen/pipeline.cuh"
}

}  // namespace mirgen

#line 12 "templates/head/head_tile.cuh"
// A weight of Rows by Columns, each of whose tiles Warps warps take in Turns turns.
template <int Rows, int Columns, int Warps, int Turns>
struct HeadShape {
    static constexpr int ROWS = Rows, COLUMNS = Columns, WARPS = Warps, TURNS = Turns;
};

using Words = mirgen::Vec<unsigned>;

// A lane's sums: for each 16 rows and each 8 tokens, those of one mma.
template <int Rows, class T = float>
using Sums = T[Rows / 16][2][4];

// Eight bf16 of a row from `column` on, with zeros past its end, at any alignment.
template <int Columns>
__device__ __forceinline__ Words load_ragged(const __nv_bfloat16* row, int column) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        if (column + i < Columns) {
            words[i / 2] |= unsigned(__bfloat16_as_ushort(row[column + i])) << (i % 2 * 16);
        }
    }
    return words;
}

// The same for a token's input. A lane with no token has a null row, and gets zeros.
template <int Columns, bool Aligned>
__device__ __forceinline__ Words load_input(const __nv_bfloat16* row, int column) {
    if (!row || column >= Columns) return {};
    return Aligned ? mirgen::load<Words>(row + column) : load_ragged<Columns>(row, column);
}

__device__ __forceinline__ void unpack(const Words& words, float (&values)[8]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
}

// The inputs of a lane's two tokens. Bit t of `tokens` says whether the tile has token t.
template <int Columns>
struct LaneInputs {
    const __nv_bfloat16* token[2];
    bool aligned, narrow;

    __device__ __forceinline__ LaneInputs(const __nv_bfloat16* input, long long stride, unsigned tokens)
        : aligned(Columns % 8 == 0 && mirgen::is_aligned(input) && stride % 8 == 0), narrow(tokens < 256) {
#pragma unroll
        for (int group = 0; group < 2; ++group) {
            const int own = 8 * group + threadIdx.x % 32 / 4;
            token[group] = tokens >> own & 1 ? input + own * stride : nullptr;
        }
    }
};

// Adds up the warps' sums in a fixed order, and calls `write(row, token, total)` for each row of the
// tile and each of its first `tokens` tokens. The whole block must call it.
template <int Rows, int Warps, class Write>
__device__ __forceinline__ void finish_tile(const Sums<Rows>& sums, int tokens, Write write) {
    __shared__ float4 shares[Rows / 16][2][Warps * 32];
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
        const float (&sum)[4] = sums[i / 2][i % 2];
        if (threadIdx.x < Warps * 32 && i % 2 * 8 < tokens) shares[i / 2][i % 2][threadIdx.x] = {sum[0], sum[1], sum[2], sum[3]};
    }
    __syncthreads();
    for (int i = threadIdx.x; i < tokens * Rows; i += blockDim.x) {
        const int row = i % Rows, token = i / Rows;
        const float* share = &shares[row / 16][token / 8][row % 8 * 4 + token % 8 / 2].x + row % 16 / 8 * 2 + token % 2;
        float total = 0.0f;
#pragma unroll
        for (int warp = 0; warp < Warps; ++warp) total += share[warp * 128];
        write(row, token, total);
    }
}

__device__ __forceinline__ float with_bias(float total, const __nv_bfloat16* bias, int row) {
    return bias ? __fadd_rn(total, bias[row]) : total;
}

// The tile of this block. Blocks that share rows are neighbours, so a long batch reads them through L2.
template <class Head, int Rows, int Tokens>
struct Tile {
    static_assert(Tokens == 16, "two mma wide");
    using Shape = Head;
    using Inputs = LaneInputs<Head::COLUMNS>;
    static constexpr int ROWS = Rows;

    int first_row, tokens;
    long long first_token;

    __device__ __forceinline__ explicit Tile(long long count) {
        const unsigned groups = (count + Tokens - 1) / Tokens;
        first_row = blockIdx.x / groups * Rows;
        first_token = static_cast<long long>(blockIdx.x % groups) * Tokens;
        tokens = count - first_token < Tokens ? count - first_token : Tokens;
    }

    // This lane's row among rows 8i to 8i + 7. Past the last row, the last row stands in.
    __device__ __forceinline__ long long lane_row(int i) const {
        return min(first_row + i * 8 + int(threadIdx.x % 32 / 4), Head::ROWS - 1);
    }

    __device__ __forceinline__ Inputs lane_inputs(const __nv_bfloat16* input, long long stride) const {
        return {input + first_token * stride, stride, (1u << tokens) - 1};
    }

    // Calls `write(index, row, total)` for each logit of the tile, with its index in the output.
    template <class Write>
    __device__ __forceinline__ void finish(const Sums<Rows>& sums, Write write) const {
        finish_tile<Rows, Head::WARPS>(sums, tokens, [&](int row, int token, float total) {
            if (first_row + row < Head::ROWS) {
                write((first_token + token) * Head::ROWS + first_row + row, first_row + row, total);
            }
        });
    }
};

#line 7 "templates/head/fp8_codes.cuh"
using Codes = mirgen::Vec<__nv_fp8x2_storage_t, 4>;

// The bits of the largest magnitude. They are compared as integers, so a NaN wins and reaches the scale.
__device__ __forceinline__ unsigned largest_bits(const float (&values)[8]) {
    unsigned largest = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) largest = max(largest, __float_as_uint(values[i]) & 0x7FFFFFFF);
    return largest;
}

__device__ __forceinline__ float scale_for(unsigned largest, float top) {
    return largest ? __fdiv_rn(__uint_as_float(largest), top) : 1.0f;
}

// The scale that takes a block of 128 values, held by 16 neighbouring lanes, up to `top`.
__device__ __forceinline__ float block_scale(const float (&values)[8], float top) {
    unsigned largest = largest_bits(values);
#pragma unroll
    for (int step = 8; step > 0; step /= 2) largest = max(largest, __shfl_xor_sync(~0u, largest, step));
    return scale_for(largest, top);
}

__device__ __forceinline__ Codes round_to_codes(const float (&values)[8], float scale) {
    Codes codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float2 pair = {__fdiv_rn(values[2 * i], scale), __fdiv_rn(values[2 * i + 1], scale)};
        codes[i] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    }
    return codes;
}

// Two E4M3 codes as two bf16, which hold every one of them exactly.
__device__ __forceinline__ unsigned widen(__nv_fp8x2_storage_t codes) {
    const float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
    return __byte_perm(__float_as_uint(pair.x), __float_as_uint(pair.y), 0x7632);
}

__device__ __forceinline__ Words widen(const Codes& codes) {
    return { {widen(codes[0]), widen(codes[1]), widen(codes[2]), widen(codes[3])} };
}

#line 5 "templates/head/fp8_product.cuh"
// One scale for each block of a row if BlockScales, else for each row.
template <class Tile, int Batch, bool BlockScales, bool Residual, bool InputScales>
struct Fp8Product {
    using Head = typename Tile::Shape;
    using Inputs = typename Tile::Inputs;
    static constexpr int ROWS = Tile::ROWS, COLUMNS = Head::COLUMNS, BLOCKS = (COLUMNS + 127) / 128;
    using Nibbles = mirgen::Vec<unsigned, 2>;

    const unsigned char* weight;
    const float* scales;
    const unsigned char* residual;
    const float *residual_scales, *input_scales;

    // A lane's share of one block of one row: 16 columns of each half.
    struct Piece {
        Words codes[2];
        Nibbles nibbles[2];
        float scale, residual_scale;
    };

    static __device__ __forceinline__ int column(int block, int half) {
        return block * 128 + half * 64 + threadIdx.x % 4 * 16;
    }

    // The two signed nibbles of one byte of a word, as two bf16. 0x4300 is 128, whose last place is 1.
    static __device__ __forceinline__ unsigned widen_nibbles(unsigned word, int byte) {
        const unsigned biased = (__byte_perm(word, word >> 4, byte * 0x101 + 0x400) & 0x000F000F) ^ 0x43084308;
        return mirgen::bit_cast<unsigned>(
            __hsub2(mirgen::bit_cast<__nv_bfloat162>(biased), mirgen::bit_cast<__nv_bfloat162>(0x43084308u)));
    }

    __device__ __forceinline__ Piece load(long long row, int block) const {
        Piece piece = {};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const long long offset = row * COLUMNS + column(block, half);
            if (column(block, half) < COLUMNS) {
                piece.codes[half] = mirgen::load_once<Words>(weight + offset);
                if (Residual) piece.nibbles[half] = mirgen::load_once<Nibbles>(residual + offset / 2);
            }
        }
        if (block < BLOCKS) {
            piece.scale = scales[BlockScales ? row * BLOCKS + block : row];
            if (Residual) piece.residual_scale = residual_scales[row * BLOCKS + block];
        }
        return piece;
    }

    // Adds the products of one block to `sums`.
    template <int Groups, bool Aligned>
    __device__ __forceinline__ void add(
        Sums<ROWS>& sums, const Piece (&pieces)[ROWS / 8], int block, const Tile& tile, const Inputs& x) const {
        Sums<ROWS> coarse = {}, fine = {};
#pragma unroll
        for (int eighth = 0; eighth < 4; ++eighth) {
            const int half = eighth / 2, part = eighth % 2;
            Words v[Groups];
#pragma unroll
            for (int g = 0; g < Groups; ++g) v[g] = load_input<COLUMNS, Aligned>(x.token[g], column(block, half) + 8 * part);
#pragma unroll
            for (int i = 0; i < ROWS / 8; ++i) {
                const int r = i / 2, j = i % 2;
                const Piece &upper = pieces[2 * r], &lower = pieces[2 * r + 1];
                const unsigned u = upper.codes[half][2 * part + j], l = lower.codes[half][2 * part + j];
                const unsigned un = upper.nibbles[half][part], ln = lower.nibbles[half][part];
#pragma unroll
                for (int g = 0; g < Groups; ++g) {
                    mirgen::mma_bf16(coarse[r][g], widen(u), widen(l), widen(u >> 16), widen(l >> 16),
                                     v[g][2 * j], v[g][2 * j + 1]);
                    if (Residual) {
                        mirgen::mma_bf16(fine[r][g], widen_nibbles(un, 2 * j), widen_nibbles(ln, 2 * j),
                                         widen_nibbles(un, 2 * j + 1), widen_nibbles(ln, 2 * j + 1),
                                         v[g][2 * j], v[g][2 * j + 1]);
                    }
                }
            }
        }
#pragma unroll
        for (int i = 0; i < 4 * Groups; ++i) {
            const int g = i / 4, j = i % 4, token = 8 * g + threadIdx.x % 4 * 2 + j % 2;
            const bool scaled = InputScales && token < tile.tokens && block < BLOCKS;
            const float input_scale = scaled ? input_scales[(tile.first_token + token) * BLOCKS + block] : 1.0f;
#pragma unroll
            for (int r = 0; r < ROWS / 16; ++r) {
                const Piece& piece = pieces[2 * r + j / 2];
                float& sum = sums[r][g][j];
                sum = fmaf(coarse[r][g][j] * input_scale, piece.scale, sum);
                if (Residual) sum = fmaf(fine[r][g][j] * input_scale, piece.residual_scale, sum);
            }
        }
    }

    // Adds this warp's share of the products to `sums`, loading Pieces at a time.
    template <int Pieces, int Groups, bool Aligned>
    __device__ __forceinline__ void multiply(Sums<ROWS>& sums, const Tile& tile, const Inputs& x) const {
#pragma unroll 1
        for (int turn = 0; turn < Head::TURNS; turn += Pieces) {
            const auto block = [&](int i) -> int { return (turn + i) * Head::WARPS + threadIdx.x / 32; };
            Piece pieces[Pieces][ROWS / 8];
#pragma unroll
            for (int i = 0; i < Pieces; ++i) {
#pragma unroll
                for (int r = 0; r < ROWS / 8; ++r) pieces[i][r] = load(tile.lane_row(r), block(i));
            }
#pragma unroll
            for (int i = 0; i < Pieces; ++i) add<Groups, Aligned>(sums, pieces[i], block(i), tile, x);
        }
    }

    // A block owns a tile of rows and up to 16 tokens.
    template <class Logit>
    __device__ __forceinline__ void project(
        const __nv_bfloat16* input, long long stride, long long tokens, const __nv_bfloat16* bias, Logit* output) const {
        const Tile tile(tokens);
        const Inputs x = tile.lane_inputs(input, stride);
        Sums<ROWS> sums = {};
        if (!x.aligned) {
            multiply<1, 2, false>(sums, tile, x);
        } else if (x.narrow) {
            multiply<Batch, 1, true>(sums, tile, x);
        } else {
            multiply<Batch, 2, true>(sums, tile, x);
        }
        tile.finish(sums, [&](long long index, int row, float total) { output[index] = Logit(with_bias(total, bias, row)); });
    }
};

#line 3 "templates/head/block_fp8_linear.cu.j2"
using Head = HeadShape<output_features, input_features, warps, turns>;
using OwnTile = Tile<Head, tile_rows, TILE_TOKENS>;
constexpr int COLUMNS = input_features, BLOCKS = blocks;

// Sixteen lanes own one block of 128 columns at a time, eight columns each, QUANTIZE_TURNS times.
#line 692 "block_fp8_linear.cu"
// Scale each block so that its largest magnitude is 448, and round it to E4M3.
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
#line 9 "templates/head/block_fp8_linear.cu.j2"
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
        float values[8];
        unpack(words[i], values);
        const float scale = block_scale(values, 448.0f);
        if (offset[i] < 0) continue;
        mirgen::store(weight + offset[i], round_to_codes(values, scale));
        if (threadIdx.x % 16 == 0) scales[first + i * GROUPS] = scale;
    }
#line 728 "block_fp8_linear.cu"
}
#undef MIRGEN_ENTRY
#endif

// Multiply the quantized weight by the bf16 input, with f32 sums, and add the bias.
#if defined(MIRGEN_ENTRY_BlockFp8Linear_project_bf16)
#define MIRGEN_ENTRY BlockFp8Linear_project_bf16
using input_type = __nv_bfloat16;
using weight_type = unsigned char;
using scales_type = float;
using output_type = __nv_bfloat16;
using bias_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_BlockFp8Linear_project_f32)
#define MIRGEN_ENTRY BlockFp8Linear_project_f32
using input_type = __nv_bfloat16;
using weight_type = unsigned char;
using scales_type = float;
using output_type = float;
using bias_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    const weight_type* __restrict__ weight,
    const scales_type* __restrict__ scales,
    output_type* __restrict__ output,
    const bias_type* __restrict__ bias,
    const long long tokens,
    const long long input_stride0) {
#line 34 "templates/head/block_fp8_linear.cu.j2"
    mirgen::allow_next_kernel();
    Fp8Product<OwnTile, batch, true, false, false>{weight, scales}.project(input, input_stride0, tokens, bias, output);
#line 761 "block_fp8_linear.cu"
}
#undef MIRGEN_ENTRY
#endif
