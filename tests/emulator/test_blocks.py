"""Blocks may wait for each other, and must order what they share."""
# ruff: noqa: E501

import numpy as np
import pytest

import mirgen
from tests.emulator.cases import FROM_PTX, Cases

BLOCKS, THREADS = 20, 64
B = np.arange(BLOCKS)
TOP = """\
#define FLAG(i) ((volatile int*)y)[i]
#define LAST (gridDim.x - 1)
__device__ unsigned arrived;
__device__ void meet(int* counter, int round) {
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(counter, 1);
        while (*(volatile int*)counter < round * gridDim.x) {}
        __threadfence();
    }
    __syncthreads();
}
"""
LOCK = "while (atomicCAS(y + 99, 0, 1)) {} __threadfence(); y[0] += 1; %s atomicExch(y + 99, 0);"
PARTIALS = (
    "if (t == %d) y[1 + b] = b; %s if (t == 0 && atomicAdd(y + 99, 1) == LAST) { __threadfence(); "
    "for (int i = 0; i <= LAST; ++i) y[0] += __ldcg(y + 1 + i); y[99] = 0; }"
)
# A body, and the start of y afterwards.
RIGHT = {
    "barrier": (
        "__shared__ int own; extern __shared__ int more[]; if (!t) own = more[9] = y[b] = b; "
        "meet(y + 99, 1); const int next = y[(b + 1) % gridDim.x]; meet(y + 99, 2); "
        "if (t == 9) y[b] = 100 * next + own + more[9];",
        100 * ((B + 1) % BLOCKS) + 2 * B,
    ),
    "meeting": ("meet(y, 1);", [BLOCKS]),
    "lock": (LOCK % "__threadfence();", [BLOCKS * THREADS]),
    "last block": (PARTIALS % (9, "__threadfence(); __syncthreads();"), [B.sum()]),
    "look back": (
        "if (!t) { while (b && !FLAG(50 + b - 1)) {} __threadfence(); y[b] = b + (b ? y[b - 1] : 0); "
        "__threadfence(); FLAG(50 + b) = 1; }",
        B.cumsum(),
    ),
    "look ahead": (
        "if (!t) { while (b < LAST && !atomicOr(y + 51 + b, 0)) __nanosleep(9); __threadfence(); "
        "y[b] = 1 + (b < LAST ? y[b + 1] : 0); __threadfence(); atomicExch(y + 50 + b, 1); }",
        BLOCKS - B,
    ),
    "all flags": (
        "if (!t) FLAG(50 + b) = 1; int n; do { n = 0; for (int i = 0; i <= LAST; ++i) n += FLAG(50 + i); } "
        "while (n <= LAST); y[b] = n;",
        [BLOCKS] * BLOCKS,
    ),
    "own counter": (
        "if (!t) { y[1 + b] = 1; __threadfence(); "
        "if (atomicInc(&arrived, LAST) == LAST) for (int i = 0; i <= LAST; ++i) y[0] += y[1 + i]; }",
        [BLOCKS],
    ),
    "same value": ("y[0] = 7; y[1 + b] = y[0];", [7] * (BLOCKS + 1)),
    "neighbours": ("if (!t) ((char*)y)[b] = 1;", [0x01010101] * (BLOCKS // 4)),
    "look first": ("if (b > y[0]) atomicMax(y, b);", [BLOCKS - 1]),
    "shared lock": (
        "__shared__ int lock, n; if (!t) lock = n = 0; __syncthreads(); while (atomicCAS(&lock, 0, 1)) {} "
        "__threadfence_block(); n += 1; __threadfence_block(); atomicExch(&lock, 0); "
        "__syncthreads(); y[b] = n;",
        [THREADS] * BLOCKS,
    ),
}
UNFENCED = "which another block wrote with no __threadfence()"
RACES = {
    "writes": ("if (!t) y[3] = b;", "a write at byte 12 of y, which another block wrote, and"),
    "sum": ("if (!t) y[0] += 1;", "a read at byte 0 of y, which another block wrote"),
    "in place": (
        "if (!t) y[b] = y[b + 1] + 1;",
        "a write at byte 4 of y, which another block read",
    ),
    "wide": ("if (!t) b ? y[2] = 1 : (*(int4*)y = {5, 5, 5, 5}).x;", "a write at byte 8 of y"),
    "zeroing": ("if (!b && !t) y[0] = 1; atomicAdd(y, 1);", "an atomic update at byte 0 of y"),
    "early total": (
        "if (!t) { atomicAdd(y, 1); y[1 + b] = y[0]; }",
        "an atomic update at byte 0 of y, which another block read",
    ),
    "lock with no fence": (LOCK % "", UNFENCED),
    "no fence": (PARTIALS % (0, ""), UNFENCED),
    "no barrier": (PARTIALS % (9, "__threadfence();"), UNFENCED),
    "block fence": (PARTIALS % (0, "__threadfence_block();"), UNFENCED),
}


@pytest.fixture(scope="module", params=["text", "ptx"])
def cases(request, tmp_path_factory):
    bodies = {name: body for name, (body, _) in (RIGHT | RACES).items()}
    top = TOP + FROM_PTX * (request.param == "ptx")
    return Cases(tmp_path_factory.mktemp("blocks"), bodies, top)


@pytest.mark.parametrize("name", RIGHT)
def test_what_is_ordered_runs(cases, device, name):
    y = cases.run(device, name, [0], np.zeros(100), blocks=BLOCKS, threads=THREADS)
    assert y[: len(RIGHT[name][1])].tolist() == list(RIGHT[name][1])


@pytest.mark.parametrize("name", RACES)
def test_a_race_names_both_blocks(cases, name):
    report = cases.report(name, [0], np.zeros(100), blocks=BLOCKS, threads=THREADS)
    assert report.startswith("Cases.run: a race between blocks: ")
    assert RACES[name][1] in report
    assert "the other is block (0, 0, 0), thread" in report
    assert report.count(cases.place(name)) == 2


def test_an_overrun_comes_before_the_race_that_it_causes(cases):
    assert "past the end of y" in cases.report("in place", [0], np.zeros(BLOCKS), blocks=BLOCKS)


def test_the_check_can_be_turned_off(cases):
    x, y = np.zeros((2, 4), np.int32)
    with mirgen.emulate(check_races=False):
        cases.kernel(x, y, which=cases.names.index("sum"), blocks=BLOCKS, threads=1)
    assert y[0] == BLOCKS


def test_a_barrier_of_more_blocks_than_the_card_holds(cases):
    report = cases.report("meeting", blocks=132 * 32 + 1)
    assert f"An H100 runs at most {132 * 32} of these blocks at once" in report
