"""What the compiler knows of a family once its spec is lifted. It holds no CUDA or Python text."""

import itertools
import keyword
from collections.abc import Iterator
from typing import Literal, TypeAlias

import attrs

from mirgen.compiler.diagnostics import Location
from mirgen.compiler.expressions import FALSE, ONE, TRUE, EnumType, Expr, Type
from mirgen.dtypes import DType

Role: TypeAlias = Literal["in", "out", "inout", "workspace"]


@attrs.frozen(kw_only=True)
class Rule:
    """A condition on the fields, or on a call. A call's rule has no name."""

    name: str
    message: str
    holds: Expr


@attrs.frozen
class Definition:
    """An upper-case name of a spec, with the number that it has in one place."""

    name: str
    value: float
    location: Location


@attrs.frozen(kw_only=True)
class Value:
    """A field of a family, or a parameter of a kernel."""

    name: str
    type: Type
    kind: str
    """How it is checked and passed: `dim`, `multiprocessors`, `itemsize`, `enum`, or a dtype."""
    location: Location
    choices: tuple[int, ...] = ()
    default: Expr | None = None
    optional: bool = False
    """The caller may pass None, and `default` is then worked out at the call."""
    default_rules: tuple[Rule, ...] = ()
    """They apply only where that default is worked out."""
    candidates: tuple[int, ...] = ()
    """The values that a tunable field may take."""
    size_of: str = ""
    """The buffer whose elements an `itemsize` measures."""

    @property
    def is_found(self) -> bool:
        """As a parameter: it comes from the arrays' device or dtype."""
        return self.kind in ("multiprocessors", "itemsize")

    @property
    def is_inferred(self) -> bool:
        """As a parameter: it comes from the arrays' shapes."""
        return self.kind == "dim" and not self.optional

    @property
    def is_passed(self) -> bool:
        """As a parameter: the caller may pass it."""
        return not self.is_inferred and not self.is_found


@attrs.frozen(kw_only=True)
class Property:
    """A value worked out from the fields."""

    name: str
    doc: str
    value: Expr
    location: Location


@attrs.frozen(kw_only=True)
class Buffer:
    """An array parameter. The options are described in `mirgen.dsl.buffers`."""

    name: str
    role: Role
    dtypes: tuple[DType, ...] | str
    """The dtypes that fit, or the name of a buffer that has such a list, whose dtype it has."""
    shape: tuple[Expr, ...]
    location: Location
    align: int = 1
    any_shape: bool = False
    at_least: bool = False
    strided: int = 0
    optional: bool = False
    when: Expr = TRUE
    read: Expr = FALSE
    may_alias: str | None = None
    zeroed: bool = False
    table: bool = False

    @property
    def conditional(self) -> bool:
        return self.when != TRUE

    @property
    def nullable(self) -> bool:
        """The kernel may get a null pointer."""
        return self.optional or self.conditional

    @property
    def required(self) -> bool:
        """Every call gives it."""
        return self.role in ("in", "inout") and not self.nullable


@attrs.frozen(kw_only=True)
class Scalar:
    """A `Scalar` or a `Stride` of a kernel."""

    name: str
    kind: str
    value: Expr | tuple[str, int]
    """An expression, or the stride of (buffer, axis)."""
    location: Location
    is_null: bool = False
    """It stands for a null pointer."""


@attrs.frozen(kw_only=True)
class TensorMap:
    """A `TensorMap` of a kernel."""

    name: str
    buffer: str
    box: tuple[Expr, ...]
    swizzle: Expr
    when: Expr
    location: Location


@attrs.frozen(kw_only=True)
class Part:
    """A parameter of a hand-written function, a variable that a call fills, or a piece of one."""

    label: str
    """Its name in the spec. An item of an array has none."""
    location: Location
    leaf: str = ""
    """The buffer or the number that it is, unless it is a struct or an array."""
    items: tuple["Part", ...] = ()
    align: int = 1

    @property
    def cuda_label(self) -> str:
        """`in_` stands for `in`, which Python does not allow."""
        return (
            self.label[:-1]
            if keyword.iskeyword(self.label[:-1]) and self.label[-1] == "_"
            else self.label
        )


