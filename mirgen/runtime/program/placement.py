"""The checks of a program's call that depend on where its arguments are."""

import bisect
import itertools
import operator
from collections.abc import Sequence

from mirgen.runtime.call.addresses import Access, check_address, check_apart
from mirgen.runtime.program.arrays import Root
from mirgen.runtime.program.trace import Step


class Placement:
    """A quick test that the arguments are aligned and far apart, and the exact one behind it."""

    def __init__(self, owner: str, arguments: Sequence[Root], steps: Sequence[Step]) -> None:
        self._owner, self._steps = owner, steps
        self._used = [root for root in arguments if root.last >= 0 or root.declared]
        self._masks = [root.alignment - 1 for root in arguments]
        self._pasts = [root.past for root in arguments]
        self._written = any(root.written for root in self._used)
        held = [
            (array.offset, array.offset + view.span, buffer.role != "in")
            for step in steps
            if len(step.moves) < len(step.arrays)
            for position, array in step.arrays
            for buffer, view in [step.buffers[position]]
            if array.root.kind == "held" and view
        ]
        # What an argument must not meet if it is read, and if it is written.
        self._held = _edges([span for span in held if span[2]]), _edges(held)
        self.passed: object = None
        """The last addresses that were right."""

    def check(self, addresses: tuple[int, ...]) -> None:
        """Refuse what the kernels would, and what the program's declared arguments must not be."""
        aligned = [*map(operator.and_, addresses, self._masks)] == self._pasts
        if not aligned or 0 in addresses:
            for root in self._used:
                address = addresses[root.index]
                check_address(
                    self._owner, root.name, address and address - root.past, root.alignment
                )
        if (self._written or self._held[0]) and self._may_overlap(addresses):
            self._check_overlaps(addresses)
        self.passed = addresses

    def _may_overlap(self, addresses: tuple[int, ...]) -> bool:
        spans = sorted([(addresses[r.index], r.view.span, r.written) for r in self._used])
        reach = written_reach = 0
        for start, size, written in spans:
            end = start + size
            if start < (reach if written else written_reach):
                return True
            if edges := self._held[written]:
                index = bisect.bisect_right(edges, start)
                if index % 2 or index != bisect.bisect_left(edges, end):
                    return True
            reach = max(reach, end)
            if written:
                written_reach = max(written_reach, end)
        return False

    def _check_overlaps(self, addresses: tuple[int, ...]) -> None:
        # Of two written arrays, the later is blamed, and that should not be the workspace.
        roots = sorted(self._used, key=lambda root: root.name != "workspace")
        whole = {r: Access(r.name, addresses[r.index], r.view, r.written) for r in roots}
        touched = [step.accesses(addresses) for step in self._steps]
        held = [access for each in touched for root, access in each if root.kind == "held"]
        aliases = {(a.name, a.may_alias) for each in touched for _, a in each if a.may_alias}
        for (root, first), (other, second) in itertools.combinations(whole.items(), 2):
            pairs = {(first.name, second.name), (second.name, first.name)}
            if (root.declared or other.declared) and not pairs & aliases:
                check_apart(self._owner, first, second)
        for root, access in itertools.product(whole, held):
            if root.declared:
                check_apart(self._owner, whole[root], access)
        for each in touched:
            for (root, first), (other, second) in itertools.combinations(each, 2):
                if root is not other and "fresh" not in (root.kind, other.kind):
                    check_apart(self._owner, first, second)


def _edges(spans: list[tuple[int, int, bool]]) -> list[int]:
    """Return the starts and ends, in turn, of the memory that some spans cover."""
    edges: list[int] = []
    for start, end, _ in sorted(spans):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += start, end
    return edges
