// selected_dense_moe.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/moe/selected_dense_moe.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

enum class GateUpLayout { separate, fused_contiguous, fused_interleaved };
enum class Activation { silu, gelu_tanh, clamped_silu };
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long output_features = MIRGEN_output_features;
[[maybe_unused]] constexpr long long expert_count = MIRGEN_expert_count;
[[maybe_unused]] constexpr long long selected_count = MIRGEN_selected_count;
[[maybe_unused]] constexpr GateUpLayout gate_up_layout = static_cast<GateUpLayout>(MIRGEN_gate_up_layout);
[[maybe_unused]] constexpr bool gate_transposed = MIRGEN_gate_transposed;
[[maybe_unused]] constexpr bool up_transposed = MIRGEN_up_transposed;
[[maybe_unused]] constexpr bool down_transposed = MIRGEN_down_transposed;
[[maybe_unused]] constexpr bool gate_bias = MIRGEN_gate_bias;
[[maybe_unused]] constexpr bool up_bias = MIRGEN_up_bias;
[[maybe_unused]] constexpr bool down_bias = MIRGEN_down_bias;
[[maybe_unused]] constexpr Activation activation = static_cast<Activation>(MIRGEN_activation);
[[maybe_unused]] constexpr bool fused = MIRGEN_fused;
[[maybe_unused]] constexpr long long gate_rows = MIRGEN_gate_rows;
[[maybe_unused]] constexpr bool paired = MIRGEN_paired;
[[maybe_unused]] constexpr long long lane_columns = MIRGEN_lane_columns;

#line 1 "templates/moe/experts.cuh"
// What the general kernels of a mixture-of-experts layer share.
#line 1 "templates/linear/gates.cuh"
// How gate and up are combined.

#line 4 "templates/linear/gates.cuh"
__device__ __forceinline__ float times_sigmoid(float value, float argument) {
    return value / (1.0f + expf(-argument));
}

// The clamps let a NaN through.
template <Activation Kind>
struct Gate {
    float alpha, limit, up_shift;

    __device__ __forceinline__ float operator()(float gate, float up) const {
        if (Kind == Activation::clamped_silu) {
            gate = gate > limit ? limit : gate;
            up = up > limit ? limit : up < -limit ? -limit : up;
            return times_sigmoid(gate, alpha * gate) * (up + up_shift);
        }
        if (Kind == Activation::gelu_tanh) {
            // (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for negative z.
            return times_sigmoid(gate, 1.5957691216f * (gate + 0.044715f * gate * gate * gate)) * up;
        }
        return times_sigmoid(gate, gate) * up;
    }
};

#line 5 "templates/moe/experts.cuh"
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

// Combines gate and up, which are already rounded to bf16.
__device__ __forceinline__ float activate(float gate, float up, float alpha, float limit, float up_shift) {
    return Gate<activation>{alpha, limit, up_shift}(gate, up);
}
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

#line 4 "templates/moe/selected_dense_moe.cu.j2"
using Bf16 = __nv_bfloat16;

// A warp's product of `x` with one row of a Rows x Columns matrix. Every lane gets it.
template <bool Transposed, long long Rows, long long Columns>
__device__ __forceinline__ float warp_dot(const Bf16* matrices, long long expert, int row, const Bf16* x) {
    const Bf16* first = matrices + expert * Rows * Columns + row * (Transposed ? 1 : Columns);
    float sum = 0.0f;
#pragma unroll 4
    for (int i = threadIdx.x; i < Columns; i += 32) sum = fmaf(first[i * (Transposed ? Rows : 1)], x[i], sum);
#pragma unroll
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    return sum;
}

// The products of `x` with Width neighbouring rows, from `row` on, of a transposed matrix. Each lane
// has its own rows, and the warps take turns at the columns. The whole block must call it.
template <int Width, long long Rows, long long Columns>
__device__ __forceinline__ mirgen::Vec<float, Width> block_dots(
    const Bf16* matrices, long long expert, int row, const Bf16* x) {
    extern __shared__ float shares[];
    const Bf16* first = matrices + expert * Rows * Columns + row;
    mirgen::Vec<float, Width> sums = {};
    if (row < Rows) {
#pragma unroll 4
        for (int i = threadIdx.y; i < Columns; i += blockDim.y) {
            const auto weights = mirgen::load<mirgen::Vec<Bf16, Width>>(first + i * Rows);
            for (int j = 0; j < Width; ++j) sums[j] = fmaf(weights[j], x[i], sums[j]);
        }
    }
    for (int j = 0; j < Width; ++j) shares[(threadIdx.y * Width + j) * 32 + threadIdx.x] = sums[j];
    __syncthreads();
    sums = {};
    for (int warp = 0; warp < blockDim.y; ++warp) {
        for (int j = 0; j < Width; ++j) sums[j] += shares[(warp * Width + j) * 32 + threadIdx.x];
    }
    return sums;
}

