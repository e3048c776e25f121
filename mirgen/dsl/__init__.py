"""The spec language: everything that a file in `specs/` imports."""

from mirgen.arithmetic import ceil_div, round_up
from mirgen.dsl.buffers import In, InOut, Out, SameAs, Workspace
from mirgen.dsl.kernels import Kernel, Launch
from mirgen.dsl.markers import family, kernel, require, rule
from mirgen.dsl.tunables import tunable
from mirgen.dsl.values import F32, F64, I32, I64, U32, U64, Dim, Multiprocessors
from mirgen.dtypes import bf16, bool_, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

__all__ = [
    "F32",
    "F64",
    "I32",
    "I64",
    "U32",
    "U64",
    "Dim",
    "In",
    "InOut",
    "Kernel",
    "Launch",
    "Multiprocessors",
    "Out",
    "SameAs",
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
    "tunable",
    "u8",
    "u16",
    "u32",
    "u64",
]
