"""Writes a kernel of a PTX module, with the functions and variables that it reaches, as C."""

import collections
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from mirgen.arithmetic import round_up
from mirgen.emulator.ptx.instructions import translate
from mirgen.emulator.ptx.parse import Block, Function, Label, Module, Statement, Variable, parse
from mirgen.emulator.ptx.step import RESERVED_SHARED_BYTES, Name, Unknown, constant

FILE = "mirgen-ptx"
"""The file that the C claims to be from. Its line numbers index `Facts.lines`."""

# Variables lie this far apart, so that an overrun of one misses the next.
_GAP = 256
_FIRST_FUNCTION = 0x100
_NUMBERED = re.compile(r"(.*\D)(\d+)")
_ADDRESS = re.compile(r"(?:generic\()?([A-Za-z_$][\w$]*)\)?\s*(\+\s*\d+)?")


@attrs.define
class Facts:
    """What a launch needs to know of a translation. Its library holds this as JSON."""

    max_threads: int = 1024
    cluster: list[int] = attrs.Factory(list)
    """The extents that the function itself demands, if any."""
    shared: list[tuple[str, int, int]] = attrs.Factory(list)
    """The name, offset and size of each piece of static shared memory."""
    static_shared: int = 0
    dynamic_offset: int = 0
    variables: list[tuple[str, int, bool]] = attrs.Factory(list)
    """The symbol, size and writability of each of the library's `mirgen_variables`."""
    filled: list[int] = attrs.Factory(list)
    """The index there of each that a call fills."""
    lines: list[list[str]] = attrs.Factory(list)
    """Each has a statement's `file:line`, and those of the calls that it was inlined at."""


def emit(ptx: str, kernel: str, folder: Path, filled: Sequence[str] = ()) -> str:
    """Return C whose `mirgen_kernel` runs a kernel's thread. NVRTC made the PTX in `folder`."""
    module = parse(ptx)
    for number, path in module.files.items():
        module.files[number] = path.removeprefix(str(folder).rstrip("/") + "/")
    if kernel not in module.functions:
        raise Unknown("NVRTC gives no PTX for it, which may be for an option or for stray braces")
    program = _Program(module, kernel)
    for symbol in filled:
        program.place(module.variables[symbol])
        program.facts.filled.append([name for name, *_ in program.facts.variables].index(symbol))
    return program.text()


def plain_name(symbol: str) -> str:
    """Return the last name in a variable's mangled symbol."""
    name, rest = symbol, symbol if symbol.startswith("_Z") else ""
    while found := re.search(r"(?<![_\d])[1-9]\d*(?=[A-Za-z_])", rest):
        end = found.end() + int(found[0])
        name, rest = rest[found.end() : end], rest[end:]
    return name


