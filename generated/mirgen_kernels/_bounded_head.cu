// _bounded_head.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/bounded_head.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

[[maybe_unused]] constexpr long long TILE_TOKENS = 16;
[[maybe_unused]] constexpr long long MAX_K = 1024;
[[maybe_unused]] constexpr long long THREADS = 256;
[[maybe_unused]] constexpr long long ROUNDS = 3;
[[maybe_unused]] constexpr long long BLOCK_SEEDS = 8;
[[maybe_unused]] constexpr long long HEADER_WORDS = 32;
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long output_features = MIRGEN_output_features;
[[maybe_unused]] constexpr long long bits = MIRGEN_bits;
[[maybe_unused]] constexpr long long tile_rows = MIRGEN_tile_rows;
[[maybe_unused]] constexpr long long scan_warps = MIRGEN_scan_warps;
[[maybe_unused]] constexpr long long batch = MIRGEN_batch;
[[maybe_unused]] constexpr long long warps = MIRGEN_warps;
[[maybe_unused]] constexpr long long turns = MIRGEN_turns;
[[maybe_unused]] constexpr long long padded_rows = MIRGEN_padded_rows;
[[maybe_unused]] constexpr long long code_bytes = MIRGEN_code_bytes;
[[maybe_unused]] constexpr long long steps = MIRGEN_steps;
[[maybe_unused]] constexpr long long seeds_start = MIRGEN_seeds_start;
[[maybe_unused]] constexpr long long ceilings_start = MIRGEN_ceilings_start;
[[maybe_unused]] constexpr long long candidates_start = MIRGEN_candidates_start;
[[maybe_unused]] constexpr long long record_words = MIRGEN_record_words;
[[maybe_unused]] constexpr long long row_threads = MIRGEN_row_threads;
[[maybe_unused]] constexpr long long sifted = MIRGEN_sifted;

#line 1 "templates/head/bounded_head.cu.j2"
// With m the mean row and c the columns' scales, a row is w' = (w - m) c and a token x' = x / c, both
// rotated at 4 bits, so that w.x = w'.x' + m.x. Their codes stand for w' + e and x' + f, and an integer
// product of the codes misses w'.x' by e.x' + (w' + e).f. docs/bounded-heads.md derives the bound.
#line 1 "templates/head/balanced_row.cuh"
// A weight row or a token, spread over a block, and the rotation that both go through at 4 bits.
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
#line 1 "mirgen/reduce.cuh"
// Combines a value of each thread: a number, or a plain struct. The order is fixed, so every run
// gives the same bits. `combine(a, b)` must equal `combine(b, a)`.

#line 5 "mirgen/reduce.cuh"
namespace mirgen {

namespace detail {
template <class T>
__device__ __forceinline__ T shuffle_xor(unsigned mask, T value, int step) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (unsigned& word : words) word = __shfl_xor_sync(mask, word, step);
    memcpy(&value, words, sizeof(T));
    return value;
}
}  // namespace detail

// Gives each lane the result of its group of Lanes neighbours. All 32 lanes must call it.
template <int Lanes = 32, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int step = Lanes / 2; step > 0; step /= 2) value = combine(value, detail::shuffle_xor(~0u, value, step));
    return value;
}

template <int Lanes = 32, class T>
__device__ __forceinline__ T warp_sum(T value) {
    return warp_reduce<Lanes>(value, [](T a, T b) { return a + b; });
}

// Gives every thread the block's result. The whole block must call it, and may have any shape. One
// that gives its Threads, which must all be along x, saves some instructions.
template <int Threads, class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    __shared__ T shares[Threads ? (Threads + 31) / 32 : 32];
    const unsigned threads = Threads ? Threads : blockDim.x * blockDim.y * blockDim.z;
    const unsigned thread = Threads ? threadIdx.x : threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    if ((Threads && Threads % 32 == 0) || (thread | 31) < threads) {
        value = warp_reduce(value, combine);
    } else {
        // The last warp lacks some lanes, and only its first gets the whole result.
        for (int step = 16; step > 0; step /= 2) {
            const T other = detail::shuffle_xor((1u << threads % 32) - 1, value, step);
            if ((thread ^ step) < threads) value = combine(value, other);
        }
    }
    // An earlier call may still be reading.
    __syncthreads();
    if (thread % 32 == 0) shares[thread / 32] = value;
    __syncthreads();
    value = shares[0];
    for (unsigned warp = 1; 32 * warp < threads; ++warp) value = combine(value, shares[warp]);
    return value;
}

template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    return block_reduce<0>(value, combine);
}

template <class T>
__device__ __forceinline__ T block_sum(T value) {
    return block_reduce(value, [](T a, T b) { return a + b; });
}

}  // namespace mirgen

#line 6 "templates/head/balanced_row.cuh"
// Added to every norm, it covers all that f32 loses to underflow.
constexpr float NORM_FLOOR = 0x1p-50f;

template <int Columns, int Threads, int Rounds>
struct BalancedRow {
    static constexpr int OWN = (Columns / 8 + Threads - 1) / Threads;
    float item[OWN][8];

    // The first of this thread's i-th eight columns. Past the row's end, its values are zeros.
    static __device__ __forceinline__ int own_column(int i) { return 8 * (i * Threads + threadIdx.x); }

