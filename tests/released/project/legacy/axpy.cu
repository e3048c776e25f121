#include <cstdint>
#ifndef __CUDACC_RTC__
#include <vector>
#endif

namespace blas {
template <class T>
__global__ void axpy(int n, float a, const T* __restrict__ x, int64_t step, T* y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i * step];
}
}

#ifndef __CUDACC_RTC__
void launch(std::vector<float*> arrays) { blas::axpy<<<1, 32>>>(32, 1, arrays[0], 1, arrays[1]); }
#endif