@attrs.frozen(kw_only=True)
class Launch:
    """A kernel's geometry."""

    grid: tuple[Expr, ...]
    block: tuple[Expr, ...]
    shared: Expr
    resident: Expr
    overlap: bool
    cooperative: bool
    cluster: tuple[Expr, ...]
    location: Location

    @property
    def has_clusters(self) -> bool:
        return any(extent != ONE for extent in self.cluster)

    @property
    def has_bounds(self) -> bool:
        """The block is known when the kernel is compiled."""
        return not any(extent.arguments() for extent in self.block)


@attrs.frozen(kw_only=True)
class Inference:
    """A dimension is the extent of one axis of a buffer, less `offset`, over `factor`."""

    dim: str
    buffer: str
    axis: int
    factor: Expr
    offset: Expr
    shape: tuple[Expr | None, ...]
    """The buffer's extents that are known by then."""


@attrs.frozen(kw_only=True)
class Kernel:
    """A `@kernel` method."""

    name: str
    doc: str
    location: Location
    parameters: tuple[Value, ...]
    signature: tuple[Buffer | Scalar, ...]
    """What `Kernel(...)` lists, with its structs and arrays taken apart."""
    passed: tuple[Part, ...]
    """The same, as a hand-written function takes it."""
    constants: tuple[Part, ...]
    """The variables that a call fills."""
    maps: tuple[TensorMap, ...]
    function: str
    """The hand-written function that it launches, if its family adopts a source."""
    rules: tuple[Rule, ...]
    launch: Launch
    steps: tuple[Inference | Value, ...]
    """How each dimension and optional parameter gets its value, in a workable order."""
    overloaded: bool = False
    """Its file has several functions of that name."""

    def leaf(self, part: Part) -> Buffer | Scalar:
        return next(each for each in self.signature if each.name == part.leaf)

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(each for each in self.signature if isinstance(each, Buffer))

    @property
    def numbers(self) -> list[Scalar]:
        return [each for each in self.signature if isinstance(each, Scalar)]

    def passes_on(self, number: Scalar) -> bool:
        """Tell whether a number is just one of the caller's scalars, as it is given."""
        return any(
            number.value == Expr("argument", p.type, leaf=p.name) and number.kind == p.kind
            for p in self.scalars()
            if not p.optional
        )

    def packed_numbers(self) -> list[Scalar]:
        """Return the numbers that take a place of their own among the packed arguments."""
        return [n for n in self.numbers if not (self.function and self.passes_on(n))]

    def variants(self) -> Iterator[tuple[list[DType], dict[str, DType]]]:
        """Yield each combination of the dtype choices, with the dtype that it gives each buffer."""
        free = {b.name: b.dtypes for b in self.buffers if isinstance(b.dtypes, tuple)}
        for combination in itertools.product(*free.values()):
            chosen = dict(zip(free, combination, strict=True))
            dtypes = {
                b.name: chosen[b.dtypes if isinstance(b.dtypes, str) else b.name]
                for b in self.buffers
            }
            yield [chosen[name] for name in free if len(free[name]) > 1], dtypes

    def planned(self) -> list[Value]:
        """Return the caller's scalars that shapes, rules or the launch depend on."""
        launch = self.launch
        uses = [*launch.grid, *launch.block, launch.shared, *(rule.holds for rule in self.rules)]
        for buffer in self.buffers:
            uses += [*buffer.shape, buffer.when, buffer.read]
        uses += [number for each in self.maps for number in (*each.box, each.swizzle, each.when)]
        uses += [p.default for p in self.parameters if p.default]
        uses += [rule.holds for p in self.parameters for rule in p.default_rules]
        uses += [n.value for n in self.packed_numbers() if isinstance(n.value, Expr)]
        used = set().union(*(expr.arguments() for expr in uses))
        return [p for p in self.scalars() if p.optional or p.name in used]

    def scalars(self) -> list[Value]:
        """Return the scalars that the caller may pass, the optional ones last."""
        return sorted((p for p in self.parameters if p.is_passed), key=lambda p: p.optional)


