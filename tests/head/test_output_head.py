import gc
import weakref

import numpy as np
import pytest

import mirgen
from mirgen.ops import Execution, Fp8Refinement, OutputHead, references
from mirgen.ops.head import references as head_references
from mirgen.testing import assert_close, assert_same_bits
from mirgen_kernels import DenseVector
from tests.head.common import COLUMNS, ROWS, every_execution
from tests.kernels.data import BF16, normal

SHAPE = {"input_features": COLUMNS, "output_features": ROWS}


def column_weight(first_column):
    """A weight, and the token whose logits are its first column."""
    weight = np.zeros((ROWS, COLUMNS), BF16)
    weight[: len(first_column), 0] = first_column
    return weight, np.eye(COLUMNS, dtype=BF16)[0]


@every_execution
def test_logits_and_top_k(device, random, execution):
    weight, x = normal(random, (ROWS, COLUMNS)), normal(random, (3, COLUMNS))
    head = OutputHead(device.array(weight), execution.value)
    expected, terms = head_references.head_logits(x, weight, execution)
    logits = head.logits(device.array(x), device.poisoned((3, ROWS), "f32"))
    assert_close(logits, expected, terms=terms)
    assert head.logits(device.array(x[0])).shape == (ROWS,)
    assert head.logits(device.array(x)).dtype == BF16

    values, ids = head.top_k(device.array(x), 50)
    best = np.stack([references.largest(row, 50) for row in expected])
    assert_same_bits(ids, best)
    assert_close(values, np.take_along_axis(expected, best, 1), terms=terms.max())


@every_execution
def test_a_bias_and_a_mask(device, random, execution):
    weight, x = normal(random, (ROWS, COLUMNS)), normal(random, (3, COLUMNS))
    bias = normal(random, ROWS, scale=10)
    mask = np.zeros((3, ROWS + 1), bool)
    mask[0, :-1], mask[1, [2, 300]] = random.random(ROWS) < 0.3, True
    head = OutputHead(device.array(weight), execution, bias=device.array(bias))
    values, ids = map(device.numpy, head.top_k(device.array(x), 4, mask=device.array(mask)[:, :-1]))

    model = "bf16" if "refined" in execution else execution
    logits, terms = head_references.head_logits(x, weight, model)
    logits = np.where(mask[:, :-1], logits + bias.astype(float), -np.inf)
    best = np.stack([references.largest(row, 4) for row in logits])
    assert best[1, 2:].tolist() == [0, 1] and best[2].tolist() == [0, 1, 2, 3]
    assert_same_bits(ids, best)
    assert_close(values, np.take_along_axis(logits, best, 1), terms=terms.max())


@every_execution
def test_a_workspace_of_the_stated_size_serves_and_may_hold_garbage(device, random, execution):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), execution)
    x = device.array(normal(random, (18, COLUMNS)))
    scratch = device.poisoned(head.workspace_elements(18), "u32")
    assert_same_bits(head.logits(x, workspace=scratch), head.logits(x))
    scratch = device.poisoned(head.workspace_elements(18, 70), "u32")
    values, ids = map(device.numpy, head.top_k(x, 70, workspace=scratch))
    alone = head.top_k(x[17], 70, workspace=scratch)
    assert_same_bits(alone[0], values[17])
    assert_same_bits(alone[1], ids[17])


def test_the_default_is_exact(emulator, random):
    head = OutputHead(normal(random, (ROWS, COLUMNS)))
    assert head.execution is Execution.bf16
    assert (head.input_features, head.output_features) == (COLUMNS, ROWS)


@pytest.mark.parametrize(("execution", "k"), [("fp8_block_refined", 128), ("auto_refined", 64)])
def test_a_shortlist_can_miss_and_a_k_past_it_runs_exact(device, execution, k):
    """In FP8, every row is the same."""
    weight, x = column_weight([1] * (ROWS - 1) + [1 + 2**-7])
    weight[:, 1] = 448
    head, x = OutputHead(device.array(weight), execution), device.array(x)
    assert device.numpy(head.top_k(x, k)[1]).tolist() == list(range(k))
    assert device.numpy(head.top_k(x, k + 1)[1]).tolist() == [ROWS - 1, *range(k)]


