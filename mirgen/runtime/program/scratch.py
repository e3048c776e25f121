"""Lays a trace's intermediates out in one workspace, by their lifetimes."""

from collections.abc import Sequence

from mirgen.arithmetic import round_up
from mirgen.runtime.program.arrays import Root
from mirgen.runtime.program.trace import Step

# A cache line. Smaller arrays gain nothing by starting on one.
_LINE, _LINE_FROM, _LEAST_ALIGNMENT = 128, 4096, 16


def lay_out(roots: Sequence[Root], steps: Sequence[Step]) -> tuple[dict[int, int], int]:
    """Return each root's offset by its index, and the bytes that all need.

    A launch that overlaps its predecessor runs beside it, so what it uses first is born a launch
    sooner. The largest arrays are placed first, each in the lowest gap that is free for its life.
    """
    offsets, total = {}, 0
    living: list[list[tuple[int, int]]] = [[] for _ in steps]
    sizes = {root: root.view.span for root in roots}
    for root in sorted(sizes, key=sizes.__getitem__, reverse=True):
        size = sizes[root]
        life = living[max(0, root.first - steps[root.first].launch.overlap) : root.last + 1]
        alignment = max(root.alignment, _LINE if size >= _LINE_FROM else _LEAST_ALIGNMENT)
        offset = 0
        for start, end in sorted(set().union(*life)):
            if offset + size <= start:
                break
            offset = max(offset, round_up(end, alignment))
        for neighbours in life:
            neighbours.append((offset, offset + size))
        offsets[root.index], total = offset, max(total, offset + size)
    return offsets, total


def most_bytes(roots: Sequence[Root]) -> int:
    """Return the size with no reuse. Unlike a layout's, it never grows when an array shrinks."""
    alignment = max([_LINE, *(root.alignment for root in roots)])
    return sum(round_up(root.view.span, alignment) for root in roots)
