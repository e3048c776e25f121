"""What the words of a declared type say about it, as far as that needs no compiler."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from mirgen.compiler.adoption.source_file import Declaration, SourceFile
from mirgen.compiler.cpp.tokens import joined
from mirgen.dtypes import BY_NAME

_MAX_ALIASES = 20
_IGNORED = (
    "volatile",
    "struct",
    "class",
    "enum",
    "typename",
    "typedef",
    "static",
    "mutable",
    "extern",
    "(",
    ")",
)
_SPELLINGS = {
    "bool": "bool",
    "i8": "signed char,char,int8_t",
    "u8": "unsigned char,uint8_t,uchar,__nv_fp8_storage_t",
    "i16": "short,short int,int16_t",
    "u16": "unsigned short,unsigned short int,ushort,uint16_t",
    "i32": "int,signed,signed int,int32_t",
    "u32": "unsigned,unsigned int,uint,uint32_t",
    "i64": "long,long int,long long,long long int,int64_t,ptrdiff_t,ssize_t,clock_t,intptr_t",
    "u64": "unsigned long,unsigned long int,unsigned long long,unsigned long long int,ulong,"
    "uint64_t,size_t,uintptr_t",
    "f16": "half,__half,nv_half",
    "bf16": "__nv_bfloat16,nv_bfloat16",
    "f32": "float",
    "f64": "double",
}
_NUMBERS = {text: name for name, texts in _SPELLINGS.items() for text in texts.split(",")}
_CLASSES = {"Half": "f16", "BFloat16": "bf16"} | dict.fromkeys(
    ("Float8_e4m3fn", "Float8_e5m2", "__nv_fp8_e4m3", "__nv_fp8_e5m2"), "u8"
)
_LANES = _NUMBERS | {"longlong": "i64", "ulonglong": "u64"}

Bound: TypeAlias = Mapping[str, Sequence[str]]
"""The words that each of a template's parameters stands for."""

_UNBOUND: Bound = {}


class Reading(NamedTuple):
    """A type, less its aliases."""

    base: str
    pointers: int
    is_const: bool
    """What it finally points to is."""
    extents: tuple[str, ...]
    dtype: str = ""
    """Of a number, or of each lane of a vector."""
    lanes: int = 1
    record: Declaration | None = None
    """Its definition, if it is one of the file's classes."""
    bound: Bound = _UNBOUND

    @property
    def is_number(self) -> bool:
        return self.base in _NUMBERS

    @property
    def alignment(self) -> int:
        size = BY_NAME[self.dtype].itemsize if self.dtype else 1
        return size if self.lanes == 3 else min(16, size * self.lanes)


def split_arguments(words: Sequence[str]) -> list[list[str]]:
    """Split the words between a template's `<` and `>`."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += {"<": 1, "(": 1, ">": -1, ")": -1, ">>": -2}.get(word, 0)
        if word == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(word)
    return [each for each in arguments if each]


def bind(declaration: Declaration, arguments: Sequence[Sequence[str]]) -> Bound:
    """Match a template's arguments to its parameters."""
    template = declaration.syntax.template or ()
    given = dict(zip((parameter.name for parameter in template), arguments, strict=False))
    return {p.name: p.value for p in template if p.value} | given


def read_type(file: SourceFile, words: Sequence[str], bound: Bound = _UNBOUND) -> Reading:
    """Follow a type's aliases."""
    pointers, is_const, extents = 0, False, list[str]()
    for _ in range(_MAX_ALIASES):
        for _ in range(2):
            words = [new for word in words for new in bound.get(word, [word])]
        text = " ".join(words).replace(">>", "> >")
        # Of a pointer to arrays, only their elements count.
        extents += re.findall(r"\[ (.*?) ?\]", text) * ("( *" not in text)
        start, listed, end = re.findall(r"^([^<]*)(?:<(.*)>)?(.*)", re.sub(r"\[.*\]", "", text))[0]
        words = [word for word in f"{start} {end}".split() if word not in _IGNORED]
        before = words[: words.index("*")] if "*" in words else words
        is_const = "const" in before or (is_const and "*" not in words)
        pointers += words.count("*")
        base = re.sub(r"^(::)?(std|at|c10|torch)::", "", joined(w for w in before if w != "const"))
        name, arguments = (
            base.rpartition("::")[2] * ("::" not in end),
            split_arguments(listed.split()),
        )
        own = [d for d in file.by_name.get(name, ()) if d.likely and base not in _NUMBERS]
        own = [d for d in own if not d.is_stand_in] or (own if listed else [])
        aliases = {v.type for d in own for v in d.syntax.variables if v.name == name}
        if len(aliases) != 1 or any(d.syntax.kind != "alias" for d in own):
            break
        (words,), bound = aliases, bind(own[0], arguments)
    reading = Reading(base, pointers, is_const, tuple(extents))
    vector = re.fullmatch(r"(.*?)([1-4])", base)
    if base in _NUMBERS or (base in _CLASSES and not own):
        return reading._replace(dtype=(_NUMBERS | _CLASSES)[base])
    if vector and vector[1] in _LANES and not own:
        return reading._replace(dtype=_LANES[vector[1]], lanes=int(vector[2]))
    if base == "dim3":
        return reading._replace(dtype="u32", lanes=3)
    if any("enum" in d.syntax.marks for d in own):
        return reading._replace(dtype="i32")
    for record in (d for d in own if d.syntax.span.class_name is not None):
        return reading._replace(record=record, bound=bind(record, arguments))
    return reading
