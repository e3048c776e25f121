"""Which engine runs each execution."""

import functools
from collections.abc import Callable
from typing import Any

from mirgen import empty
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.calls import Calls, WideCalls
from mirgen.ops.head.checks import MAX_K
from mirgen.ops.head.engine import Engine
from mirgen.ops.head.execution import Execution
from mirgen.ops.head.fp8 import AutoRefined, BlockFp8, Refined, RowFp8
from mirgen.ops.head.settings import Settings
from mirgen.ops.head.wide import SCAN_TILES, Wide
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


def _dry_run(
    execution: Execution, wide: Wide, tokens: int, call: Callable[[WideCalls, Any, Any], Any]
) -> DryRun:
    """Trace `call(calls, x, weight)`, which returns its result and any other inputs."""
    engine = ENGINES[execution](wide.columns, wide.rows)

    def example() -> Any:
        engine.arrays = {name: empty(*form) for name, form in engine.layout.items()}
        x, weight = empty((tokens, wide.columns), "bf16"), empty((wide.rows, wide.columns), "bf16")
        return engine.arrays, x, weight, call(WideCalls(engine, Sampler(), wide), x, weight)

    return DryRun("OutputHead", example)


def _logits(calls: Calls, x: Any, weight: Any) -> Any:
    return calls.logits(x, None, weight, None)


def _plain_draw(k: int, calls: Calls, x: Any, weight: Any) -> Any:
    settings = 1.0, k, 1.0, empty(2, "i64"), None
    return settings, calls.sample(x, None, *settings, weight, None)


def _full_draw(logprobs: bool, calls: WideCalls, x: Any, weight: Any) -> Any:
    """Without `logprobs`, it may take either way to its candidates, and so has every array."""
    settings = Settings(
        top_k=1 if logprobs else empty(len(x), "i32"),
        generator=empty(2, "i64"),
        history=empty((len(x), 1), "i32"),
        logprobs=0 if logprobs else None,
    )
    return settings, calls.draw(x, None, weight, None, **settings._asdict())


@functools.lru_cache(1024)
def plain_runs(execution: Execution, wide: Wide, tokens: int, k: int) -> list[DryRun]:
    """Trace `logits` if k is 0, and else a plain `sample` on each path that it takes up to k."""
    if not k:
        return [_dry_run(execution, wide, tokens, _logits)]
    largest = ENGINES[execution](wide.columns, wide.rows).largest_k
    calls = [functools.partial(_plain_draw, size) for size in {min(k, MAX_K), min(k, largest)}]
    return [_dry_run(execution, wide, min(tokens, Engine.pass_tokens), call) for call in calls]


@functools.lru_cache(1024)
def full_run(execution: Execution, wide: Wide, tokens: int, logprobs: bool = False) -> DryRun:
    """Trace a draw with other settings. No such draw needs more workspace than the default."""
    call = functools.partial(_full_draw, logprobs)
    return _dry_run(execution, wide, min(tokens, Engine.pass_tokens), call)


def families(columns: int, rows: int) -> list[Family]:
    """Return every family that a head of this shape can launch, in any execution."""
    runs, usual = list[DryRun](), Wide(columns, rows)
    for execution in (each for each in Execution if not misfit(each, columns)):
        runs += [run for k in (0, MAX_K) for run in plain_runs(execution, usual, 1, k)]
        runs += [full_run(execution, usual, 1, logprobs) for logprobs in (False, True)]
        if execution in (Execution.bf16, *BOUNDED):
            cards = usual, Wide(columns, rows, is_ample=False)
            runs += [full_run(execution, card, tokens) for card in cards for tokens in SCAN_TILES]
    return list(dict.fromkeys([*(each for run in runs for each in run.families), ColumnSurvey()]))


def misfit(execution: Execution, columns: int) -> str:
    """Return why an execution's kernels cannot take this hidden size, or nothing if they can."""
    if execution is not Execution.bf16 and columns % 64:
        return f"{execution} needs input_features to be a multiple of 64, got {columns}"
    if execution in BOUNDED and columns > _MAX_BOUNDED_COLUMNS:
        return f"{execution} needs input_features of at most {_MAX_BOUNDED_COLUMNS}, got {columns}"
    return ""
