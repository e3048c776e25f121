"""An op's later calls repeat the launches of its first, on other arrays."""

import numpy as np
import pytest

from mirgen.ops import Moe, OutputHead
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS, every_execution
from tests.kernels.data import normal


@every_execution
def test_a_head_s_later_calls_equal_a_new_head_s_first(device, random, execution):
    weight, bias = device.array(normal(random, (ROWS, COLUMNS))), device.array(normal(random, ROWS))
    head = OutputHead(weight, execution, bias=bias)

    def results(head, x, mask, heat):
        drawn = head.sample(x, temperature=heat, mask=mask, generator=device.array([1, 2]))
        return head.logits(x), *head.top_k(x, 3, mask=mask), drawn

    # The first tokens lie inside the weight, so an address of theirs could be taken for its.
    others = [device.array(normal(random, (2, COLUMNS)), offset=n) for n in (0, 1, 0)]
    for x, heat in zip([weight[:2], *others, weight[5:7]], (9, 9, 9, 0.1, 9), strict=True):
        arguments = x, device.array(random.random((2, ROWS)) < 0.5), heat
        fresh = results(OutputHead(weight, execution, bias=bias), *arguments)
        for ours, expected in zip(results(head, *arguments), fresh, strict=True):
            assert_same_bits(ours, expected)


@pytest.mark.parametrize("tokens", [1, 9])
def test_a_layer_s_later_calls_skip_its_kernels_checks(device, random, monkeypatch, tokens):
    gate_up, down = (device.array(normal(random, shape)) for shape in ((4, 32, 64), (4, 64, 16)))
    moe, fresh = (Moe(gate_up=gate_up, down=down, layout="fused_contiguous") for _ in range(2))

    def inputs():
        ids, routing = random.integers(0, 4, (tokens, 2)), random.random((tokens, 2), np.float32)
        return [device.array(each) for each in (normal(random, (tokens, 64)), ids, routing)]

    moe(*inputs())
    expected = fresh(*(later := inputs()))
    monkeypatch.delattr("mirgen.ops.moe_chain.Chain.run")
    assert_same_bits(moe(*later), expected)
