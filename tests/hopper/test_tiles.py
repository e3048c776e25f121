"""Tensor maps and clusters, against NumPy."""

import numpy as np
import pytest

import mirgen
from mirgen.emulator.loaded import Library
from mirgen.runtime.call.kernel import kernels_of
from mirgen.runtime.jit import nvrtc
from tests.emulator.cases import assert_rows
from tests.hopper.test_products import BOTH_BUILDS

# A box, a swizzle, and where the tile starts in 20 rows of 96 elements.
MOVES = [
    ((5, 24), 0, (3, 8)),
    ((16, 16), 32, (2, 16)),
    ((16, 32), 64, (1, 40)),
    ((19, 64), 128, (0, 8)),
    ((16, 64), 128, (11, 56)),
    ((32, 16), 0, (-3, -8)),
    ((8, 8), 0, (20, 96)),
]


def check_moves(tiles, card, x, moves, columns=None):
    names, results, expected, kept = [], [], [], columns and columns // 8 * 8
    for (height, width), swizzle, (row, column) in moves:
        whole = card.array(np.full_like(x, 7))
        place = {"height": height, "width": width, "swizzle": swizzle, "row": row, "column": column}
        seen = tiles.move(card.array(x)[:, :columns], whole[:, :kept], **place)
        tile = np.pad(x[:, :columns], 64)[64 + row :, 64 + column :][:height, :width]
        # A chunk's place in its row is XORed with the number of its 128 bytes.
        chunks = np.ascontiguousarray(tile).view(np.uint8).reshape(-1, 16)
        index = np.arange(len(chunks))
        y = np.full_like(x, 7)
        stored = y[:, :kept][max(row, 0) :, max(column, 0) :][:height, :width]
        stored[:] = tile[: stored.shape[0], : stored.shape[1]]
        names += [f"the load of {place}", f"the store of {place}"]
        results += [card.numpy(seen), card.numpy(whole)]
        expected += [chunks[index ^ index // 8 % max(swizzle // 16, 1)], y]
    assert_rows(names, results, expected)


@BOTH_BUILDS
def test_every_swizzle_and_edge(hopper, card, random, from_ptx):
    x = random.integers(0, 2**16, (20, 96), np.uint16)
    check_moves(hopper.Tiles(from_ptx=from_ptx), card, x, MOVES)


def test_rows_with_gaps(hopper, card, random):
    x = random.integers(0, 2**16, (20, 96), np.uint16)
    check_moves(hopper.Tiles(), card, x, MOVES[3:5], columns=64)


def test_a_load_of_rows_that_end_within_a_chunk(hopper, card, random):
    x = random.integers(0, 2**16, (20, 96), np.uint16)
    check_moves(hopper.Tiles(), card, x, MOVES[3:5], columns=67)
    check_moves(hopper.Tiles(), card, x[:1], MOVES[3:4], columns=67)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_other_dtypes(hopper, card, random, dtype):
    x = random.integers(0, 256, (20, 96)).astype(dtype)
    check_moves(hopper.Tiles(), card, x, [((16, 64 // x.itemsize), 64, (7, 48))])


@BOTH_BUILDS
def test_other_ranks(hopper, card, from_ptx):
    x = np.arange(3 * 4 * 5 * 6 * 8, dtype=np.int32).reshape(3, 4, 5, 6, 8)
    ranks, cube = hopper.Tiles(from_ptx=from_ptx).ranks, card.poisoned((2, 3, 16), "i32")
    ranks(card.array(x), cube=cube)
    flat, _ = ranks(card.array(x))
    tile = x[1:3, 3:4, 2:5, 1:5, 4:8]
    assert_rows(["flat", "cube"], [card.numpy(flat), card.numpy(cube)], [tile, tile])


@BOTH_BUILDS
def test_a_cluster_s_shared_memory(hopper, card, from_ptx):
    y = card.numpy(hopper.Tiles(from_ptx=from_ptx).neighbours(card.array([5, 6, 7, 8], "i32")))
    expected = np.zeros((16, 8), int)
    for corner in (0, 2, 8, 10):
        blocks = corner + np.array([0, 1, 4, 5])
        columns = [range(4), [4] * 4, 100 + np.roll(blocks, -1), 200 + np.roll(blocks, 1)]
        columns += [[0, 0, 0, 64 * blocks.sum()], [7, 7, 0, 7], 300 + (blocks ^ 1), 300 + blocks]
        expected[blocks] = np.transpose(columns)
    names = ["rank", "size", "read", "written", "atomic", "multicast", "global", "own"]
    assert_rows(names, y.reshape(16, 8).T, expected.T)


def rows(random, count):
    return random.integers(-1000, 1000, (count, 32), np.int32)


@BOTH_BUILDS
def test_plain_and_bound_calls_follow_their_arrays(hopper, card, random, from_ptx):
    doubled = hopper.Tiles(from_ptx=from_ptx).doubled
    values = [rows(random, count) for count in (5, 5, 4)]
    arrays = [card.array(x) for x in values]
    bound = [doubled.bind(x) for x in arrays]
    results = [*map(doubled, arrays), *(each() for each in bound)]
    assert_rows(range(6), map(card.numpy, results), [2 * x for x in values * 2])


def test_a_program_follows_its_arrays_and_their_lengths(hopper, card, random):
    doubled = hopper.Tiles().doubled

    def function(x):
        for _ in range(17):
            x = doubled(x)
        return x

    chain = mirgen.program(function, varying=("x",))
    values = [rows(random, count) for count in (3, 3, 3, 3, 3, 6, 7, 1)]
    arrays = [card.array(x) for x in values]
    results = [*map(chain, arrays), chain.bind(arrays[5])()]
    assert_rows(range(9), map(card.numpy, results), [x << 17 for x in (*values, values[5])])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_a_graph_keeps_each_launch_s_maps(hopper, card, random):
    doubled, values = hopper.Tiles().doubled, [rows(random, 5) for _ in range(3)]
    arrays, outputs = (
        [card.array(x) for x in values],
        [card.poisoned((5, 32), "i32") for _ in values],
    )
    twice = mirgen.program(lambda x, y: doubled(doubled(x), y))

    def launches():
        doubled(arrays[0], outputs[0])
        doubled(arrays[1], outputs[1])
        twice(arrays[2], outputs[2])

    with mirgen.capture() as graph:
        launches()
    for array in arrays:
        array += 1
    graph.replay()
    expected = [factor * (x + 1) for factor, x in zip((2, 2, 4), values, strict=True)]
    assert_rows(range(3), map(card.numpy, outputs), expected)


def test_the_headers_need_no_ptx(hopper):
    """The emulator checks registers and indices only in the text, and falls back in silence."""
    for kernel in kernels_of(hopper.Tiles()) + kernels_of(hopper.Products()):
        assert not Library(next(kernel._units()), translated=False).translated


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_they_assemble(hopper, arch):
    for kernel in kernels_of(hopper.Tiles()):
        assert nvrtc.compile_unit(next(kernel._units()), arch).image