@every_execution
@pytest.mark.parametrize("tokens", [1, 8])
def test_ties_go_to_the_lower_id(device, execution, tokens):
    weight, x = column_weight([1, 1, 1, 0])
    _, ids = OutputHead(device.array(weight), execution).top_k(device.array([x] * tokens), 2)
    assert device.numpy(ids).tolist() == [[0, 1]] * tokens


@pytest.mark.parametrize(
    "execution", ["bf16", "fp8_block_refined", "auto_refined", "int8_bounded", "int4_bounded"]
)
def test_logits_that_bf16_would_merge_are_told_apart(device, execution):
    weight, x = column_weight([8, 8])
    weight[:2, 1], x[1] = (0.205, 0.213), 1
    head = OutputHead(device.array(weight), execution)
    logits = device.numpy(head.logits(device.array(x)))
    assert logits[0] == logits[1]
    assert device.numpy(head.top_k(device.array(x), 1)[1]).tolist() == [1]


@every_execution
def test_a_hidden_state_of_nan_gives_ids_inside_the_vocabulary(device, random, execution):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), execution)
    x = device.array(np.full(COLUMNS, np.nan), "bf16")
    values, ids = head.top_k(x, 3)
    assert device.numpy(ids).tolist() == [0, 1, 2]
    assert np.isnan(device.numpy(values)).all()
    for settings in ({"temperature": 0}, {"generator": device.array([1, 0], "i64")}):
        assert device.numpy(head.sample(x, **settings)).item() == -1


def test_no_tokens_are_refused_and_the_next_call_works(device):
    weight, x = column_weight([1, 2])
    head, batch = OutputHead(device.array(weight)), device.array([x])
    for call in (head.logits, lambda x: head.top_k(x, 1), lambda x: head.sample(x, temperature=0)):
        with pytest.raises(mirgen.ArgumentError, match="tokens must be at least 1"):
            call(batch[:0])
    assert device.numpy(head.sample(batch, temperature=0)).tolist() == [1]


def test_top_k_takes_a_long_batch_in_passes(device, random):
    weight, x = normal(random, (ROWS, COLUMNS)), normal(random, (65, 2, COLUMNS))
    head = OutputHead(device.array(weight))
    assert head.workspace_elements(70_000, 3) == head.workspace_elements(65, 3)
    values, ids = device.poisoned(65 * 3, "f32"), device.poisoned((65, 3), "i32")
    garbage = device.array(random.integers(0, 2**32, head.workspace_elements(65, 3), np.uint32))
    head.top_k(device.array(x)[:, 1], 3, values, ids, workspace=garbage)
    logits, terms = references.product(x[:, 1], weight)
    assert_close(ids, np.stack([references.largest(row, 3) for row in logits]))
    assert_close(values, -np.sort(-logits)[:, :3].ravel(), terms=terms.max())


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_refined_logits_have_the_exact_head_s_bits(device, random, dtype):
    shape = {"input_features": 2888, "output_features": 35}
    weight, x = (device.array(normal(random, size)) for size in ((35, 2888), 2888))
    logits = device.array(np.zeros(35), dtype)
    assert Fp8Refinement(**shape).execute(x, weight, logits) is logits
    assert_same_bits(logits, DenseVector(**shape).execute(x, weight, device.poisoned(35, dtype)))


def test_refinement_of_equal_logits_takes_the_first_finite_ones(device):
    weight, x = column_weight([5] * ROWS)
    logits = np.zeros(ROWS, np.float32)
    logits[:4] = np.inf, np.nan, -np.inf, -0.0
    refinement = Fp8Refinement(**SHAPE)
    garbage = device.poisoned(refinement.workspace_elements, "u32")
    after = refinement.execute(*map(device.array, (x, weight, logits)), garbage)
    logits[3:131] = 5
    assert_same_bits(after, logits)


@pytest.mark.parametrize(
    ("execution", "kept"), [("fp8_block_vectorized", False), ("fp8_block_refined", True)]
)
def test_only_a_head_that_needs_the_bf16_weight_keeps_it(emulator, random, execution, kept):
    weight = normal(random, (ROWS, COLUMNS))
    head, reference = OutputHead(weight, execution), weakref.ref(weight)
    del weight
    gc.collect()
    assert (reference() is not None) == kept
    assert head.logits(normal(random, COLUMNS)).shape == (ROWS,)


