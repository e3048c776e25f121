// _grouped_moe.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/moe/grouped_moe.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

enum class GateUpLayout { separate, fused_contiguous, fused_interleaved };
enum class Activation { silu, gelu_tanh, clamped_silu };
[[maybe_unused]] constexpr long long GROUP_THREADS = 512;
[[maybe_unused]] constexpr long long COMBINE_THREADS = 128;
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long output_features = MIRGEN_output_features;
[[maybe_unused]] constexpr long long expert_count = MIRGEN_expert_count;
[[maybe_unused]] constexpr long long selected_count = MIRGEN_selected_count;
[[maybe_unused]] constexpr GateUpLayout gate_up_layout = static_cast<GateUpLayout>(MIRGEN_gate_up_layout);
[[maybe_unused]] constexpr bool gate_transposed = MIRGEN_gate_transposed;
[[maybe_unused]] constexpr bool down_transposed = MIRGEN_down_transposed;
[[maybe_unused]] constexpr bool gate_bias = MIRGEN_gate_bias;
[[maybe_unused]] constexpr bool up_bias = MIRGEN_up_bias;
[[maybe_unused]] constexpr bool down_bias = MIRGEN_down_bias;
[[maybe_unused]] constexpr Activation activation = static_cast<Activation>(MIRGEN_activation);
[[maybe_unused]] constexpr long long batch_slots = MIRGEN_batch_slots;
[[maybe_unused]] constexpr long long tile_rows = MIRGEN_tile_rows;
[[maybe_unused]] constexpr long long tile_depth = MIRGEN_tile_depth;
[[maybe_unused]] constexpr long long stages = MIRGEN_stages;
[[maybe_unused]] constexpr bool fused = MIRGEN_fused;
[[maybe_unused]] constexpr long long gate_rows = MIRGEN_gate_rows;
[[maybe_unused]] constexpr bool grouped = MIRGEN_grouped;

#line 1 "templates/moe/experts.cuh"
// What the kernels of a mixture-of-experts layer share.

#line 4 "templates/moe/experts.cuh"
constexpr int HIDDEN = input_features, INNER = output_features, SELECTED = selected_count;
constexpr bool INTERLEAVED = gate_up_layout == GateUpLayout::fused_interleaved;

// The rows of an inner feature in the gate matrix, and in the matrix that holds the up rows.
__device__ __forceinline__ int gate_row(int feature) { return INTERLEAVED ? 2 * feature : feature; }
__device__ __forceinline__ int up_row(int feature) {
    return INTERLEAVED ? 2 * feature + 1 : fused ? INNER + feature : feature;
}

// The expert that an id selects, or -1.
template <class Id>
__device__ __forceinline__ long long expert_of(Id id) {
    const long long expert = id;
    return expert >= 0 && expert < expert_count ? expert : -1;
}

__device__ __forceinline__ float round_to_bf16(float value) { return __float2bfloat16_rn(value); }

__device__ __forceinline__ float times_sigmoid(float value, float argument) {
    return value / (1.0f + expf(-argument));
}

// Combines gate and up, which are already rounded to bf16. The clamps let a NaN through.
__device__ __forceinline__ float activate(float gate, float up, float alpha, float limit, float up_shift) {
    if constexpr (activation == Activation::clamped_silu) {
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
        return times_sigmoid(gate, alpha * gate) * (up + up_shift);
    }
    if constexpr (activation == Activation::gelu_tanh) {
        // (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for negative z.
        return times_sigmoid(gate, 1.5957691216f * (gate + 0.044715f * gate * gate * gate)) * up;
    }
    return times_sigmoid(gate, gate) * up;
}
#line 1 "templates/moe/expert_tile.cuh"
// How a block multiplies ROWS weight rows of one expert by a batch of slots.
//
// Weights and activations stream through STAGES buffers of shared memory, DEPTH columns at a time.
// The weights are the mma's 16-row operand, so a batch costs tensor-core time in steps of 8 slots, and
// a transposed matrix differs only in how it is copied and in the ldmatrix that reads it.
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
#line 55 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_i8(
    int (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 65 "mirgen/mma.cuh"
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

#line 84 "mirgen/mma.cuh"
template <bool Transposed = false>
__device__ __forceinline__ uint4 load_matrices(const void* row) {
#ifdef MIRGEN_EMULATOR
    return pick_from_matrices<Transposed>(*static_cast<const uint4*>(row));
#else
#line 89 "mirgen/mma.cuh"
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
#line 100 "mirgen/mma.cuh"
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

// In a kernel whose launch has `overlap=True`: waits until the kernel before it has ended, and its
// writes can be seen. Every block must call it.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_previous_kernel();
#elif __CUDA_ARCH__ >= 900
#line 42 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#line 44 "mirgen/pipeline.cuh"
}

// Once every block has called this or exited, a next kernel with `overlap=True` may start. If they all
// do so before their wait, it may also run beside the kernels before this one.
__device__ __forceinline__ void allow_next_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_allow_next_kernel();
#elif __CUDA_ARCH__ >= 900
#line 52 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
#line 54 "mirgen/pipeline.cuh"
}

}  // namespace mirgen