// A block owns some inner features of one assignment: a lane each where gate and up are paired in
// memory, and otherwise a warp each.
#line 225 "selected_dense_moe.cu"
// Project to gate and up, round each to bf16 after its bias, and combine them.
#if defined(MIRGEN_ENTRY_SelectedDenseMoe_gated_u32)
#define MIRGEN_ENTRY SelectedDenseMoe_gated_u32
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using gate_weight_type = __nv_bfloat16;
using up_weight_type = __nv_bfloat16;
using gate_biases_type = __nv_bfloat16;
using up_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_gated_i32)
#define MIRGEN_ENTRY SelectedDenseMoe_gated_i32
using input_type = __nv_bfloat16;
using selected_type = int;
using gate_weight_type = __nv_bfloat16;
using up_weight_type = __nv_bfloat16;
using gate_biases_type = __nv_bfloat16;
using up_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_gated_i64)
#define MIRGEN_ENTRY SelectedDenseMoe_gated_i64
using input_type = __nv_bfloat16;
using selected_type = long long;
using gate_weight_type = __nv_bfloat16;
using up_weight_type = __nv_bfloat16;
using gate_biases_type = __nv_bfloat16;
using up_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    const selected_type* __restrict__ selected,
    const gate_weight_type* __restrict__ gate_weight,
    const up_weight_type* __restrict__ up_weight,
    const gate_biases_type* __restrict__ gate_biases,
    const up_biases_type* __restrict__ up_biases,
    output_type* __restrict__ output,
    const long long tokens,
    const long long input_stride0,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 45 "templates/moe/selected_dense_moe.cu.j2"
    const long long slot = blockIdx.z * selected_count + blockIdx.y, expert = expert_of(selected[slot]);
    const int feature = paired ? blockIdx.x * 32 + threadIdx.x : blockIdx.x * 8 + threadIdx.y;
    const Bf16* x = input + blockIdx.z * input_stride0;
    float gate = 0.0f, up = 0.0f;
    if (expert >= 0) {
        if constexpr (paired) {
            const auto sums = block_dots<2, gate_rows, HIDDEN>(gate_weight, expert, 2 * feature, x);
            gate = sums[0];
            up = sums[1];
        } else if (feature < INNER) {
            gate = warp_dot<gate_transposed, gate_rows, HIDDEN>(gate_weight, expert, gate_row(feature), x);
            const Bf16* ups = fused ? gate_weight : up_weight;
            up = warp_dot<up_transposed, gate_rows, HIDDEN>(ups, expert, up_row(feature), x);
        }
    }
    if (feature >= INNER || (paired ? threadIdx.y : threadIdx.x) != 0) return;
    float result = 0.0f;
    if (expert >= 0) {
        if (gate_bias) gate += float(gate_biases[expert * gate_rows + gate_row(feature)]);
        if (up_bias) up += float((fused ? gate_biases : up_biases)[expert * gate_rows + up_row(feature)]);
        result = activate(round_to_bf16(gate), round_to_bf16(up), alpha, limit, up_shift);
    }
    output[slot * INNER + feature] = Bf16(result);
#line 293 "selected_dense_moe.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 70 "templates/moe/selected_dense_moe.cu.j2"
// Which Width hidden features a thread of `reduce` or `project` works on: a lane has its own where the
// down matrix is transposed, and otherwise a warp has one.
template <int Width>
struct Down {
    const int first = down_transposed ? (blockIdx.x * 32 + threadIdx.x) * Width : blockIdx.x * 8 + threadIdx.y;
    const bool writes = first < HIDDEN && (down_transposed ? threadIdx.y : threadIdx.x) == 0;

    // One assignment's terms, for the threads that write. The whole block must call it.
    __device__ __forceinline__ mirgen::Vec<float, Width> terms(
        const Bf16* x, long long expert, float routing, const Bf16* weight, const Bf16* biases) const {
        mirgen::Vec<float, Width> sums = {};
        if (expert < 0) return sums;
        if constexpr (down_transposed) {
            sums = block_dots<Width, HIDDEN, INNER>(weight, expert, first, x);
        } else if (first < HIDDEN) {
            sums[0] = warp_dot<false, HIDDEN, INNER>(weight, expert, first, x);
        }
        for (int j = 0; j < Width && writes; ++j) {
            if (down_bias) sums[j] += float(biases[expert * HIDDEN + first + j]);
            sums[j] = __fmul_rn(round_to_bf16(sums[j]), routing);
        }
        return sums;
    }
};

