"""Which engine runs each execution."""

import functools
from collections.abc import Callable
from typing import Any

from mirgen import empty
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.calls import Calls
from mirgen.ops.head.checks import MAX_K
from mirgen.ops.head.engine import Engine
from mirgen.ops.head.execution import Execution
from mirgen.ops.head.fp8 import AutoRefined, BlockFp8, Refined, RowFp8
from mirgen.runtime import Family
from mirgen.runtime.program.dry import DryRun
from mirgen_kernels._column_survey import ColumnSurvey
from mirgen_kernels._sampler import Sampler

ENGINES: dict[Execution, Callable[[int, int], Engine]] = {
    Execution.bf16: Engine,
    Execution.fp8_blockwise: functools.partial(RowFp8, rounds_input=True),
    Execution.fp8_vectorized: RowFp8,
    Execution.fp8_residual: functools.partial(RowFp8, has_residual=True),
    Execution.fp8_block_vectorized: BlockFp8,
    Execution.fp8_block_refined: Refined,
    Execution.auto_refined: AutoRefined,
    Execution.int8_bounded: functools.partial(Bounded, bits=8),
    Execution.int4_bounded: functools.partial(Bounded, bits=4),
}

BOUNDED = (Execution.int8_bounded, Execution.int4_bounded)
_MAX_BOUNDED_COLUMNS = 2**15


@functools.lru_cache(1024)
def dry_runs(execution: Execution, columns: int, rows: int, tokens: int, k: int) -> list[DryRun]:
    """Trace `logits` if k is 0, and else `sample` on each path that it takes up to that k."""
    engine = ENGINES[execution](columns, rows)
    calls, tokens = Calls(engine, Sampler()), min(tokens, engine.pass_tokens) if k else tokens

    def example(k: int) -> Any:
        engine.arrays = {name: empty(*form) for name, form in engine.layout.items()}
        x, weight = empty((tokens, columns), "bf16"), empty((rows, columns), "bf16")
        settings = 1.0, k, 1.0, empty(2, "i64"), None
        call = (
            functools.partial(calls.sample, x, None, *settings)
            if k
            else functools.partial(calls.logits, x, None)
        )
        return engine.arrays, x, weight, settings, call(weight, None)

    sizes = {min(k, MAX_K), min(k, engine.largest_k)}
    return [DryRun("OutputHead", functools.partial(example, size)) for size in sizes]


def families(columns: int, rows: int) -> list[Family]:
    """Return every family that a head of this shape can launch, in any execution."""
    fitting = [execution for execution in Execution if not misfit(execution, columns)]
    runs = [run for e in fitting for k in (0, MAX_K) for run in dry_runs(e, columns, rows, 1, k)]
    return list(dict.fromkeys([*(each for run in runs for each in run.families), ColumnSurvey()]))


def misfit(execution: Execution, columns: int) -> str:
    """Return why an execution's kernels cannot take this hidden size, or nothing if they can."""
    if execution is not Execution.bf16 and columns % 64:
        return f"{execution} needs input_features to be a multiple of 64, got {columns}"
    if execution in BOUNDED and columns > _MAX_BOUNDED_COLUMNS:
        return f"{execution} needs input_features of at most {_MAX_BOUNDED_COLUMNS}, got {columns}"
    return ""
