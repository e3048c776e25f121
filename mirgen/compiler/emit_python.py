"""Writes the Python side of a generated package."""

import re
from collections.abc import Iterable, Sequence

import attrs

from mirgen.compiler import python_text
from mirgen.compiler.expressions import FALSE, ONE, TRUE, ZERO, EnumType, Expr
from mirgen.compiler.layout import placed
from mirgen.compiler.model import (
    Argument,
    Buffer,
    Family,
    Inference,
    Kernel,
    Part,
    Rule,
    TensorMap,
    Value,
)
from mirgen.compiler.python_text import code, prose, string
from mirgen.compiler.templating import OWN_TEMPLATES

_BUFFER_OPTIONS = (
    "align",
    "any_shape",
    "at_least",
    "strided",
    "optional",
    "may_alias",
    "zeroed",
    "table",
)


def emit_family(family: Family, constants: Sequence[Expr]) -> str:
    """Return a family's module. `constants` are the members that its CUDA text uses."""
    template = OWN_TEMPLATES.get_template("family.py.j2")
    body = template.render(family=family, constants=constants)
    # Only code can need an import, so users' text is left out of the search.
    uses = re.sub(r'"""(?:[^"\\]|\\.)*"""|"(?:[^"\\\n]|\\.)*"', "", body, flags=re.DOTALL)
    header = OWN_TEMPLATES.get_template("imports.py.j2")
    imports = header.render(
        family=family,
        interface=_interface(family),
        uses=lambda name: re.search(rf"(?<![\w.]){name}\b", uses) is not None,
    )
    return python_text.fold_module(imports + body)


def emit_enums(enums: Iterable[EnumType]) -> str:
    """Return the module that holds the specs' enums."""
    return python_text.fold_module(OWN_TEMPLATES.get_template("enums.py.j2").render(enums=enums))


def emit_package(families: Sequence[Family], enums: Sequence[EnumType]) -> str:
    """Return the package's `__init__.py`."""
    modules = {family.module: [family.name] for family in families}
    public = [family for family in families if not family.internal]
    exported = {f.name for f in public} | {enum.name for f in public for enum in f.enums}
    if enums:
        modules["enums"] = [enum.name for enum in enums]
    hidden = [enum.name for enum in enums if enum.name not in exported]
    template = OWN_TEMPLATES.get_template("package.py.j2")
    return python_text.fold_module(
        template.render(
            modules=sorted(modules.items()), exported=exported, families=families, hidden=hidden
        )
    )


def _interface(family: Family) -> int:
    """Return the oldest version of `mirgen.runtime` that has all that a family needs."""
    for kernel in family.kernels:
        has_structs = not all(part.leaf for part in kernel.passed)
        has_tables = any(buffer.table for buffer in kernel.buffers)
        if has_structs or has_tables or kernel.constants or kernel.launch.cooperative:
            return 2
    return 2 if family.architectures else 1


def _adopted(kernel: Kernel, family: Family) -> str:
    """Print the arguments of `rt.Adopted`."""
    places = family.places(kernel)
    first_struct = len(kernel.buffers) + len(family.device_arguments(kernel))
    structs: list[str] = []

    def place(part: Part) -> int:
        if part.leaf:
            return places[part.leaf]
        whole, *inside = placed(kernel, part)
        members = (
            _tuple((places[each.part.leaf], each.offset)) for each in inside if each.part.leaf
        )
        structs.append(_tuple((whole.size, _tuple(members))))
        return first_struct + len(structs) - 1

    function = kernel.function
    if kernel.overloaded:
        function = f"*static_cast<mirgen_overload>(&{function})"
    words = [string(function), _tuple(map(place, kernel.passed))]
    constants = [_tuple((string(part.label), place(part))) for part in kernel.constants]
    named = {"structs": structs, "constants": constants}
    return ", ".join(words + [f"{name}={_tuple(items)}" for name, items in named.items() if items])


def _tuple(items: Iterable[object]) -> str:
    parts = [str(item) for item in items]
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


def _type(value: Value | Expr) -> str:
    return f"enums.{value.type.name}" if isinstance(value.type, EnumType) else value.type


