"""What one declaration declares and uses, as tree-sitter's C++ parser reads it."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from mirgen.compiler.cpp.outline import ATTRIBUTES, Outline, Span, declared_in
from mirgen.errors import SpecError

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

Kind: TypeAlias = Literal["function", "type", "alias", "variable", "using", "assertion", "other"]

OPERATOR = "operator"

# They say nothing about a declaration's form, and are not all C++.
_QUALIFIERS = frozenset(
    """
    __constant__ __device__ __forceinline__ __global__ __grid_constant__ __host__ __inline__
    __managed__ __noinline__ __restrict __restrict__ __shared__ __volatile__ __extension__
    """.split()  # noqa: SIM905
)
_SCOPES = frozenset(
    """
    compound_statement field_declaration_list for_range_loop for_statement function_definition
    if_statement lambda_expression switch_statement template_declaration while_statement
    """.split()  # noqa: SIM905
)
_PARAMETERS = (
    "parameter_declaration",
    "optional_parameter_declaration",
    "variadic_parameter_declaration",
)
_TYPE_PARAMETERS = (
    "type_parameter_declaration",
    "optional_type_parameter_declaration",
    "variadic_type_parameter_declaration",
)
_DECLARATIONS = ("declaration", "field_declaration", "type_definition", "function_definition")
_TYPES = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")
_NAMES = ("identifier", "field_identifier", "type_identifier", "namespace_identifier")
_WRAPPERS = ("template_declaration", "linkage_specification", "friend_declaration")


class Use(NamedTuple):
    """A name that a declaration takes from outside."""

    name: str
    scope: str
    """The first part of a qualified name, or `.` for a member of an object."""
    at: int
    """The index of its token."""


class Variable(NamedTuple):
    """A parameter of a function or a template, a variable, a field or an alias."""

    name: str
    type: tuple[str, ...]
    """Its declaration, less the name and any value."""
    value: tuple[str, ...] | None


class NoParser(SpecError):
    """tree-sitter is not installed."""


@functools.cache
def _parser() -> "Parser":
    try:
        import tree_sitter
        import tree_sitter_cpp
    except ImportError as error:
        raise NoParser(
            f"this file needs a C++ parser ({error}): pip install tree-sitter tree-sitter-cpp"
        ) from None
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_cpp.language()))


class _Tree:
    """Some of an outline's words, parsed. A member is parsed inside an empty class."""

    def __init__(self, outline: Outline, indices: Sequence[int], *, is_member: bool) -> None:
        self._words, self._indices = outline.words, indices
        texts, in_asm = list[str](), False
        for word in (self._words[index] for index in indices):
            in_asm = word in ("asm", "__asm__") or (in_asm and word != ";")
            # The parser wants `operator()` with no space, and within `asm`, `::` is two colons.
            if texts[-2:] in ([OPERATOR, "("], [OPERATOR, "["]):
                texts[-1:] = [texts[-1] + word, ""]
            elif in_asm and word == "::" and not texts[-1].isidentifier():
                texts.append(": :")
            else:
                # C lets `typedef` follow a struct. Its names are declared just as well without.
                texts.append("" if word == "typedef" and texts[-1:] == ["}"] else word)
        encoded = [text.encode(errors="replace") for text in texts]
        first, last = (b"struct _ { ", b" };") if is_member else (b"", b"")
        self._offsets = list(
            itertools.accumulate((len(e) + 1 for e in encoded), initial=len(first))
        )
        self.root = _parser().parse(first + b" ".join(encoded) + last).root_node
        if is_member and (body := self.root.children[0].child_by_field_name("body")):
            self.root = body

    def indices(self, node: "Node") -> Sequence[int]:
        start, end = (bisect.bisect_left(self._offsets, b) for b in node.byte_range)
        return self._indices[start:end]

    def words(self, node: "Node | None") -> tuple[str, ...]:
        return tuple(self._words[index] for index in self.indices(node)) if node else ()

    def variable(self, node: "Node", declarator: "Node | None") -> Variable:
        """Describe one of the things that a declaration declares."""
        value = node.child_by_field_name("default_value") or node.child_by_field_name(
            "default_type"
        )
        if declarator and declarator.type == "init_declarator":
            value = declarator.child_by_field_name("value")
        name = _name_in(declarator)
        if node.type in _TYPE_PARAMETERS:
            name = next((c for c in node.children if c.type == "type_identifier"), None)
        elif node.type == "template_template_parameter_declaration":
            return self.variable(node.named_children[-1], None)
        left_out = [name, value, *(d for d in _declarators(node) if d != declarator)]
        left_out += [child for child in node.children if child.type == ","]
        skipped = {index for each in left_out if each for index in self.indices(each)}
        words = [self._words[index] for index in self.indices(node) if index not in skipped]
        while words[-1:] in ([";"], ["="], [","]):
            words.pop()
        return Variable(
            "".join(self.words(name)[-1:]), tuple(words), self.words(value) if value else None
        )


