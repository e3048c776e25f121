import itertools

import pytest

import mirgen
from mirgen.ops import Execution, Hardware, OutputHead, Planner, Policy
from mirgen.ops.head import planner
from mirgen.runtime import profile
from tests.head.common import COLUMNS, ROWS
from tests.kernels.data import normal

GPT_OSS, GEMMA, QWEN = SHAPES = (2880, 201088), (2816, 262144), (4096, 151936)
BOTH = {"numerical": "throughput", "admission": "experimental"}
TOO_FEW = [{}, {"numerical": "throughput"}, {"admission": "experimental"}]
QUANTIZED = [e for e in Execution if e not in ("bf16", "auto_refined")]


def plan(major, shape=GEMMA, card="", **policy):
    found = Planner(Hardware((major, 0), card), Policy(**policy)).plan_output_head(*shape)
    assert found.reason and "\n" not in found.reason
    return found.execution, found.source


def test_auto_on_major_version_12():
    assert plan(12, GEMMA) == plan(12, QWEN) == ("auto_refined", "tuned")
    assert plan(12, GPT_OSS) == plan(12, GPT_OSS, **BOTH) == ("bf16", "fallback")


@pytest.mark.parametrize("shape", SHAPES)
def test_auto_on_major_version_9_is_exact_unless_both_gates_are_open(shape):
    for gates in TOO_FEW:
        assert plan(9, shape, **gates) == ("int8_bounded", "tuned")
    assert plan(9, shape, **BOTH) == ("int4_bounded", "tuned")


@pytest.mark.parametrize("shape", [(64, 1000), (2881, 201088), (2**15 + 64, 201088)])
def test_auto_leaves_a_head_that_cannot_gain(shape):
    assert plan(9, shape) == plan(9, shape, **BOTH) == ("bf16", "fallback")


@pytest.mark.parametrize("execution", QUANTIZED)
def test_an_explicit_policy_needs_both_gates_an_admitted_card_and_a_fitting_shape(execution):
    for major, shape in itertools.product((9, 12, 13), SHAPES):
        assert plan(major, shape, output_head=execution, **BOTH) == (execution, "explicit_policy")
        for gates in TOO_FEW:
            assert plan(major, shape, output_head=execution.value, **gates) == ("bf16", "fallback")
    for major in (8, 10, 11):
        assert plan(major, output_head=execution, **BOTH) == plan(major) == ("bf16", "fallback")
    assert plan(9, (100, 100), output_head=execution, **BOTH) == ("bf16", "fallback")


@pytest.mark.parametrize("major", [8, 9, 11, 12])
def test_the_bf16_policy_needs_no_gate(major):
    assert plan(major, output_head="bf16") == ("bf16", "explicit_policy")


def measured(card, shape, source=None, **times):
    geometry = dict(zip(("input_features", "output_features"), shape, strict=True))
    source = source or planner.source_digest()
    fields = {"geometry": geometry, "source": source, "values": {}, "microseconds": times}
    return profile.Entry(card=card, kernel=planner.PROFILED, **fields)


def test_a_profile_adds_cards_and_shapes_but_opens_no_gate(user_profile):
    times = {"bf16": 400, "auto_refined": 50, "int8_bounded": 200, "int4_bounded": 100}
    profile.record(
        user_profile,
        measured("A", GEMMA, **times),
        measured("A", QWEN, source="of older kernels", **times),
        measured("slow at integers", GEMMA, bf16=400, int8_bounded=500),
    )
    assert plan(8, GEMMA, "A") == ("int8_bounded", "tuned")
    assert plan(8, GEMMA, "A", **BOTH) == ("int4_bounded", "tuned")
    assert plan(8, GEMMA, "B") == plan(8, QWEN, "A") == ("bf16", "fallback")
    assert plan(9, GEMMA, "slow at integers") == ("bf16", "tuned")


def test_a_head_asks_the_planner(device, random, user_profile):
    weight = device.array(normal(random, (ROWS, COLUMNS)))
    assert OutputHead(weight).plan.source == "fallback"
    refused = OutputHead(weight, policy=Policy(output_head="fp8_residual")).plan
    assert refused.execution == "bf16" and 'numerical="throughput"' in refused.reason
    card = mirgen.device_info().name if device.name == "gpu" else "emulator"
    profile.record(user_profile, measured(card, (COLUMNS, ROWS), bf16=2, int8_bounded=1))
    assert OutputHead(weight).execution == "int8_bounded"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan(9, (0, 5)), "input_features must be a positive integer, got 0"),
        (lambda: plan(9, (5, 0), output_head="bf16"), "output_features must be a positive"),
        (lambda: Policy(numerical="fast"), "one of 'validated', 'throughput', got 'fast'"),
        (lambda: Policy(output_head="auto_refined"), "output_head must be one of 'auto', 'bf16'"),
        (lambda: Hardware(9), r"must be \(major, minor\), got 9"),
        (lambda: Planner((9, 0)), "hardware must be a mirgen.ops.Hardware"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mirgen.ArgumentError, match=message):
        call()
