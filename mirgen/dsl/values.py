"""Annotations for a spec's fields and a kernel's parameters."""

from typing import Annotated, TypeAlias

import attrs


@attrs.frozen
class Kind:
    """Tells the compiler how a value is checked and passed."""

    name: str


@attrs.frozen
class SizeOf:
    """In `Annotated[int, SizeOf("x")]`: the parameter is the bytes of one element of a buffer."""

    buffer: str


Dim: TypeAlias = Annotated[int, Kind("dim")]
"""A positive size. As a kernel's parameter it is inferred from the arrays of the call."""

Multiprocessors: TypeAlias = Annotated[int, Kind("multiprocessors")]
"""As a kernel's parameter: how many multiprocessors the arrays' device has."""

I8: TypeAlias = Annotated[int, Kind("i8")]
U8: TypeAlias = Annotated[int, Kind("u8")]
I16: TypeAlias = Annotated[int, Kind("i16")]
U16: TypeAlias = Annotated[int, Kind("u16")]
I32: TypeAlias = Annotated[int, Kind("i32")]
U32: TypeAlias = Annotated[int, Kind("u32")]
I64: TypeAlias = Annotated[int, Kind("i64")]
U64: TypeAlias = Annotated[int, Kind("u64")]
F16: TypeAlias = Annotated[float, Kind("f16")]
BF16: TypeAlias = Annotated[float, Kind("bf16")]
F32: TypeAlias = Annotated[float, Kind("f32")]
F64: TypeAlias = Annotated[float, Kind("f64")]