    static __device__ __forceinline__ void load_floats(const float* row, int column, float (&values)[8], float otherwise) {
        using Four = mirgen::Vec<float>;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const Four four = column < Columns ? mirgen::load<Four>(row + column + 4 * half)
                                               : Four{ {otherwise, otherwise, otherwise, otherwise} };
#pragma unroll
            for (int j = 0; j < 4; ++j) values[4 * half + j] = four[j];
        }
    }

    // The sum of `term(i, j)` over the row, for every thread.
    template <class Term>
    static __device__ __forceinline__ float sum(Term term) {
        float total = 0.0f;
#pragma unroll
        for (int i = 0; i < 8 * OWN; ++i) total += own_column(i / 8) < Columns ? term(i / 8, i % 8) : 0.0f;
        return mirgen::block_reduce<Threads>(total, [](float a, float b) { return a + b; });
    }

    __device__ __forceinline__ float largest() const {
        float largest = 0.0f;
#pragma unroll
        for (int i = 0; i < 8 * OWN; ++i) largest = fmaxf(largest, fabsf(item[i / 8][i % 8]));
        return mirgen::block_reduce<Threads>(largest, [](float a, float b) { return fmaxf(a, b); });
    }

    // Each round gathers the columns in a random order, with random signs, and then takes each 64
    // through the Hadamard transform: three stages in a lane, and three across eight lanes.
    __device__ __forceinline__ void rotate(const unsigned short* rotation) {
        extern __shared__ __align__(16) float staged[];
        using Sources = mirgen::Vec<unsigned short>;
#pragma unroll
        for (int round = 0; round < Rounds; ++round) {
            Sources sources[OWN] = {};
            if (round) __syncthreads();
#pragma unroll
            for (int i = 0; i < OWN; ++i) {
                if (own_column(i) >= Columns) continue;
                sources[i] = mirgen::load<Sources>(rotation + round * Columns + own_column(i));
                mirgen::store(staged + own_column(i), float4{item[i][0], item[i][1], item[i][2], item[i][3]});
                mirgen::store(staged + own_column(i) + 4, float4{item[i][4], item[i][5], item[i][6], item[i][7]});
            }
            __syncthreads();
#pragma unroll
            for (int i = 0; i < OWN; ++i) {
                float (&v)[8] = item[i];
#pragma unroll
                for (int j = 0; j < 8; ++j) {
                    const float factor = sources[i][j] >> 15 ? -0.125f : 0.125f;
                    v[j] = own_column(i) < Columns ? factor * staged[min(sources[i][j] & 0x7FFF, Columns - 1)] : 0.0f;
                }
#pragma unroll
                for (int step = 1; step < 8; step *= 2) {
#pragma unroll
                    for (int j = 0; j < 8; ++j) {
                        if (j & step) continue;
                        const float a = v[j], b = v[j + step];
                        v[j] = a + b;
                        v[j + step] = a - b;
                    }
#pragma unroll
                    for (int j = 0; j < 8; j += 2) {
                        // In pairs, which halves the emulator's work and costs a GPU nothing.
                        const float2 other = mirgen::bit_cast<float2>(
                            __shfl_xor_sync(~0u, mirgen::bit_cast<unsigned long long>(float2{v[j], v[j + 1]}), step));
                        v[j] = other.x + (threadIdx.x & step ? -v[j] : v[j]);
                        v[j + 1] = other.y + (threadIdx.x & step ? -v[j + 1] : v[j + 1]);
                    }
                }
            }
        }
    }
};

__device__ __forceinline__ float square(float value) { return value * value; }
#line 1 "templates/head/exact_product.cuh"
// The exact product of a tile, from bf16 weights. No template argument changes the result's bits.

#line 5 "templates/head/exact_product.cuh"
// Adds this warp's share of the products to `sums`, loading Batch pieces at a time, for Groups
// times 8 tokens. With Gaps, a null row stands for zeros. Only overlapping launches have gaps, and a
// kernel ahead of those may still be writing the weight, so they keep off the read-only path.
template <class Head, int Rows, int Batch, int Groups, bool Aligned, bool Gaps>
__device__ __forceinline__ void multiply_pieces(
    Sums<Rows>& sums, const __nv_bfloat16* const (&rows)[Rows / 8], const LaneInputs<Head::COLUMNS>& x) {
    constexpr int COLUMNS = Head::COLUMNS;
    const int lane_column = threadIdx.x / 32 * 64 + threadIdx.x % 4 * 8;
    const auto load_weights = [](const __nv_bfloat16* row, int column) -> Words {
        if (Gaps && !row) return {};
        if (COLUMNS % 8) return load_ragged<COLUMNS>(row, column);
        if (column >= COLUMNS) return {};
        return Gaps ? mirgen::load_streaming<Words, true>(row + column) : mirgen::load_once<Words, true>(row + column);
    };
#pragma unroll 1
    for (int turn = 0; turn < Head::TURNS; turn += Batch) {
        const auto column = [&](int i) { return lane_column + (turn + i / 2) * Head::WARPS * 64 + i % 2 * 32; };
        Words weights[2 * Batch][Rows / 8];
#pragma unroll
        for (int i = 0; i < 2 * Batch; ++i) {
#pragma unroll
            for (int r = 0; r < Rows / 8; ++r) weights[i][r] = load_weights(rows[r], column(i));
        }
#pragma unroll
        for (int i = 0; i < 2 * Batch; ++i) {
#pragma unroll
            for (int group = 0; group < Groups; ++group) {
                const Words v = load_input<COLUMNS, Aligned>(x.token[group], column(i));
#pragma unroll
                for (int r = 0; r < Rows / 16; ++r) {
                    const Words &u = weights[i][2 * r], &l = weights[i][2 * r + 1];
                    mirgen::mma_bf16(sums[r][group], u[0], l[0], u[1], l[1], v[0], v[1]);
                    mirgen::mma_bf16(sums[r][group], u[2], l[2], u[3], l[3], v[2], v[3]);
                }
            }
        }
    }
}

