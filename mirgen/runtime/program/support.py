"""Whether a family can run on a device, which an op asks before it picks a kernel."""

from typing import Any

from mirgen.architectures import name_of
from mirgen.errors import ArgumentError
from mirgen.runtime.call.family import Family
from mirgen.runtime.device.libraries import inspect
from mirgen.runtime.device.place import backend_for
from mirgen.runtime.device.tracing import TRACE
from mirgen.runtime.program.arrays import Traced
from mirgen.runtime.program.trace import Trace

_OWNER = "mirgen.runs_on"


def runs_on(family: Family | type[Family], where: Any) -> bool:
    """Tell whether a device has one of the architectures that a family declares.

    Args:
        family: A generated class, or one of its geometries.
        where: An array on the device, also inside a program, or a compute capability like (9, 0).
    """
    if not issubclass(family if isinstance(family, type) else type(family), Family):
        raise ArgumentError(f"{_OWNER}: family must be a generated family, got {family!r}")
    return bool(family._source.target(name_of(_capability(where))))


def _capability(where: Any) -> tuple[int, int]:
    if isinstance(where, tuple):
        if [*map(type, where)] != [int, int] or not 0 <= where[1] <= 9:
            raise ArgumentError(f"{_OWNER}: a compute capability is like (9, 0), got {where!r}")
        return where
    if isinstance(where, Traced) and isinstance(trace := TRACE.get(), Trace):
        return trace.backend.compute_capability
    _, view = inspect(_OWNER, "where", where)
    return backend_for(_OWNER, "where", view.device).compute_capability
