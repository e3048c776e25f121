// A warp normalizes and rotates one head. A lane has every 32nd of its pairs: an element of each half.
#pragma once
#include "linear/operands.cuh"
#include "mirgen/reduce.cuh"

template <int Dim>
struct HeadShare {
    static constexpr int PAIRS = Dim / 2, OWN = (PAIRS + 31) / 32;
    float halves[2][OWN];

    static __device__ __forceinline__ int pair(int i) { return 32 * i + threadIdx.x % 32; }

    // `at(index)` gives an element.
    template <class At>
    __device__ __forceinline__ void load(At at) {
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) halves[i % 2][i / 2] = pair(i / 2) < PAIRS ? float(at(i % 2 * PAIRS + pair(i / 2))) : 0.0f;
    }

    template <class T>
    __device__ __forceinline__ void store(T* head) const {
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) {
            if (pair(i / 2) < PAIRS) head[i % 2 * PAIRS + pair(i / 2)] = T(halves[i % 2][i / 2]);
        }
    }

    __device__ __forceinline__ void normalize(const HeadShare& weight, float eps, float offset) {
        float squares = 0.0f;
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) squares = fmaf(halves[i % 2][i / 2], halves[i % 2][i / 2], squares);
        const float factor = rsqrtf(mirgen::warp_sum(squares) / Dim + eps);
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) halves[i % 2][i / 2] *= factor * (weight.halves[i % 2][i / 2] + offset);
    }
};

// The fields of a spec that is `Rotating`.
struct Rates {
    double decay, slowed, kept_base, kept_by_pair, kept_by_rate;
    float magnitude;
};

// The angles of one position. They are worked out in f64, since f32 would lose them in a long context.
template <int Dim>
struct Turn {
    using Share = HeadShare<Dim>;
    float cosines[Share::OWN], sines[Share::OWN];

    __device__ __forceinline__ Turn(const Rates& rates, long long position) {
#pragma unroll
        for (int i = 0; i < Share::OWN; ++i) {
            const double pair = Share::pair(i), rate = exp2(-pair * rates.decay);
            const double kept = fmin(1.0, fmax(0.0, rates.kept_base + pair * rates.kept_by_pair + rate * rates.kept_by_rate));
            const double turns = position * rate * (kept + (1.0 - kept) * rates.slowed) * 0.15915494309189535;
            sincospif(2.0f * float(turns - rint(turns)), &sines[i], &cosines[i]);
            sines[i] *= rates.magnitude;
            cosines[i] *= rates.magnitude;
        }
    }

    __device__ __forceinline__ void operator()(Share& head) const {
#pragma unroll
        for (int i = 0; i < Share::OWN; ++i) {
            const float first = head.halves[0][i], second = head.halves[1][i];
            head.halves[0][i] = first * cosines[i] - second * sines[i];
            head.halves[1][i] = second * cosines[i] + first * sines[i];
        }
    }
};
