"""Finds calls whose result may depend on the order of their arguments.

C++ leaves that order open. NVRTC starts with the first argument, and g++ with the last.
"""

import re

_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
_WORD = re.compile(r"\w+|\S")
_DEFINITION = re.compile(r"\b(\w+|operator\s*\(\s*\))\s*\(([^(){};]*)\)\s*(?:noexcept\s*)?\{")
_MUTABLE = re.compile(r"(?:^|,)(?![^,]*\bconst\b)[^,]*[&*]")
_BRACE = re.compile("[{}]")
_CHANGE = re.compile(
    r"\+\+|--|(?:[-+*^|&]|<<|>>)=|\batomic|(?:[;{(]|return)\s*[][\w.*>-]+\s*=(?!=)"
)
_KEYWORDS = ("if", "for", "while", "switch", "constexpr")


def depends_on_order(text: str) -> bool:
    """Tell whether two arguments of one call make the same call, of a function with effects.

    That is how a generator or a counter is read twice, as in `make_float2(next(s), next(s))`.
    """
    text = _COMMENT.sub(" ", text)
    changing = _with_effects(text)
    has_functor = any(name.startswith("operator") for name in changing)
    words = _WORD.findall(text)
    # For each open bracket: its place, the calls in its earlier arguments, and those in this one.
    opened: list[tuple[int, set[str], set[str]]] = [(0, set(), set())]
    for index, word in enumerate(words):
        if word in "({":
            opened.append((index, set(), set()))
        elif word in ",)}" and opened[1:]:
            start, earlier, latest = opened[-1]
            if words[start] == "(" and earlier & latest:
                return True
            earlier |= latest
            latest.clear()
            if word != ",":
                opened.pop()
                name, call = words[start - 1], words[start - 1 : index]
                is_functor = has_functor and call[1:] == ["("]
                if word == ")" and (name in changing or name.startswith("atomic") or is_functor):
                    earlier.add(" ".join(call))
                opened[-1][2].update(earlier)
    return False


def _with_effects(text: str) -> set[str]:
    """Return the functions that may change their object, or what a parameter refers to."""
    bodies = []
    for match in _DEFINITION.finditer(text):
        name, parameters = match.groups()
        if name not in _KEYWORDS and (not parameters.strip() or _MUTABLE.search(parameters)):
            depth = 0
            for brace in _BRACE.finditer(text, match.end() - 1):
                if not (depth := depth + (1 if brace[0] == "{" else -1)):
                    bodies.append((name, text[match.end() - 1 : brace.end()]))
                    break
    found = {name for name, body in bodies if _CHANGE.search(body)}
    calls = [(name, set(re.findall(r"(\w+)\s*\(", body))) for name, body in bodies]
    while more := {name for name, called in calls if called & found} - found:
        found |= more
    return found
