"""What a hand-written kernel may take beside pointers and numbers."""

from typing import TypeAlias

import attrs

from mirgen.dsl.buffers import Buffer
from mirgen.dsl.scalars import Scalar, Stride

Part: TypeAlias = "Buffer | Scalar | Stride | Struct | tuple[Part, ...] | None"
"""A tuple is a C array, and None a null pointer."""


@attrs.frozen(init=False)
class Struct:
    """A struct that is passed by value: all of its members, in their order and by their names.

    `align=16` is no member, but the alignment of a struct that needs more than its members do.
    """

    members: "dict[str, Part | int]"

    def __init__(self, /, **members: "Part | int") -> None:
        object.__setattr__(self, "members", members)


@attrs.frozen
class Constant:
    """What each call puts into the `__constant__` or `__device__` variable of this name."""

    value: Part