template <class Head, int Rows, int Batch, bool Gaps = false>
__device__ __forceinline__ void multiply_bf16(
    Sums<Rows>& sums, const __nv_bfloat16* const (&rows)[Rows / 8], const LaneInputs<Head::COLUMNS>& x) {
    if (!x.aligned) {
        multiply_pieces<Head, Rows, 1, 2, false, Gaps>(sums, rows, x);
    } else if (x.narrow) {
        multiply_pieces<Head, Rows, Batch, 1, true, Gaps>(sums, rows, x);
    } else {
        multiply_pieces<Head, Rows, Batch, 2, true, Gaps>(sums, rows, x);
    }
}

// Calls `write(slot, token, logit)` with the logit that DenseVector gives, for each of 16 slots that
// has a row and each token up to the last in the bit set `tokens`. `row_of(slot)` is negative for none.
// The whole block must call it, and pass a barrier before it does so again.
template <class Head, class RowOf, class Write>
__device__ __forceinline__ void recompute(
    const __nv_bfloat16* weight, const __nv_bfloat16* bias, const __nv_bfloat16* input, long long stride,
    unsigned tokens, RowOf row_of, Write write) {
    Sums<16> sums = {};
    if (threadIdx.x < Head::WARPS * 32) {
        const int upper = row_of(threadIdx.x % 32 / 4), lower = row_of(threadIdx.x % 32 / 4 + 8);
        const __nv_bfloat16* const rows[2] = {upper < 0 ? nullptr : weight + 1ll * upper * Head::COLUMNS,
                                              lower < 0 ? nullptr : weight + 1ll * lower * Head::COLUMNS};
        // Few blocks run, so a warp must load as much at once as its registers hold.
        multiply_bf16<Head, 16, (Head::TURNS <= 6 ? Head::TURNS : 4), true>(sums, rows, {input, stride, tokens});
    }
    finish_tile<16, Head::WARPS>(sums, 32 - __clz(tokens), [&](int slot, int token, float total) {
        if (const int row = row_of(slot); row >= 0) write(slot, token, with_bias(total, bias, row));
    });
}
#line 1 "templates/head/logit_keys.cuh"
// Logits as integers that sort in the order of a top k.
#line 1 "templates/head/radix_select.cuh"
// Finds a block's k largest keys.

#line 6 "templates/head/radix_select.cuh"
using Key = unsigned long long;

// For one warp: the last of 256 bins that has fewer than k keys before it, packed as the bin (8 bits), the
// keys wanted from it (23), and whether those are all that it has (1).
__device__ __forceinline__ unsigned find_bin(const unsigned* counts, unsigned k) {
    const int lane = threadIdx.x;
    const mirgen::Vec<unsigned> own[2] = {mirgen::load<mirgen::Vec<unsigned>>(counts + 8 * lane),
                                          mirgen::load<mirgen::Vec<unsigned>>(counts + 8 * lane + 4)};
    unsigned total = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) total += own[i / 4][i % 4];
    unsigned running = total;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const unsigned earlier = __shfl_up_sync(~0u, running, step);
        if (lane >= step) running += earlier;
    }
    running -= total;
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const unsigned count = own[i / 4][i % 4];
        if (running < k) found = (8 * lane + i) << 24 | (k - running) << 1 | (k - running == count);
        running += count;
    }
    return __reduce_max_sync(~0u, found);
}

// Returns a threshold that exactly k keys reach. `for_each(visit)` visits this thread's keys, and is
// called once for each byte that has to be looked at. The keys must all differ, there must be at
// least k, and the whole block must call this, once.
template <class ForEach>
__device__ __forceinline__ Key kth_largest(unsigned k, ForEach for_each) {
    __shared__ uint4 histograms[8][64];
    __shared__ unsigned found;
    for (int i = threadIdx.x; i < 8 * 64; i += blockDim.x) histograms[i / 64][i % 64] = {0, 0, 0, 0};
    __syncthreads();

    Key threshold = 0, settled = 0;
#pragma unroll 1
    for (int pass = 0; pass < 8; ++pass) {
        const int shift = 56 - 8 * pass;
        unsigned* counts = &histograms[pass][0].x;
        // Bin 0 holds the largest byte.
        for_each([&](Key key) {
            if ((key & settled) == threshold) atomicAdd(counts + (~key >> shift & 255), 1u);
        });
        __syncthreads();
        // The block is bound by its instructions, so a barrier costs less than every warp searching.
        if (threadIdx.x < 32) {
            const unsigned bin = find_bin(counts, k);
            if (threadIdx.x == 0) found = bin;
        }
        __syncthreads();
        threshold |= Key(~found >> 24) << shift;
        settled |= Key(255) << shift;
        k = found >> 1 & 0x7FFFFF;
        if (found & 1) break;
    }
    return threshold;
}

// Writes the k largest keys to `best`, in no particular order.
template <class ForEach>
__device__ __forceinline__ void select_largest(Key* best, unsigned k, ForEach for_each) {
    __shared__ unsigned filled;
    if (threadIdx.x == 0) filled = 0;
    const Key threshold = kth_largest(k, for_each);
    for_each([&](Key key) {
        if (key >= threshold) best[atomicAdd(&filled, 1u)] = key;
    });
}

