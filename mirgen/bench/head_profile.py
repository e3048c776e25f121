"""What `mirgen tune` does for an output head of one shape."""

from mirgen.bench.harness import Bench, checking
from mirgen.bench.head import TOP_K, Heads
from mirgen.ops import Execution
from mirgen.ops.head import engines
from mirgen.ops.head.planner import PROFILED, source_digest
from mirgen.runtime import Family, profile

# Those that `auto` can give.
_PLANNED = (Execution.bf16, Execution.auto_refined, Execution.int8_bounded, Execution.int4_bounded)


def families(columns: int, rows: int) -> list[Family]:
    """Return the tunable families of every execution that fits the shape."""
    return [family for family in engines.families(columns, rows) if family._tunables]


def measure(columns: int, rows: int) -> profile.Entry:
    """Time the top 50 of one token in each execution that the planner chooses among."""
    bench = Bench()
    heads, times = Heads(bench, columns, rows), {}
    for execution in _PLANNED:
        if not engines.misfit(execution, columns):
            prepared = heads.prepare(execution)
            with checking(execution):
                heads.check(prepared[0])
            times[execution.value] = round(heads.time_top_k(prepared, 1, TOP_K), 1)
    return profile.Entry(
        card=bench.device.name,
        kernel=PROFILED,
        geometry={"input_features": columns, "output_features": rows},
        source=source_digest(),
        values={},
        microseconds=times,
    )