#line 11 "templates/moe/expert_tile.cuh"
using Bf16 = __nv_bfloat16;
using Eight = mirgen::Vec<Bf16>;

constexpr int ROWS = tile_rows, DEPTH = tile_depth, STAGES = stages, THREADS = 2 * ROWS;
constexpr int SLOTS = batch_slots < 8 ? 8 : batch_slots;
// For a wide batch, two warps share 32 rows and take turns at its groups of 8 slots. For a narrow
// one, a warp has 16 rows to itself.
constexpr int SHARERS = SLOTS > 16 ? 2 : 1, GROUPS = SLOTS / 8 / SHARERS;
// The results end up in shared memory, a slot's on each line of this many.
constexpr int RESULT_PITCH = ROWS + 8;
static_assert(SLOTS * RESULT_PITCH <= STAGES * (ROWS + SLOTS) * DEPTH, "the results reuse the stages");

// The slots of one expert that a block works on. There are none if `count` is 0.
struct Batch {
    long long expert;
    int count;
    const unsigned* slots;
    unsigned only_slot;

    __device__ __forceinline__ long long slot(int index) const { return grouped ? slots[index] : only_slot; }
};

// Half of a tile's rows: those from `first` up to `end` of one expert's matrix. `bias` may be null.
struct HalfTile {
    const Bf16 *matrix, *bias;
    int first, end;
};

// A stage is the weights, then the activations. Offsets into the stages are in bytes.
constexpr unsigned ACTIVATIONS = 2 * ROWS * DEPTH, STAGE = 2 * (ROWS + SLOTS) * DEPTH;
extern __shared__ __align__(256) char staged[];
__device__ __forceinline__ Bf16* results() { return reinterpret_cast<Bf16*>(staged); }

// Where a 16-byte chunk of a line is. The exclusive or spreads ldmatrix's 8 lines over the banks. A
// thread works this out once: eight lines on is a constant further, and other chunks are an exclusive
// or away.
template <int Pitch>
__device__ __forceinline__ unsigned swizzled(unsigned line, unsigned chunk) {
    return 2 * line * Pitch + 16 * (chunk ^ line % 8);
}

// This thread's part in copying the weights, one step after another.
template <bool Transposed, int MatrixRows, int Columns>
struct WeightCopier {
    static constexpr int PITCH = Transposed ? ROWS : DEPTH, CHUNKS = PITCH / 8, LINES = THREADS / CHUNKS;
    static constexpr int COPIES = DEPTH / 16, HALVES = Transposed ? 1 : 2;
    const Bf16* sources[HALVES];
    int rows_left[HALVES], columns_left;
    unsigned target;

    __device__ __forceinline__ explicit WeightCopier(const HalfTile (&halves)[2]) {
        const int chunk = threadIdx.x % CHUNKS, line = threadIdx.x / CHUNKS;
        const int column = Transposed ? line : 8 * chunk;
#pragma unroll
        for (int h = 0; h < HALVES; ++h) {
            const HalfTile half = (Transposed ? chunk >= CHUNKS / 2 : h) ? halves[1] : halves[0];
            const long long row = half.first + (Transposed ? chunk % (CHUNKS / 2) * 8 : line);
            sources[h] = half.matrix + (Transposed ? 1ll * column * MatrixRows + row : row * Columns + column);
            rows_left[h] = half.end - row;
        }
        columns_left = Columns - column;
        target = swizzled<PITCH>(line, chunk);
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            const int h = i / (COPIES / HALVES), line = i % (COPIES / HALVES) * LINES;
            const bool inside = (Transposed ? 0 : line) < rows_left[h] &&
                                (Columns % DEPTH == 0 || (Transposed ? line : 0) < columns_left);
            mirgen::copy_async(staged + (stage + target) + 2 * i * LINES * PITCH,
                               sources[h] + 1ll * line * (Transposed ? MatrixRows : Columns), inside);
        }
#pragma unroll
        for (int h = 0; h < HALVES; ++h) sources[h] += 1ll * DEPTH * (Transposed ? MatrixRows : 1);
        columns_left -= DEPTH;
    }
};

