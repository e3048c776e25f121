"""Nested arguments and results: taking them apart, and putting them together."""

import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from mirgen.runtime.call.scalars import is_real
from mirgen.runtime.device.libraries import library_of
from mirgen.runtime.program.arrays import Root, Traced
from mirgen.runtime.program.numbers import Number, plain
from mirgen.runtime.program.trace import Trace

Structure: TypeAlias = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None
"""A container's type, keys and its items' structures. None stands for a leaf."""

Builder: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Any]
"""Takes the arguments' and the outputs' arrays, and the tape's values."""


def is_container(kind: type) -> bool:
    """Tell whether arrays are looked for inside values of a type."""
    return kind in (tuple, list, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def take_apart(value: Any, leaves: list[Any]) -> Structure:
    """Add a value's leaves to a list, and return its structure."""
    if not is_container(kind := type(value)):
        leaves.append(value)
        return None
    keys, items = (tuple(value), value.values()) if kind is dict else ((), value)
    return kind, keys, tuple([take_apart(item, leaves) for item in items])


def put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Undo `take_apart`."""
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    items = [put_together(part, leaves) for part in parts]
    return (
        dict(zip(keys, items, strict=True)) if kind is dict else getattr(kind, "_make", kind)(items)
    )


def leaf_names(name: str, structure: Structure) -> list[str]:
    """Return what messages call each leaf."""
    if structure is None:
        return [name]
    _, keys, parts = structure
    labelled = zip(keys or range(len(parts)), parts, strict=True)
    return [leaf for key, part in labelled for leaf in leaf_names(f"{name}[{key!r}]", part)]


class Result:
    """How a call's result is made.

    Attributes:
        outputs: The shape to allocate for each root that the program made and returns.
        scratch: The other roots that it made, and uses.
    """

    def __init__(self, trace: Trace, returned: Any) -> None:
        leaves: list[Any] = []
        structure = take_apart(returned, leaves)
        self.outputs: dict[Root, tuple[int, ...]] = {}
        self._arguments = sum(root.kind == "argument" for root in trace.roots)
        parts = [self._part(trace, leaf) for leaf in leaves]
        made = (root for root in trace.roots if root.kind == "fresh" and root.last >= 0)
        self.scratch = [root for root in made if root not in self.outputs]
        self.build: Builder
        if structure is None and isinstance(parts[0], int):
            self.build = lambda arrays, _: arrays[parts[0]]  # type: ignore[index]
        elif structure == (tuple, (), (None,) * len(parts)) and {*map(type, parts)} == {int}:
            self.build = lambda arrays, _: tuple(map(arrays.__getitem__, parts))  # type: ignore[arg-type]
        else:
            self.build = lambda arrays, values: put_together(
                structure, (arrays[p] if isinstance(p, int) else p(arrays, values) for p in parts)
            )

    def _part(self, trace: Trace, leaf: Any) -> int | Builder:
        """Return the index of the array that a leaf is, or else how to make it."""
        if type(leaf) is Traced:
            if leaf.root.kind == "held" or (
                leaf.root.kind == "argument" and leaf.chain and trace.adopted
            ):
                trace.refuse("returning this view", "Make it outside the program")
            return self._array(trace.adopt(trace.owner, "the result", leaf))
        if type(leaf) is Number:
            index = leaf.index
            return lambda _, values: values[index]
        if library_of(leaf):
            if not trace.held.note("the result", leaf):
                trace.refuse("returning an array that it made", "Make it by mirgen.empty")
            return lambda *_: leaf
        if not (leaf is None or is_real(leaf) or isinstance(leaf, bool | str | enum.Enum)):
            trace.refuse(
                f"returning a {type(leaf).__name__}", "Return arrays, in tuples if need be"
            )
        return lambda *_: leaf

    def _array(self, array: Traced) -> int | Builder:
        root, layout, chain, index = array.root, array.layout, array.chain, array.root.index
        if root.kind == "fresh":
            whole = layout.dtype == root.view.dtype and layout.size == root.view.size
            whole = whole and layout.dense_from(0)
            shape = self.outputs.setdefault(root, layout.shape if whole else root.view.shape)
            index = self._arguments + [*self.outputs].index(root)
            if whole and shape == layout.shape:
                return index
            chain = (("reshape", (root.view.shape,)), *chain)
        if not chain:
            return index
        steps = [operator.methodcaller(method, *_plain(given)) for method, given in chain]

        def build(arrays: Sequence[Any], _: object) -> Any:
            view = arrays[index]
            for step in steps:
                view = step(view)
            return view

        return build


def _plain(item: Any) -> Any:
    if type(item) is slice:
        return slice(*_plain((item.start, item.stop, item.step)))
    return tuple(map(_plain, item)) if type(item) is tuple else plain(item)
