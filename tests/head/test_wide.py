"""Up to 64 tokens share a pass over the weights, and get the bits that each gets alone."""

import numpy as np
import pytest

from mirgen.emulator.program import Emulator
from mirgen.ops import OutputHead
from mirgen.ops.head import engines, wide
from mirgen.runtime.program.trace import Trace
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS
from tests.kernels.data import normal

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_heads_are_wide(monkeypatch):
    monkeypatch.setattr(wide, "LEAST_ROWS", 1)
    engines.plain_runs.cache_clear()
    yield
    engines.plain_runs.cache_clear()
    engines.full_run.cache_clear()


@pytest.fixture
def traced(monkeypatch):
    """The kernels that take all of a head's weights, as they are traced."""
    found, run = [], Trace.record

    def note(trace, kernel, *arguments):
        if kernel._owner.startswith(("Wide", "DenseVector", "BoundedHead.scan")):
            found.append(kernel._owner)
        return run(trace, kernel, *arguments)

    monkeypatch.setattr(Trace, "record", note)
    return found


def in_sixteens(device, call, *arrays):
    parts = [call(*(a[i : i + 16] for a in arrays)) for i in range(0, len(arrays[0]), 16)]
    return [np.concatenate([*map(device.numpy, each)]) for each in zip(*parts, strict=True)]


@pytest.mark.parametrize(
    ("execution", "passes"),
    [
        pytest.param("bf16", ["WideVector.execute", "DenseVector.execute"], marks=slow),
        ("int8_bounded", ["WideScan.execute", "BoundedHead.scan"]),
        pytest.param("int4_bounded", ["WideScan.execute", "BoundedHead.scan"], marks=slow),
    ],
)
def test_a_long_batch(device, random, traced, execution, passes):
    weight, bias, x = (normal(random, size) for size in ((ROWS, COLUMNS), ROWS, (66, COLUMNS)))
    x[1], x[2], mask = 0, np.nan, random.random((66, ROWS)) < 0.9
    mask[3], mask[4] = False, np.arange(ROWS) == 300
    head = OutputHead(device.array(weight), execution, bias=device.array(bias))
    x, mask = device.array(x), device.array(mask)
    for k in (3, 1):
        traced.clear()
        found = head.top_k(x, k, mask=mask)
        assert traced == passes
        narrow = in_sixteens(device, lambda x, mask, k=k: head.top_k(x, k, mask=mask), x, mask)
        for ours, theirs in zip(found, narrow, strict=True):
            assert_same_bits(ours, theirs)
    assert_same_bits(head.logits(x), *in_sixteens(device, lambda x: [head.logits(x)], x))


@slow
def test_a_workspace_that_served_narrow_passes_still_serves(device, random, traced):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), "int8_bounded")
    x = device.array(normal(random, (40, COLUMNS)))
    # The first release's `workspace_elements(16, 5)`.
    small, ample = (device.poisoned(n, "u32") for n in (147_616, head.workspace_elements(40, 5)))
    draws = []
    for workspace, passes in ((small, ["BoundedHead.scan"] * 3), (ample, ["WideScan.execute"])):
        generator = device.array([1, 0])
        head._is_long(x, workspace)
        traced.clear()
        draws.append(
            head.sample(x, top_k=5, temperature=9, generator=generator, workspace=workspace)
        )
        assert traced == passes
    assert_same_bits(*draws)


@slow
def test_any_k_and_a_bound_that_fails(device, random):
    weight, x = (device.array(normal(random, (rows, COLUMNS))) for rows in (ROWS, 17))
    head, counts = OutputHead(weight, "int4_bounded", sigmas=1e-3), device.poisoned(17, "i32")
    logits = device.numpy(head.logits(x, device.poisoned((17, ROWS), "f32")))
    for k in (20, ROWS):
        values, ids = map(device.numpy, head.top_k(x, k, recomputed=counts))
        assert_same_bits(values, np.take_along_axis(logits, ids, 1))
        assert all(len(set(row)) == k for row in ids) and (device.numpy(counts) >= k).all()


def test_every_tile_fits_its_card():
    for is_ample, most in ((True, Emulator(check_races=False).max_shared), (False, 99 * 1024)):
        kernels = wide.Wide(2880, 201088, is_ample)
        for tokens in wide.SCAN_TILES:
            for family in (
                kernels.scan(4, tokens),
                kernels.scan(8, tokens),
                kernels.vector(tokens),
            ):
                static = 16 * family._tile_rows + 24 * family.tile_tokens
                assert family.stages * family._stage_bytes + static <= most


@slow
def test_a_card_with_little_shared_memory(emulator, random, monkeypatch):
    monkeypatch.setattr("mirgen.ops.head.output_head.AMPLE_SHARED", 2**30)
    weight, x = normal(random, (ROWS, 320)), normal(random, (33, 320))
    head = OutputHead(weight, "int8_bounded")
    logits = head.logits(x, np.empty((33, ROWS), "f4"))
    assert_same_bits(logits[:9], head.logits(x[:9], np.empty((9, ROWS), "f4")))
    assert_same_bits(head.top_k(x, 1)[0][:, 0], logits.max(axis=1))