// This thread's part in copying a batch's activations, one step after another.
template <int Columns, int Slots, bool Aligned>
struct ActivationCopier {
    static constexpr int CHUNKS = DEPTH / 8, LINES = THREADS / CHUNKS, COPIES = (Slots + LINES - 1) / LINES;
    const Bf16* sources[COPIES];
    int slots_left, columns_left;
    unsigned target;

    template <class RowOf>
    __device__ __forceinline__ ActivationCopier(const Batch& batch, RowOf row_of) {
        const int chunk = threadIdx.x % CHUNKS, line = threadIdx.x / CHUNKS;
        slots_left = batch.count - line;
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            sources[i] = row_of(i * LINES < slots_left ? batch.slot(line + i * LINES) : 0) + 8 * chunk;
        }
        columns_left = Columns - 8 * chunk;
        target = ACTIVATIONS + swizzled<DEPTH>(line, chunk);
    }

    __device__ __forceinline__ void copy(unsigned stage) {
        const bool inside = Columns % DEPTH == 0 || columns_left > 0;
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            Bf16* chunk = reinterpret_cast<Bf16*>(staged + (stage + target)) + i * LINES * DEPTH;
            if (i * LINES < slots_left && Aligned) {
                mirgen::copy_async(chunk, sources[i], inside);
            } else if (i * LINES < slots_left) {
#pragma unroll 1
                for (int j = 0; j < 8; ++j) chunk[j] = inside ? sources[i][j] : Bf16(0.0f);
            }
            sources[i] += DEPTH;
        }
        columns_left -= DEPTH;
    }
};

__device__ __forceinline__ int warp_row() { return threadIdx.x / 32 / SHARERS * 16 * SHARERS; }
__device__ __forceinline__ int warp_slot(int group) { return (group * SHARERS + threadIdx.x / 32 % SHARERS) * 8; }

// Adds one stage's products. `weights` and `activations` are where this lane's first ldmatrix rows are.
template <bool Transposed, int Groups>
__device__ __forceinline__ void multiply_stage(
    float (&sums)[SHARERS][Groups][4], unsigned weights, unsigned activations) {
#pragma unroll
    for (int k = 0; k < DEPTH; k += 32) {
        const auto load_slots = [&](int group) {
            return mirgen::load_matrices(staged + (activations ^ 2 * k) + 16 * SHARERS * DEPTH * group);
        };
        uint4 a[2 * SHARERS], next = load_slots(0);
#pragma unroll
        for (int i = 0; i < 2 * SHARERS; ++i) {
            const int column = k + 16 * (i / SHARERS), row = 16 * (i % SHARERS);
            a[i] = mirgen::load_matrices<Transposed>(
                Transposed ? staged + (weights ^ 2 * row) + 2 * column * ROWS
                           : staged + (weights ^ 2 * column) + 2 * row * DEPTH);
        }
#pragma unroll
        for (int n = 0; n < Groups; ++n) {
            const uint4 b = next;
            if (n + 1 < Groups) next = load_slots(n + 1);
#pragma unroll
            for (int i = 0; i < 2 * SHARERS; ++i) {
                const bool first = i < SHARERS;
                mirgen::mma_bf16(sums[i % SHARERS][n], a[i].x, a[i].y, a[i].z, a[i].w,
                                 first ? b.x : b.z, first ? b.y : b.w);
            }
        }
    }
}

