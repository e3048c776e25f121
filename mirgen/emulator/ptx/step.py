"""One instruction on its way to C: its modifiers, and its operands as C expressions."""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

_TYPE = re.compile(
    r"pred|[bsu](?:1|2|4|8|16|32|64|128)|(?:b?f16|[su]16|e4m3|e5m2)(?:x2)?|t?f32|f64"
)
_STATEMENT = re.compile(r"(?:@\s*(?P<guard>!?\s*[\w$%]+)\s+)?(?P<opcode>[\w.:]+)(?P<rest>.*)", re.S)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^]]*\]|\((?:[^()]|\([^()]*\))*\)|[^,])+")
_INTEGER = r"(?:0[xX][\da-fA-F]+|0[bB][01]+|\d+)"
_EXPRESSION = re.compile(rf"(?:{_INTEGER}U?|[-+*/%~!&|^()\s]|<<|>>)+")
_HEX_FLOAT = re.compile(r"(-?)0(?:[fF]([\da-fA-F]{8})|[dD]([\da-fA-F]{16}))")
_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_OFFSET = re.compile(r"(?:generic\()?([A-Za-z_$%][\w$.]*)\)?\s*([-+].*)?", re.DOTALL)
_PACKED_AS = {"f32": "<f", "f64": "<d", "f16": "<e"}

_AXES = {"tid": 0, "ctaid": 1, "ntid": 2, "nctaid": 3}
_AXES |= {"cluster_ctaid": 4, "cluster_nctaid": 5, "clusterid": 6, "nclusterid": 7}
_LANE_BIT = "(1u << mirgen_lane())"
MULTIPROCESSORS = 3
RESERVED_SHARED_BYTES = 1024
"""At the start of shared memory, as on the card. Cooperative groups use them."""
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"mirgen_coordinate({which}, {index})"
        for name, which in _AXES.items()
        for index, axis in enumerate("xyz")
    },
    "WARP_SZ": "32",
    "%laneid": "mirgen_lane()",
    "%warpid": "mirgen_warp()",
    "%cluster_ctarank": "mirgen_cluster_rank()",
    "%cluster_nctarank": "mirgen_cluster_size()",
    "%is_explicit_cluster": "(mirgen_cluster_size() > 1)",
    "%nwarpid": "64",
    "%smid": f"(mirgen_block() % {MULTIPROCESSORS})",
    "%nsmid": str(MULTIPROCESSORS),
    "%gridid": "1",
    "%lanemask_eq": _LANE_BIT,
    "%lanemask_lt": f"({_LANE_BIT} - 1)",
    "%lanemask_le": f"(2 * {_LANE_BIT} - 1)",
    "%lanemask_gt": f"(-2 * {_LANE_BIT})",
    "%lanemask_ge": f"(-{_LANE_BIT})",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "mirgen_clock()"),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), "(mirgen_clock() >> 32)"),
    "%dynamic_smem_size": "mirgen_dynamic_shared_bytes()",
    "%total_smem_size": "(STATIC_SHARED + mirgen_dynamic_shared_bytes())",
    "%envreg1": "(mirgen_grid_workspace() >> 32)",
    "%envreg2": "mirgen_grid_workspace()",
    **dict.fromkeys(("%reserved_smem_offset_begin", "%reserved_smem_offset_0"), "0"),
    "%reserved_smem_offset_1": "64",
    **dict.fromkeys(
        ("%reserved_smem_offset_end", "%reserved_smem_offset_cap"), str(RESERVED_SHARED_BYTES)
    ),
}


class Unknown(Exception):
    """The table has no such instruction, or not with these modifiers or operands."""


class Name(NamedTuple):
    """What a name of PTX is in C: a register, or else an address in its space."""

    c: str
    space: str
    bits: int = 64


class Scope(Protocol):
    """What an instruction needs to know of its function."""

    def find(self, name: str) -> Name | None: ...

    def label(self, name: str) -> str: ...

    def targets(self, name: str) -> list[str]:
        """Return the labels of a `.branchtargets` list."""

    def is_used(self, register: str) -> bool: ...

    @property
    def vectors(self) -> dict[str, int]:
        """The length of each vector register in sight."""

    @property
    def local_memory(self) -> tuple[str, int] | None:
        """The address and size of all the local memory that the function can reach, if known."""

    @property
    def line(self) -> str:
        """A C file name and line number that stand for the statement's source line."""


def bits_of(kind: str) -> int:
    """Return the width of a type of PTX."""
    number = 8 if kind == "pred" or kind[0] == "e" else int(re.findall(r"\d+", kind)[0])
    return number * (2 if kind.endswith("x2") else 1)


def is_float(kind: str) -> bool:
    return "f" in kind or kind[0] == "e"


def c_type(kind: str) -> str:
    """Return the C type of a value. A float is held as its bits."""
    return f"{'s' if kind[0] == 's' and not kind.endswith('x2') else 'u'}{bits_of(kind)}"


def harness_type(kind: str) -> str:
    """Return the harness's name for a type, or for each half of a pair."""
    return "MIRGEN_" + re.sub(r"^b(?=\d\d|8)", "u", kind.removesuffix("x2")).upper()


