// The bound of a scan, from the start of a token's record. bounded_head.cu.j2 writes and explains it.
#pragma once

struct ScanBound {
    float scale, shift, per_error, per_norm, reach, mean_terms;

    __device__ __forceinline__ float of(float error, float norm, float rounding) const {
        return fmaf(per_error, error, fmaf(per_norm, norm + error, rounding / 4 * fmaf(reach, norm + error, mean_terms)));
    }
};
