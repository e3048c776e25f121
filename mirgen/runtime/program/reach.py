"""Finds the Python state that a function can read, by following the names in its code."""

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

from mirgen.runtime.call.family import Family
from mirgen.runtime.call.kernel import Kernel
from mirgen.runtime.device.libraries import library_of

ARRAY_MODULES = ("cupy", "numpy", "torch")

_OPAQUE_PACKAGES = frozenset({*sys.stdlib_module_names, *ARRAY_MODULES, "attr", "attrs"})
# Python and PyTorch read these on a function's behalf.
_IMPLIED = "__call__ __getitem__ __iter__ __wrapped__ forward _buffers _modules _parameters"
_ABSENT = object()


class Link(NamedTuple):
    """Something that could be changed: a global, an attribute, or all items of a list or a dict."""

    kind: Literal["global", "attribute", "items"]
    holder: Any
    name: str
    value: Any


class Reach:
    """All that some values lead to.

    An attribute is followed if any function that was found mentions its name, which finds too much
    rather than too little. With `users_only`, mirgen's own functions are not looked into.

    Attributes:
        libraries: The array libraries whose module, functions or arrays were found.
    """

    def __init__(self, starts: Iterable[Any], *, users_only: bool = False) -> None:
        self.links: list[Link] = []
        self.arrays: list[Any] = []
        self.libraries: set[str] = set()
        self._opaque = ("mirgen." if users_only else "mirgen.runtime.", "mirgen.errors.")
        self._seen: dict[int, Any] = {}
        self._names = dict.fromkeys(_IMPLIED.split())
        # For each object, how many of the names it has been asked for.
        asked: list[list[Any]] = []
        pending = list(starts)
        while pending:
            while pending:
                if id(value := pending.pop()) not in self._seen:
                    self._seen[id(value)] = value
                    parts = self._parts(value)
                    pending += parts or ()
                    asked += [[value, 0]] * (parts is None)
            names = list(self._names)
            for entry in asked:
                pending += self._attributes(entry[0], names[entry[1] :])
                entry[1] = len(names)

    def _is_opaque(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in ARRAY_MODULES:
            self.libraries.add(package)
        return package in _OPAQUE_PACKAGES or f"{module}.".startswith(self._opaque)

    def _parts(self, value: Any) -> Iterable[Any] | None:
        """Return what a value leads to, or None if that is its attributes."""
        if isinstance(value, str | bytes | int | float | Family | Kernel | None):
            return ()
        if type(value).__module__.startswith("mirgen.runtime."):
            return [getattr(value, "__dict__", {}).get("__wrapped__")]
        if library := library_of(value):
            self.arrays.append(value)
            self.libraries.add(library.module)
            return ()
        if isinstance(value, list | dict):
            self.links.append(Link("items", value, "", items_of(value)))
            return items_of(value)
        if isinstance(value, tuple):
            return value
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, functools.partial):
            return value.func, value.args, *value.keywords.values()
        if isinstance(value, FunctionType):
            wrapped = vars(value).get("__wrapped__")
            return [wrapped, *(() if self._is_opaque(value.__module__) else self._reads(value))]
        if isinstance(value, ModuleType):
            return () if self._is_opaque(value.__name__) else None
        self._is_opaque(type(value).__module__)
        return () if isinstance(value, type) and self._is_opaque(value.__module__) else None

    def _reads(self, function: FunctionType) -> Iterator[Any]:
        for name in _names_in(function.__code__):
            self._names[name] = None
            if name in function.__globals__:
                yield self._link("global", function.__globals__, name, function.__globals__[name])
        for cell in function.__closure__ or ():
            if (value := _cell_contents(cell)) is not _ABSENT:
                yield self._link("attribute", cell, "cell_contents", value)
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())

    def _attributes(self, holder: Any, names: list[str]) -> Iterator[Any]:
        own = getattr(holder, "__dict__", {})
        known = {*own}.union(*map(vars, inspect.getmro(_class_of(holder))))
        for name in filter(known.__contains__, names):
            value = inspect.getattr_static(holder, name, None)
            if isinstance(value, MemberDescriptorType) and not isinstance(holder, type):
                value = getattr(holder, name, None)
            elif isinstance(value, property | functools.cached_property):
                yield getattr(value, "fget", None) or getattr(value, "func", None)
                continue
            elif (name not in own or isinstance(holder, type)) and hasattr(value, "__get__"):
                yield getattr(value, "__func__", value)
                continue
            if name == "__wrapped__" or _is_frozen(type(holder)):
                yield value
            elif getattr(holder, name, _ABSENT) is value:
                yield self._link("attribute", holder, name, value)

    def _link(
        self, kind: Literal["global", "attribute"], holder: Any, name: str, value: Any
    ) -> Any:
        self.links.append(Link(kind, holder, name, value))
        return value


def items_of(container: list[Any] | dict[Any, Any]) -> list[Any]:
    """Return a list's items, or a dict's keys and values."""
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _class_of(holder: Any) -> type:
    return holder if isinstance(holder, type) else type(holder)


def _cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _is_frozen(cls: type) -> bool:
    by_dataclasses = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return by_dataclasses or getattr(cls.__setattr__, "__name__", "") == "_frozen_setattrs"


def _names_in(code: CodeType) -> Iterator[str]:
    yield from filter(str.isidentifier, code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