class _Program:
    def __init__(self, module: Module, kernel: str) -> None:
        entry = module.functions[kernel]
        self.module, self.facts = module, Facts(entry.max_threads, entry.cluster)
        self._functions = [entry]
        self._names: dict[Variable, Name] = {}
        self._lines: dict[tuple[tuple[int, int], ...], int] = {}
        self._definitions: list[str] = []
        self._initializers: list[str] = []
        self._shared_end = RESERVED_SHARED_BYTES + _GAP

    def text(self) -> str:
        # Translating a function finds those that it calls.
        bodies = [_Body(self, function, i).text() for i, function in enumerate(self._functions)]
        facts = self.facts
        if any("%reserved_smem" in s.text for f in self._functions for s in _statements(f.body)):
            facts.shared.append(("reserved shared memory", 0, RESERVED_SHARED_BYTES))
        facts.dynamic_offset = round_up(self._shared_end, 1024)
        files = self.module.files
        facts.lines = [[f"{files.get(f)}:{line}" for f, line in places] for places in self._lines]
        functions = [f"function_{i}" for i in range(len(bodies))]
        variables = [f"variable_{i}" for i in range(len(facts.variables))]
        constants = [
            f"address - (u64){name} < {size}"
            for name, (_, size, writable) in zip(variables, facts.variables, strict=True)
            if not writable
        ]
        return "\n".join(
            [
                f"enum {{ STATIC_SHARED = {facts.static_shared}, "
                f"DYNAMIC_SHARED = {facts.dynamic_offset}, FUNCTIONS = {len(functions)} }};",
                f"typedef void Function(void**); static Function {', '.join(functions)};",
                f"static Function* const functions[] = {{{', '.join(functions)}}};",
                f"#define function_at(address) ((address) - {_FIRST_FUNCTION} >= FUNCTIONS ? "
                '(mirgen_fail("a call through a null or invalid function pointer"), function_0) : '
                f"functions[(address) - {_FIRST_FUNCTION}])",
                *self._definitions,
                "static int is_constant(u64 address) {",
                f"return {' || '.join([*constants, '0'])}; }}",
                f"void* const mirgen_variables[] = {{{', '.join([*variables, '0'])}}};",
                f"const char mirgen_facts[] = {json.dumps(json.dumps(attrs.asdict(facts)))};",
                "__attribute__((constructor)) static void initialize(void) {",
                *self._initializers,
                "}",
                "void mirgen_kernel(void** arguments) { function_0(arguments); }",
                *bodies,
                "",
            ]
        )

    def line(self, statement: Statement) -> int:
        return self._lines.setdefault(statement.places, len(self._lines)) + 1

    def find(self, name: str) -> Name | None:
        if function := self.module.functions.get(name):
            if not any(function is known for known in self._functions):
                self._functions.append(function)
            index = next(i for i, known in enumerate(self._functions) if known is function)
            return Name(str(_FIRST_FUNCTION + index), "function")
        variable = self.module.variables.get(name)
        return self.place(variable) if variable else None

    def place(self, variable: Variable) -> Name:
        """Give a variable that outlives a thread its place."""
        if variable in self._names:
            return self._names[variable]
        if variable.space == "shared":
            self._names[variable] = Name(self._place_shared(variable), "shared")
            return self._names[variable]
        array = f"variable_{len(self.facts.variables)}"
        self._names[variable] = Name(f"(u64){array}", variable.space)
        self.facts.variables.append((variable.name, variable.size, variable.space != "const"))
        values = [constant(value.strip(), variable.type) for value in variable.values]
        self._definitions.append(
            f"static u{variable.bits} {array}[{variable.count + _GAP}] "
            f"__attribute__((aligned({max(variable.alignment, 256)}))) = "
            f"{{{', '.join(value or '0' for value in values) or '0'}}};"
        )
        for index, text in enumerate(variable.values):
            if not values[index]:
                match = _ADDRESS.fullmatch(text.strip())
                if not (match and (target := self.find(match[1]))):
                    raise Unknown
                self._initializers.append(f"{array}[{index}] = {target.c} {match[2] or ''};")
        return self._names[variable]

    def _place_shared(self, variable: Variable) -> str:
        if not variable.count:
            return "DYNAMIC_SHARED"
        # Kernels count on more alignment than they ask for, and on the card they mostly get it.
        offset = round_up(self._shared_end, max(variable.alignment, 128))
        self._shared_end = offset + variable.size + _GAP
        self.facts.shared.append((f"the shared {plain_name(variable.name)}", offset, variable.size))
        self.facts.static_shared = round_up(self.facts.static_shared, variable.alignment)
        self.facts.static_shared += variable.size
        return str(offset)


def _statements(block: Block) -> Iterator[Statement]:
    for item in block.items:
        if isinstance(item, Block):
            yield from _statements(item)
        elif isinstance(item, Statement):
            yield item


@attrs.frozen
class _Level:
    """The names of one block."""

    number: int
    variables: dict[str, Variable]
    labels: dict[str, str]
    """Each has the text of the statement after it."""


