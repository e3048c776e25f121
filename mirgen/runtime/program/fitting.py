"""Fits a trace to other extents, by code that is written from its tape.

In the code, value i of the tape is `vi`. Nothing that a user wrote goes into the text.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mirgen.runtime.program.numbers import Number, Recipe, Tape
from mirgen.runtime.program.script import Script

Fit: TypeAlias = Callable[..., tuple[Script, Recipe] | None]
"""Takes a call's numbers, then its extents. Gives None if the function would decide otherwise."""


class _Later(Sequence[Any]):
    """A launch's buffers. They cost most to make, and on a GPU they are seldom looked at."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make = make

    @functools.cached_property
    def _items(self) -> list[Any]:
        return self._make()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]


def write_fit(tape: Tape, script: Script) -> Fit:
    """Compile the tape's steps, each decision as soon as it is known, and a copy of the script."""
    scope: dict[str, Any] = {"new": tuple.__new__, "Recipe": Recipe, "Later": _Later}
    buffers = {id(step.buffers) for step in script.steps}
    names: dict[int, str] = {}
    parts: dict[str, str] = {}

    def constant(value: Any) -> str:
        scope[name := names.setdefault(id(value), f"c{len(names)}")] = value
        return name

    def varying(item: Any, later: bool = False) -> str | None:
        """Return code for an item, unless it is the same in every call."""
        if (kind := type(item)) is Number:
            return f"v{item.index}" if item.tape is tape else constant(item.plain())
        if not issubclass(kind, tuple | list):
            return None
        if not any(found := [varying(x, later or id(item) in buffers) for x in item]):
            return None
        items = "".join(f"{code or constant(x)}, " for code, x in zip(found, item, strict=True))
        code = f"[{items}]" if kind is list else f"({items})"
        if kind not in (list, tuple):
            code = f"new({constant(kind)}, {code})"
        if id(item) in buffers:
            code = f"Later(lambda: {code})"
        return code if later else parts.setdefault(code, f"p{len(parts)}")

    whole, recipe = varying(script) or constant(script), tape.recipe()
    lines, known = [], []
    steps = {target: step for step, target in tape.steps.items()}
    for index in range(tape.given, len(tape.values)):
        if index not in steps:
            scope[f"v{index}"] = tape.values[index]
            continue
        function, operands = steps[index]
        lines.append(f"v{index} = {constant(function)}({', '.join(f'v{i}' for i in operands)})")
        if index in tape.decisions:
            lines.append(f"if v{index} != {constant(tape.values[index])}: return None")
    for index in range(tape.numbers, len(tape.values)):
        known.append("None, " if tape.follows_scalars(index) else f"v{index}, ")
    lines += [f"{name} = {code}" for code, name in parts.items()]
    rest = f"{constant(recipe.steps)}, {constant(recipe.decisions)}"
    lines.append(f"return {whole}, Recipe(({''.join(known)}), {rest})")
    text = "\n        ".join(lines)
    given = ", ".join(f"v{index}" for index in range(tape.given))
    failures = "except (ArithmeticError, TypeError, ValueError):\n        return None"
    text = f"def fit({given}):\n    try:\n        {text}\n    {failures}"
    exec(compile(text, "<mirgen program's extents>", "exec"), scope)
    fit: Fit = scope["fit"]
    return fit
