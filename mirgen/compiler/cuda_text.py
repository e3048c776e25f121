"""Pieces of CUDA C++ that both kinds of source need."""

import textwrap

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


def doc_lines(doc: str) -> list[str]:
    """Return a docstring's first paragraph as line comments, which no text can end."""
    return [f"// {line}" for line in textwrap.wrap(comment(doc.partition("\n\n")[0]), 110)]
