// The ring of stages that one warpgroup fills, and that others multiply with `wgmma`.
#pragma once

// The swizzle of a stage's inputs goes by their addresses.
extern __shared__ __align__(1024) char staged_in_panels[];

template <int Stages>
struct RingPlace {
    unsigned index = 0, parity = 0;

    __device__ __forceinline__ void advance() {
        if (++index == Stages) index = 0, parity ^= 1;
    }
};
