"""`measure_accuracy`, and the bounded executions on real heads."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import Execution, OutputHead, measure_accuracy, references
from mirgen.ops.head import references as head_references
from mirgen.testing import assert_close
from tests.head import real_heads
from tests.head.common import COLUMNS, ROWS, both_bounded
from tests.kernels.data import normal


@pytest.mark.slow
def test_the_figures_are_those_of_each_execution_s_model(device, random):
    weight, x = normal(random, (ROWS, COLUMNS)), normal(random, (12, COLUMNS))
    rows = measure_accuracy(device.array(weight), device.array(x), k=20)
    assert [row.execution for row in rows] == list(Execution)
    exact = references.product(x, weight)[0]
    for row in rows:
        logits = head_references.head_logits(x, weight, row.execution)[0]
        errors = logits - exact
        expected = [np.sqrt(np.mean(errors**2)), abs(errors).max()]
        assert_close([row.rms_error, row.max_error], expected, atol=1e-4)
        for k, share in ((1, row.best_agreement), (20, row.top_k_agreement)):
            ours, theirs = (np.sort(np.argsort(-each)[:, :k]) for each in (logits, exact))
            assert share == (ours == theirs).all(axis=1).mean()
        assert (row.recomputed_for_top_k is None) == ("bounded" not in row.execution)
    assert rows[1].top_k_agreement < 1 and rows[1].prepared_bytes == ROWS * (COLUMNS + 4)


def test_refusals(emulator, random):
    weight = normal(random, (ROWS, COLUMNS))
    with pytest.raises(mirgen.ArgumentError, match=r"^measure_accuracy: hidden_states must be"):
        measure_accuracy(weight, weight[:, :9])
    with pytest.raises(mirgen.ArgumentError, match=r"write \['bf16'\]"):
        measure_accuracy(weight, weight, "bf16")


@both_bounded
@pytest.mark.parametrize("model", real_heads.MODELS)
@pytest.mark.slow
def test_no_position_of_a_real_text_differs_from_float64(device, model, execution):
    """A GPU takes the whole head and 2,048 positions, and the emulator a corner of them."""
    if device.name == "gpu":
        weight, calibration, hidden = real_heads.load(model)
    else:
        weight, calibration, hidden = real_heads.load(model, windows=1)
        weight, hidden = weight[:2000], hidden[::16]
    logits, terms = references.product(hidden, weight)
    best = -np.sort(np.partition(-logits, 50)[:, :50])
    counts = device.poisoned(len(hidden), "i32")
    for states in (calibration, None)[: 1 + (device.name == "gpu")]:
        given = None if states is None else device.array(states)
        head = OutputHead(device.array(weight), execution, calibration=given)
        for k in (1, 50):
            values, ids = map(device.numpy, head.top_k(device.array(hidden), k, recomputed=counts))
            # A row may take another's place only if their logits tie within f32's rounding.
            found, slack = (np.take_along_axis(each, ids, 1) for each in (logits, terms))
            assert_close(found, best[:, :k], terms=slack)
            assert_close(values, found, terms=slack)
            assert (np.diff(np.sort(ids)) > 0).all()
            median, high = np.percentile(device.numpy(counts), [50, 99])
            print(
                f"{model}, {execution}, calibrated {states is not None}, k={k}: recomputed "
                f"{median:.0f} ({high:.0f}), ties {(found != best[:, :k]).any(axis=1).sum()}"
            )
            assert median < 1000