// Leaves the products plus biases, rounded to bf16, in `results()`, for Groups groups of slots a warp.
template <bool Transposed, int MatrixRows, int Columns, int Groups, bool Aligned, class RowOf>
__device__ __forceinline__ void multiply_groups(const HalfTile (&halves)[2], const Batch& batch, RowOf row_of) {
    constexpr int STEPS = (Columns + DEPTH - 1) / DEPTH;
    WeightCopier<Transposed, MatrixRows, Columns> weights(halves);
#pragma unroll
    for (int step = 0; step < STAGES - 1 && step < STEPS; ++step) weights.copy(step * STAGE);
    ActivationCopier<Columns, 8 * SHARERS * Groups, Aligned> activations(batch, row_of);

    const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    mirgen::Vec<Bf16, 2 * SHARERS> biases = {};
#pragma unroll
    for (int i = 0; i < 2 * SHARERS; ++i) {
        const HalfTile half = warp_row() < ROWS / 2 ? halves[0] : halves[1];
        const int row = half.first + warp_row() % (ROWS / 2) + 8 * i + g;
        if (half.bias && row < half.end) biases[i] = half.bias[row];
    }
    const unsigned own_weights = Transposed ? swizzled<ROWS>(lane / 16 * 8 + lane % 8, warp_row() / 8 + lane / 8 % 2)
                                            : swizzled<DEPTH>(warp_row() + lane % 16, lane / 16);
    const unsigned own_slots = ACTIVATIONS + swizzled<DEPTH>(warp_slot(0) + lane % 8, lane / 8);

    mirgen::wait_for_previous_kernel();
#pragma unroll
    for (int step = 0; step < STAGES - 1; ++step) {
        if (step < STEPS) activations.copy(step * STAGE);
        mirgen::commit_copies();
    }

    float sums[SHARERS][Groups][4] = {};
    unsigned read = 0, write = (STAGES - 1) * STAGE;
#pragma unroll 1
    for (int step = 0; step < STEPS; ++step) {
        // At the last loads. The next kernel's first ones then fill the gap that this one's end leaves.
        if (step == max(STEPS - STAGES, 0)) mirgen::allow_next_kernel();
        mirgen::wait_for_copies<STAGES - 2>();
        __syncthreads();
        if (step + STAGES - 1 < STEPS) {
            weights.copy(write);
            activations.copy(write);
        }
        mirgen::commit_copies();
        multiply_stage<Transposed>(sums, read + own_weights, read + own_slots);
        write = read;
        read = read + STAGE < STAGES * STAGE ? read + STAGE : 0;
    }

    __syncthreads();
#pragma unroll
    for (int n = 0; n < Groups; ++n) {
#pragma unroll
        for (int i = 0; i < 4 * SHARERS; ++i) {
            const int slot = warp_slot(n) + 2 * t + i % 2, row = warp_row() + i / 2 * 8 + g;
            results()[slot * RESULT_PITCH + row] = Bf16(sums[i / 4][n][i % 4] + float(biases[i / 2]));
        }
    }
    __syncthreads();
}

// Runs the version that is just wide enough for the batch. `row_of(slot)` gives a slot's activations.
// The first weights are on their way before it waits for the previous kernel.
template <bool Transposed, int MatrixRows, int Columns, int Groups = GROUPS, class RowOf>
__device__ __forceinline__ void multiply_tile(
    const HalfTile (&halves)[2], const Batch& batch, bool aligned, RowOf row_of) {
    if (Groups == GROUPS && !aligned) {
        multiply_groups<Transposed, MatrixRows, Columns, GROUPS, false>(halves, batch, row_of);
    } else if (Groups == 1 || batch.count > 8 * SHARERS * (Groups - 1)) {
        multiply_groups<Transposed, MatrixRows, Columns, Groups, true>(halves, batch, row_of);
    } else if (Groups > 1) {
        multiply_tile<Transposed, MatrixRows, Columns, (Groups > 1 ? Groups - 1 : 1)>(halves, batch, true, row_of);
    }
}

#line 4 "templates/moe/grouped_moe.cu.j2"
// The kernels overlap. Each lets the next start only after it has itself waited for the one before,
// so whatever was written two kernels back can be read at once.

constexpr int EXPERTS = expert_count, BATCH_SLOTS = batch_slots;

// The most batches that the slots can need, as the spec works it out.
__device__ __forceinline__ unsigned most_batches(long long tokens) {
    const unsigned slots = tokens * SELECTED, experts = min(slots, unsigned(EXPERTS));
    return experts + (slots - experts) / BATCH_SLOTS;
}

template <class Id>
__device__ __forceinline__ Batch find_batch(
    unsigned index, const Id* selected, const unsigned* schedule, long long tokens) {
    if constexpr (grouped) {
        const uint4 entry = mirgen::load<uint4>(schedule + 4 * index);
        return {entry.x, int(entry.z), schedule + 4 * most_batches(tokens) + entry.y, 0};
    } else {
        const long long expert = expert_of(selected[index]);
        return {expert, expert >= 0, nullptr, index};
    }
}