@attrs.frozen(kw_only=True)
class Family:
    """A `@family` class."""

    name: str
    doc: str
    location: Location
    module: str
    """The name of its generated files."""
    template: str
    source: str
    include_paths: tuple[str, ...]
    options: tuple[str, ...]
    architectures: tuple[str, ...]
    internal: bool
    trials: str
    fields: tuple[Value, ...]
    properties: tuple[Property, ...]
    constants: tuple[tuple[str, Expr], ...]
    """The upper-case numbers of the spec's file."""
    ambiguous: tuple[tuple[Definition, Definition], ...]
    """Those of them that have another value somewhere in the spec."""
    rules: tuple[Rule, ...]
    kernels: tuple[Kernel, ...]
    examples: tuple[tuple[str, tuple[tuple[str, Expr], ...]], ...]
    enums: tuple[EnumType, ...]

    @property
    def tunables(self) -> list[Value]:
        return [field for field in self.fields if field.candidates]

    @property
    def keywords(self) -> list[Value]:
        """The fields that the constructor takes: all but the private tunable ones."""
        return [field for field in self.fields if not field.name.startswith("_")]

    def members(self) -> list[Expr]:
        """Return a reference to each field and property."""
        named = [(field.name, field.type) for field in self.fields]
        named += [(prop.name, prop.value.type) for prop in self.properties]
        return [Expr("member", type_, leaf=name) for name, type_ in named]

    def entry(self, kernel: Kernel, chosen: list[DType]) -> str:
        """Name one variant of a kernel."""
        return "_".join([self.name, kernel.name, *(dtype.name for dtype in chosen)])

    def places(self, kernel: Kernel) -> dict[str, int]:
        """Return where, among the packed arguments, each of an adopted kernel's leaves is."""
        arguments, first = self.device_arguments(kernel), len(kernel.buffers)
        places = [(argument.name, argument.value is None) for argument in arguments]

        def place(each: Buffer | Scalar) -> int:
            if isinstance(each, Buffer):
                return kernel.buffers.index(each)
            if isinstance(each.value, Expr) and kernel.passes_on(each):
                return first + places.index((each.value.name, True))
            return first + places.index((each.name, False))

        return {each.name: place(each) for each in kernel.signature}

    def device_arguments(self, kernel: Kernel) -> list["Argument"]:
        """Return what is packed after the pointers. A template's kernel gets it all."""
        passed = [p for p in kernel.scalars() if not p.optional]
        arguments = [Argument(p.name, p.kind, None) for p in passed]
        arguments += [Argument(n.name, n.kind, n.value) for n in kernel.packed_numbers()]
        if kernel.function:
            return arguments
        for p in kernel.parameters:
            if p not in passed:
                kind = "i64" if p.kind == "dim" or p.is_found else p.kind
                arguments.append(Argument(p.name, kind, Expr("argument", p.type, leaf=p.name)))
        for b in kernel.buffers:
            arguments += [
                Argument(f"{b.name}_stride{axis}", "i64", (b.name, axis))
                for axis in range(b.strided)
            ]
        kinds = {field.name: field.kind for field in self.fields}
        return arguments + [
            Argument(device_name(member.name), kinds.get(member.name, "f32"), member)
            for member in self.members()
            if member.type == "float"
        ]


@attrs.frozen
class Argument:
    """A number in a kernel's CUDA signature."""

    name: str
    kind: str
    value: Expr | tuple[str, int] | None
    """An expression, the stride of (buffer, axis), or None for a scalar passed as it is given."""


def device_name(member: str) -> str:
    """Return the name that CUDA text knows a member by: `_threads` is private to Python only."""
    return member.lstrip("_")
