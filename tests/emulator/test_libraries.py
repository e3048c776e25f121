"""NVIDIA's own headers run on the emulator as they stand, and give what they give on the GPU."""
# ruff: noqa: E501

import numpy as np
import pytest

from tests.emulator.cases import Cases, assert_rows

T = np.arange(128)
X = np.random.default_rng(0).integers(-999, 999, 512)
A = X[:128]


def tiles(function, size, values=A):
    return np.concatenate(
        [np.broadcast_to(function(tile), size) for tile in values.reshape(-1, size)]
    )


def among(chosen, function):
    """What the chosen lanes of each warp get from a function of their values."""
    result = np.zeros(128, int)
    for lanes in (chosen & (warp == T // 32) for warp in range(4)):
        result[lanes] = function(A[lanes])
    return result


def tiled(size, call):
    return f"const auto tile = cg::tiled_partition<{size}>(BLOCK); y[t] = {call};"


GROUPS_TOP = """\
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
#define BLOCK cg::this_thread_block()
__shared__ __align__(16) int s[512];"""
GROUPS = {
    "block": ("s[t] = x[t]; BLOCK.sync(); y[t] = s[BLOCK.size() - 1 - BLOCK.thread_rank()];", A[::-1]),
    "shuffle": (tiled(8, "tile.shfl(x[t], 3) + tile.meta_group_rank()"), A[T // 8 * 8 + 3] + T // 8),
    "ballot": (tiled(4, "tile.ballot(x[t] > 0)"), tiles(lambda v: (v > 0) @ [1, 2, 4, 8], 4)),
    "sum": (tiled(32, "cg::reduce(tile, x[t], cg::plus<int>())"), tiles(np.sum, 32)),
    "float": (tiled(16, "cg::reduce(tile, float(x[t]), cg::greater<float>())"), tiles(np.max, 16)),
    "two warps": (tiled(64, "cg::reduce(tile, x[t], cg::less<int>())"), tiles(np.min, 64)),
    "scan": (tiled(16, "cg::inclusive_scan(tile, x[t])"), tiles(np.cumsum, 16)),
    "long scan": (tiled(64, "cg::exclusive_scan(tile, x[t])"), tiles(np.cumsum, 64) - A),
    "tile's barrier": (tiled(64, "(s[t] = x[t], tile.sync(), s[t ^ 33])"), A[T ^ 33]),
    "sized at run time": (
        "const auto g = cg::tiled_partition(BLOCK, x[0] * 0 + 4); s[t] = x[t]; g.sync(); y[t] = s[t ^ 3];",
        A[T ^ 3],
    ),
    "coalesced": (
        "if (x[t] > 0) y[t] = cg::inclusive_scan(cg::coalesced_threads(), x[t]);",
        among(A > 0, np.cumsum),
    ),
    "labeled": (
        tiled(32, "cg::reduce(cg::labeled_partition(tile, x[t] & 1), x[t], cg::plus<int>())"),
        among(A % 2 == 0, np.sum) + among(A % 2 == 1, np.sum),
    ),
    "memcpy_async": ("cg::memcpy_async(BLOCK, s, x, 2048); cg::wait(BLOCK); y[t] = s[511 - t];", X[511 - T]),
}  # fmt: skip

CUB_TOP = """\
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#define OF_BLOCK(...) using Block = cub::__VA_ARGS__; __shared__ typename Block::TempStorage room;
#define OF_WARP(...) using Warp = cub::__VA_ARGS__; __shared__ typename Warp::TempStorage room[32];
#define ITEMS int items[4]; for (int i = 0; i < 4; ++i) items[i] = x[4 * t + i];"""
LARGER = "[](float a, float b) { return fmaxf(a, b); }"
CUB = {
    "block sum": ("OF_BLOCK(BlockReduce<int, 128>) const int v = Block(room).Sum(x[t]); if (!t) y[0] = v;", A.sum() * (T == 0)),
    "part of a block": (
        f"OF_BLOCK(BlockReduce<float, 1024>) const float v = Block(room).Reduce(x[t], {LARGER}, 128); if (!t) y[0] = v;",
        A.max() * (T == 0),
    ),
    "raking": (
        "OF_BLOCK(BlockReduce<int, 128, cub::BLOCK_REDUCE_RAKING>) const int v = Block(room).Sum(x[t]); if (!t) y[0] = v;",
        A.sum() * (T == 0),
    ),
    "block scan": ("OF_BLOCK(BlockScan<int, 128>) Block(room).ExclusiveSum(x[t], y[t]);", A.cumsum() - A),
    "scan of items": (
        "OF_BLOCK(BlockScan<int, 128, cub::BLOCK_SCAN_WARP_SCANS>) ITEMS Block(room).InclusiveSum(items, items); y[t] = items[2];",
        X.cumsum()[2::4],
    ),
    "sort": ("OF_BLOCK(BlockRadixSort<int, 128, 4>) ITEMS Block(room).Sort(items); y[t] = items[1];", np.sort(X)[1::4]),
    "load": (
        "OF_BLOCK(BlockLoad<int, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>) int items[4]; Block(room).Load(x, items, 300, 7); y[t] = items[3];",
        np.where(T < 75, X[3::4], 7),
    ),
    "store": (
        "OF_BLOCK(BlockStore<int, 128, 4, cub::BLOCK_STORE_TRANSPOSE>) ITEMS Block(room).Store(y, items, 99);",
        A * (T < 99),
    ),
    "warp sum": (
        "OF_WARP(WarpReduce<double, 8>) const int v = Warp(room[t / 8]).Sum(x[t]); if (t % 8 == 0) y[t] = v;",
        tiles(np.sum, 8) * (T % 8 == 0),
    ),
    "warp scan": ("OF_WARP(WarpScan<int>) Warp(room[t / 32]).InclusiveSum(x[t], y[t]);", tiles(np.cumsum, 32)),
}  # fmt: skip

LIBCU_TOP = """\
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/std/array>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda_pipeline.h>
#define BLOCK cooperative_groups::this_thread_block()
#define BARRIER __shared__ cuda::barrier<cuda::thread_scope_block> bar; if (!t) init(&bar, 128); __syncthreads();
__shared__ __align__(16) int s[512];"""
STAGES = """
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto pipe = cuda::make_pipeline(BLOCK, &state);
    for (int fetched = 0, used = 0; used < 4; ++used) {
        for (; fetched < 4 && fetched < used + 2; ++fetched) {
            pipe.producer_acquire();
            cuda::memcpy_async(BLOCK, s + fetched %% 2 * 128, x + fetched * 128, 512, pipe);
            pipe.producer_commit();
        }
        %s y[t] += s[used %% 2 * 128 + 127 - t]; pipe.consumer_release();
    }
"""
LIBCU = {
    "traits": (
        "const cuda::std::array<int, 2> a = {cuda::std::numeric_limits<short>::max(), cuda::std::is_signed_v<float>}; y[t] = a[t % 2];",
        np.where(T % 2, 1, 32767),
    ),
    "atomic": (
        "cuda::atomic_ref<int, cuda::thread_scope_device> a(y[0]); a.fetch_add(x[t], cuda::memory_order_relaxed);"
        "cuda::atomic_ref<int, cuda::thread_scope_block> c(y[1]); if (t == 127) c.store(5); else while (!c.load()) {}",
        np.r_[A.sum(), 5, [0] * 126],
    ),
    "barrier": ("BARRIER s[t] = x[t]; auto token = bar.arrive(); bar.wait(cuda::std::move(token)); y[t] = s[127 - t];", A[::-1]),
    "bulk copy": (
        "BARRIER cuda::memcpy_async(BLOCK, s, x, cuda::aligned_size_t<16>(2048), bar); bar.arrive_and_wait(); y[t] = s[511 - t];",
        X[511 - T],
    ),
    "small copies": ("BARRIER cuda::memcpy_async(s + t, x + t, 4, bar); bar.arrive_and_wait(); y[t] = s[127 - t];", A[::-1]),
    "pipeline": (STAGES % "pipe.consumer_wait();", X.reshape(4, 128).sum(0)[::-1]),
    "thread's pipeline": (
        "auto pipe = cuda::make_pipeline(); pipe.producer_acquire(); cuda::memcpy_async(s + t, x + t, 4, pipe);"
        "pipe.producer_commit(); cuda::pipeline_consumer_wait_prior<0>(pipe); y[t] = s[t];",
        A,
    ),
    "primitives": (
        "__pipeline_memcpy_async(s + 2 * t, x + 2 * t, 8, 4); __pipeline_commit(); __pipeline_wait_prior(0);"
        "y[t] = s[2 * t] + s[2 * t + 1];",
        X[:256:2],
    ),
}  # fmt: skip
# For each library, its headers, what is right, and a bug with its report.
LIBRARIES = {
    "groups": (GROUPS_TOP, GROUPS, "cg::this_grid().sync();", "`cooperative=True`"),
    "cub": (
        CUB_TOP,
        CUB,
        "OF_BLOCK(BlockReduce<int, 128>) y[t] = Block(room).Sum(x[t]); y[t] += Block(room).Sum(t);",
        "missing barrier",
    ),
    "libcu++": (LIBCU_TOP, LIBCU, STAGES % "", "missing barrier"),
}


@pytest.fixture(
    scope="module",
    params=["groups", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cub", "libcu++"))],
)
def library(request, tmp_path_factory):
    top, right, bug, report = LIBRARIES[request.param]
    bodies = {name: body for name, (body, _) in right.items()} | {"bug": bug}
    return Cases(tmp_path_factory.mktemp("library"), bodies, top), right, report


def test_results(library, device):
    cases, right, _ = library
    results = [cases.run(device, name, X, np.zeros(128), threads=128) for name in right]
    assert_rows(right, results, [y for _, y in right.values()])


def test_a_bug_has_the_user_s_line_and_not_the_header_s(library):
    cases, _, text = library
    report = cases.report("bug", X, np.zeros(128), threads=128)
    assert text in report.partition("\n")[0]
    assert report.split("\n")[2].startswith(f"    {cases.place('bug')}")


@pytest.mark.slow
def test_they_assemble(library):
    library[0].assert_assembles()
