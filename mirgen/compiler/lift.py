"""Lifts a `@family` class into the model."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, MethodType, ModuleType

import attrs

from mirgen.compiler import annotations, load, model, operations, symbols
from mirgen.compiler.diagnostics import Location, Problem, Problems, suggestion
from mirgen.compiler.evaluate import SELF, Evaluator, Frame, signature_of
from mirgen.compiler.expressions import EnumType, Expr, Type, constant
from mirgen.compiler.lift_kernel import lift_kernel
from mirgen.compiler.operations import Unsupported
from mirgen.compiler.symbols import Static, Symbol, from_python, own_doc
from mirgen.dsl.markers import FAMILY_MARK, ROLE_MARK, FamilyOptions
from mirgen.dsl.tunables import candidates_of

_HOOKS = ("__attrs_pre_init__", "__attrs_post_init__", "__getattribute__")
_MAX_CHAIN = 30
# Generated code works each property out once, but the spec, run as Python, does so at every use.
_MAX_COST = 10_000_000
_TOO_MUCH = (
    f"this passes the limit of {_MAX_CHAIN} properties that each use the next, or of {_MAX_COST} "
    "operations in them all"
)


def families_of(module: ModuleType) -> list[type]:
    """Return the families that a spec file defines itself."""
    classes = dict.fromkeys(v for v in vars(module).values() if isinstance(v, type))
    return [c for c in classes if FAMILY_MARK in vars(c) and c.__module__ == module.__name__]


def lift_families(module: ModuleType, problems: Problems) -> Iterator[model.Family]:
    """Yield each family of a spec file that has no problem."""
    classes = families_of(module)
    for where, name in load.redefinitions(Path(str(module.__file__))):
        problems.add(where, f"`{name}` is defined twice, and Python drops the first: rename one")
    examples = getattr(module, "EXAMPLES", {})
    if not isinstance(examples, dict) or not all(
        isinstance(name, str) and type(example) in classes for name, example in examples.items()
    ):
        where = Location(Path(str(module.__file__)))
        problems.add(where, "EXAMPLES must map names to instances of this file's families")
        return
    for cls in classes:
        before = len(problems)
        with problems.gathered():
            try:
                family = _Lifter(cls, problems).lift(examples)
            except RecursionError as error:
                raise Problem(load.location_of(cls), load.TOO_DEEP) from error
            if len(problems) == before:
                yield family


class _Lifter:
    def __init__(self, cls: type, problems: Problems) -> None:
        self._cls, self._problems = cls, problems
        self._location = load.location_of(cls)
        # Bases first, so that inherited members keep their order.
        self._members = {n: m for base in cls.__mro__[-2::-1] for n, m in vars(base).items()}
        self._fields = {field.name: field for field in self._lift_fields()}
        self._properties: dict[str, model.Property] = {}
        self._lifting: list[str] = []
        self._read: list[model.Definition] = []
        self._failed: dict[str, Problem] = {}
        self._costs: dict[str, tuple[int, int]] = {}
        """Each property's longest chain, and the operations that reading it takes."""

    def lift(self, examples: dict[str, object]) -> model.Family:
        options: FamilyOptions = vars(self._cls)[FAMILY_MARK]
        rules, kernels = [], []
        for name, member in self._members.items():
            with self._problems.gathered():
                if isinstance(member, property) and name not in self._fields:
                    self._property(name, member)
                elif getattr(member, ROLE_MARK, None) == "rule":
                    holds = self._lift_method(member, "bool", "a rule")
                    rules.append(model.Rule(name=name, message=own_doc(member), holds=holds))
                elif getattr(member, ROLE_MARK, None) == "kernel":
                    evaluator, adopted = Evaluator(self._member, self._read), bool(options.source)
                    kernels.append(lift_kernel(name, member, evaluator, adopted=adopted))
        if "kernel" not in [getattr(member, ROLE_MARK, None) for member in self._members.values()]:
            raise Problem(self._location, f"{self._cls.__name__} has no @kernel method")
        types = [f.type for f in self._fields.values()]
        types += [prop.value.type for prop in self._properties.values()]
        snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", self._cls.__name__)
        defined = list(self._definitions())
        latest = {each.name: each for each in defined}
        constants = {name: each for name, each in latest.items() if type(each.value) is not float}
        return model.Family(
            name=self._cls.__name__,
            doc=own_doc(self._cls),
            location=self._location,
            module="_" * options.internal + snake.lower(),
            template=options.template,
            source=options.source,
            include_paths=options.include_paths,
            options=options.options,
            architectures=options.architectures,
            internal=options.internal,
            trials=options.trials,
            fields=tuple(self._fields.values()),
            properties=tuple(self._properties.values()),
            constants=tuple((name, constant(each.value)) for name, each in constants.items()),
            ambiguous=tuple(
                (constants[other.name], other)
                for other in (*defined, *self._read)
                if other.name in constants and constants[other.name].value != other.value
            ),
            rules=tuple(rules),
            kernels=tuple(kernels),
            examples=self._examples(examples, rules),
            enums=tuple(dict.fromkeys(t for t in types if isinstance(t, EnumType))),
        )

    def _lift_fields(self) -> Iterator[model.Value]:
        # attrs writes `__attrs_init__` for a class that has an `__init__` of its own.
        hooks = [name for name in _HOOKS if name in self._members]
        for name in hooks + ["__init__"] * ("__attrs_init__" in vars(self._cls)):
            raise Problem(
                load.location_of(self._cls, name),
                f"generated code cannot run `{name}`: check fields with a @rule, and derive from "
                "them with a property",
            )
        hints = annotations.hints_of(self._cls, self._location)
        for field in attrs.fields(self._cls):
            where = load.location_of(self._cls, field.name)
            candidates = candidates_of(field)
            private = field.name.startswith("_") and not candidates
            if field.validator or field.converter or not field.init or private:
                raise Problem(
                    where,
                    f"`{field.name}` must be a plain public field: use a @rule to check it and a "
                    "property to derive from it",
                )
            if field.alias != field.name.lstrip("_"):
                raise Problem(
                    where,
                    f"`{field.name}` cannot have an alias, since the generated class takes a field "
                    f"by its name: name it `{field.alias}`",
                )
            default = annotations.NO_DEFAULT if field.default is attrs.NOTHING else field.default
            value = annotations.read_value(field.name, hints.get(field.name), default, where)
            if value.optional or value.is_found:
                raise Problem(where, f"`{field.name}`: only a kernel's parameter has this type")
            if candidates and (value.type != "int" or value.choices):
                raise Problem(where, f"`{field.name}` is tunable, so its type must be int or Dim")
            yield attrs.evolve(value, candidates=candidates)

    def _member(self, name: str) -> Symbol:
        """Return the symbol for `self.<name>`."""
        member = self._members.get(name)
        if name in self._fields:
            return Expr("member", self._fields[name].type, leaf=name)
        if isinstance(member, property):
            return Expr("member", self._property(name, member).value.type, leaf=name)
        if isinstance(member, FunctionType):
            return Static(MethodType(member, SELF))
        if name in self._members:
            return from_python(getattr(self._cls, name))
        known = [known for known in self._members if not known.startswith("__")]
        raise Unsupported(f"{self._cls.__name__} has no `{name}`.{suggestion(name, known)}")

    def _property(self, name: str, member: property) -> model.Property:
        if name in self._failed:
            raise self._failed[name]
        if name in self._lifting:
            cycle = " -> ".join([*self._lifting[self._lifting.index(name) :], name])
            raise Unsupported(
                f"these properties depend on each other: {cycle}. Make one of them a field"
            )
        if name not in self._properties:
            self._lifting.append(name)
            try:
                self._properties[name] = self._lift_property(name, member)
            except Problem as problem:
                # Whatever uses it has this problem, and no new one.
                self._failed[name] = problem
                raise
            finally:
                self._lifting.pop()
        return self._properties[name]

    def _lift_property(self, name: str, member: property) -> model.Property:
        where = load.location_of(self._cls, name)
        if len(self._lifting) > _MAX_CHAIN:
            raise Problem(where, _TOO_MUCH)
        try:
            hint = annotations.hints_of(member.fget, where).get("return")
            value = self._lift_method(member.fget, annotations.read_type(hint)[0], f"`{name}`")
        except Unsupported as error:
            raise Problem(where, f"`{name}`: {error}") from None
        used = [self._costs.get(each.name, (0, 0)) for each in value.names()]
        chain, size = 1 + max((n for n, _ in used), default=0), value.size + sum(n for _, n in used)
        if chain > _MAX_CHAIN or size > _MAX_COST:
            raise Problem(where, _TOO_MUCH)
        self._costs[name] = chain, size
        return model.Property(name=name, doc=own_doc(member), value=value, location=where)

    def _lift_method(self, method: object, wanted: Type, what: str) -> Expr:
        """Lift a rule or a property, which takes nothing but `self`."""
        found = load.definition_of(method) if isinstance(method, FunctionType) else None
        if not found or not isinstance(method, FunctionType):
            raise Problem(self._location, f"{what} must be written with `def`")
        node, where = found
        parameters = list(signature_of(method).parameters)
        if len(parameters) != 1:
            raise Problem(where, f"{what} takes only `self`. For a call's values, use `require`")
        evaluator = Evaluator(self._member, self._read)
        result = evaluator.run(node.body, Frame(method, where, {parameters[0]: SELF}))
        try:
            if evaluator.rules:
                raise Unsupported("`require` belongs in a @kernel method")
            return operations.expect(symbols.as_expr(result, what), wanted, what)
        except Unsupported as error:
            raise Problem(Location(where.path, node.body[-1].lineno), str(error)) from None

    def _definitions(self) -> Iterator[model.Definition]:
        """Yield the upper-case numbers of the files that define the class's bases, and then it."""
        for module in (sys.modules[base.__module__] for base in self._cls.__mro__[-2::-1]):
            for name, value in vars(module).items():
                if re.fullmatch(r"[A-Z][A-Z0-9_]*", name) and type(value) in (int, bool, float):
                    yield model.Definition(name, value, load.location_of_global(module, name))

    def _examples(
        self, examples: dict[str, object], rules: list[model.Rule]
    ) -> tuple[tuple[str, tuple[tuple[str, Expr], ...]], ...]:
        own = {name: example for name, example in examples.items() if type(example) is self._cls}
        try:
            if not own and all(field.default for field in self._fields.values()):
                own = {"default": self._cls()}
            return tuple((name, self._example(name, each, rules)) for name, each in own.items())
        except (Problem, RecursionError):
            raise
        except Exception as error:
            message = f"an example cannot be made: {type(error).__name__}: {error}"
            raise Problem(self._location, message) from error

    def _example(
        self, name: str, example: object, rules: list[model.Rule]
    ) -> tuple[tuple[str, Expr], ...]:
        values = []
        try:
            for field in self._fields.values():
                value = getattr(example, field.name)
                values.append((field.name, annotations.read_constant(value, field.type)))
                allowed = field.choices or field.candidates
                if (allowed and value not in allowed) or (field.kind == "dim" and value < 1):
                    raise Unsupported(f"{field.name} cannot be {value}")
            for rule in rules:
                if not getattr(example, rule.name)():
                    raise Unsupported(f"it breaks the rule {rule.name}")
        except (Unsupported, ArithmeticError, ValueError) as error:
            raise Problem(Location(self._location.path), f"the example {name!r}: {error}") from None
        # Unless it sets a tunable field, an example leaves them all to the profile.
        fixed = [(name, value) for name, value in values if not self._fields[name].candidates]
        untuned = self._cls(**{name: getattr(example, name) for name, _ in fixed})
        return tuple(fixed if untuned == example else values)
