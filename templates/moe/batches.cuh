// The slots, each a token's choice of an expert, that one block multiplies by that expert's weights.
#pragma once
#include "mirgen/memory.cuh"

// Ids of 32 or, if `wide`, of 64 bits.
struct ExpertIds {
    const unsigned* words;
    bool wide;
    unsigned experts;

    // The expert that a slot selects, or -1.
    __device__ __forceinline__ int operator[](unsigned slot) const {
        const unsigned low = words[slot << wide], high = wide ? words[2 * slot + 1] : 0;
        return low < experts && !high ? low : -1;
    }
};

// There is nothing to do if `count` is 0. `sharers` neighbouring slots have one row of the input.
template <class Input, int Slots>
struct ExpertBatch {
    const Input* input;
    long long stride;
    unsigned sharers;
    int expert, count;

    static __device__ __forceinline__ unsigned* list() {
        __shared__ unsigned slots[Slots];
        return slots;
    }
    __device__ __forceinline__ unsigned output_row(int index) const { return Slots == 1 ? blockIdx.y : list()[index]; }
    __device__ __forceinline__ unsigned input_row(int index) const { return output_row(index) / sharers; }

    // Takes an entry of what `ExpertRoutes.group` wrote.
    __device__ __forceinline__ void read(const unsigned* schedule) {
        const uint4 entry = mirgen::load<uint4>(schedule + 4 * blockIdx.y);
        expert = entry.x;
        count = entry.z;
        for (int i = threadIdx.x; i < count; i += blockDim.x) list()[i] = schedule[4 * gridDim.y + entry.y + i];
        __syncthreads();
    }

    // With few slots, a block is launched for each. It has a batch if its slot is the first of one.
    template <int Most>
    __device__ __forceinline__ void find(const ExpertIds& ids) {
        expert = ids[blockIdx.y];
        count = expert >= 0;
        if (Slots == 1) return;
        const unsigned lane = threadIdx.x % 32;
        int others[(Most + 31) / 32], earlier = 0, later = 0;
#pragma unroll
        for (int i = 0; 32 * i < Most; ++i) others[i] = 32 * i + lane < gridDim.y ? ids[32 * i + lane] : -1;
#pragma unroll
        for (int i = 0; 32 * i < Most; ++i) {
            const unsigned slot = 32 * i + lane;
            const bool same = count && others[i] == expert, joins = same && slot >= blockIdx.y;
            const unsigned joining = __ballot_sync(~0u, joins), place = later + __popc(joining & ((1u << lane) - 1));
            if (joins && place < Slots && threadIdx.x < 32) list()[place] = slot;
            earlier += __popc(__ballot_sync(~0u, same && !joins));
            later += __popc(joining);
        }
        count = earlier % Slots ? 0 : min(later, Slots);
        __syncthreads();
    }
};

// A tile's prologue that gives each slot the factor of its token.
template <bool Given, int Selected>
struct GivenFactors {
    static constexpr bool SCALES = Given;
    const float* given;

    template <class Tile, class Batch>
    __device__ __forceinline__ void operator()(Tile, const Batch& batch, float* factors) const {
        for (int slot = threadIdx.x; Given && slot < batch.count; slot += Tile::THREADS) factors[slot] = given[batch.output_row(slot) / Selected];
    }
};
