"""The checks of a program's call that depend on where its arguments are."""

import bisect
import itertools
import operator
from collections.abc import Sequence

from mirgen.runtime.call.addresses import Access, check_address, check_apart
from mirgen.runtime.program.script import Argument
from mirgen.runtime.program.trace import Step

# With more arrays, sorting them is quicker than comparing each pair.
_MOST_COMPARED = 8


class Placement:
    """A quick test that the arguments are aligned and far apart, and the exact one behind it."""

    def __init__(
        self,
        owner: str,
        arguments: Sequence[Argument],
        steps: Sequence[Step],
        held: Sequence[tuple[int, int, bool]],
    ) -> None:
        self._owner, self._steps = owner, steps
        self._used = [each for each in arguments if each.root.last >= 0 or each.root.declared]
        self._masks = [root.alignment - 1 for root, _, _ in arguments]
        self._pasts = [root.past for root, _, _ in arguments]
        self._spans = [(root.index, span, root.written) for root, _, span in self._used]
        self._written = any(written for _, _, written in self._spans)
        # What an argument must not meet if it is read, and if it is written.
        self._held = (
            (_edges([span for span in held if span[2]]), _edges(held)) if held else ([], [])
        )
        self.passed: object = None
        """The last addresses that were right."""

    def check(self, addresses: tuple[int, ...]) -> None:
        """Refuse what the kernels would, and what the program's declared arguments must not be."""
        aligned = [*map(operator.and_, addresses, self._masks)] == self._pasts
        if not aligned or 0 in addresses:
            for root, _, _ in self._used:
                address = addresses[root.index]
                check_address(
                    self._owner, root.name, address and address - root.past, root.alignment
                )
        if (self._written or self._held[0]) and self._may_overlap(addresses):
            self._check_overlaps(addresses)
        self.passed = addresses

    def suspect_code(self) -> str:
        """Return code that tells whether addresses `p0`, `p1`, ... need to be checked."""
        tests = [
            f"p{i} & {self._masks[i]} != {self._pasts[i]} or not p{i}" for i, _, _ in self._spans
        ]
        if self._held[self._written] or (self._written and len(self._spans) > _MOST_COMPARED):
            return "True"
        tests += [
            f"p{i} < p{j} + {other} and p{j} < p{i} + {span}"
            for (i, span, writes), (j, other, also) in itertools.combinations(self._spans, 2)
            if writes or also
        ]
        return " or ".join(tests or ["False"])

    def _may_overlap(self, addresses: tuple[int, ...]) -> bool:
        spans = sorted([(addresses[index], span, written) for index, span, written in self._spans])
        reach = written_reach = 0
        for start, size, written in spans:
            end = start + size
            if start < (reach if written else written_reach):
                return True
            if edges := self._held[written]:
                index = bisect.bisect_right(edges, start)
                if index % 2 or index != bisect.bisect_left(edges, end):
                    return True
            if written:
                written_reach = end
            if end > reach:
                reach = end
        return False

    def _check_overlaps(self, addresses: tuple[int, ...]) -> None:
        # Of two written arrays, the later is blamed, and that should not be the workspace.
        roots = sorted(self._used, key=lambda each: each.root.name != "workspace")
        whole = {r: Access(r.name, addresses[r.index], view, r.written) for r, view, _ in roots}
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


def _edges(spans: Sequence[tuple[int, int, bool]]) -> list[int]:
    """Return the starts and ends, in turn, of the memory that some spans cover."""
    edges: list[int] = []
    for start, end, _ in sorted(spans):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += start, end
    return edges