// Calls `place(position, key)` for each of the k largest of `count` keys, the largest at position 0.
// The whole block must call it, once.
template <int Threads, int MaxK, class Place>
__device__ __forceinline__ void sort_largest(const Key* keys, int count, unsigned k, Place place) {
    constexpr int FEW = 256;
    __shared__ Key best[MaxK > FEW ? MaxK : FEW];
    Key own[16];
    bool held = false;
    const auto for_each = [&](auto visit) {
        for (int first = threadIdx.x; first < count; first += 16 * Threads) {
            if (!held) {
#pragma unroll
                for (int i = 0; i < 16; ++i) own[i] = first + i * Threads < count ? keys[first + i * Threads] : 0;
            }
            held = count <= 16 * Threads;
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                if (first + i * Threads < count) visit(own[i]);
            }
        }
    };
    if (k == 1) {
        Key largest = 0;
        for_each([&](Key key) { largest = max(largest, key); });
        largest = mirgen::block_reduce<Threads>(largest, [](Key a, Key b) { return max(a, b); });
        if (threadIdx.x == 0) place(0, largest);
        return;
    }
    // A few keys are sorted sooner than they are selected.
    static_assert(Threads >= FEW);
    const int kept = count <= FEW ? count : k;
    if (count > FEW) {
        select_largest(best, k, for_each);
    } else if (threadIdx.x < count) {
        best[threadIdx.x] = keys[threadIdx.x];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kept; i += Threads) {
        const Key key = best[i];
        unsigned position = 0;
#pragma unroll 16
        for (int j = 0; j < kept; ++j) position += best[j] > key;
        if (position < k) place(position, key);
    }
}

#line 5 "templates/head/logit_keys.cuh"
// Numbers keep their order, with both zeros alike. Below them all come NaN and then MASKED, which also
// pads a vocabulary.
constexpr unsigned MASKED = 0, NOT_A_NUMBER = 1 << 16;

__device__ __forceinline__ unsigned ordered(float logit) {
    const unsigned bits = __float_as_uint(logit), magnitude = bits & 0x7FFFFFFF;
    return magnitude > 0x7F800000 ? NOT_A_NUMBER : bits > 0x80000000 ? ~bits : bits | 0x80000000;
}

__host__ __device__ constexpr int bit_width(long long value) {
    return value ? 1 + bit_width(value / 2) : 0;
}

// A key orders logits by value, then by lower id. Both sit at its top, so that a selection ends after
// few bytes. Ids may pass the vocabulary by 4096.
template <int Vocabulary, class Logit>
struct LogitKeys {
    static constexpr int VALUE_BITS = 8 * sizeof(Logit), ID_BITS = bit_width(Vocabulary + 4095ll);
    static constexpr int ID_SHIFT = 64 - VALUE_BITS - ID_BITS;
    static constexpr unsigned ID_MASK = (1ull << ID_BITS) - 1;

    static __device__ __forceinline__ Key make(unsigned value, unsigned id) {
        return Key(value >> (32 - VALUE_BITS)) << (64 - VALUE_BITS) | Key(~id & ID_MASK) << ID_SHIFT;
    }
    static __device__ __forceinline__ int id(Key key) { return ~key >> ID_SHIFT & ID_MASK; }
    static __device__ __forceinline__ unsigned value(Key key) { return key >> (64 - VALUE_BITS) << (32 - VALUE_BITS); }
};

// Writes the k best of `count` f32 keys, descending. A masked token has the value -inf.
template <int Vocabulary, int Threads, int MaxK, class Id>
__device__ __forceinline__ void write_top(const Key* keys, int count, unsigned k, float* values, Id* ids) {
    using Keys = LogitKeys<Vocabulary, float>;
    sort_largest<Threads, MaxK>(keys, count, k, [&](int position, Key key) {
        const unsigned value = Keys::value(key);
        ids[position] = Keys::id(key);
        values[position] = __uint_as_float(value == MASKED ? 0xFF800000 : value >> 31 ? value & 0x7FFFFFFF : ~value);
    });
}

#line 8 "templates/head/bounded_head.cu.j2"
using Head = HeadShape<output_features, input_features, warps, turns>;
using Row = BalancedRow<input_features, row_threads, ROUNDS>;
template <class Logit = float>
using Keys = LogitKeys<output_features, Logit>;
constexpr int ROWS = output_features, COLUMNS = input_features, STEPS = steps, OWN = Row::OWN;

// More than the share of its terms' magnitudes that rounding can move a logit by, here and in the exact
// product together. That has four mma a turn, and each truncates at most 18 times by 2^-23.
constexpr float ROUNDING = (turns + 1) * 0x1p-16f;

struct Header {
    // A row's ceiling is scale * its scale * the integer product + shift + its bound. The bound is
    // per_error * its error + per_norm * its codes' norm + ROUNDING * (reach * that norm + mean_terms).
    float scale, shift, per_error, per_norm, reach, mean_terms;
    Key threshold;
    unsigned seeded_blocks, candidates, recomputed;
};
static_assert(sizeof(Header) <= 4 * HEADER_WORDS);

struct Record {
    unsigned* start;

