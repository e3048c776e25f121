// dense_vector.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/dense_vector.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

[[maybe_unused]] constexpr long long TILE_TOKENS = 16;
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long output_features = MIRGEN_output_features;
[[maybe_unused]] constexpr long long tile_rows = MIRGEN_tile_rows;
[[maybe_unused]] constexpr long long batch = MIRGEN_batch;
[[maybe_unused]] constexpr long long warps = MIRGEN_warps;
[[maybe_unused]] constexpr long long turns = MIRGEN_turns;

#line 1 "templates/head/exact_product.cuh"
// The exact product of a tile, from bf16 weights. No template argument changes the result's bits.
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

#line 3 "templates/head/dense_vector.cu.j2"
using Head = HeadShape<output_features, input_features, warps, turns>;

// A block owns a tile of rows and up to 16 tokens.
#line 582 "dense_vector.cu"
// Write `alpha * weight @ input + bias + beta * output`. Beta 0 leaves output unread.
#if defined(MIRGEN_ENTRY_DenseVector_execute_bf16)
#define MIRGEN_ENTRY DenseVector_execute_bf16
using input_type = __nv_bfloat16;
using weight_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
using bias_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_DenseVector_execute_f32)
#define MIRGEN_ENTRY DenseVector_execute_f32
using input_type = __nv_bfloat16;
using weight_type = __nv_bfloat16;
using output_type = float;
using bias_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    const weight_type* __restrict__ weight,
    output_type* __restrict__ output,
    const bias_type* __restrict__ bias,
    const float alpha,
    const float beta,
    const long long tokens,
    const long long input_stride0) {
#line 7 "templates/head/dense_vector.cu.j2"
    mirgen::allow_next_kernel();
    const Tile<Head, tile_rows, TILE_TOKENS> tile(tokens);
    const __nv_bfloat16* rows[tile_rows / 8];
#pragma unroll
    for (int i = 0; i < tile_rows / 8; ++i) rows[i] = weight + tile.lane_row(i) * input_features;
    Sums<tile_rows> sums = {};
    multiply_bf16<Head, tile_rows, batch>(sums, rows, tile.lane_inputs(input, input_stride0));
    tile.finish(sums, [&](long long index, int row, float total) {
        const float scaled = with_bias(alpha * total, bias, row);
        output[index] = output_type(beta == 0.0f ? scaled : fmaf(beta, output[index], scaled));
    });
#line 619 "dense_vector.cu"
}
#undef MIRGEN_ENTRY
#endif