// One block sorts by counting. The order within an expert varies from run to run, but a slot's
// results do not depend on its place in a batch.
#line 607 "_grouped_moe.cu"
// Sort the slots by expert, and cut them into batches.
#if defined(MIRGEN_ENTRY_GroupedMoe_group_u32)
#define MIRGEN_ENTRY GroupedMoe_group_u32
using selected_type = unsigned;
using schedule_type = unsigned;
#elif defined(MIRGEN_ENTRY_GroupedMoe_group_i32)
#define MIRGEN_ENTRY GroupedMoe_group_i32
using selected_type = int;
using schedule_type = unsigned;
#elif defined(MIRGEN_ENTRY_GroupedMoe_group_i64)
#define MIRGEN_ENTRY GroupedMoe_group_i64
using selected_type = long long;
using schedule_type = unsigned;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const selected_type* selected,
    schedule_type* schedule,
    const long long tokens,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 30 "templates/moe/grouped_moe.cu.j2"
    __shared__ unsigned next[EXPERTS];
    __shared__ uint2 totals;
    const int slots = tokens * SELECTED;
    unsigned* sorted = schedule + 4 * most_batches(tokens);
    for (int expert = threadIdx.x; expert < EXPERTS; expert += GROUP_THREADS) next[expert] = 0;
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    __syncthreads();

    const auto for_each_slot = [&](auto visit) {
        for (int first = threadIdx.x; first < slots; first += 8 * GROUP_THREADS) {
            long long experts[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const int slot = first + i * GROUP_THREADS;
                experts[i] = slot < slots ? expert_of(selected[slot]) : -1;
            }
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                if (experts[i] >= 0) visit(first + i * GROUP_THREADS, experts[i]);
            }
        }
    };
    for_each_slot([&](int, long long expert) { atomicAdd(&next[expert], 1u); });
    __syncthreads();

    // The first warp turns the counts into positions, 32 experts at a time.
    if (threadIdx.x < 32) {
        uint2 done = {0, 0};
        for (int first = 0; first < EXPERTS; first += 32) {
            const unsigned expert = first + threadIdx.x, count = expert < EXPERTS ? next[expert] : 0;
            const unsigned batches = (count + BATCH_SLOTS - 1) / BATCH_SLOTS;
            uint2 end = {count, batches};
#pragma unroll
            for (int step = 1; step < 32; step *= 2) {
                const uint2 earlier = {__shfl_up_sync(~0u, end.x, step), __shfl_up_sync(~0u, end.y, step)};
                if (threadIdx.x >= step) end = {end.x + earlier.x, end.y + earlier.y};
            }
            const unsigned start = done.x + end.x - count;
            if (expert < EXPERTS) next[expert] = start;
            for (unsigned i = 0; i < batches; ++i) {
                const unsigned before = i * BATCH_SLOTS;
                const uint4 entry = {expert, start + before, min(count - before, unsigned(BATCH_SLOTS)), 0};
                mirgen::store(schedule + 4 * (done.y + end.y - batches + i), entry);
            }
            done = {done.x + __shfl_sync(~0u, end.x, 31), done.y + __shfl_sync(~0u, end.y, 31)};
        }
        if (threadIdx.x == 0) totals = done;
    }
    __syncthreads();

    for (unsigned i = totals.y + threadIdx.x; i < most_batches(tokens); i += GROUP_THREADS) {
        mirgen::store(schedule + 4 * i, uint4{0, 0, 0, 0});
    }
    for_each_slot([&](int slot, long long expert) { sorted[atomicAdd(&next[expert], 1u)] = slot; });
