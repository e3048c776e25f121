// twice.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/twice.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#if defined(MIRGEN_ENTRY_Twice_run)
#define MIRGEN_ENTRY Twice_run
using x_type = float;
using y_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const x_type* __restrict__ x,
    y_type* __restrict__ y,
    const long long n) {
#line 2 "templates/twice.cu.j2"
    const long long i = blockIdx.x * 128ll + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
#line 19 "twice.cu"
}
#undef MIRGEN_ENTRY
#endif
