"""Writes the code for a call that is like the one before, and whose launches are a graph by now.

Look-ups and helpers would cost such a call more than its launch does. The code returns `MISS`,
before any effect, unless all is as it expects. Argument i is `ai`, address i is `pi`, and value i
of the tape is `vi`. Nothing that a user wrote goes into the text.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.libraries import Library, version_raiser
from mirgen.runtime.program.numbers import Recipe
from mirgen.runtime.program.reader import Role
from mirgen.runtime.program.replay import Replay
from mirgen.runtime.program.watch import Watch

MISS: Any = object()

Shortcut: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Takes the positional arguments and the keywords."""

_TEXT = """
def shortcut(args, kwargs):
    if len(args) != {count} or len(kwargs) != {keyword_count} or emulator():
        return MISS
    try:
        ({positional}) = args
        {keywords}
        if not ({same} and ({layouts}) == layouts and watch.holds()):
            return MISS
        {values}
        if ({decisions}) != decisions:
            return MISS
    except (ArithmeticError, AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return MISS
    stream = current_stream()
    graph = graphs.get(stream)
    if graph is None or stream and capturing(stream):
        return MISS
    {addresses}
    if {suspect}:
        check(({given}))
    {outputs}
    graph.run(({given} {made} {scratch}), values := ({tape}), stream)
    {versions}
    return {result}
"""


def missing(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The shortcut of a program that has none."""
    return MISS


def write_shortcut(
    leaves: Sequence[Any],
    roles: Sequence[Role],
    keywords: Sequence[str],
    watch: Watch,
    recipe: Recipe,
    replay: Replay,
) -> Shortcut:
    """`leaves` are the arguments of a call that has just used `replay`, with no workspace."""
    setting, placement, count = replay.setting, replay.placement, len(leaves) - len(keywords)
    scope: dict[str, Any] = {"MISS": MISS, "emulator": EMULATOR.get, "watch": watch}
    scope |= {"check": placement.check, "graphs": replay.launches.graphs}
    scope |= {"current_stream": setting.site.current_stream, "capturing": setting.backend.capturing}

    def constant(value: Any) -> str:
        scope[name := f"c{len(scope)}"] = value
        return name

    arrays = {f"a{i}": role for i, role in enumerate(roles) if isinstance(role, Library)}
    layouts = _items(f"{a}.shape, {own.layout_code(a, strided=True)}" for a, own in arrays.items())
    scope["layouts"] = eval(f"({layouts})", {f"a{i}": leaf for i, leaf in enumerate(leaves)})
    same = [
        f"a{i} is {constant(leaf)}" if role == "other" else f"type(a{i}) is {constant(type(leaf))}"
        for i, (leaf, role) in enumerate(zip(leaves, roles, strict=True))
    ]
    same += [f"{constant(each)}.data_ptr() == {each.data_ptr()}" for each in setting.tensors]

    numbers = [i for i, role in enumerate(roles) if role == "number"]
    known, scope["decisions"] = recipe.follow([leaves[i] for i in numbers])
    scope |= {f"v{i}": value for i, value in enumerate(recipe.constants, len(numbers))}
    values = [f"v{index} = a{i}" for index, i in enumerate(numbers)]
    for target, function, operands in recipe.steps:
        values.append(f"v{target} = {constant(function)}({_items(f'v{i}' for i in operands)})")

    outputs, library = [f"o{i}" for i in range(len(replay.outputs))], setting.site.library
    every = f"[{_items([*arrays, *outputs])}]"
    written = f"{constant(setting.written_among)}({every})"
    text = _TEXT.format(
        count=count,
        keyword_count=len(keywords),
        positional=_items(f"a{i}" for i in range(count)),
        keywords="; ".join(f"a{i} = kwargs[{constant(n)}]" for i, n in enumerate(keywords, count)),
        same=" and ".join(same) or "True",
        layouts=layouts,
        values="; ".join(values),
        decisions=_items(f"v{i}" for i in recipe.decisions),
        addresses="; ".join(
            f"p{i} = {own.address_code(name)}" for i, (name, own) in enumerate(arrays.items())
        ),
        suspect=placement.suspect_code(),
        given=_items(f"p{i}" for i in range(len(arrays))),
        outputs="; ".join(
            f"{name} = {constant(make)}(stream)"
            for name, make in zip(outputs, replay.outputs, strict=True)
        ),
        made=_items(map(library.address_code, outputs)),
        scratch=f"(graph.kept or {constant(replay.keep_scratch)}(graph, stream))[0][0]",
        tape=_items(f"v{i}" for i in range(len(known))),
        versions=f"{constant(version_raiser())}({written})" if replay.writes_tensors else "",
        result=f"{constant(setting.build)}({every}, values)",
    )
    exec(compile(text, "<mirgen program's shortcut>", "exec"), scope)
    # Left in its own globals, it would keep the weights alive until a collection.
    shortcut: Shortcut = scope.pop("shortcut")
    return shortcut


def _items(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)