def _declarators(node: "Node") -> "list[Node]":
    return node.children_by_field_name("declarator")


def _inner(declarator: "Node") -> "Node | None":
    if declarator.type == "qualified_identifier" or declarator.type.startswith("template_"):
        return declarator.child_by_field_name("name")
    if declarator.type.endswith("_declarator"):
        inner = [c for c in declarator.named_children if c.type != "type_qualifier"]
        wraps = declarator.type.split("_")[0] in ("reference", "parenthesized", "variadic")
        return declarator.child_by_field_name("declarator") or (
            inner[0] if wraps and inner else None
        )
    return None


def _chain(declarator: "Node | None") -> "Iterator[Node]":
    while declarator:
        yield declarator
        declarator = _inner(declarator)


def _name_in(declarator: "Node | None") -> "Node | None":
    last = [None, *_chain(declarator)][-1]
    return last if last and not last.type.endswith("_declarator") else None


class Syntax:
    """One declaration. Its head is parsed at once, and its body only if its uses are asked for.

    Attributes:
        names: What it declares. Any operator is `operator`.
        owner: The last part of the scope, if its name is qualified.
        head: The indices of its words, less any body.
        selectors: The words of an operator's parameters, or of a specialization's arguments.
    """

    def __init__(self, outline: Outline, span: Span, *, is_member: bool = False) -> None:
        self._outline, self.span, self._is_member = outline, span, is_member
        self.members = [Syntax(outline, member, is_member=True) for member in span.members]
        self.kind: Kind = "other"
        self.names: list[str] = []
        self.owner = ""
        self.selectors: tuple[str, ...] = ()
        self.is_specialization = False
        self.parameters: list[Variable] = []
        self.template: list[Variable] | None = None
        self.template_head: tuple[str, ...] = ()
        self.bases: list[tuple[str, ...]] = []
        self.variables: list[Variable] = []
        self.head = self._without(span.body)
        words = [outline.words[index] for index in outline.outermost(span.start, span.end)]
        self.marks = frozenset(words)
        """Its words outside brackets, such as `__device__`."""
        if words[0] == "static_assert":
            self.kind = "assertion"
        elif "template" not in words[:2] or words[words.index("template") + 1 :][:1] == ["<"]:
            self._read(self._parse(self._without(None) if "enum" in words else self.head))

    def word(self, index: int) -> str:
        return self._outline.words[index]

    def _without(self, body: int | None) -> list[int]:
        if body is None:
            return list(range(self.span.start, self.span.end))
        inside = range(body + 1, self._outline.partner[body])
        return [*range(self.span.start, inside.start), *range(inside.stop, self.span.end)]

    def _parse(self, indices: Sequence[int]) -> _Tree:
        words, kept, resume = self._outline.words, [], 0
        for index in indices:
            if words[index] in ATTRIBUTES:
                resume = self._outline.partner.get(index + 1, index) + 1
            elif words[index] == "[" and words[index + 1] == "[":
                resume = self._outline.partner[index] + 1
            if index >= resume and words[index] not in _QUALIFIERS:
                kept.append(index)
        return _Tree(self._outline, kept, is_member=self._is_member)

    def _read(self, tree: _Tree) -> None:
        node = next(iter(tree.root.named_children), tree.root)
        while node.type in _WRAPPERS and node.named_children:
            if listed := node.child_by_field_name("parameters"):
                self.template = [_parameter(tree, each) for each in listed.named_children]
                self.template_head = ("template", *tree.words(listed))
            node = node.named_children[-1]
        name = node.child_by_field_name("name")
        if tree.root.has_error:
            self._guess()
        elif node.type == "using_declaration":
            words = tree.words(node)
            self.kind = "using" if words[1] == "namespace" else "alias"
            self.names = [words[-2]] * (self.kind == "alias")
        elif node.type in ("alias_declaration", "namespace_alias_definition", "concept_definition"):
            self.kind, self.names = "alias", [*tree.words(name)]
            target = tree.words(node.child_by_field_name("type"))
            self.variables = [Variable(self.names[0], target, None)]
        elif node.type in _TYPES:
            self._read_type(tree, node)
        elif node.type in _DECLARATIONS:
            if (type_ := node.child_by_field_name("type")) and type_.child_by_field_name("body"):
                self._read_type(tree, type_)
            for declarator in _declarators(node):
                self._read_declarator(tree, node, declarator)

    def _read_type(self, tree: _Tree, node: "Node") -> None:
        self.kind = "type"
        self._read_name(tree, node.child_by_field_name("name"))
        for clause in (child for child in node.children if child.type == "base_class_clause"):
            self.bases = [
                tree.words(c) for c in clause.named_children if c.type != "access_specifier"
            ]
        if node.type == "enum_specifier" and (body := node.child_by_field_name("body")):
            self.names += [tree.words(each)[0] for each in body.named_children]

    def _read_name(self, tree: _Tree, declarator: "Node | None") -> None:
        for part in _chain(declarator):
            if part.type == "qualified_identifier":
                self.owner = "".join(tree.words(part.child_by_field_name("scope"))[:1])
            elif part.type.startswith("template_"):
                self.is_specialization = True
                self.selectors = tree.words(part.child_by_field_name("arguments"))
        if words := tree.words(_name_in(declarator)):
            self.names.append(OPERATOR if OPERATOR in words else words[-1])

    def _read_declarator(self, tree: _Tree, node: "Node", declarator: "Node") -> None:
        self._read_name(tree, declarator)
        chain = [part for part in _chain(declarator) if part.type.endswith("_declarator")]
        called = chain[-1] if chain and chain[-1].type == "function_declarator" else None
        if node.type == "type_definition":
            self.kind = "type" if self.kind == "type" else "alias"
        elif called or OPERATOR in self.names:
            self.kind = "function"
            listed = called and called.child_by_field_name("parameters")
            self.parameters = [_parameter(tree, p) for p in listed.named_children] if listed else []
            self.parameters = [each for each in self.parameters if each.type != ("void",)]
            if OPERATOR in self.names:
                self.selectors = tree.words(listed)
            return
        elif self.kind != "type":
            self.kind = "variable"
        self.variables.append(tree.variable(node, declarator))

    def _guess(self) -> None:
        """Name what the parser cannot read, such as a function behind an unknown macro."""
        span, outline = self.span, self._outline
        words = [outline.words[index] for index in outline.outermost(span.start, span.end)]
        if span.class_name is not None:
            after = words[words.index("{") :]
            self.kind = "type"
            self.names = [name for name in (span.class_name, *after) if name.isidentifier()]
        elif OPERATOR in words:
            self.kind, self.names = "function", [OPERATOR]
        else:
            aliases = "using" in words or "typedef" in words
            called = "(" in words and (span.body is not None or "=" not in words)
            self.kind = "alias" if aliases else "function" if called else "variable"
            self.names = list(declared_in(words))

    @functools.cached_property
    def uses(self) -> list[Use]:
        """The names that it takes from outside, less those that only its members do."""
        indices = self.head if self.members else self._without(None)
        words, bound = self._outline.words, set[int]()
        tree = self._parse(indices)
        for node in tree.root.children:
            _bind(tree, node, [set()], bound)
        uses = []
        for index in indices:
            first = index
            while words[first - 1] == "::" and first - 2 >= self.span.start:
                if not words[first - 2].isidentifier():
                    break
                first -= 2
            scope = words[first] if first < index else ""
            if words[index - 1] == ".":
                scope = "."
            if words[index].isidentifier() and index not in bound:
                uses.append(Use(words[index], scope, index))
        return uses