    __device__ __forceinline__ Record(unsigned* records, int token) : start(records + token * record_words) {}
    __device__ __forceinline__ Header& header() const { return *reinterpret_cast<Header*>(start); }
    // For each step and each of four lanes, 16 columns of a byte each or, beside 8-bit weights, the high
    // bytes of 8 columns and then their low bytes.
    __device__ __forceinline__ unsigned* levels() const { return start + HEADER_WORDS; }
    __device__ __forceinline__ Key* seeds() const { return reinterpret_cast<Key*>(start + seeds_start); }
    __device__ __forceinline__ unsigned* ceilings() const { return start + ceilings_start; }
    __device__ __forceinline__ Key* candidates() const { return reinterpret_cast<Key*>(start + candidates_start); }
};

__device__ __forceinline__ int nearest(float value, int top) { return max(-top, min(top, __float2int_rn(value))); }

// The low bytes of four integers, after a shift.
__device__ __forceinline__ unsigned pack(const int* levels, int add = 0, int shift = 0) {
    unsigned word = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) word |= ((levels[j] + add) >> shift & 255u) << 8 * j;
    return word;
}

// A block owns a row. The rows that pad the last tile are zeros.
#line 965 "_bounded_head.cu"
// Centre, scale, rotate and round each row, and measure what the rounding changed.
#if defined(MIRGEN_ENTRY_BoundedHead_quantize)
#define MIRGEN_ENTRY BoundedHead_quantize
using source_type = __nv_bfloat16;
using balance_type = float;
using rotation_type = unsigned short;
using codes_type = unsigned char;
using row_facts_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const source_type* __restrict__ source,
    const balance_type* __restrict__ balance,
    const rotation_type* __restrict__ rotation,
    codes_type* __restrict__ codes,
    row_facts_type* __restrict__ row_facts) {
#line 52 "templates/head/bounded_head.cu.j2"
    const long long index = blockIdx.x;
    Row row;
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        float means[8], scales[8];
        unpack(load_input<COLUMNS, true>(index < ROWS ? source + index * COLUMNS : nullptr, Row::own_column(i)), row.item[i]);
        Row::load_floats(balance, Row::own_column(i), means, 0.0f);
        Row::load_floats(balance + COLUMNS, Row::own_column(i), scales, 0.0f);
#pragma unroll
        for (int j = 0; j < 8; ++j) row.item[i][j] = index < ROWS ? __fmul_rn(row.item[i][j] - means[j], scales[j]) : 0.0f;
    }
    if constexpr (bits == 4) {
        row.rotate(rotation);
    }

    // A level is the signed byte that the scan multiplies by: at 4 bits, the nibble and then 0b1000.
    const float squares = Row::sum([&](int i, int j) { return square(row.item[i][j]); });
    int levels[OWN][8];
    float scale;
    if constexpr (bits == 4) {
        // The best uniform step for a normal law.
        const float step = 0.3352f * sqrtf(squares / COLUMNS);
#pragma unroll
        for (int i = 0; i < 8 * OWN; ++i) {
            levels[i / 8][i % 8] = 16 * max(-8, min(7, __float2int_rd(row.item[i / 8][i % 8] / step))) + 8;
        }
        // This scale makes the error orthogonal to the row. With the step itself, clipping would shrink
        // every row, and the one best aligned with a token would be underestimated most.
        const float along = Row::sum([&](int i, int j) { return levels[i][j] * row.item[i][j]; });
        scale = along > 0.0f ? squares / along : 0.0f;
    } else {
        scale = row.largest() / 127;
#pragma unroll
        for (int i = 0; i < 8 * OWN; ++i) levels[i / 8][i % 8] = nearest(row.item[i / 8][i % 8] / scale, 127);
    }
    const float errors = Row::sum([&](int i, int j) { return square(fmaf(levels[i][j], scale, -row.item[i][j])); });
    if (threadIdx.x == 0) {
        row_facts[3 * index] = scale;
        row_facts[3 * index + 1] = sqrtf(errors) + NORM_FLOOR;
        row_facts[3 * index + 2] = sqrtf(squares) + NORM_FLOOR;
    }

#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        if (Row::own_column(i) >= COLUMNS) continue;
        const int byte = Row::own_column(i) * bits / 8;
        unsigned char* place = codes + index / 16 * 16 * code_bytes + byte / 32 * 512 + index % 8 * 64 +
                               byte % 32 / 8 * 16 + index % 16 / 8 * 8 + byte % 8;
        const uint2 words = {pack(levels[i]), pack(levels[i] + 4)};
        if constexpr (bits == 4) {
            mirgen::store(place, (words.x >> 4 & 0x0F0F0F0F) | (words.y & 0xF0F0F0F0));
        } else {
            mirgen::store(place, words);
        }
    }
