// _sampler.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/sampler.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

[[maybe_unused]] constexpr long long THREADS = 512;

#line 1 "mirgen/pipeline.cuh"
// Work that goes on in the background: copies into shared memory, and the launch of the next kernel.

#line 4 "mirgen/pipeline.cuh"
namespace mirgen {

// Starts copying 16 aligned bytes from global to shared memory. Unless `valid`, it reads nothing and
// writes zeros. The bytes are this thread's after `wait_for_copies`, and others' after a barrier too.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_async(shared, valid ? global : nullptr);
#else
#line 12 "mirgen/pipeline.cuh"
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global), "r"(valid ? 16 : 0) : "memory");
#endif
#line 15 "mirgen/pipeline.cuh"
}

// Makes a group of the copies that this thread has started since its last group.
__device__ __forceinline__ void commit_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_commit_copies();
#else
#line 22 "mirgen/pipeline.cuh"
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
#line 24 "mirgen/pipeline.cuh"
}

// Waits for all but this thread's latest Pending groups.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_copies(Pending);
#else
#line 32 "mirgen/pipeline.cuh"
    asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
#line 34 "mirgen/pipeline.cuh"
}

// Asks L2 for the global memory at an address. It reads nothing, so it may come before any wait.
__device__ __forceinline__ void prefetch_to_l2(const void* global) {
#ifndef MIRGEN_EMULATOR
    asm volatile("prefetch.global.L2 [%0];" :: "l"(global));
#endif
#line 41 "mirgen/pipeline.cuh"
}

// The same for a range of whole, aligned 16-byte chunks. From sm_90 on, that is one instruction.
__device__ __forceinline__ void prefetch_to_l2(const void* global, unsigned bytes) {
#if !defined(MIRGEN_EMULATOR) && __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(global), "r"(bytes));
#else
#line 48 "mirgen/pipeline.cuh"
    for (unsigned offset = 0; offset < bytes; offset += 128) prefetch_to_l2(static_cast<const char*>(global) + offset);
#endif
#line 50 "mirgen/pipeline.cuh"
}

// In a kernel whose launch has `overlap=True`: waits until the kernel before it has ended, and its
// writes can be seen. Every block must call it.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_previous_kernel();
#elif __CUDA_ARCH__ >= 900
#line 58 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#line 60 "mirgen/pipeline.cuh"
}

// Once every block has called this or exited, a next kernel with `overlap=True` may start. If they all
// do so before their wait, it may also run beside the kernels before this one.
__device__ __forceinline__ void allow_next_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_allow_next_kernel();
#elif __CUDA_ARCH__ >= 900
#line 68 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
#line 70 "mirgen/pipeline.cuh"
}

}  // namespace mirgen
#line 1 "templates/head/inverse_draw.cuh"
// A draw from a short list: one random number, and the running sum of the weights.

#line 4 "templates/head/inverse_draw.cuh"
using Wide = unsigned long long;

// The first word of Philox4x64-10 (Salmon et al., 2011), for the key (seed, 0) and the counter (counter, 0, 0, 0).
__device__ __forceinline__ Wide philox(Wide seed, Wide counter) {
    constexpr Wide FIRST = 0xD2E7470EE14C6C93, SECOND = 0xCA5A826395121157;
    Wide a = counter, b = 0, c = 0, d = 0, other_key = 0;
    for (int round = 0; round < 10; ++round) {
        const Wide next_a = __umul64hi(SECOND, c) ^ b ^ seed, next_c = __umul64hi(FIRST, a) ^ d ^ other_key;
        b = SECOND * c;
        d = FIRST * a;
        a = next_a;
        c = next_c;
        seed += 0x9E3779B97F4A7C15;
        other_key += 0xBB67AE8584CAA73B;
    }
    return a;
}

struct Stop {
    int index;
    Wide mass;
};

// For one warp: the first index at which the running sum of the weights passes `target`, and that sum.
// Weights are integers, so sums are exact and an index of weight 0 is never the first.
template <class Weight>
__device__ __forceinline__ Stop first_past(Wide target, int count, Weight weight) {
    const int lane = threadIdx.x % 32;
    Wide before = 0;
    for (int first = 0; first < count; first += 32) {
        Wide running = first + lane < count ? weight(first + lane) : 0;
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const Wide earlier = __shfl_up_sync(~0u, running, step);
            if (lane >= step) running += earlier;
        }
        const unsigned past = __ballot_sync(~0u, before + running > target);
        before += __shfl_sync(~0u, running, past ? __ffs(past) - 1 : 31);
        if (past) return {first + __ffs(past) - 1, before};
    }
    return {0, before};
}