def _parameter(value: Value) -> str:
    """Print a field or a scalar as a keyword parameter."""
    annotation = _type(value)
    if value.optional:
        return f"{value.name}: {annotation} | None = None"
    if value.candidates:
        return f"{value.name}: Literal[{', '.join(map(str, value.candidates))}] | None = None"
    if value.choices:
        annotation = f"Literal[{', '.join(map(str, value.choices))}]"
    if isinstance(value.type, EnumType):
        annotation += f" | Literal[{', '.join(string(text) for _, text in value.type.members)}]"
    return f"{value.name}: {annotation}" + (
        f" = {code(value.default, '')}" if value.default else ""
    )


def _conversion(field: Value) -> str:
    """Print the call that checks a field."""
    start = f"({string(field.name)}, {field.name}"
    if field.name.startswith("_"):
        return f"self._tunable({string(field.name)})"
    if field.candidates:
        return f"self._tunable{start})"
    if field.choices or isinstance(field.type, EnumType):
        return f"self._choice{start}, {_tuple(field.choices) if field.choices else _type(field)})"
    if field.type == "bool":
        return f"self._bool{start})"
    return f"self.{'_integer' if field.type == 'int' else '_float'}{start}, {string(field.kind)})"


def _example(values: Sequence[tuple[str, Expr]]) -> str:
    """Print the call that makes an example. Its private tunable fields are no keywords."""
    words = [f"{name}={code(value, '')}" for name, value in values]
    private = [word for word in words if word.startswith("_")]
    made = f"cls({', '.join(word for word in words if word not in private)})"
    return f"{made}._variant({', '.join(private)})" if private else made


def _rule_arguments(rule: Rule, owner: str) -> str:
    """Print the condition, then what a refusal says: its message, its text and its values."""
    names = [string(rule.name)] if rule.name else []
    values = {used.name: code(used, owner) for used in rule.holds.names()}
    message = " ".join(rule.message.split())
    message += "." * (message[-1:] not in ".!?")
    words = [code(rule.holds, owner), *names, string(message), string(prose(rule.holds))]
    return ", ".join(words + [f"{name}={value}" for name, value in values.items()])


def _declaration(buffer: Buffer) -> str:
    if isinstance(buffer.dtypes, str):
        dtypes = string(buffer.dtypes)
    else:
        dtypes = _tuple(string(dtype.name) for dtype in buffer.dtypes)
    axes = _tuple(string(extent.name.lstrip("_")) for extent in buffer.shape)
    words = [string(buffer.name), string(buffer.role), dtypes, axes]
    for option in _BUFFER_OPTIONS:
        value = getattr(buffer, option)
        if value != attrs.fields_dict(Buffer)[option].default:
            words.append(f"{option}={string(value) if isinstance(value, str) else value}")
    return f"rt.Buffer({', '.join(words + ['conditional=True'] * buffer.conditional)})"


def _call_order(kernel: Kernel) -> list[Buffer]:
    return sorted(kernel.buffers, key=lambda buffer: not buffer.required)


def _signature(kernel: Kernel) -> str:
    arrays = [
        f"{b.name}: {'rt.Arrays[rt.ArrayT]' if b.table else 'rt.ArrayT'}"
        + " | None = None" * (not b.required)
        for b in _call_order(kernel)
    ]
    scalars = [_parameter(p) for p in kernel.parameters if p.is_passed]
    return ", ".join(["self", *arrays, "*", *scalars, "stream: rt.Stream | None = None"])


def _result(kernel: Kernel) -> str:
    results = ["rt.ArrayT" + " | None" * b.nullable for b in kernel.buffers if b.role == "out"]
    return f"tuple[{', '.join(results)}]" if len(results) > 1 else (results or ["None"])[0]


def _inference(step: Inference) -> str:
    shape = _tuple(extent and code(extent, "spec") for extent in step.shape)
    factor = [code(step.factor, "spec")] if step.factor != ONE else []
    factor += [f"offset={code(step.offset, 'spec')}"] if step.offset != ZERO else []
    return ", ".join([string(step.dim), string(step.buffer), str(step.axis), shape, *factor])


def _expectation(buffer: Buffer) -> str:
    words = [string(buffer.name), _tuple(code(extent, "spec") for extent in buffer.shape)]
    if buffer.read != FALSE:
        reason = string(prose(buffer.read) if buffer.read.op != "constant" else "the kernel runs")
        words.append(f'needed={reason} if {_grouped(buffer.read)} else ""')
    elif buffer.conditional and buffer.role in ("in", "inout") and not buffer.optional:
        words.append(f"needed={string(prose(buffer.when))}")
    return ", ".join(words)


