// What the general kernels of a mixture-of-experts layer share.
#pragma once
#include "linear/gates.cuh"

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
