"""Chooses the declarations that some kernels need.

Names are followed with no regard to namespaces or overloads, so it may keep too much. That does
harm only if what it keeps is the host's, and most of the rules here tell that apart.
"""

import collections
from collections.abc import Iterable, Iterator

from mirgen import standard_library
from mirgen.compiler.adoption import libraries
from mirgen.compiler.adoption.source_file import Declaration, SourceFile
from mirgen.compiler.cpp.syntax import OPERATOR, Use

# The language, or a library, calls members of these names.
_CALLED_UNSEEN = frozenset((OPERATOR, "begin", "end", "get"))


class Selection:
    """What some declarations, and some names, lead to.

    Attributes:
        kept: Declarations, and the members of those that are classes.
        uses: The names that they take from outside themselves, each with the scope that it is in.
        certain: Those that are not just in a branch that is probably not taken.
    """

    def __init__(
        self, file: SourceFile, roots: Iterable[Declaration], names: Iterable[str]
    ) -> None:
        self._file = file
        self.kept: set[Declaration] = set()
        self.uses: set[tuple[str, str]] = set()
        self.certain: set[str] = set()
        self._named: set[str] = set()
        self._mentioned: set[str] = set(_CALLED_UNSEEN)
        self._fit: dict[Declaration, bool] = {}
        self._waiting: dict[Declaration, Declaration | None] = {}
        """Those whose name is used, each with its class if it is a member."""
        self._queue: collections.deque[Declaration] = collections.deque()
        for root in roots:
            self._keep(root)
        for name in self._through_macros(names):
            self._use(name, "", certain=True)
        for declaration in file.declarations:
            syntax = declaration.syntax
            unnamed = syntax.kind in ("using", "assertion") or OPERATOR in syntax.names
            if unnamed or (syntax.owner and syntax.owner not in file.namespaces):
                self._waiting[declaration] = None
        self._run()

    def host_uses(self, declaration: Declaration) -> Iterator[Use]:
        """Yield the names in a declaration, less its members, that only the host has."""
        syntax, start = declaration.syntax, declaration.syntax.span.start
        if not declaration.members:
            for index, token in enumerate(declaration.tokens, start):
                if token.text == "<<<":
                    yield Use(token.text, "", index)
        for use in syntax.uses:
            own = self._file.by_name.get(use.name, ())
            if use.scope == "std" and self._file.has_own_std:
                continue
            if use.scope == "std" or not (own or use.name in self._file.namespaces):
                called = syntax.word(min(use.at + 1, syntax.span.end - 1)) == "("
                declared = any(d.namespaces[:1] == ("std",) for d in own) or (
                    # A member of what is named before it.
                    use.scope and syntax.word(use.at - 2) in self._file.by_name
                )
                if not declared and libraries.is_host_name(use.name, use.scope, called=called):
                    yield use

    def _run(self) -> None:
        while self._queue or self._admit():
            self._follow(self._queue.popleft())

    def _admit(self) -> bool:
        for declaration, owner in list(self._waiting.items()):
            if self._is_needed(declaration, owner) if owner else self._is_wanted(declaration):
                self._keep(declaration)
        return bool(self._queue)

    def _keep(self, declaration: Declaration) -> None:
        self._waiting.pop(declaration, None)
        if declaration not in self.kept:
            self.kept.add(declaration)
            self._queue.append(declaration)

    def _follow(self, declaration: Declaration) -> None:
        owner = self._file.owners.get(declaration)
        for namespace in declaration.namespaces[: not declaration.is_stand_in]:
            self._use(namespace, "?", certain=False)
        for use in declaration.syntax.uses:
            if use.scope or not (owner and use.name in _inner_names(owner, self._file)):
                self._use(use.name, use.scope, certain=declaration.likely)
        self._mentioned.update(
            token.text for token in declaration.tokens if not declaration.members
        )
        for name in filter(str.isidentifier, self._unexpanded(declaration)):
            self._use(name, "?", certain=False)
        self._waiting |= dict.fromkeys(declaration.members, declaration)

    def _unexpanded(self, declaration: Declaration) -> set[str]:
        """Return the words that it would have with other macros, or in other branches."""
        tokens, text = declaration.tokens, self._file.text
        written = set(declaration.aside)
        start, end = tokens[0].start, tokens[-1].end
        for index in range(start[0], end[0] + 1) if not declaration.members else ():
            if not (row := text.entries[index].row).directive:
                written.update(t.text for t in row.tokens(index) if start <= t.start < end)
        # Only a macro with several definitions can lead anywhere new.
        reached = self._through_macros(written)
        if not declaration.aside and all(len(text.definitions.get(w, ())) < 2 for w in reached):
            return set()
        return (reached - {token.text for token in tokens}) | declaration.aside

    def _through_macros(self, words: Iterable[str]) -> set[str]:
        return {word for word in self._file.text.closure(words) if word.isidentifier()}

    def _use(self, name: str, scope: str, *, certain: bool) -> None:
        self.uses.add((scope, name))
        self._mentioned.add(name)
        if scope == ".":
            return
        if certain:
            self.certain.add(name)
        if name not in self._named:
            self._named.add(name)
            for declaration in self._file.by_name.get(name, ()):
                if declaration not in self.kept:
                    self._waiting[declaration] = None

    def _is_wanted(self, declaration: Declaration) -> bool:
        """Decide on a declaration outside any class, whose name is used or that has none."""
        syntax, file = declaration.syntax, self._file
        if syntax.kind == "using":
            return self._opens_a_known_namespace(declaration)
        if syntax.kind == "assertion":
            names = {use.name for use in syntax.uses} - {"static_assert", "sizeof", "alignof"}
            return bool(names) and all(map(self._has_kept, names))
        if declaration.is_kernel or self._repeats_a_standard_type(declaration):
            return False
        if OPERATOR in syntax.names and self._is_unused_suffix(declaration):
            return False
        if declaration.is_stand_in and not self._takes_stand_in(declaration):
            return False
        selectors = syntax.selectors
        if declaration.is_stand_in and syntax.kind == "function":
            selectors = tuple(word for each in syntax.parameters for word in each.type)
        chosen_by = {*selectors, syntax.owner} - {each.name for each in syntax.template or ()}
        if not all(map(self._has_kept, filter(self._is_class, chosen_by))):
            return False
        if self._is_class(syntax.owner):
            owner = next(d for d in file.by_name[syntax.owner] if d in self.kept)
            return self._is_needed(declaration, owner)
        if self._named.isdisjoint(syntax.names) and OPERATOR not in syntax.names:
            return False
        certain = not self.certain.isdisjoint(syntax.names)
        rivals = [d for name in syntax.names for d in file.by_name[name] if d.likely]
        if syntax.kind == "function" and not self._may_run_on_device(declaration):
            alone = certain and not any(map(self._may_run_on_device, rivals))
            alone &= OPERATOR not in syntax.names
            return (alone or not file.has_host_code) and self._is_fit(declaration)
        if self._is_fit(declaration):
            return True
        # The kernel cannot do without it, so it is left for an error to name the cause.
        return certain and declaration.likely and not any(map(self._is_fit, rivals))

    def _is_unused_suffix(self, operator: Declaration) -> bool:
        """Tell that it is one like `operator""_k`, and that no literal so far has that suffix."""
        words = [token.text for token in operator.tokens]
        quotes, suffix = [*words[words.index(OPERATOR) + 1 :], "", ""][:2]
        return quotes == '""' and not any(
            word == suffix or (word[:1] in "0123456789." and word.endswith(suffix))
            for word in self._mentioned
        )

    def _opens_a_known_namespace(self, using: Declaration) -> bool:
        if using.is_stand_in:
            return using.namespaces[0] in self._named
        file, parts = self._file, [token.text for token in using.tokens[2:] if token.is_name]
        known = libraries.NAMESPACES | file.namespaces | set(file.by_name)
        return known.issuperset(parts) or bool(file.unknown_headers and not file.has_host_code)

    def _is_needed(self, member: Declaration, owner: Declaration) -> bool:
        """Decide on a member of a class that is kept."""
        syntax = member.syntax
        if syntax.kind == "variable" and "static" not in syntax.marks:
            return True
        special = not set(owner.syntax.names).isdisjoint(syntax.names)
        mentioned = special or not self._mentioned.isdisjoint(syntax.names)
        if syntax.kind != "function":
            return self._is_fit(member) or bool(mentioned and member.members)
        if self._may_run_on_device(member):
            clean = not any(self.host_uses(member))
            return self._is_fit(member) and (clean or (mentioned and OPERATOR not in syntax.names))
        if not {"default", "delete", "virtual"}.isdisjoint(syntax.marks):
            return self._is_fit(member)
        return mentioned and not self._file.has_host_code and self._is_fit(member)

    def _may_run_on_device(self, declaration: Declaration) -> bool:
        syntax = declaration.syntax
        if declaration.on_device or not {"constexpr", "consteval"}.isdisjoint(syntax.marks):
            return True
        # A definition, or a template's special case, need not repeat its first `__device__`.
        named = [d for name in syntax.names for d in self._file.by_name.get(name, ())]
        named += [m for d in self._file.by_name.get(syntax.owner, ()) for m in d.members]
        types = [parameter.type for parameter in syntax.parameters]
        return declaration not in self._file.owners and any(
            syntax.template == []
            or (other.span.body is None and [p.type for p in other.parameters] == types)
            for other in (d.syntax for d in named if d.on_device and not d.is_stand_in)
            if other.names == syntax.names
        )

    def _is_fit(self, declaration: Declaration) -> bool:
        """Tell that it needs nothing of the host's. A device function's body does not count."""
        if declaration not in self._fit:
            self._fit[declaration] = True
            syntax = declaration.syntax
            head_only = syntax.kind == "function" and declaration.on_device
            counted = set(syntax.head) if head_only else range(syntax.span.start, syntax.span.end)
            fields = [m for m in declaration.members if m.syntax.kind == "variable"]
            self._fit[declaration] = (
                not any(use.at in counted for use in self.host_uses(declaration))
                and not any(self._is_unfit_name(u) for u in syntax.uses if u.at in counted)
                and all(self._is_fit(m) for m in fields if "static" not in m.syntax.marks)
            )
        return self._fit[declaration]

    def _is_unfit_name(self, use: Use) -> bool:
        own = [d for d in self._file.by_name.get(use.name, ()) if d.likely]
        if use.scope == "." or any(d.syntax.kind == "function" for d in own):
            return False
        # A class that is only announced may yet be defined unfit.
        defined = [d for d in own if d.syntax.kind != "type" or d.syntax.span.body is not None]
        return bool(defined) and not any(map(self._is_fit, defined))

    def _takes_stand_in(self, declaration: Declaration) -> bool:
        """A stand-in gives way to the file's own, and needs its namespace to be named."""
        if declaration.namespaces and self._named.isdisjoint(("at", "c10", "torch")):
            return False
        rivals = (d for name in declaration.syntax.names for d in self._file.by_name[name])
        return not any(
            not d.is_stand_in and d.namespaces == declaration.namespaces and d.likely
            for d in rivals
            if not d.syntax.is_specialization
        )

    def _repeats_a_standard_type(self, declaration: Declaration) -> bool:
        names = declaration.syntax.names
        return not declaration.namespaces and any(n in standard_library.INTEGERS for n in names)

    def _is_class(self, name: str) -> bool:
        named = self._file.by_name.get(name, ())
        # The stand-in's `Int` and `Float` are enumerators, and a library may have such classes.
        own = [d for d in named if not d.is_stand_in or d.syntax.names[0] == name]
        return bool(own) and all(d.syntax.kind == "type" for d in own)

    def _has_kept(self, name: str) -> bool:
        return not self.kept.isdisjoint(self._file.by_name.get(name, ()))


def _inner_names(owner: Declaration, file: SourceFile) -> set[str]:
    """Return the fields and template parameters that a class's members see."""
    names = {n for m in owner.members if m.syntax.kind == "variable" for n in m.syntax.names}
    names |= {parameter.name for parameter in owner.syntax.template or ()}
    return names | (_inner_names(outer, file) if (outer := file.owners.get(owner)) else set())