#line 1038 "_bounded_head.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 109 "templates/head/bounded_head.cu.j2"
// A block owns a token. The scan starts loading weights meanwhile, so this takes almost no time.
#line 1045 "_bounded_head.cu"
// Start each token's record. A rounding error counts as `spread` times two norms.
#if defined(MIRGEN_ENTRY_BoundedHead_encode)
#define MIRGEN_ENTRY BoundedHead_encode
using input_type = __nv_bfloat16;
using balance_type = float;
using records_type = unsigned;
using rotation_type = unsigned short;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const balance_type* balance,
    records_type* records,
    const rotation_type* rotation,
    const float spread,
    const long long tokens,
    const long long input_stride0) {
#line 111 "templates/head/bounded_head.cu.j2"
    // The worst-case bound multiplies the input's error by a whole row's norm, so it takes two bytes.
    constexpr int TOP = bits == 4 ? 127 : 127 * 256;
    const Record record(records, blockIdx.x);
    const __nv_bfloat16* token = input + blockIdx.x * input_stride0;
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();

    Row x;
    float along_mean[OWN][8];
    bool nonzero = false;
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        float scales[8];
        const int column = Row::own_column(i);
        unpack(mirgen::is_aligned(token) ? load_input<COLUMNS, true>(token, column) : load_ragged<COLUMNS>(token, column), x.item[i]);
        Row::load_floats(balance, Row::own_column(i), along_mean[i], 0.0f);
        Row::load_floats(balance + COLUMNS, Row::own_column(i), scales, 1.0f);
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            nonzero |= x.item[i][j] != 0.0f;
            along_mean[i][j] *= x.item[i][j];
            x.item[i][j] = __fdiv_rn(x.item[i][j], scales[j]);
        }
    }
    if constexpr (bits == 4) {
        x.rotate(rotation);
    }

    const float scale = x.largest() / TOP;
    int levels[OWN][8];
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) levels[i][j] = nearest(x.item[i][j] / scale, TOP);
        if (Row::own_column(i) >= COLUMNS) continue;
        const int *first = levels[i], *last = levels[i] + 4;
        if constexpr (bits == 4) {
            mirgen::store(record.levels() + Row::own_column(i) / 4, uint2{pack(first), pack(last)});
        } else {
            mirgen::store(record.levels() + Row::own_column(i) / 2, uint4{pack(first, 128, 8), pack(last, 128, 8), pack(first), pack(last)});
        }
    }

    // A token of zeros, as pads a batch, is exact. With a floor, every row would tie and survive.
    const float floor = __syncthreads_or(nonzero) ? NORM_FLOOR : 0.0f;
    const float norm = sqrtf(Row::sum([&](int i, int j) { return square(x.item[i][j]); })) + floor;
    const float error = sqrtf(Row::sum([&](int i, int j) { return square(fmaf(levels[i][j], scale, -x.item[i][j])); })) + floor;
    const float shift = Row::sum([&](int i, int j) { return along_mean[i][j]; });
    const float terms = Row::sum([&](int i, int j) { return fabsf(along_mean[i][j]); });
    // Four times the terms' magnitudes overflows, and so keeps the row, wherever the exact sum might.
    if (threadIdx.x == 0) record.header() = {scale, shift, spread * norm, spread * error, 4 * (norm + error), 4 * terms};
#line 1115 "_bounded_head.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 164 "templates/head/bounded_head.cu.j2"
// Adds this warp's share of a tile's integer products to `sums`: those of the input's high bytes, and
// then of its low bytes. A step is 512 bytes of 16 rows, and two mma for each 8 tokens.
template <int Groups>
__device__ __forceinline__ void multiply_codes(
    Sums<tile_rows, int> (&sums)[2], const unsigned char* codes, unsigned* records, int tokens) {
    constexpr int TILES = tile_rows / 16, SCAN_WARPS = scan_warps;
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int turn = 0; turn * SCAN_WARPS < STEPS; turn += batch) {
        const auto step = [&](int i) -> int { return (turn + i) * SCAN_WARPS + threadIdx.x / 32; };
        Words weights[batch][TILES] = {};
#pragma unroll
        for (int i = 0; i < batch * TILES; ++i) {
            const long long tile = min(int(blockIdx.x * TILES + i % TILES), int(padded_rows / 16 - 1));
            if (step(i / TILES) < STEPS) {
                weights[i / TILES][i % TILES] = mirgen::load_once<Words>(codes + (tile * STEPS + step(i / TILES)) * 512 + lane * 16);
            }
        }
        mirgen::wait_for_previous_kernel();
#pragma unroll
        for (int i = 0; i < batch * Groups; ++i) {
            const int group = i % Groups, token = 8 * group + lane / 4;
            Words v = {};
            if (token < tokens && step(i / Groups) < STEPS) {
                v = mirgen::load<Words>(Record(records, token).levels() + step(i / Groups) * 16 + lane % 4 * 4);
            }
#pragma unroll
            for (int r = 0; r < TILES; ++r) {
                const Words& w = weights[i / Groups][r];
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    if constexpr (bits == 4) {
                        const auto level = [](unsigned word) { return (word & 0xF0F0F0F0) | 0x08080808; };
                        mirgen::mma_i8(sums[1][r][group], level(w[half] << 4), level(w[2 + half] << 4), level(w[half]),
                                       level(w[2 + half]), v[2 * half], v[2 * half + 1]);
                    } else {
                        mirgen::mma_i8(sums[half][r][group], w[0], w[2], w[1], w[3], v[2 * half], v[2 * half + 1]);
                    }
                }
            }
        }
    }
}