#line 686 "_grouped_moe.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 87 "templates/moe/grouped_moe.cu.j2"
// A block owns ROWS / 2 inner features of one batch: their gate rows and their up rows.
#line 693 "_grouped_moe.cu"
// As `SelectedDenseMoe.gated`, but a slot with no expert is not written.
#if defined(MIRGEN_ENTRY_GroupedMoe_gated_u32)
#define MIRGEN_ENTRY GroupedMoe_gated_u32
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using gate_weight_type = __nv_bfloat16;
using schedule_type = unsigned;
using up_weight_type = __nv_bfloat16;
using gate_biases_type = __nv_bfloat16;
using up_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_gated_i32)
#define MIRGEN_ENTRY GroupedMoe_gated_i32
using input_type = __nv_bfloat16;
using selected_type = int;
using gate_weight_type = __nv_bfloat16;
using schedule_type = unsigned;
using up_weight_type = __nv_bfloat16;
using gate_biases_type = __nv_bfloat16;
using up_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_gated_i64)
#define MIRGEN_ENTRY GroupedMoe_gated_i64
using input_type = __nv_bfloat16;
using selected_type = long long;
using gate_weight_type = __nv_bfloat16;
using schedule_type = unsigned;
using up_weight_type = __nv_bfloat16;
using gate_biases_type = __nv_bfloat16;
using up_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const selected_type* selected,
    const gate_weight_type* gate_weight,
    const schedule_type* schedule,
    const up_weight_type* up_weight,
    const gate_biases_type* gate_biases,
    const up_biases_type* up_biases,
    output_type* output,
    const long long tokens,
    const long long input_stride0,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 89 "templates/moe/grouped_moe.cu.j2"
    constexpr int FEATURES = ROWS / 2, TILES = (INNER + FEATURES - 1) / FEATURES;
    mirgen::wait_for_previous_kernel();
    const Batch batch = find_batch(blockIdx.x / TILES, selected, schedule, tokens);
    if (batch.count == 0) return;

    const int first = blockIdx.x % TILES * FEATURES;
    const long long rows_before = batch.expert * gate_rows;
    HalfTile halves[2];
    halves[0] = {gate_weight + rows_before * HIDDEN, nullptr, gate_row(first), gate_row(INNER)};
    if constexpr (gate_up_layout == GateUpLayout::fused_interleaved) {
        halves[1] = {halves[0].matrix, nullptr, halves[0].first + FEATURES, halves[0].end};
        // A lane's results are all for even rows, which are gate rows, or all for odd ones.
        if (threadIdx.x / 4 % 2 ? up_bias : gate_bias) halves[0].bias = halves[1].bias = gate_biases + rows_before;
    } else {
        halves[1] = {(fused ? gate_weight : up_weight) + rows_before * HIDDEN, nullptr, up_row(first), up_row(INNER)};
        if (gate_bias) halves[0].bias = gate_biases + rows_before;
        if (up_bias) halves[1].bias = (fused ? gate_biases : up_biases) + rows_before;
    }
    multiply_tile<gate_transposed, gate_rows, HIDDEN>(
        halves, batch, mirgen::is_aligned(input) && input_stride0 % 8 == 0,
        [&](unsigned slot) { return input + slot / SELECTED * input_stride0; });

    // A thread takes two features, so that even one slot's work is spread over a warp.
    for (int i = threadIdx.x; i < batch.count * (FEATURES / 2); i += THREADS) {
        const int index = i / (FEATURES / 2), feature = i % (FEATURES / 2) * 2;
        if (first + feature >= INNER) continue;
        const Bf16* line = results() + index * RESULT_PITCH;
        mirgen::Vec<Bf16, 2> pair;
#pragma unroll
        for (int j = 0; j < 2; ++j) {
            const int gate = gate_row(feature + j), up = gate + (INTERLEAVED ? 1 : FEATURES);
            pair[j] = Bf16(activate(line[gate], line[up], alpha, limit, up_shift));
        }
        mirgen::store(output + batch.slot(index) * INNER + first + feature, pair);
    }