def _parameter(tree: _Tree, node: "Node") -> Variable:
    return tree.variable(node, node.child_by_field_name("declarator"))


def _bind(tree: _Tree, root: "Node", scopes: list[set[str]], bound: set[int]) -> None:
    """Add to `bound` the index of each name that is declared inside `root`, and of its uses."""
    # A string closes a scope. Long chains of operators nest too deeply for recursion.
    pending: list[Node | str] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            scopes.pop()
        elif node.type in _NAMES:
            word = "".join(tree.words(node))
            parent = node.parent
            qualified = parent and parent.type == "qualified_identifier"
            if parent and parent.type.startswith("template_") and parent.parent:
                qualified = parent.parent.type == "qualified_identifier"
            if node.type == "field_identifier" and parent and parent.type == "field_expression":
                if not (parent.parent and parent.parent.type == "call_expression"):
                    bound.update(tree.indices(node))
            elif not qualified and any(word in scope for scope in scopes):
                bound.update(tree.indices(node))
        else:
            if node.type in _SCOPES:
                scopes.append(set())
                pending.append("")
            if not node.has_error or node.type == "for_range_loop":
                for name in _declared_by(node):
                    scopes[-1].update(tree.words(name))
            pending += reversed(node.named_children)


def _declared_by(node: "Node") -> "Iterator[Node]":
    """Yield the variables and type parameters that a node declares."""
    if node.type in _TYPE_PARAMETERS:
        yield from [c for c in node.children if c.type == "type_identifier"][:1]
    elif node.type == "structured_binding_declarator":
        yield from node.named_children
    elif node.type in ("declaration", "field_declaration", "for_range_loop", *_PARAMETERS):
        for declarator in _declarators(node):
            kinds = {part.type for part in _chain(declarator)}
            # The parser may have taken a call for one of these.
            doubtful = (
                declarator.type == "parenthesized_declarator" or "qualified_identifier" in kinds
            )
            if (
                not doubtful
                and "function_declarator" not in kinds
                and (name := _name_in(declarator))
            ):
                yield name
