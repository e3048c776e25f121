"""Attention over a paged cache."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import Attention
from mirgen.ops.attention import references
from mirgen.testing import Device, assert_close, assert_same_bits
from mirgen_kernels._hopper_attention import HopperAttention
from mirgen_kernels._prompt_attention import PromptAttention
from tests.kernels.data import normal

slow = pytest.mark.slow


class Case:
    """Sequences in shuffled pages. All that they do not own is NaN."""

    def __init__(self, device, random, lengths, kv_heads, dim, page=16, dtype="bf16"):
        self.device, self.random, self.dtype, self.dim = device, random, dtype, dim
        width = -(-max(lengths) // page)
        self.table = random.permutation(len(lengths) * width).reshape(-1, width).astype("i4")
        self.own = [normal(random, (2, max(n, 0), kv_heads, dim), dtype) for n in lengths]
        cache = np.full((2, self.table.size, page, kv_heads, dim), np.nan, self.own[0].dtype)
        for pages, own in zip(self.table, self.own, strict=True):
            positions = np.arange(own.shape[1])
            cache[:, pages[positions // page], positions % page] = own
        self.host, self.lengths = cache, np.array(lengths, "i4")

    def arrays(self):
        keys, values = (self.device.array(each).swapaxes(1, 2) for each in self.host)
        return keys, values, self.device.array(self.table), self.device.array(self.lengths)

    def check(self, queries, heads, window=None, sinks=False, scale=None, family=None):
        """With a `family`, its kernel runs, whichever the op would choose."""
        query = normal(self.random, (len(self.own), queries, heads, self.dim), self.dtype)
        query = (2 * query).astype(query.dtype)
        sinks = self.random.normal(2, 2, heads).astype("f4") if sinks else None
        own_sinks = None if sinks is None else self.device.array(sinks)
        given = self.device.array(query[:, 0] if queries == 1 else query)
        output = self.device.poisoned(given.shape, self.dtype)
        if family is None:
            Attention(scale=scale, window=window, sinks=own_sinks)(given, *self.arrays(), output)
        scale = self.dim**-0.5 if scale is None else scale
        if family is not None:
            page, kv_heads = self.host.shape[2:4]
            family(
                head_dim=self.dim, kv_heads=kv_heads, page_size=page, group=heads // kv_heads
            ).attend(
                given,
                *self.arrays(),
                None if sinks is None else own_sinks.view("u2"),
                output,
                scale=scale,
                window=window or 0,
                sink_kind=2,
            )
        expected = [
            references.attention(rows, *own, scale, window, sinks)
            for rows, own in zip(query, self.own, strict=True)
        ]
        unit = 2.0**-8 if self.dtype == "bf16" else 2.0**-11
        assert_close(output, np.reshape(expected, given.shape), atol=2 * unit)
        return output


@pytest.fixture(params=[PromptAttention, HopperAttention], ids=["any card", "hopper"])
def family(request, device):
    if not mirgen.runs_on(request.param, device.array(np.zeros(1))):
        pytest.skip("the card is no Hopper")
    return request.param


shapes = pytest.mark.parametrize(
    ("heads", "kv_heads", "dim", "page", "dtype"),
    [
        (6, 2, 64, 16, "bf16"),
        pytest.param(8, 1, 128, 32, "f16", marks=slow),
        pytest.param(2, 2, 256, 16, "bf16", marks=slow),
        pytest.param(11, 1, 80, 48, "bf16", marks=slow),
    ],
)


@shapes
def test_steps_and_few_queries(device, random, heads, kv_heads, dim, page, dtype):
    short, long = (
        Case(device, random, lengths, kv_heads, dim, page, dtype)
        for lengths in ([1, 16, 17, 0, 200, -3], [700, 3, 257])
    )
    for case in (short, long):
        case.check(1, heads)
        case.check(1, heads, window=33, sinks=True, scale=0.2)
    long.check(1, heads, window=300, sinks=True)
    short.check(2, heads)


@shapes
def test_prompts(device, random, family, heads, kv_heads, dim, page, dtype):
    Case(device, random, [131, 201], kv_heads, dim, page, dtype).check(131, heads, family=family)
    ragged = Case(device, random, [201, 3, -3], kv_heads, dim, page, dtype)
    ragged.check(70, heads, window=20, sinks=True, family=family)
    long = Case(device, random, [600], kv_heads, dim, page, dtype)
    long.check(9, heads, window=430, family=family)


@pytest.mark.parametrize("scale", [-0.2, 0.0, 1e9])
def test_prompts_take_any_scale(device, random, family, scale):
    Case(device, random, [270], 2, 64).check(5, 6, scale=scale, family=family)


def test_many_queries_go_to_hoppers_kernel(emulator):
    results = {}
    for chosen in (None, PromptAttention, HopperAttention):
        case = Case(Device("emulator"), np.random.default_rng(0), [100], 2, 64)
        results[chosen] = case.check(64, 6, family=chosen).tobytes()
    assert results[PromptAttention] != results[None] == results[HopperAttention]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("lengths", "queries"), [([40000], 1), ([2048, 9] * 20, 1), ([700, 9] * 35, 1), ([1500], 900)]
)
def test_long_contexts(random, lengths, queries):
    with Device("gpu") as device:
        Case(device, random, lengths, 2, 128).check(queries, 8, sinks=True)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
@pytest.mark.parametrize(("dim", "window"), [(64, None), (64, 128), (128, None)])
def test_more_prompts_than_multiprocessors(device, random, family, dim, window):
    case = Case(device, random, [*range(5, 500, 26)], 2, dim)
    case.check(200, 6, window=window, sinks=True, family=family)


def test_append_writes_just_the_last_tokens(device, random):
    case = Case(device, random, [33, 2, 20], 2, 64)
    wanted, case.host = case.host, np.full_like(case.host, np.nan)
    keys, values, table, lengths = case.arrays()
    for before, count in ((1, 32), (0, 1)):
        new = np.zeros((2, 3, count, 2, 64), wanted.dtype)
        for index, own in enumerate(case.own):
            part = own[:, : own.shape[1] - before][:, -count:]
            new[:, index, count - part.shape[1] :] = part
        new = device.array(new[:, :, 0] if count == 1 else new)
        Attention.append(new[0], new[1], keys, values, table, lengths - before)
    for got, own in zip((keys, values), wanted, strict=True):
        assert_same_bits(got, own.swapaxes(1, 2))


@pytest.mark.parametrize("queries", [1, 3, 64])
def test_pages_and_lengths_out_of_range_touch_nothing_else(device, random, queries):
    case = Case(device, random, [48, 48], 2, 64)
    case.table[0, 1], case.table[1, 0], case.lengths[1] = -1, 2**30, 2**31 - 1
    case.own[0][:, 16:32] = case.own[1][:, :16] = 0
    case.check(queries, 6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: (1, 3, 64)}, "multiple of kv_heads=2, got 3"),
        ({0: (1, 4, 32)}, r"query must be bf16\[sequences=1, heads=4, head_dim=64\]"),
        ({0: (2, 4, 64)}, "query must be"),
        ({2: (4, 2, 16, 64)}, r"values must be bf16\[pages=3"),
        ({1: (3, 2, 8, 64), 2: (3, 2, 8, 64)}, "page_size must be a multiple of 16"),
    ],
)
def test_refusals(emulator, random, change, message):
    shapes = {0: (1, 4, 64), 1: (3, 2, 16, 64), 2: (3, 2, 16, 64)} | change
    arrays = [normal(random, shape) for shape in shapes.values()]
    with pytest.raises(mirgen.ArgumentError, match=f"^Attention: .*{message}"):
        Attention()(*arrays, np.zeros((1, 3), "i4"), np.ones(1, "i4"))