// A block owns a tile of rows, whose steps its warps take in turn. A thread then finishes one row.
#line 1166 "_bounded_head.cu"
// Write each row's ceiling: its estimate plus its bound, plus its bias.
#if defined(MIRGEN_ENTRY_BoundedHead_scan)
#define MIRGEN_ENTRY BoundedHead_scan
using codes_type = unsigned char;
using row_facts_type = float;
using records_type = unsigned;
using bias_type = __nv_bfloat16;
using mask_type = bool;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const codes_type* codes,
    const row_facts_type* row_facts,
    records_type* records,
    const bias_type* bias,
    const mask_type* mask,
    const unsigned tokens,
    const long long mask_stride0) {
#line 210 "templates/head/bounded_head.cu.j2"
    mirgen::allow_next_kernel();
    const int row = blockIdx.x * tile_rows + threadIdx.x % tile_rows;
    const float* facts = row_facts + 3LL * min(row, ROWS - 1);
    const float scale = facts[0], error = facts[1], norm = facts[2];

    Sums<tile_rows, int> products[2] = {};
    if (tokens <= 8) {
        multiply_codes<1>(products, codes, records, tokens);
    } else {
        multiply_codes<2>(products, codes, records, tokens);
    }
    Sums<tile_rows> sums;
#pragma unroll
    for (int i = 0; i < tile_rows / 2; ++i) {
        const int r = i / 8, group = i / 4 % 2;
        sums[r][group][i % 4] = fmaf(products[0][r][group][i % 4], 256.0f, products[1][r][group][i % 4]);
    }
    finish_tile<tile_rows, scan_warps>(sums, tokens, [&](int, int token, float product) {
        if (row >= ROWS) return;
        const Record record(records, token);
        const Header& x = record.header();
        const float bound = x.per_error * error + x.per_norm * (norm + error) +
                            ROUNDING / 4 * (x.reach * (norm + error) + x.mean_terms);
        // Rounding keeps order, so the bias needs no allowance. Where there is no bound, all is possible.
        const float ceiling = with_bias(product * scale * x.scale + x.shift + bound, bias, row);
        const bool allowed = !mask || mask[token * mask_stride0 + row];
        record.ceilings()[row] = !allowed ? MASKED : ceiling != ceiling ? ~0u : ordered(ceiling);
    });
#line 1214 "_bounded_head.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 240 "templates/head/bounded_head.cu.j2"
// Rows are dealt into as many groups as there are seeds, like cards, since likely tokens have neighbouring
// ids. A block owns eight groups of one token, and takes the row of each with the highest ceiling. The
// last block to finish finds the threshold.
#line 1223 "_bounded_head.cu"
// Compute some promising rows exactly. The k-th best is the token's threshold.
#if defined(MIRGEN_ENTRY_BoundedHead_seed)
#define MIRGEN_ENTRY BoundedHead_seed
using input_type = __nv_bfloat16;
using exact_weight_type = __nv_bfloat16;
using records_type = unsigned;
using bias_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const exact_weight_type* exact_weight,
    records_type* records,
    const bias_type* bias,
    const unsigned k,
    const long long tokens,
    const long long input_stride0) {
#line 244 "templates/head/bounded_head.cu.j2"
    constexpr int STRIPS = THREADS / BLOCK_SEEDS, AT_ONCE = 32;
    __shared__ Key shares[THREADS / 32][BLOCK_SEEDS], chosen[BLOCK_SEEDS];
    const Record record(records, blockIdx.y);
    const int groups = gridDim.x * BLOCK_SEEDS, group = blockIdx.x * BLOCK_SEEDS + threadIdx.x % BLOCK_SEEDS;
    mirgen::allow_next_kernel();
    mirgen::wait_for_previous_kernel();

    unsigned highest = MASKED;
    int best_row = group;
    for (int first = group + threadIdx.x / BLOCK_SEEDS * groups; first < ROWS; first += AT_ONCE * STRIPS * groups) {
        unsigned ceilings[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
            const int row = first + i * STRIPS * groups;
            ceilings[i] = row < ROWS ? record.ceilings()[row] : MASKED;
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
            if (ceilings[i] > highest) highest = ceilings[i], best_row = first + i * STRIPS * groups;
        }
    }
    Key best = Keys<>::make(highest, best_row);
#pragma unroll
    for (int step = BLOCK_SEEDS; step < 32; step *= 2) best = max(best, __shfl_xor_sync(~0u, best, step));
    if (threadIdx.x % 32 < BLOCK_SEEDS) shares[threadIdx.x / 32][threadIdx.x % 32] = best;
    __syncthreads();
    if (threadIdx.x < BLOCK_SEEDS) {
#pragma unroll
        for (int warp = 1; warp < THREADS / 32; ++warp) best = max(best, shares[warp][threadIdx.x]);
        chosen[threadIdx.x] = best;
        if (Keys<>::value(best) == MASKED) record.seeds()[group] = best;
    }
    __syncthreads();

    const auto row_of = [&](int slot) {
        return slot < BLOCK_SEEDS && Keys<>::value(chosen[slot]) != MASKED ? Keys<>::id(chosen[slot]) : -1;
    };
    recompute<Head>(exact_weight, bias, input + blockIdx.y * input_stride0, 0, 1, row_of, [&](int slot, int, float logit) {
        record.seeds()[blockIdx.x * BLOCK_SEEDS + slot] = Keys<>::make(ordered(logit), row_of(slot));
        // So that there are k candidates even if a statistical bound fails.
        if (ordered(logit) > Keys<>::value(chosen[slot])) record.ceilings()[row_of(slot)] = ordered(logit);
    });

    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicAdd(&record.header().seeded_blocks, 1u) == gridDim.x - 1;
        if (last) __threadfence();
    }
    if (!__syncthreads_or(last)) return;
    sort_largest<THREADS, MAX_K>(record.seeds(), groups, k, [&](int position, Key key) {
        if (position == k - 1) record.header().threshold = key;
    });
