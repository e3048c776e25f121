"""Pieces of CUDA C++ that both kinds of source need."""

import textwrap

from mirgen.compiler.model import Family
from mirgen.compiler.python_text import comment

TYPES = {
    "bool": "bool",
    "int": "long long",
    "i8": "signed char",
    "u8": "unsigned char",
    "i16": "short",
    "u16": "unsigned short",
    "i32": "int",
    "u32": "unsigned",
    "i64": "long long",
    "u64": "unsigned long long",
    "f16": "__half",
    "bf16": "__nv_bfloat16",
    "f32": "float",
    "f64": "double",
}
_HEADERS = {"bf16": "cuda_bf16.h", "f16": "cuda_fp16.h"}


def dtype_headers(family: Family) -> list[str]:
    """Return the headers that declare the types of a family's buffers and numbers."""
    dtypes = {d.name for k in family.kernels for _, all_ in k.variants() for d in all_.values()}
    dtypes |= {a.kind for kernel in family.kernels for a in family.device_arguments(kernel)}
    return [header for name, header in _HEADERS.items() if name in dtypes]


def doc_lines(doc: str) -> list[str]:
    """Return a docstring's first paragraph as line comments, which no text can end."""
    return [f"// {line}" for line in textwrap.wrap(comment(doc.partition("\n\n")[0]), 110)]