class _Body:
    """One function's text. Each name of each block becomes a variable of the whole function."""

    def __init__(self, program: _Program, function: Function, index: int) -> None:
        self._program, self._function, self._index = program, function, index
        self._levels: list[_Level] = []
        self._blocks = 0
        self._names: dict[tuple[int, str], Name] = {}
        self._declarations = ["u8 carry = 0;"]
        self._statement = Statement("", ())
        self._uses = collections.Counter(
            word for s in _statements(function.body) for word in re.findall(r"[\w$%]+", s.text)
        )
        self.vectors: dict[str, int] = {}
        self.local_memory: tuple[str, int] | None = None

    def text(self) -> str:
        function = self._function
        parameters = function.results + function.parameters
        self._levels = [_Level(0, {parameter.name: parameter for parameter in parameters}, {})]
        for position, parameter in enumerate(parameters):
            if self._index:
                self._names[0, parameter.name] = Name(f"(u64)arguments[{position}]", "param")
            elif name := self.find(parameter.name):
                copy = (
                    f"__builtin_memcpy((void*){name.c}, arguments[{position}], {parameter.size});"
                )
                self._declarations.append(copy)
        lines = list(self._block(function.body))
        return "\n".join(
            [
                '#line 1 "mirgen-declarations"',
                f"static void function_{self._index}(void** arguments) {{ mirgen_enter();",
                *self._declarations,
                *lines,
                f'#line {self._program.line(self._statement)} "{FILE}"',
                'mirgen_fail("the kernel got to code that the compiler took to be unreachable"); }',
            ]
        )

    def _block(self, block: Block) -> Iterator[str]:
        self._blocks += 1
        variables = {item.name: item for item in block.items if isinstance(item, Variable)}
        labels = {
            item.name: after.text if isinstance(after, Statement) else ""
            for item, after in zip(block.items, [*block.items[1:], None], strict=False)
            if isinstance(item, Label)
        }
        self._levels.append(_Level(self._blocks, variables, labels))
        outer = self.vectors
        self.vectors = {name: count for name, count in outer.items() if name not in variables} | {
            name: v.count
            for name, v in variables.items()
            if v.space == "reg" and v.count > 1 and not v.numbered
        }
        local = [variable for variable in variables.values() if variable.space == "local"]
        if local and not self._index:
            only = len(local) == 1 and self._blocks == 1
            name = self.find(local[0].name)
            self.local_memory = (name.c, local[0].size) if only and name else None
        for item in block.items:
            if isinstance(item, Block):
                yield from self._block(item)
            elif isinstance(item, Label):
                yield f"{self.label(item.name)}:;"
            elif isinstance(item, Statement) and not item.text.startswith("."):
                self._statement = item
                yield f'#line {self._program.line(item)} "{FILE}"'
                yield translate(item.text, self)
        self._levels.pop()
        self.vectors = outer

    def find(self, name: str) -> Name | None:
        numbered = _NUMBERED.fullmatch(name)
        for level in reversed(self._levels):
            if known := self._names.get((level.number, name)):
                return known
            variable = level.variables.get(name.partition(".")[0])
            if not variable and numbered and (family := level.variables.get(numbered[1])):
                variable = family if family.numbered and int(numbered[2]) < family.count else None
            if variable:
                self._names[level.number, name] = self._declare(variable)
                return self._names[level.number, name]
        return self._program.find(name)

    def _declare(self, variable: Variable) -> Name:
        name = f"v{len(self._names)}"
        if variable.space == "reg":
            self._declarations.append(f"u{variable.bits} {name};")
            return Name(name, "reg", variable.bits)
        if variable.space not in ("local", "param"):
            return self._program.place(variable)
        alignment = max(variable.alignment, 16)
        self._declarations.append(
            f"u8 {name}[{variable.size}] __attribute__((aligned({alignment})));"
        )
        if variable.space == "local":
            # What is read before it is written is NaN, or -1.
            self._declarations.append(f"__builtin_memset({name}, 0xFF, sizeof {name});")
        return Name(f"(u64){name}", variable.space)

    def _level_of(self, label: str) -> _Level:
        return [level for level in self._levels if label in level.labels][-1]

    def label(self, name: str) -> str:
        return f"label_{self._level_of(name).number}_{name.encode().hex()}"

    def targets(self, name: str) -> list[str]:
        listed = self._level_of(name).labels[name].removeprefix(".branchtargets")
        return [self.label(label.strip()) for label in listed.split(",")]

    def is_used(self, register: str) -> bool:
        return register != "_" and self._uses[register.partition(".")[0]] > 1

    @property
    def line(self) -> str:
        file, line = self._statement.places[0] if self._statement.places else (0, 0)
        return f'"{file}", {line}'