#line 777 "_grouped_moe.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 126 "templates/moe/grouped_moe.cu.j2"
// A block owns ROWS hidden features of one batch.
#line 784 "_grouped_moe.cu"
// Write each slot's down projection plus bias. A slot with no expert is not written.
#if defined(MIRGEN_ENTRY_GroupedMoe_project_u32)
#define MIRGEN_ENTRY GroupedMoe_project_u32
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using down_weight_type = __nv_bfloat16;
using schedule_type = unsigned;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_project_i32)
#define MIRGEN_ENTRY GroupedMoe_project_i32
using input_type = __nv_bfloat16;
using selected_type = int;
using down_weight_type = __nv_bfloat16;
using schedule_type = unsigned;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_project_i64)
#define MIRGEN_ENTRY GroupedMoe_project_i64
using input_type = __nv_bfloat16;
using selected_type = long long;
using down_weight_type = __nv_bfloat16;
using schedule_type = unsigned;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const selected_type* selected,
    const down_weight_type* down_weight,
    const schedule_type* schedule,
    const down_biases_type* down_biases,
    output_type* output,
    const long long tokens,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 128 "templates/moe/grouped_moe.cu.j2"
    constexpr int TILES = (HIDDEN + ROWS - 1) / ROWS;
    const Batch batch = find_batch(blockIdx.x / TILES, selected, schedule, tokens);
    if (batch.count == 0) return mirgen::wait_for_previous_kernel();

    const int first = blockIdx.x % TILES * ROWS;
    const Bf16* matrix = down_weight + batch.expert * HIDDEN * INNER;
    const Bf16* bias = down_bias ? down_biases + batch.expert * HIDDEN : nullptr;
    const HalfTile halves[2] = { {matrix, bias, first, HIDDEN}, {matrix, bias, first + ROWS / 2, HIDDEN} };
    multiply_tile<down_transposed, HIDDEN, INNER>(
        halves, batch, true, [&](long long slot) { return input + slot * INNER; });

    for (int i = threadIdx.x; i < batch.count * (ROWS / 8); i += THREADS) {
        const int index = i / (ROWS / 8), feature = i % (ROWS / 8) * 8;
        if (first + feature >= HIDDEN) continue;
        mirgen::store(output + batch.slot(index) * HIDDEN + first + feature,
                      mirgen::load<Eight>(results() + index * RESULT_PITCH + feature));
    }
#line 841 "_grouped_moe.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 147 "templates/moe/grouped_moe.cu.j2"
// A thread owns eight hidden features of one token, and loads up to eight of its slots at a time.
#line 848 "_grouped_moe.cu"
// Sum each token's projections with its routing weights.
#if defined(MIRGEN_ENTRY_GroupedMoe_combine_u32_bf16)
#define MIRGEN_ENTRY GroupedMoe_combine_u32_bf16
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using routing_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_combine_u32_f32)
#define MIRGEN_ENTRY GroupedMoe_combine_u32_f32
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using routing_type = float;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_combine_i32_bf16)
#define MIRGEN_ENTRY GroupedMoe_combine_i32_bf16
using input_type = __nv_bfloat16;
using selected_type = int;
using routing_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_combine_i32_f32)
#define MIRGEN_ENTRY GroupedMoe_combine_i32_f32
using input_type = __nv_bfloat16;
using selected_type = int;
using routing_type = float;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_combine_i64_bf16)
#define MIRGEN_ENTRY GroupedMoe_combine_i64_bf16
using input_type = __nv_bfloat16;
using selected_type = long long;
using routing_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_GroupedMoe_combine_i64_f32)
#define MIRGEN_ENTRY GroupedMoe_combine_i64_f32
using input_type = __nv_bfloat16;
using selected_type = long long;
using routing_type = float;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const selected_type* selected,
    const routing_type* routing,
    output_type* output,
    const long long tokens,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 149 "templates/moe/grouped_moe.cu.j2"
    constexpr int TOGETHER = SELECTED < 8 ? SELECTED : 8;
    const unsigned long long index = blockIdx.x * COMBINE_THREADS + threadIdx.x;
    const long long token = index / (HIDDEN / 8);
    const int feature = index % (HIDDEN / 8) * 8;
    float totals[8] = {};
    for (int first = 0; first < SELECTED; first += TOGETHER) {
        const long long slot = token * SELECTED + first;
        bool used[TOGETHER];
        float weights[TOGETHER];
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const bool exists = token < tokens && first + i < SELECTED;
            used[i] = exists && expert_of(selected[slot + i]) >= 0;
            weights[i] = exists ? float(routing[slot + i]) : 0.0f;
        }
        mirgen::wait_for_previous_kernel();
        mirgen::allow_next_kernel();
        Eight terms[TOGETHER] = {};
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            if (used[i]) terms[i] = mirgen::load<Eight>(input + (slot + i) * HIDDEN + feature);
        }
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
#pragma unroll
            for (int j = 0; j < 8; ++j) totals[j] += used[i] ? __fmul_rn(terms[i][j], weights[i]) : 0.0f;
        }
    }
    if (token >= tokens) return;
    Eight result;
#pragma unroll
    for (int j = 0; j < 8; ++j) result[j] = Bf16(totals[j]);
    if (mirgen::is_aligned(output)) return mirgen::store(output + 8 * index, result);
#pragma unroll
    for (int j = 0; j < 8; ++j) output[8 * index + j] = result[j];
#line 933 "_grouped_moe.cu"
}
#undef MIRGEN_ENTRY
#endif