#line 1296 "_bounded_head.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 300 "templates/head/bounded_head.cu.j2"
// Rows are dealt to the blocks in runs of eight. A block lists those of its rows that survive for any token,
// and computes 16 of them at a time, for all those tokens at once.
#line 1304 "_bounded_head.cu"
// Compute each row whose ceiling reaches the threshold, and keep it if its logit does.
#if defined(MIRGEN_ENTRY_BoundedHead_sift)
#define MIRGEN_ENTRY BoundedHead_sift
using input_type = __nv_bfloat16;
using exact_weight_type = __nv_bfloat16;
using records_type = unsigned;
using bias_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const exact_weight_type* exact_weight,
    records_type* records,
    const bias_type* bias,
    const unsigned k,
    const long long tokens,
    const long long input_stride0) {
#line 303 "templates/head/bounded_head.cu.j2"
    constexpr int SIFTED = sifted;
    __shared__ int rows[SIFTED * THREADS];
    __shared__ unsigned short wanted_by[SIFTED * THREADS];
    __shared__ unsigned listed, counts[TILE_TOKENS];
    __shared__ Key thresholds[TILE_TOKENS];
    const auto own_row = [](int i) -> int { return ((i * THREADS + threadIdx.x) / 8 * gridDim.x + blockIdx.x) * 8 + threadIdx.x % 8; };
    const auto keep = [&](int token, Key key) {
        const Record record(records, token);
        record.candidates()[atomicAdd(&record.header().candidates, 1u)] = key;
    };
    if (threadIdx.x < TILE_TOKENS) counts[threadIdx.x] = 0;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();
    mirgen::allow_next_kernel();
    mirgen::wait_for_previous_kernel();

    unsigned survives[SIFTED] = {};
    for (int first = 0; first < tokens; first += 8) {
        Key threshold[8];
        unsigned ceilings[8][SIFTED];
#pragma unroll
        for (int t = 0; t < 8; ++t) {
            if (first + t >= tokens) continue;
            const Record record(records, first + t);
            threshold[t] = record.header().threshold;
#pragma unroll
            for (int i = 0; i < SIFTED; ++i) ceilings[t][i] = own_row(i) < ROWS ? record.ceilings()[own_row(i)] : MASKED;
        }
#pragma unroll
        for (int t = 0; t < 8; ++t) {
            if (first + t >= tokens) continue;
            if (threadIdx.x == 0) thresholds[first + t] = threshold[t];
#pragma unroll
            for (int i = 0; i < SIFTED; ++i) {
                const Key key = Keys<>::make(ceilings[t][i], min(own_row(i), ROWS));
                if (key < threshold[t]) continue;
                // With fewer than k allowed, masked tokens fill the rest. The first k ids hold enough.
                if (ceilings[t][i] != MASKED) {
                    survives[i] |= 1u << (first + t);
                } else if (own_row(i) < k) {
                    keep(first + t, key);
                }
            }
        }
    }
#pragma unroll
    for (int i = 0; i < SIFTED; ++i) {
        if (!survives[i]) continue;
        const unsigned slot = atomicAdd(&listed, 1u);
        rows[slot] = own_row(i);
        wanted_by[slot] = survives[i];
    }
    __syncthreads();

    for (unsigned first = 0; first < listed; first += 16) {
        const auto row_of = [&](int slot) { return first + slot < listed ? rows[first + slot] : -1; };
        const unsigned own = first + threadIdx.x % 16;
        const unsigned present = __reduce_or_sync(~0u, own < listed ? unsigned(wanted_by[own]) : 0u);
        recompute<Head>(exact_weight, bias, input, input_stride0, present, row_of, [&](int slot, int token, float logit) {
            if (!(wanted_by[first + slot] >> token & 1)) return;
            atomicAdd(counts + token, 1u);
            if (const Key key = Keys<>::make(ordered(logit), row_of(slot)); key >= thresholds[token]) keep(token, key);
        });
        __syncthreads();
    }
    if (threadIdx.x < tokens && counts[threadIdx.x]) {
        atomicAdd(&Record(records, threadIdx.x).header().recomputed, counts[threadIdx.x]);
    }
#line 1391 "_bounded_head.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 373 "templates/head/bounded_head.cu.j2"
// A block owns a token.
#line 1398 "_bounded_head.cu"
// Write the k best candidates, descending, and how many rows `sift` computed.
#if defined(MIRGEN_ENTRY_BoundedHead_rank_i64)
#define MIRGEN_ENTRY BoundedHead_rank_i64
using records_type = unsigned;
using values_type = float;
using ids_type = long long;
using recomputed_type = int;
#elif defined(MIRGEN_ENTRY_BoundedHead_rank_i32)
#define MIRGEN_ENTRY BoundedHead_rank_i32
using records_type = unsigned;
using values_type = float;
using ids_type = int;
using recomputed_type = int;
#elif defined(MIRGEN_ENTRY_BoundedHead_rank_u32)
#define MIRGEN_ENTRY BoundedHead_rank_u32
using records_type = unsigned;
using values_type = float;
using ids_type = unsigned;
using recomputed_type = int;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    records_type* records,
    values_type* values,
    ids_type* ids,
    recomputed_type* recomputed,
    const unsigned tokens,
    const unsigned k) {
#line 375 "templates/head/bounded_head.cu.j2"
    const Record record(records, blockIdx.x);
    mirgen::allow_next_kernel();
    mirgen::wait_for_previous_kernel();
    if (recomputed && threadIdx.x == 0) recomputed[blockIdx.x] = record.header().recomputed;
    write_top<ROWS, THREADS, MAX_K>(
        record.candidates(), record.header().candidates, k, values + blockIdx.x * k, ids + blockIdx.x * k);
#line 1434 "_bounded_head.cu"
}
#undef MIRGEN_ENTRY
#endif
