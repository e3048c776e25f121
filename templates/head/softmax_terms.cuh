// What a scan knows of an id's term in the softmax's sum.
#pragma once
#include "draw_rules.cuh"
#include "scan_bound.cuh"

// exp(score - reference), by an id's ceiling, its estimate and its floor.
struct Terms {
    float of[3];

    __device__ __forceinline__ Terms operator+(const Terms& other) const {
        return { {of[0] + other.of[0], of[1] + other.of[1], of[2] + other.of[2]} };
    }
};

// A score that is not a number has no probability.
__device__ __forceinline__ float term_of(float score, float reference) {
    return score > -INFINITY ? __expf(gap(score, reference)) : 0.0f;
}

__device__ __forceinline__ Terms scanned_terms(const Rules& rules, float ceiling, float bound, Marks marks, float reference) {
    return { {term_of(rules.ceiling(ceiling, marks), reference), term_of(rules.score(ceiling - bound, marks), reference),
              term_of(rules.score(ceiling - 2 * bound, marks), reference)} };
}

template <int Threads>
__device__ __forceinline__ Terms sum_terms(Terms own) {
    return mirgen::block_reduce<Threads>(own, [](Terms a, Terms b) { return a + b; });
}
