"""A finished trace as plain data, in which extents that may vary are still `Number`s."""

from typing import NamedTuple

from mirgen.runtime.device.arrays import View
from mirgen.runtime.program import scratch
from mirgen.runtime.program.arrays import Root
from mirgen.runtime.program.results import Result
from mirgen.runtime.program.trace import Step, Trace


class Argument(NamedTuple):
    root: Root
    view: View
    span: int


class Script(NamedTuple):
    """All that depends on the layouts of a call. The roots' own views are those of the first.

    Attributes:
        outputs: The root and the shape of each array to allocate.
        held: The start and the end of each span of held memory, and whether it is written.
    """

    steps: list[Step]
    arguments: list[Argument]
    outputs: list[tuple[Root, tuple[int, ...]]]
    scratch: list[scratch.Need]
    held: list[tuple[int, int, bool]]


def script_of(trace: Trace, result: Result) -> Script:
    """Call this once the function has returned."""
    held = [
        (offset, offset + view.span, buffer.role != "in")
        for step in trace.steps
        for position, root, offset, _ in step.uses
        if root.kind == "held"
        for buffer, view in [step.buffers[position]]
        if view
    ]
    return Script(
        trace.steps,
        [Argument(r, r.view, r.view.span) for r in trace.roots if r.kind == "argument"],
        list(result.outputs.items()),
        scratch.needs(result.scratch, trace.steps),
        held,
    )