def test_cpu_tensors_come_back_as_tensors(emulator, torch):
    weight, x = torch.randn(ROWS, COLUMNS).bfloat16(), torch.randn(2, COLUMNS).bfloat16()
    values, ids = OutputHead(torch.nn.Parameter(weight), "fp8_block_refined").top_k(x, 5)
    expected = (x.double() @ weight.double().T).topk(5)
    assert torch.equal(ids, expected.indices)
    assert_close(values, expected.values, atol=1e-4)


WEIGHT, X = np.ones((ROWS, COLUMNS), BF16), np.ones(COLUMNS, BF16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: OutputHead(WEIGHT, "fp4"),
            "OutputHead: execution must be one of "
            f"{', '.join(repr(execution.value) for execution in Execution)}, got 'fp4'",
        ),
        (
            lambda: OutputHead(WEIGHT, policy="throughput"),
            "OutputHead: policy must be a mirgen.ops.Policy, got 'throughput'",
        ),
        (
            lambda: OutputHead(WEIGHT, bias=X),
            "OutputHead: bias must be bf16[output_features=301], got bf16[64]: "
            "it needs 301 elements",
        ),
        (
            lambda: OutputHead(WEIGHT, "int4_bounded", calibration=WEIGHT[:, :40]),
            "OutputHead: calibration must be bf16[tokens=301, input_features=64], "
            "got bf16[301, 40]",
        ),
        (
            lambda: OutputHead(WEIGHT, "int4_bounded", sigmas=0),
            "OutputHead: sigmas must be finite and positive, got 0",
        ),
        (
            lambda: OutputHead(WEIGHT).top_k(X, 1, mask=np.ones(ROWS, "u1")),
            "OutputHead.top_k: mask must be bool[tokens=1, output_features=301], got u8[301]",
        ),
        (
            lambda: OutputHead(WEIGHT).top_k(X, 1, recomputed=np.ones(1, "i4")),
            "OutputHead.top_k: recomputed must be omitted: it is used only when the execution is "
            "bounded",
        ),
        (
            lambda: OutputHead(X),
            "OutputHead: weight must be bf16[output_features, input_features], got bf16[64]",
        ),
        (
            lambda: OutputHead(WEIGHT[:, :40].copy(), "fp8_block_refined"),
            "OutputHead: fp8_block_refined needs input_features to be a multiple of 64, got 40",
        ),
        (
            lambda: OutputHead(WEIGHT).logits(X.astype("f4")),
            "OutputHead.logits: x must be bf16[tokens=1, input_features=64], got f32[64]",
        ),
        (
            lambda: OutputHead(WEIGHT).top_k(X, 0),
            "OutputHead.top_k: k must be a positive integer, got 0",
        ),
        (
            lambda: OutputHead(WEIGHT).top_k(X, 302),
            "OutputHead.top_k: k is at most 1024, and the vocabulary size. "
            "Expected k <= 301, got k=302",
        ),
        (
            lambda: Fp8Refinement(input_features=0, output_features=3),
            "Fp8Refinement: input_features must be a positive integer, got 0",
        ),
        (
            lambda: Fp8Refinement(**SHAPE).execute(X, WEIGHT, np.ones((2, ROWS), "f4")),
            "Fp8Refinement.execute: logits must be bf16|f32[tokens=1, output_features=301], "
            "got f32[2, 301]",
        ),
    ],
)
def test_refusals(emulator, call, message):
    with pytest.raises(mirgen.ArgumentError) as refusal:
        call()
    assert str(refusal.value) == message


def test_a_refusal_comes_before_the_first_kernel_of_the_chain(emulator):
    head, output = OutputHead(WEIGHT, "fp8_block_refined"), np.zeros(ROWS, "f4")
    with pytest.raises(mirgen.ArgumentError, match="it needs at least 256 elements"):
        head.logits(X, output, workspace=np.zeros(255, "u4"))
    with pytest.raises(mirgen.ArgumentError, match=r"output is written .* overlaps workspace"):
        head.logits(X, output, workspace=output.view("u4"))
    assert not output.any()
