"""Which engine runs each execution."""

import functools
from collections.abc import Callable

from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.engine import Engine
from mirgen.ops.head.execution import Execution
from mirgen.ops.head.fp8 import AutoRefined, BlockFp8, Refined, RowFp8
from mirgen.runtime import Family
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


def families(columns: int, rows: int) -> list[Family]:
    """Return every family that a head of this shape can launch, in any execution."""
    engines = (ENGINES[e](columns, rows) for e in Execution if not misfit(e, columns))
    own = [each for engine in engines for each in vars(engine).values() if isinstance(each, Family)]
    return list(dict.fromkeys([*own, ColumnSurvey(), Sampler()]))


def misfit(execution: Execution, columns: int) -> str:
    """Return why an execution's kernels cannot take this hidden size, or nothing if they can."""
    if execution is not Execution.bf16 and columns % 64:
        return f"{execution} needs input_features to be a multiple of 64, got {columns}"
    if execution in BOUNDED and columns > _MAX_BOUNDED_COLUMNS:
        return f"{execution} needs input_features of at most {_MAX_BOUNDED_COLUMNS}, got {columns}"
    return ""
