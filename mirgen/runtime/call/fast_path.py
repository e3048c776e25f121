"""Writes the code that runs at every call, for one combination of array types.

Loops and helper calls would double the host time of a launch, so the code is straight lines, made
when the types are first seen. In it, array i is `ai`, its address `pi`, the address bits that must
be zero `mi`, and the bytes that it spans `si`. Scalar i is `ni`. Nothing that a user wrote goes
into the text.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from mirgen.runtime.call import scalars
from mirgen.runtime.call.plan import Checked
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.libraries import TORCH, Library, version_raiser
from mirgen.runtime.device.lifetimes import CAPTURES
from mirgen.runtime.device.signature import Buffer, Scalar
from mirgen.runtime.device.tracing import TRACE, TRACES

FastPath: TypeAlias = Callable[..., Any]
"""Takes the list of arrays, the scalars and the stream. It fills in the arrays that are omitted."""

_MAX_PLANS = 1024

_CHECKS = """
def fast_path(arrays, numbers, stream, views=None):
    {arrays} = views or arrays
    if {other_types} or traces and tracing():
        return dispatch(arrays, numbers, stream)
    {numbers} = numbers
    {conversions}
    try:
        plan = plans[emulator(), {keys} {layouts}]
    except (KeyError, RuntimeError):
        plan = None
    if plan is None:
        plan = make_plan([{arrays}], ({planned}))
        if len(plans) >= {max_plans}:
            plans.clear()
        plans[emulator(), {keys} {layouts}] = plan
    {addresses}
    {limits} = plan.limits
    if {suspect}:
        plan.check_addresses(({pointers}))
    handle = plan.current_stream() if stream is None else plan.site.given_stream(stream)
    {allocations}
"""

RETURN_CHECKS = """
    if views:
        arrays = [array if view is None else view for array, view in zip(arrays, views)]
    return Checked(plan, arrays, ({pointers} {passed}))
"""
"""An ending: return a `Checked`."""

LAUNCH = """
    packing, values, launch = plan.work
    arguments = packing.own.arguments
    packing.pack(arguments.values, 0, {pointers} {passed} *values)
    launch(arguments, handle)
    {raise_versions}
    if captures or stream is not None:
        plan.site.keep([*arrays, *(views or ())], ({written_tensors}), handle)
    return {outputs}
"""
"""An ending: launch a kernel, and return its outputs."""


def write_fast_path(
    *,
    buffers: Sequence[Buffer],
    types: Sequence[type],
    libraries: Sequence[Library | None],
    declared: Sequence[Scalar],
    ending: str,
    names: dict[str, Any],
) -> FastPath:
    """Compile the checks and an ending.

    Args:
        libraries: The library of each array, or None where it is omitted.
        names: `dispatch`, for arrays of other types; `make_plan`; and `convert0`, `convert1`, ...
    """
    given = {index: library for index, library in enumerate(libraries) if library}
    indices = range(len(buffers))
    overlaps = [
        f"p{i} < p{j} + s{j} and p{j} < p{i} + s{i}"
        for i, j in itertools.combinations(given, 2)
        if buffers[i].role != "in" or buffers[j].role != "in"
    ]
    written = _items(
        f"a{i}" for i, library in given.items() if library is TORCH and buffers[i].role != "in"
    )
    text = (_CHECKS + ending).format(
        arrays=_items(f"a{i}" for i in indices),
        other_types=" or ".join(f"type(a{i}) is not type{i}" for i in indices),
        numbers=f"({_items(f'n{i}' for i in range(len(declared)))})",
        conversions="\n    ".join(itertools.starmap(_conversion, enumerate(declared))),
        planned=_items(f"n{i}" for i, scalar in enumerate(declared) if scalar.planned),
        keys=_items(_key(i, scalar) for i, scalar in enumerate(declared) if scalar.planned),
        passed=_items(f"n{i}" for i, scalar in enumerate(declared) if not scalar.optional),
        layouts=_items(
            f"a{i}.shape, " + library.layout_code(f"a{i}", strided=buffers[i].strided > 0)
            for i, library in given.items()
        ),
        max_plans=_MAX_PLANS,
        addresses="; ".join(
            f"p{i} = {library.address_code(f'a{i}') if library else 0}"
            for i, library in enumerate(libraries)
        ),
        limits=f"({_items(f'm{i}, s{i}' for i in given)})",
        suspect=" or ".join([*(f"p{i} & m{i} or not p{i}" for i in given), *overlaps]) or "False",
        pointers=_items(f"p{i}" for i in indices),
        allocations="; ".join(
            f"p{i} = plan.allocate(arrays, {i}, handle)" for i in indices if i not in given
        ),
        written_tensors=written,
        raise_versions=f"raise_versions(({written}))" * bool(written),
        outputs=", ".join(f"arrays[{i}]" for i in indices if buffers[i].role == "out"),
    )
    scope: dict[str, Any] = names | {
        "emulator": EMULATOR.get,
        "plans": {},
        "Checked": Checked,
        "traces": TRACES,
        "tracing": TRACE.get,
        "captures": CAPTURES,
        "raise_versions": written and version_raiser(),
    }
    scope |= {f"type{i}": type_ for i, type_ in enumerate(types)}
    exec(compile(text, "<mirgen fast path>", "exec"), scope)
    path: FastPath = scope["fast_path"]
    return path


def _key(index: int, scalar: Scalar) -> str:
    """The two zeros of a float are equal, but not the same."""
    return f"n{index} or repr(n{index})" if scalars.is_float(scalar.kind) else f"n{index}"


def _conversion(index: int, scalar: Scalar) -> str:
    name = f"n{index}"
    plain = scalars.plain_code(name, scalar.kind) + f" or {name} is None" * scalar.optional
    return f"if not ({plain}): {name} = convert{index}({name})"


def _items(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)