// A block owns some hidden features of one token, and takes its experts in turn.
#line 325 "selected_dense_moe.cu"
// Project down, round to bf16 after the bias, and sum with the routing weights.
#if defined(MIRGEN_ENTRY_SelectedDenseMoe_reduce_u32_bf16)
#define MIRGEN_ENTRY SelectedDenseMoe_reduce_u32_bf16
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using routing_type = __nv_bfloat16;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_reduce_u32_f32)
#define MIRGEN_ENTRY SelectedDenseMoe_reduce_u32_f32
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using routing_type = float;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_reduce_i32_bf16)
#define MIRGEN_ENTRY SelectedDenseMoe_reduce_i32_bf16
using input_type = __nv_bfloat16;
using selected_type = int;
using routing_type = __nv_bfloat16;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_reduce_i32_f32)
#define MIRGEN_ENTRY SelectedDenseMoe_reduce_i32_f32
using input_type = __nv_bfloat16;
using selected_type = int;
using routing_type = float;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_reduce_i64_bf16)
#define MIRGEN_ENTRY SelectedDenseMoe_reduce_i64_bf16
using input_type = __nv_bfloat16;
using selected_type = long long;
using routing_type = __nv_bfloat16;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_reduce_i64_f32)
#define MIRGEN_ENTRY SelectedDenseMoe_reduce_i64_f32
using input_type = __nv_bfloat16;
using selected_type = long long;
using routing_type = float;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    const selected_type* __restrict__ selected,
    const routing_type* __restrict__ routing,
    const down_weight_type* __restrict__ down_weight,
    const down_biases_type* __restrict__ down_biases,
    output_type* __restrict__ output,
    const long long tokens,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 97 "templates/moe/selected_dense_moe.cu.j2"
    const Down<1> down;
    float total = 0.0f;
    for (long long slot = blockIdx.y * selected_count; slot < (blockIdx.y + 1) * selected_count; ++slot) {
        const long long expert = expert_of(selected[slot]);
        total += down.terms(input + slot * INNER, expert, routing[slot], down_weight, down_biases)[0];
        if (down_transposed) __syncthreads();
    }
    if (down.writes) output[blockIdx.y * input_features + down.first] = Bf16(total);
#line 397 "selected_dense_moe.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 107 "templates/moe/selected_dense_moe.cu.j2"
// A block owns some hidden features of one assignment.
#line 404 "selected_dense_moe.cu"
// Write the terms that `reduce` sums, routing weights included.
#if defined(MIRGEN_ENTRY_SelectedDenseMoe_project_u32_bf16)
#define MIRGEN_ENTRY SelectedDenseMoe_project_u32_bf16
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using routing_type = __nv_bfloat16;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using partials_type = float;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_project_u32_f32)
#define MIRGEN_ENTRY SelectedDenseMoe_project_u32_f32
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using routing_type = float;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using partials_type = float;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_project_i32_bf16)
#define MIRGEN_ENTRY SelectedDenseMoe_project_i32_bf16
using input_type = __nv_bfloat16;
using selected_type = int;
using routing_type = __nv_bfloat16;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using partials_type = float;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_project_i32_f32)
#define MIRGEN_ENTRY SelectedDenseMoe_project_i32_f32
using input_type = __nv_bfloat16;
using selected_type = int;
using routing_type = float;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using partials_type = float;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_project_i64_bf16)
#define MIRGEN_ENTRY SelectedDenseMoe_project_i64_bf16
using input_type = __nv_bfloat16;
using selected_type = long long;
using routing_type = __nv_bfloat16;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using partials_type = float;
#elif defined(MIRGEN_ENTRY_SelectedDenseMoe_project_i64_f32)
#define MIRGEN_ENTRY SelectedDenseMoe_project_i64_f32
using input_type = __nv_bfloat16;
using selected_type = long long;
using routing_type = float;
using down_weight_type = __nv_bfloat16;
using down_biases_type = __nv_bfloat16;
using partials_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    const selected_type* __restrict__ selected,
    const routing_type* __restrict__ routing,
    const down_weight_type* __restrict__ down_weight,
    const down_biases_type* __restrict__ down_biases,
    partials_type* __restrict__ partials,
    const long long tokens,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 109 "templates/moe/selected_dense_moe.cu.j2"
    constexpr int WIDTH = down_transposed ? lane_columns : 1;
    const Down<WIDTH> down;
    const long long slot = blockIdx.z * selected_count + blockIdx.y, expert = expert_of(selected[slot]);
    const auto terms = down.terms(input + slot * INNER, expert, routing[slot], down_weight, down_biases);
    for (int j = 0; j < WIDTH && down.writes; ++j) partials[slot * HIDDEN + down.first + j] = terms[j];
#line 473 "selected_dense_moe.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 116 "templates/moe/selected_dense_moe.cu.j2"
// A thread owns one hidden feature of one token.
#line 480 "selected_dense_moe.cu"
// Sum each token's partials.
#if defined(MIRGEN_ENTRY_SelectedDenseMoe_finalize)
#define MIRGEN_ENTRY SelectedDenseMoe_finalize
using partials_type = float;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const partials_type* __restrict__ partials,
    output_type* __restrict__ output,
    const long long tokens,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 118 "templates/moe/selected_dense_moe.cu.j2"
    const int feature = blockIdx.x * 256 + threadIdx.x;
    if (feature >= HIDDEN) return;
    float total = 0.0f;
    for (int i = 0; i < SELECTED; ++i) total += partials[(blockIdx.y * selected_count + i) * HIDDEN + feature];
    output[blockIdx.y * input_features + feature] = Bf16(total);
#line 501 "selected_dense_moe.cu"
}
#undef MIRGEN_ENTRY
#endif
