"""The spec language: everything that a file in `specs/` imports."""

from mirgen.arithmetic import ceil_div, round_up
from mirgen.dsl.aggregates import Constant, Struct
from mirgen.dsl.buffers import In, InOut, Out, SameAs, Workspace
from mirgen.dsl.kernels import Kernel, Launch
from mirgen.dsl.markers import family, kernel, require, rule, todo
from mirgen.dsl.scalars import Scalar, Stride
from mirgen.dsl.tensor_maps import TensorMap
from mirgen.dsl.tunables import tunable
from mirgen.dsl.values import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Dim,
    Multiprocessors,
    SizeOf,
)
from mirgen.dtypes import bf16, bool_, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

__all__ = [
    "BF16",
    "F16",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "U8",
    "U16",
    "U32",
    "U64",
    "Constant",
    "Dim",
    "In",
    "InOut",
    "Kernel",
    "Launch",
    "Multiprocessors",
    "Out",
    "SameAs",
    "Scalar",
    "SizeOf",
    "Stride",
    "Struct",
    "TensorMap",
    "Workspace",
    "bf16",
    "bool_",
    "ceil_div",
    "f16",
    "f32",
    "f64",
    "family",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "require",
    "round_up",
    "rule",
    "todo",
    "tunable",
    "u8",
    "u16",
    "u32",
    "u64",
]