def constant(text: str, kind: str) -> str | None:
    """Return a literal of a type as C, or None if the text is none."""
    if match := _HEX_FLOAT.fullmatch(text):
        raw, own = bytes.fromhex(match[2] or match[3])[::-1], "f32" if match[2] else "f64"
        if not match[1] and (kind == own or kind not in _PACKED_AS):
            return f"{int.from_bytes(raw, 'little')}UL"
        value = struct.unpack(_PACKED_AS[own], raw)[0] * (-1 if match[1] else 1)
    elif kind in _PACKED_AS and _DECIMAL.fullmatch(text):
        value = float(text)
    elif _EXPRESSION.fullmatch(text) and text.count("(") == text.count(")"):
        return "(" + re.sub(rf"({_INTEGER})U?", r"\1UL", text) + ")"
    else:
        return None
    return f"{int.from_bytes(struct.pack(_PACKED_AS[kind], value), 'little')}UL"


def elements(operand: str) -> list[str]:
    """Return the parts of `{a, b}` or `(a, b)`, or else the operand alone."""
    return re.findall(r"[^\s,{}()]+", operand) if operand[0] in "{(" else [operand]


class Step:
    """A handler takes the modifiers that it knows. One that is left makes the step unknown."""

    def __init__(self, statement: str, scope: Scope) -> None:
        if not (match := _STATEMENT.fullmatch(statement)):
            raise Unknown
        name, *words = match["opcode"].split(".")
        self.scope, self.guard, self.name = scope, match["guard"], str(name)
        self.types = [word for word in words if _TYPE.fullmatch(word)]
        self.modifiers = [word for word in words if not _TYPE.fullmatch(word)]
        self.reaches_cluster = "shared::cluster" in words
        self.operands = [
            self._expanded(text.strip()) for text in _OPERAND.findall(match["rest"].strip())
        ]

    def _expanded(self, operand: str) -> str:
        count = self.scope.vectors.get(operand)
        return (
            "{" + ", ".join(f"{operand}.{axis}" for axis in "xyzw"[:count]) + "}"
            if count
            else operand
        )

    @property
    def type(self) -> str:
        return self.types[-1]

    def take(self, *choices: str) -> str:
        """Remove and return the first modifier that is among the choices, or ""."""
        found = next((word for word in self.modifiers if word in choices), "")
        if found:
            self.modifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise Unknown

    def skip(self, pattern: str) -> None:
        """Remove the modifiers that make no difference here."""
        self.modifiers = [word for word in self.modifiers if not re.fullmatch(pattern, word)]

    def read(self, operand: str, kind: str) -> str:
        """Return an operand's value."""
        if operand[0] == "!":
            return f"!{self.read(operand[1:].strip(), kind)}"
        if operand[0] == "{":
            parts = elements(operand)
            each = bits_of(kind) // len(parts)
            whole = f"(u{bits_of(kind)})"
            value = " | ".join(
                f"{whole}{self.read(part, f'b{each}')} << {i * each}"
                for i, part in enumerate(parts)
            )
            return f"({c_type(kind)})({value})"
        value = SPECIAL_REGISTERS.get(operand) or constant(operand, kind) or self._named(operand).c
        return f"({c_type(kind)}){value}"

    def write(self, operand: str, value: str, kind: str) -> str:
        """Return the statement that gives an operand a value, which a wider register extends."""
        if operand == "_":
            return f"{value};"
        if operand[0] == "{":
            parts = elements(operand)
            each = bits_of(kind) // len(parts)
            writes = (
                self.write(p, f"whole >> {i * each}", f"b{each}") for i, p in enumerate(parts)
            )
            return f"{{ u{bits_of(kind)} whole = {value}; {' '.join(writes)} }}"
        if not (name := self.scope.find(operand)) or name.space != "reg":
            raise Unknown
        return f"{name.c} = {'!!' if kind == 'pred' else f'({c_type(kind)})'}({value});"

    def space(self) -> str:
        """Take the state space, which is "" for a generic address."""
        spaces = ("global", "local", "const", "param", "param::entry", "param::func", "shared")
        return self.take(*spaces, "shared::cta", "shared::cluster").partition(":")[0]

    def address(self, operand: str, space: str) -> str:
        """Return the host's address of `[operand]`."""
        if operand[0] != "[":
            raise Unknown
        inside = operand[1:-1].strip()
        literal = constant(inside, "u64")
        name = Name(literal, "reg") if literal else self._named(inside)
        return self.generic(name.c) if "shared" in (space, name.space) else f"(u64){name.c}"

    def generic(self, shared: str) -> str:
        """Return the host's address for one of shared memory."""
        return f"{'mirgen_cluster_pointer' if self.reaches_cluster else 'SHARED'}({shared})"

    def _named(self, operand: str) -> Name:
        match = _OFFSET.fullmatch(operand)
        if not (match and (name := self.scope.find(match[1]))):
            raise Unknown
        if not match[2]:
            return name
        if not (offset := constant(match[2], "u64")):
            raise Unknown
        return name._replace(c=f"({name.c} + {offset})")


Handler: TypeAlias = Callable[[Step], str]
"""Returns the C statements of an instruction."""
