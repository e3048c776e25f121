"""Notices when Python state that a program's function reads has changed since its traces."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from mirgen.runtime.device.libraries import NUMPY, library_of
from mirgen.runtime.program.reach import Link, Reach, items_of

# A NumPy array up to this size is taken for a table of settings, which Python may read.
_TABLE_BYTES = 256

_TESTS = {
    "global": "h{0}[n{0}] is v{0}",
    "attribute": "h{0}.{1} is v{0}",
    "items": "same_items(h{0}, v{0})",
}


class Watch:
    """The state that a function and its other arguments lead to, as it is now.

    Attributes:
        holds: Tells whether all of it is unchanged, or raises if some of it is gone.
        reach: All of it.
        exposed: The part that the user's own code mentions.
    """

    def __init__(self, starts: Sequence[Any]) -> None:
        self._starts = starts
        self._own: set[tuple[int, str]] = set()
        self._launched: set[int] = set()
        self._look()

    def _look(self) -> None:
        self.reach, self.exposed = Reach(self._starts), Reach(self._starts, users_only=True)
        links = {(id(link.holder), link.name): link for link in self.reach.links}
        self._links = [link for key, link in links.items() if key not in self._own]
        self._tables = [
            array
            for array in self.exposed.arrays
            if library_of(array) is NUMPY
            and array.nbytes <= _TABLE_BYTES
            and id(array) not in self._launched
        ]
        self.holds = _test(self._links, self._tables)

    def after_trace(self, launched: Callable[[Any], bool]) -> None:
        """Stop watching counts and logs that the function keeps, and arrays that kernels take."""
        used = {id(array) for array in self._tables if launched(array)}
        if used or not self.is_unchanged():
            self._launched |= used
            for link in self._links:
                keeps = link.kind == "items" or isinstance(link.value, int | float)
                if keeps and not _is_true(_test([link], [])):
                    self._own.add((id(link.holder), link.name))
            self._look()

    def is_unchanged(self) -> bool:
        return _is_true(self.holds)


def _is_true(test: Callable[[], bool]) -> bool:
    try:
        return test()
    except (AttributeError, KeyError, ValueError):
        return False


def _same_items(container: Any, items: list[Any]) -> bool:
    now = items_of(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _test(links: Sequence[Link], tables: Sequence[Any]) -> Callable[[], bool]:
    """Compile one expression, since it runs at every call. Attributes' names are identifiers."""
    scope: dict[str, Any] = {"same_items": _same_items}
    tests = ["True"]
    for index, link in enumerate(links):
        scope |= {f"h{index}": link.holder, f"n{index}": link.name, f"v{index}": link.value}
        tests.append(_TESTS[link.kind].format(index, link.name))
    for index, table in enumerate(tables):
        scope |= {f"t{index}": table, f"b{index}": table.tobytes()}
        tests.append(f"t{index}.tobytes() == b{index}")
    test: Callable[[], bool] = eval("lambda: " + " and ".join(tests), scope)
    return test
