"""Reads the arguments of a program's call, by code that is written for one combination of types.

In the code, argument i is `ai`. Nothing that a user wrote goes into the text.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from mirgen.runtime.call.scalars import is_real
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.libraries import Library, library_of

Role: TypeAlias = Library | Literal["number", "other"]

Reading: TypeAlias = tuple[
    tuple[Any, ...], tuple[Any, ...], list[Any], tuple[int, ...], tuple[Any, ...]
]
"""The other arguments as a key, the arrays' layouts, the arrays, their addresses, the numbers."""

_TEXT = """
def read(leaves):
    if len(leaves) == {count}:
        {leaves} = leaves
        if {same_types}:
            layouts = ({shapes} {layouts} emulator())
            return (token, {others}), layouts, [{arrays}], ({addresses}), ({numbers})
"""


class Reader(NamedTuple):
    """`read` gives None for arguments of other types."""

    roles: tuple[Role, ...]
    read: Callable[[Sequence[Any]], Reading | None]


def reader_for(leaves: Sequence[Any]) -> Reader:
    """Return the reader of arguments with these types."""
    signature: Any = tuple([(type(leaf), _role(leaf)) for leaf in leaves])
    return _reader(signature)


def _role(leaf: Any) -> Role:
    is_number = is_real(leaf) and not isinstance(leaf, enum.Enum)
    return library_of(leaf) or ("number" if is_number else "other")


@functools.lru_cache(256)
def _reader(signature: tuple[tuple[type, Role], ...]) -> Reader:
    arrays = {f"a{i}": role for i, (_, role) in enumerate(signature) if isinstance(role, Library)}
    others = [
        f"a{i}" if kind.__hash__ else f"id(a{i})"  # type: ignore[truthy-function]
        for i, (kind, role) in enumerate(signature)
        if role == "other" and kind is not type(None)
    ]

    def listed(items: Any) -> str:
        return "".join(f"{item}, " for item in items)

    text = _TEXT.format(
        count=len(signature),
        leaves=listed(f"a{i}" for i in range(len(signature))),
        same_types=" and ".join(f"type(a{i}) is type{i}" for i in range(len(signature))),
        others=listed(others),
        shapes=listed(f"{name}.shape" for name in arrays),
        layouts=listed(library.layout_code(name, strided=True) for name, library in arrays.items()),
        arrays=listed(arrays),
        addresses=listed(library.address_code(name) for name, library in arrays.items()),
        numbers=listed(f"a{i}" for i, (_, role) in enumerate(signature) if role == "number"),
    )
    scope: dict[str, Any] = {f"type{i}": kind for i, (kind, _) in enumerate(signature)}
    scope |= {"token": object(), "emulator": EMULATOR.get}
    exec(compile(text, "<mirgen program's arguments>", "exec"), scope)
    return Reader(tuple(role for _, role in signature), scope["read"])
