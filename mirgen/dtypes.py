"""The element types of buffers and scalars."""

from __future__ import annotations

import attrs


@attrs.frozen(repr=False)
class DType:
    """An element type. `bf16 | f16` is a choice, made at the call by the array that is passed."""

    name: str
    itemsize: int
    array_name: str
    """What NumPy, CuPy and PyTorch all call it."""

    def __or__(self, other: DType | DTypeChoice) -> DTypeChoice:
        return DTypeChoice((self,)) | other

    def __repr__(self) -> str:
        return self.name


@attrs.frozen
class DTypeChoice:
    """Several element types. An omitted output gets the first."""

    options: tuple[DType, ...]

    def __or__(self, other: DType | DTypeChoice) -> DTypeChoice:
        added = other.options if isinstance(other, DTypeChoice) else (other,)
        return DTypeChoice(tuple(dict.fromkeys(self.options + added)))


bool_ = DType("bool", 1, "bool")
i8 = DType("i8", 1, "int8")
u8 = DType("u8", 1, "uint8")
i16 = DType("i16", 2, "int16")
u16 = DType("u16", 2, "uint16")
i32 = DType("i32", 4, "int32")
u32 = DType("u32", 4, "uint32")
i64 = DType("i64", 8, "int64")
u64 = DType("u64", 8, "uint64")
f16 = DType("f16", 2, "float16")
bf16 = DType("bf16", 2, "bfloat16")
f32 = DType("f32", 4, "float32")
f64 = DType("f64", 8, "float64")

BY_NAME = {
    dtype.name: dtype
    for dtype in (bool_, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64)
}
BY_ARRAY_NAME = {dtype.array_name: dtype for dtype in BY_NAME.values()}
