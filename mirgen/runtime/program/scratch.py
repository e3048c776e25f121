"""Lays a trace's intermediates out in one workspace, by their lifetimes."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from mirgen.arithmetic import round_up
from mirgen.runtime.program.arrays import Root
from mirgen.runtime.program.trace import Step

# A cache line. Smaller arrays gain nothing by starting on one.
_LINE, _LINE_FROM, _LEAST_ALIGNMENT = 128, 4096, 16

_size = operator.itemgetter(0)


class Need(NamedTuple):
    """The bytes of one intermediate, and the launches during which they are its own."""

    size: int
    root: Root
    life: slice


def needs(roots: Sequence[Root], steps: Sequence[Step]) -> list[Need]:
    """An overlapping launch runs beside its predecessor, so what it uses first is born sooner."""
    return [
        Need(r.view.span, r, slice(max(0, r.first - steps[r.first].launch.overlap), r.last + 1))
        for r in roots
    ]


def lay_out(needs: Sequence[Need], launches: int) -> tuple[dict[Root, int], int]:
    """Return each root's offset, and the u32 elements that all need.

    The largest arrays are placed first, each in the lowest gap that is free for its life.
    """
    offsets, total = {}, 0
    living: list[list[tuple[int, int]]] = [[] for _ in range(launches)]
    for size, root, life in sorted(needs, key=_size, reverse=True):
        alignment = max(root.alignment, _LINE if size >= _LINE_FROM else _LEAST_ALIGNMENT)
        offset, during = 0, living[life]
        for start, end in sorted(set().union(*during)) if any(during) else ():
            if offset + size <= start:
                break
            offset = max(offset, end + -end % alignment)
        for neighbours in during:
            neighbours.append((offset, offset + size))
        offsets[root], total = offset, max(total, offset + size)
    return offsets, (total + 3) // 4


def most_bytes(roots: Sequence[Root]) -> int:
    """Return the size with no reuse. Unlike a layout's, it never grows when an array shrinks."""
    alignment = max([_LINE, *(root.alignment for root in roots)])
    return sum(round_up(root.view.span, alignment) for root in roots)
