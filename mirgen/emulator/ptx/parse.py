"""Reads the structure of PTX: variables, functions, blocks, and each statement's source line."""

import math
import re
from typing import TypeAlias

import attrs

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_PIECE = re.compile(
    r"""\s*(?:
        \.loc\s+(?P<loc>[^\n]*)
      | \.file\s+(?P<file>\d+)\s+"(?P<path>[^\n]*)"[^\n"]*
      | \.(?:version|target|address_size)\b[^\n]*
      | \.section\b[^}]*\}
      | (?P<brace>[{}])
      | (?P<label>[\w$%]+)\s*:(?!:)
      | (?P<function>(?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b[^{;]*)
      | (?P<statement>[^;]*);
    )""",
    re.VERBOSE,
)
_LOC = re.compile(r"(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_FUNCTION = re.compile(
    r"\.(?:entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)"
    r"\s*(?:\((?P<parameters>[^)]*)\))?(?P<rest>.*)",
    re.DOTALL,
)
_DECLARATION = re.compile(
    r"(?:\.(?:visible|weak|extern|common)\s*)*\.(?P<space>reg|param|local|shared|global|const)\b"
    r"(?P<words>(?:\s*\.align\s+\d+|\s*\.attribute\([^)]*\)|\s*\.\w+)*)"
    r"\s*(?P<names>[^=]*)(?:=(?P<values>.*))?",
    re.DOTALL,
)
_NAME = re.compile(r"([\w$%]+)\s*(?:<(\d+)>)?((?:\s*\[\s*\d*\s*\])*)")

Places: TypeAlias = tuple[tuple[int, int], ...]
"""The file and line of a statement, and of the calls that it was inlined at, innermost first."""


@attrs.frozen
class Variable:
    """A register, or a piece of memory."""

    name: str
    space: str
    type: str
    bits: int
    alignment: int
    count: int
    """Of its elements, which is 0 for dynamic shared memory. `%r<9>` declares nine registers."""
    numbered: bool
    values: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.count * self.bits // 8


@attrs.define
class Statement:
    text: str
    places: Places


@attrs.frozen
class Label:
    name: str


@attrs.define
class Block:
    items: list["Statement | Label | Variable | Block"] = attrs.Factory(list)


@attrs.frozen
class Function:
    name: str
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int
    cluster: list[int]
    body: Block


@attrs.define
class Module:
    variables: dict[str, Variable] = attrs.Factory(dict)
    functions: dict[str, Function] = attrs.Factory(dict)
    """Those that have a body."""
    files: dict[int, str] = attrs.Factory(dict)


def parse(text: str) -> Module:
    """Read a module. What a statement means is left for later, so none is refused here."""
    module, blocks = Module(), list[Block]()
    header, unplaced = "", list[Statement]()
    places: Places = ()
    inlined: dict[tuple[str, ...], Places] = {}
    for piece in _PIECE.finditer(_COMMENT.sub(r"\1", text)):
        if piece["loc"] and (loc := _LOC.match(piece["loc"])):
            outer = inlined.get(loc.groups()[3:], ((int(loc[4]), int(loc[5])),)) if loc[4] else ()
            inlined[loc.groups()[:3]] = ((int(loc[1]), int(loc[2])), *outer)
            places = tuple(place for place in inlined[loc.groups()[:3]] if place[1])
            # Line 0 stands for code that the compiler moved or made up, mostly for the next line.
            while places and unplaced:
                unplaced.pop().places = places
        elif piece["file"]:
            module.files[int(piece["file"])] = piece["path"]
        elif piece["function"]:
            header = piece["function"]
        elif piece["brace"] == "{":
            block = Block()
            if blocks:
                blocks[-1].items.append(block)
            elif match := _FUNCTION.search(header):
                module.functions[match["name"]] = _function(match, block)
            blocks.append(block)
        elif piece["brace"]:
            del blocks[-1:]
        elif piece["label"] and blocks:
            blocks[-1].items.append(Label(piece["label"]))
        elif statement := (piece["statement"] or "").strip():
            variables = _declared(statement)
            if not blocks:
                module.variables |= {variable.name: variable for variable in variables}
            elif variables:
                blocks[-1].items += variables
            else:
                blocks[-1].items.append(item := Statement(statement, places))
                unplaced += [item] * (not places)
    return module


def _function(header: re.Match[str], body: Block) -> Function:
    results, parameters = (
        [
            variable
            for text in (header[part] or "").split(",")
            for variable in _declared(text.strip())
        ]
        for part in ("results", "parameters")
    )
    bounds = re.search(r"\.(?:max|req)ntid([\d,\s]+)", header["rest"])
    threads = math.prod(map(int, bounds[1].split(","))) if bounds else 1024
    required = re.search(r"\.reqnctapercluster([\d,\s]+)", header["rest"])
    cluster = [*map(int, required[1].split(","))] if required else []
    return Function(header["name"], results, parameters, threads, cluster, body)


def _declared(statement: str) -> list[Variable]:
    match = _DECLARATION.fullmatch(statement)
    kind = match and re.search(r"\.(pred|(?:[busf]|bf)(\d+)(x2)?)\b", match["words"])
    if not (match and kind):
        return []
    bits = int(kind[2] or 8) * (2 if kind[3] else 1)
    given, vector = (re.search(rf"\.{word}(\d+)", match["words"]) for word in (r"align\s+", "v"))
    # A pointer parameter's alignment is that of its target.
    alignment = int(given[1]) if given and ".ptr" not in match["words"] else bits // 8
    values = tuple(re.findall(r"[^\s,{}][^,{}]*", match["values"] or ""))
    variables = []
    for name, numbered, extents in _NAME.findall(match["names"]):
        sizes = [int(size or len(values)) for size in re.findall(r"\[\s*(\d*)", extents)]
        count = int(numbered or math.prod(sizes)) * (int(vector[1]) if vector else 1)
        variables.append(
            Variable(name, match["space"], kind[1], bits, alignment, count, bool(numbered), values)
        )
    return variables
