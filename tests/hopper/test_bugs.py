"""The emulator's reports beyond those of the manual's GEMM, and CUDA's own way to clusters."""

# ruff: noqa: E501

import numpy as np
import pytest

import mirgen
from tests.emulator.cases import Cases

TOP = """\
#include "mirgen/cluster.cuh"
#include "mirgen/tma.cuh"
#include "mirgen/wgmma.cuh"
using namespace mirgen;
extern __shared__ __align__(1024) int s[];
__shared__ Mbarrier bar;
#define START(arrivals) if (t == 0) bar.init(arrivals); cluster_sync();
#define READY float sum[4] = {}; unsigned a[4] = {}; s[t] = 0; fence_async_proxy(); __syncthreads(); wgmma_fence(sum, a);
#define PRODUCT(...) wgmma_bf16(sum, a, describe<0>(s __VA_ARGS__, 128)); wgmma_commit();
"""
EXITED = "missing barrier: this reaches the shared memory of a block that may have exited"
WRONG = {
    "A changed": ("READY PRODUCT() a[1] = 1; wgmma_wait(sum);", "missing wait: a write of the registers that a wgmma reads as A"),
    "no commit": ("READY wgmma_bf16(sum, a, describe<0>(s, 128)); wgmma_wait(sum); y[t] = sum[0];", "missing wait: a read of the accumulators"),
    "sums changed": ("READY PRODUCT() wgmma_wait(sum); sum[2] *= x[0]; PRODUCT()", "missing fence: this wgmma's sums were written after"),
    "A loaded late": ("READY a[3] = x[0]; PRODUCT()", "missing fence: this wgmma's registers of A were written after"),
    "no proxy fence": ("READY s[t] = 1; __syncthreads(); PRODUCT()", "missing fence: a wgmma reads shared memory that a thread stored"),
    "no barrier": ("READY s[t] = 1; fence_async_proxy(); PRODUCT()", "a stage is read before it arrives: a wgmma reads"),
    "a barrier is no wait": ("READY PRODUCT() __syncthreads(); s[t] = 1;", "a stage is refilled while in use: a wgmma"),
    "operand overrun": ("READY PRODUCT(+ 200)", "a read of 16 bytes past the end of dynamic shared memory"),
    "divergent descriptors": ("READY PRODUCT(+ t % 2 * 4)", "the threads of a warp give a wgmma different descriptors"),
    "three warps": ("READY if (t < 96) { PRODUCT() wgmma_wait(sum); }", "a wgmma needs all 128 threads"),
    "own copy": ("START(1) if (t == 0) { bar.arrive_expecting(16); copy_bulk(s, x, 16, bar); } __syncthreads(); y[t] = s[0];", "a stage is read before it arrives"),
    "refilled under a reader": ("START(1) y[128 * b + t] = s[0]; if (t == 100) copy_bulk(s, x, 16, bar);", "a stage is refilled while in use: a bulk copy writes"),
    "a copy outlives its block": ("START(1) if (t == 0) copy_bulk(s, x, 16, bar);", "missing wait: a block exits while this bulk copy"),
    "copy overrun": ("START(1) if (t == 0) copy_bulk(s + 252, x, 32, bar);", "a write of 32 bytes past the end of dynamic shared memory"),
    "no map": ("TensorMap map = {}; load_tile(s, map, bar, 0);", "this is no tensor map"),
    "no first sync": ("*in_block(s + t, 1 - b) = 1; cluster_sync();", "missing barrier: this reaches the shared memory of a block that may not have started"),
    "a block's barrier": ("cluster_sync(); s[t] = 1; __syncthreads(); y[128 * b + t] = *in_block(s + t, 1 - b); cluster_sync();", "missing barrier: a "),
    "the first exits": ("cluster_sync(); if (b == 1) __nanosleep(1), __nanosleep(1), *in_block(s + t, 0) = 1;", EXITED),
    "the second may exit": ("cluster_sync(); if (b == 0) *in_block(s + t, 1) = 1; else __nanosleep(1), __nanosleep(1);", EXITED),
    "no such rank": ("cluster_sync(); y[t] = *in_block(s, 2);", "a cluster of 2 blocks has none of rank 2"),
    "remote wait": ("START(1) in_block(&bar, 1 - b)->wait(0);", "a thread can wait only at an mbarrier of its own block"),
    "half a sync": ("if (t < 64) cluster_sync(); __syncthreads();", "a loop never ends"),
}  # fmt: skip


def cases_of(root, bodies, top, **options):
    return Cases(root, bodies, top, family='architectures=["sm_90a"]', **options)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    bodies = {name: body for name, (body, _) in WRONG.items()}
    return cases_of(tmp_path_factory.mktemp("bugs"), bodies, TOP, launch=", cluster=2")


@pytest.mark.parametrize("name", WRONG)
def test_a_bug_is_reported(cases, name):
    report = cases.report(name, np.ones(8), np.zeros(256), blocks=2, threads=128)
    assert report.startswith(f"Cases.run: {WRONG[name][1]}"), report
    assert cases.place(name) in report


def test_a_tile_that_the_card_would_fault_on(hopper, emulator):
    x, y = np.ones((2, 4, 8), np.uint16)
    with pytest.raises(mirgen.EmulationError, match="a tile starts at element 3 of a row"):
        hopper.Tiles().move(x, y, height=1, width=8, swizzle=0, row=0, column=3)


@pytest.mark.slow
def test_cooperative_groups(tmp_path, card):
    body = """
        __shared__ int own[32]; const auto all = cooperative_groups::this_cluster();
        own[t] = 100 * b + t; all.sync();
        y[32 * b + t] = all.map_shared_rank(own, (all.block_rank() + 1) % all.num_blocks())[t];
        all.sync();"""
    top, attribute = "#include <cooperative_groups.h>", "__cluster_dims__(4)"
    cases = cases_of(tmp_path, {"": body}, top, adopted=True, attribute=attribute)
    y = cases.run(card, "", y=np.zeros(256), blocks=8, threads=32).reshape(8, 32)
    assert (y == 100 * np.array([1, 2, 3, 0, 5, 6, 7, 4])[:, None] + np.arange(32)).all(), y


@pytest.mark.slow
def test_every_width_of_wgmma(tmp_path, card):
    """With ones in B, each sum is its row's of A, added to the sum's own number."""
    top = f"""{TOP}
        template <int N> __device__ void product(int* y) {{
            float sum[N / 2];
            unsigned a[4] = {{0x3F803F80, 0x40004000, 0x3F803F80, 0x40004000}};
            _Pragma("unroll") for (int i = 0; i < N / 2; ++i) sum[i] = 100 * i;
            const auto ones = describe<0>(s, 0, 0);
            wgmma_fence(sum, a);
            wgmma_bf16(sum, a, ones);
            wgmma_bf16(sum, ones, ones);
            wgmma_commit();
            wgmma_wait(sum);
            _Pragma("unroll") for (int i = 0; i < N / 2; ++i) if (threadIdx.x == 77) y[16 * (N - 8) + i] = sum[i];
            if constexpr (N > 8) product<N - 8>(y);
        }}"""
    body = "s[t] = 0x3F803F80; fence_async_proxy(); __syncthreads(); product<256>(y);"
    cases = cases_of(tmp_path, {"": body}, top)
    cases.assert_assembles()
    y, i = cases.run(card, "", y=np.zeros(4096), threads=128).reshape(32, 128), np.arange(128)
    expected = (100 * i + 32 + i // 2 % 2 * 16) * (i < 4 * np.arange(1, 33)[:, None])
    assert (y == expected).all(), np.argwhere(y != expected)
