// Where one sequence's keys and values are, and which of them a query sees.
#pragma once

constexpr float LOG2_E = 1.4426950408889634f;
// The largest score before any is seen. It is finite, so that differences from it are numbers.
constexpr float NO_SCORE = -3e38f;

__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xFF800000); }

// `exp2f` would spend more instructions on results that are too small to count.
__device__ __forceinline__ float power_of_two(float exponent) {
#ifdef MIRGEN_EMULATOR
    return exp2f(exponent);
#else
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
#endif
}

// A sequence's row of the page table.
template <int PageSize>
struct PageRow {
    const int* entries;
    long long width, pages;

    __device__ __forceinline__ int clamped(int length) const { return max(0, int(min(1ll * length, min(width * PageSize, 0x7FF00000ll)))); }
    __device__ __forceinline__ int entry(unsigned position) const { return position / PageSize < width ? entries[position / PageSize] : -1; }
    __device__ __forceinline__ bool exists(int page) const { return 0 <= page && page < pages; }
};

// One head's keys, or its values.
template <class T, int PageSize>
struct HeadCache {
    T* start;
    long long page_stride, stride;

    __device__ __forceinline__ T* row(int page, unsigned position) const { return start + page * page_stride + position % PageSize * stride; }
};

// The first key that the query at a position sees.
__device__ __forceinline__ int window_start(int position, unsigned window) { return window && position >= 1ll * window ? position + 1 - window : 0; }

// What to multiply weighted values by, once their total and a sink are known. Scores are in powers of two.
__device__ __forceinline__ float final_factor(float top, float total, float sink) {
    const float both = fmaxf(top, sink), own = power_of_two(top - both), sum = total * own + power_of_two(sink - both);
    return total == 0.0f ? 0.0f : own / sum;
}
