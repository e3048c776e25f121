"""The arrays that a kernel reads and writes."""

from typing import TypeAlias

import attrs

from mirgen.dtypes import DType, DTypeChoice


@attrs.frozen
class SameAs:
    """The dtype that the call gives another buffer of the same kernel."""

    buffer: str


Element: TypeAlias = DType | DTypeChoice | SameAs


@attrs.frozen
class Buffer:
    """What all buffers have. A spec uses `In`, `Out`, `InOut` or `Workspace`.

    Attributes:
        align: The alignment, in bytes, that the call demands of the address and of every stride.
        any_shape: Any contiguous array of the declared length fits.
        at_least: A flat array may be longer than declared.
        strided: How many leading axes may have any stride.
        optional: The caller may leave it out, and the kernel then gets a null pointer.
        when: It exists only when this holds. Otherwise the kernel gets a null pointer.
        read: The kernel reads this output too when this holds, so the caller must then give it.
        may_alias: The input that this output may be the very same array as.
        zeroed: It is filled with zeros before every launch.
        table: The caller gives a list of arrays, one for each index of the first axis, and a
            hand-written kernel gets a table of their addresses.
    """

    dtype: Element
    shape: tuple[int, ...]
    align: int = 1
    any_shape: bool = False
    at_least: bool = False
    strided: int = 0
    optional: bool = False
    when: bool = True
    read: bool = False
    may_alias: str | None = None
    zeroed: bool = False
    table: bool = False


class _Given(Buffer):
    """A buffer that the call never allocates."""

    def __init__(
        self,
        dtype: Element,
        *shape: int,
        align: int = 1,
        any_shape: bool = False,
        at_least: bool = False,
        strided: int = 0,
        optional: bool = False,
        when: bool = True,
        table: bool = False,
    ) -> None:
        super().__init__(
            dtype, shape, align, any_shape, at_least, strided, optional, when, table=table
        )


class In(_Given):
    """An array that the kernel only reads."""


class InOut(_Given):
    """An array that the caller gives and the kernel changes in place."""


class Out(Buffer):
    """An array that the kernel writes and the call returns. It is allocated when omitted."""

    def __init__(
        self,
        dtype: Element,
        *shape: int,
        align: int = 1,
        any_shape: bool = False,
        at_least: bool = False,
        strided: int = 0,
        optional: bool = False,
        when: bool = True,
        read: bool = False,
        may_alias: str | None = None,
        zeroed: bool = False,
    ) -> None:
        super().__init__(
            dtype,
            shape,
            align,
            any_shape,
            at_least,
            strided,
            optional,
            when,
            read,
            may_alias,
            zeroed,
        )


class Workspace(Buffer):
    """Scratch memory of at least the declared length. It is allocated when omitted."""

    def __init__(
        self, dtype: Element, *shape: int, align: int = 1, when: bool = True, zeroed: bool = False
    ) -> None:
        super().__init__(dtype, shape, align, at_least=True, when=when, zeroed=zeroed)