def _grouped(test: Expr) -> str:
    return f"({code(test, 'spec')})" if test.op == "if" else code(test, "spec")


def _launch(family: Family, kernel: Kernel) -> str:
    launch = kernel.launch
    words = [
        f"grid={_tuple(code(extent, 'spec') for extent in launch.grid)}",
        f"block={_tuple(code(extent, 'spec') for extent in launch.block)}",
    ]
    if launch.shared != ZERO:
        words.append(f"shared={code(launch.shared, 'spec')}")
    if launch.overlap:
        words.append("overlap=True")
    if launch.cooperative:
        words.append("cooperative=True")
    if values := [_value(a) for a in family.device_arguments(kernel) if a.value]:
        words.append(f"values={_tuple(values)}")
    if launch.has_clusters:
        words.append(f"cluster={_tuple(code(extent, 'spec') for extent in launch.cluster)}")
    if kernel.maps:
        words.append(f"maps={_tuple(map(_tensor_map, kernel.maps))}")
    return ", ".join(words)


def _tensor_map(each: TensorMap) -> str:
    box, swizzle = _tuple(code(extent, "spec") for extent in each.box), code(each.swizzle, "spec")
    made = f"call.tensor_map({string(each.name)}, {string(each.buffer)}, {box}, {swizzle})"
    return made if each.when == TRUE else f"{made} if {_grouped(each.when)} else None"


def _value(argument: Argument) -> str:
    if isinstance(argument.value, Expr):
        value = code(argument.value, "spec")
    else:
        assert argument.value
        value = f"call.stride({string(argument.value[0])}, {argument.value[1]})"
    return _tuple([string(argument.name), string(argument.kind), value])


def _kernel_doc(kernel: Kernel) -> str:
    lines = [kernel.doc or f"Launch `{kernel.name}`.", "", "Args:"]
    lines += [f"    {b.name}: {_buffer_doc(b)}" for b in _call_order(kernel)]
    for p in kernel.scalars():
        default = f" Defaults to {prose(p.default)}." if p.default else ""
        lines.append(
            f"    {p.name}: {'A positive integer' if p.kind == 'dim' else p.kind}.{default}"
        )
    lines.append("    stream: Defaults to the current stream of the arrays' library.")
    if outputs := [buffer.name for buffer in kernel.buffers if buffer.role == "out"]:
        lines += ["", "Returns:", f"    {', '.join(outputs)}"]
    return "\n".join(lines)


def _buffer_doc(buffer: Buffer) -> str:
    shape = f"[{', '.join(map(prose, buffer.shape))}]"
    if isinstance(buffer.dtypes, str):
        notes = [f"{shape}, with the dtype of {buffer.dtypes}"]
    else:
        notes = ["|".join(dtype.name for dtype in buffer.dtypes) + shape]
    facts = {
        "as a list of arrays along the first axis": buffer.table,
        "any shape": buffer.any_shape,
        "or longer": buffer.at_least,
        f"aligned to {buffer.align} bytes": buffer.align > 1,
        f"any stride on {buffer.strided} leading ax{'ie'[buffer.strided > 1]}s": buffer.strided,
        f"only when {prose(buffer.when)}": buffer.conditional,
        "changed in place": buffer.role == "inout",
        f"read too when {prose(buffer.read)}": buffer.read != FALSE,
        f"may be {buffer.may_alias} itself": buffer.may_alias,
        "optional": buffer.optional,
        "allocated when omitted": buffer.role in ("out", "workspace") and not buffer.optional,
    }
    return ", ".join(notes + [fact for fact, holds in facts.items() if holds]) + "."


def _class_name(kernel: Kernel, family: Family) -> str:
    return f"_{family.name}_{kernel.name}"


OWN_TEMPLATES.filters.update(
    adopted=_adopted,
    class_name=_class_name,
    code=code,
    conversion=_conversion,
    declaration=_declaration,
    docstring=python_text.docstring,
    example=_example,
    expectation=_expectation,
    inference=_inference,
    kernel_doc=_kernel_doc,
    launch=_launch,
    parameter=_parameter,
    prose=prose,
    quoted=string,
    result=_result,
    rule_arguments=_rule_arguments,
    signature=_signature,
    tuple=_tuple,
    type=_type,
)
