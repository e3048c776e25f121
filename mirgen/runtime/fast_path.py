"""Writes the code that runs at every call, for one combination of array types.

Loops and helper calls would double the host time of a launch, so the code is straight lines, made
when the types are first seen. For two tensors and a planned scalar it reads:

    def check(arrays, numbers, stream):
        a0, a1, = arrays
        n0, = numbers
        n0 = convert0(n0)
        try:
            key = (emulator(), n0, a0.dtype, a0.shape, ..., a1.dtype, a1.shape, ...)
            plan = plans[key]
        ...
        if p0 & m0 or p1 & m1 or p0 < p1 + s1 and p1 < p0 + s0:
            plan.check_addresses((p0, p1,))
        ...

Nothing that a user wrote goes into the text.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from mirgen.runtime.backend import EMULATOR
from mirgen.runtime.libraries import Library
from mirgen.runtime.plan import Plan, WorkT
from mirgen.runtime.scalars import Converter
from mirgen.runtime.signature import Buffer, Scalar
from mirgen.runtime.streams import Stream

_MAX_PLANS = 1024

FastPath: TypeAlias = Callable[
    [list[Any], Sequence[Any], Stream | None], tuple[Plan[WorkT], tuple[Any, ...], int]
]
"""Checks a call, and puts what it omits into the list of arrays.

It returns the plan, the addresses followed by the scalars that cannot be None, and the stream.
"""

_TEXT = """
def check(arrays, numbers, stream):
    {arrays} = arrays
    {numbers} = numbers
    {conversions}
    try:
        key = (emulator(), {planned} {layouts})
        plan = plans[key]
    except (KeyError, RuntimeError):
        key = None
    if key is None:
        plan = make_plan(arrays, ({planned}))
        if len(plans) >= {max_plans}:
            plans.clear()
        plans[emulator(), {planned} {layouts}] = plan
    {addresses}
    {limits} = plan.limits
    if {suspect}:
        plan.check_addresses(({pointers}))
    handle = plan.current_stream() if stream is None else plan.given_stream(stream)
    {allocations}
    return plan, ({pointers} {passed}), handle
"""


def write_fast_path(
    buffers: Sequence[Buffer],
    libraries: Sequence[Library | None],
    scalars: Sequence[Scalar],
    converters: Sequence[Converter],
    make_plan: Callable[[list[Any], Sequence[Any]], Plan[WorkT]],
) -> FastPath[WorkT]:
    """`libraries` has the library of each array, or None where it is omitted."""
    given = {index: library for index, library in enumerate(libraries) if library}
    omitted = [index for index in range(len(buffers)) if index not in given]
    overlaps = [
        f"p{i} < p{j} + s{j} and p{j} < p{i} + s{i}"
        for i, j in itertools.combinations(given, 2)
        if buffers[i].role != "in" or buffers[j].role != "in"
    ]
    text = _TEXT.format(
        arrays=_items(f"a{i}" for i in range(len(buffers))),
        numbers=f"({_items(f'n{i}' for i in range(len(scalars)))})",
        conversions="; ".join(f"n{i} = convert{i}(n{i})" for i in range(len(scalars))),
        planned=_items(f"n{i}" for i, scalar in enumerate(scalars) if scalar.planned),
        passed=_items(f"n{i}" for i, scalar in enumerate(scalars) if not scalar.optional),
        layouts=_items(
            library.layout_code(f"a{i}", strided=buffers[i].strided > 0)
            for i, library in given.items()
        ),
        addresses="; ".join(
            f"p{i} = {library.address_code(f'a{i}') if library else 0}"
            for i, library in enumerate(libraries)
        ),
        limits=f"({_items(f'm{i}, s{i}' for i in given)})",
        suspect=" or ".join([*(f"p{i} & m{i}" for i in given), *overlaps]) or "False",
        pointers=_items(f"p{i}" for i in range(len(buffers))),
        allocations="; ".join(f"p{i} = plan.allocate(arrays, {i}, handle)" for i in omitted),
        max_plans=_MAX_PLANS,
    )
    names: dict[str, Any] = {f"convert{i}": convert for i, convert in enumerate(converters)}
    names |= {"emulator": EMULATOR.get, "plans": {}, "make_plan": make_plan}
    exec(compile(text, "<mirgen fast path>", "exec"), names)
    check: FastPath[WorkT] = names["check"]
    return check


def _items(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)