#line 4 "templates/head/sampler.cu.j2"
// A warp owns a token at a time. There is one block, so that the counter is read before it moves.
#line 143 "_sampler.cu"
// Pick one id of each row, whose values descend, and add `tokens` to the counter.
#if defined(MIRGEN_ENTRY_Sampler_execute_u32_i64_i64)
#define MIRGEN_ENTRY Sampler_execute_u32_i64_i64
using values_type = float;
using ids_type = unsigned;
using output_type = long long;
using generator_type = long long;
using temperatures_type = float;
using top_ps_type = float;
#elif defined(MIRGEN_ENTRY_Sampler_execute_u32_i64_u64)
#define MIRGEN_ENTRY Sampler_execute_u32_i64_u64
using values_type = float;
using ids_type = unsigned;
using output_type = long long;
using generator_type = unsigned long long;
using temperatures_type = float;
using top_ps_type = float;
#elif defined(MIRGEN_ENTRY_Sampler_execute_u32_i32_i64)
#define MIRGEN_ENTRY Sampler_execute_u32_i32_i64
using values_type = float;
using ids_type = unsigned;
using output_type = int;
using generator_type = long long;
using temperatures_type = float;
using top_ps_type = float;
#elif defined(MIRGEN_ENTRY_Sampler_execute_u32_i32_u64)
#define MIRGEN_ENTRY Sampler_execute_u32_i32_u64
using values_type = float;
using ids_type = unsigned;
using output_type = int;
using generator_type = unsigned long long;
using temperatures_type = float;
using top_ps_type = float;
#elif defined(MIRGEN_ENTRY_Sampler_execute_i64_i64_i64)
#define MIRGEN_ENTRY Sampler_execute_i64_i64_i64
using values_type = float;
using ids_type = long long;
using output_type = long long;
using generator_type = long long;
using temperatures_type = float;
using top_ps_type = float;
#elif defined(MIRGEN_ENTRY_Sampler_execute_i64_i64_u64)
#define MIRGEN_ENTRY Sampler_execute_i64_i64_u64
using values_type = float;
using ids_type = long long;
using output_type = long long;
using generator_type = unsigned long long;
using temperatures_type = float;
using top_ps_type = float;
#elif defined(MIRGEN_ENTRY_Sampler_execute_i64_i32_i64)
#define MIRGEN_ENTRY Sampler_execute_i64_i32_i64
using values_type = float;
using ids_type = long long;
using output_type = int;
using generator_type = long long;
using temperatures_type = float;
using top_ps_type = float;
#elif defined(MIRGEN_ENTRY_Sampler_execute_i64_i32_u64)
#define MIRGEN_ENTRY Sampler_execute_i64_i32_u64
using values_type = float;
using ids_type = long long;
using output_type = int;
using generator_type = unsigned long long;
using temperatures_type = float;
using top_ps_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const values_type* values,
    const ids_type* ids,
    output_type* output,
    generator_type* generator,
    const temperatures_type* temperatures,
    const top_ps_type* top_ps,
    const float temperature,
    const float top_p,
    const long long tokens,
    const long long k,
    const float logit_scale,
    const float softcap) {
#line 6 "templates/head/sampler.cu.j2"
    mirgen::allow_next_kernel();
    mirgen::wait_for_previous_kernel();
    const Wide seed = generator ? generator[0] : 0, counter = generator ? generator[1] : 0;
    __syncthreads();
    if (generator && threadIdx.x == 0) generator[1] = counter + tokens;

    const auto score = [&](float value) {
        return softcap > 0.0f ? softcap * tanhf(value * logit_scale / softcap) : value * logit_scale;
    };
    const float minus_infinity = __uint_as_float(0xFF800000);
    for (long long token = threadIdx.x / 32; token < tokens; token += THREADS / 32) {
        const float* row = values + token * k;
        const float heat = temperatures ? temperatures[token] : temperature, share = top_ps ? top_ps[token] : top_p;
        int index = 0;
        if (generator && heat > 0.0f && share > 0.0f) {
            const float best = score(row[0]);
            const auto weight = [&](int i) -> Wide {
                if (!(row[i] > minus_infinity)) return 0;
                const float own = score(row[i]);
                return __float2ull_rn(own >= best ? 0x1p40f : 0x1p40f * expf((own - best) / heat));
            };
            Wide mass = first_past(~0ull, k, weight).mass;
            if (share < 1.0f && mass) mass = first_past(Wide(ceil(double(share) * mass)) - 1, k, weight).mass;
            index = first_past(__umul64hi(philox(seed, counter + token), mass), k, weight).index;
        }
        if (threadIdx.x % 32 == 0) output[token] = row[0] > minus_infinity ? output_type(ids[token * k + index]) : -1;
    }
#line 252 "_sampler.cu"
}
#undef MIRGEN_ENTRY
#endif
