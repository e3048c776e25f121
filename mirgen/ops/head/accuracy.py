"""Measures what each execution of a head costs in accuracy, on a user's own data."""

import math
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from mirgen.errors import ArgumentError
from mirgen.ops.common import refusing_as
from mirgen.ops.head.checks import check_weight
from mirgen.ops.head.engines import BOUNDED, misfit
from mirgen.ops.head.execution import Execution, ExecutionName
from mirgen.ops.head.output_head import OutputHead
from mirgen.runtime import ArrayT
from mirgen.runtime.call import scalars
from mirgen.runtime.device.place import Place

_STEP_TOKENS = 64


@attrs.frozen(kw_only=True)
class Accuracy:
    """How one execution compares with `bf16`."""

    execution: Execution
    prepared_bytes: int
    rms_error: float
    """The root mean square of the differences between finite f32 logits."""
    max_error: float
    best_agreement: float
    """The share of tokens for which `top_k(x, 1)` gives the exact id."""
    top_k_agreement: float
    """The share of tokens for which `top_k(x, k)` gives all the exact ids, in any order."""
    recomputed_for_best: float | None
    """For a bounded execution, the median number of rows that its bound could not rule out."""
    recomputed_for_top_k: float | None


def measure_accuracy(
    weight: ArrayT,
    hidden_states: ArrayT,
    executions: Iterable[Execution | ExecutionName] | None = None,
    *,
    k: int = 50,
    bias: ArrayT | None = None,
    calibration: ArrayT | None = None,
) -> list[Accuracy]:
    """Run hidden states through each execution, and compare it with the exact one.

    Args:
        weight: As for `OutputHead`, as are `bias` and `calibration`.
        hidden_states: bf16[tokens, input_features].
        executions: By default, all that fit the weight.
        k: The size of the top k that is compared. It is cut to the vocabulary's.
    """
    owner = "measure_accuracy"
    columns, rows, place = check_weight(owner, weight, bias, calibration)
    if hidden_states is None:
        raise ArgumentError(f"{owner}: hidden_states must be an array, got None")
    check_weight(owner, weight, bias, hidden_states, "hidden_states")
    k = min(scalars.converter(owner, "k", "dim")(k), rows)
    if executions is None:
        executions = [execution for execution in Execution if not misfit(execution, columns)]
    if isinstance(executions, str):
        raise ArgumentError(f"{owner}: executions must be a list: write [{str(executions)!r}]")
    chosen = [scalars.choose(owner, "an execution", name, Execution) for name in executions]
    states: Any = hidden_states
    with refusing_as(owner, OutputHead):
        exact = OutputHead(weight, "bf16", bias=bias)
        heads = (OutputHead(weight, name, bias=bias, calibration=calibration) for name in chosen)
        return [_compare(head, exact, states.reshape(-1, columns), k, place) for head in heads]


def _compare(
    head: OutputHead[Any], exact: OutputHead[Any], states: Any, k: int, place: Place
) -> Accuracy:
    squares, count, largest = 0.0, 0, 0.0
    same: dict[int, list[bool]] = {1: [], k: []}
    recomputed: dict[int, list[int]] = {1: [], k: []}
    for first in range(0, len(states), _STEP_TOKENS):
        tokens = len(x := states[first : first + _STEP_TOKENS])
        output = place.empty((tokens, head.output_features), "f32")
        wanted, got = (place.download(each.logits(x, output)) for each in (exact, head))
        finite = np.isfinite(wanted)
        errors = np.abs(got[finite].astype(float) - wanted[finite])
        squares, count = squares + errors @ errors, count + errors.size
        largest = np.maximum(largest, errors.max(initial=0))
        counts = place.empty((tokens,), "i32") if head.execution in BOUNDED else None
        for size in same:
            found = head.top_k(x, size, recomputed=counts)[1], exact.top_k(x, size)[1]
            ours, theirs = (np.sort(place.download(ids)) for ids in found)
            same[size] += (ours == theirs).all(axis=1).tolist()
            recomputed[size] += [] if counts is None else place.download(counts).tolist()
    medians = {size: float(np.median(rows)) if rows else None for size, rows in recomputed.items()}
    return Accuracy(
        execution=head.execution,
        prepared_bytes=head.prepared_bytes,
        rms_error=math.sqrt(squares / max(count, 1)),
        max_error=float(largest),
        best_agreement=float(np.mean(same[1])),
        top_k_agreement=float(np.mean(same[k])),
        recomputed_for_best=medians[1],
        recomputed_for_top_k=medians[k],
    )
