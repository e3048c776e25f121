// blas.cu: written by `mirgen build`. Do not edit.
// Its spec is kernels/rows.py
#line 1 "legacy/axpy.cu"
#include <cstdint>
#ifndef __CUDACC_RTC__
#include <vector>
#endif

#line 6 "legacy/axpy.cu"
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
#line 22 "blas.cu"
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

// These compare each function's signature with its spec.
namespace mirgen::signature {
template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
// Integers of one size and sign are alike, such as `long` and `long long`.
template <class T> struct Plain { using type = T; };
template <> struct Plain<char> { using type = signed char; };
template <> struct Plain<long> : Plain<decltype(0LL)> {};
template <> struct Plain<unsigned long> : Plain<decltype(0ULL)> {};
template <class T> struct Plain<const T> { using type = const typename Plain<T>::type; };
template <class T> struct Plain<volatile T> : Plain<T> {};
template <class T> struct Plain<const volatile T> : Plain<const T> {};
template <class T> struct Plain<T*> { using type = typename Plain<T>::type*; };
template <int Index, class... All> struct At { using type = void; };
template <class First, class... Rest> struct At<0, First, Rest...> : Plain<First> {};
template <int Index, class First, class... Rest> struct At<Index, First, Rest...> : At<Index - 1, Rest...> {};
template <class Function> struct Of;
template <class... Parameters> struct Of<void (*)(Parameters...)> {
    static constexpr int count = sizeof...(Parameters);
    template <int Index, class T>
    static constexpr bool has = Index >= count || same<typename At<Index, Parameters...>::type, T>;
};
}  // namespace mirgen::signature

#if defined(MIRGEN_ENTRY_Blas_axpy)
using x_type = float;
#line 68 "kernels/rows.py"
static_assert(mirgen::signature::Of<decltype(&blas::axpy<x_type>)>::count == 5, "blas::axpy<x_type> must have the 5 parameters that its spec lists");
#line 70 "kernels/rows.py"
static_assert(mirgen::signature::Of<decltype(&blas::axpy<x_type>)>::has<0, int>, "parameter 1 of blas::axpy<x_type> must be int, for n, but is declared as int n");
static_assert(mirgen::signature::Of<decltype(&blas::axpy<x_type>)>::has<1, float>, "parameter 2 of blas::axpy<x_type> must be float, for a, but is declared as float a");
static_assert(mirgen::signature::Of<decltype(&blas::axpy<x_type>)>::has<2, const float*>, "parameter 3 of blas::axpy<x_type> must be const float*, for x, but is declared as const T* __restrict__ x");
static_assert(mirgen::signature::Of<decltype(&blas::axpy<x_type>)>::has<3, long long>, "parameter 4 of blas::axpy<x_type> must be long long, for step, but is declared as int64_t step");
static_assert(mirgen::signature::Of<decltype(&blas::axpy<x_type>)>::has<4, float*>, "parameter 5 of blas::axpy<x_type> must be float*, for y, but is declared as T* y");
#endif
