"""Lets a program's trace take a kernel's call in place of a device."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol


class Tracer(Protocol):
    """A trace, as kernels see it."""

    def record(self, kernel: Any, arrays: list[Any], numbers: Sequence[Any], stream: Any) -> Any:
        """Check a kernel's call, note its launch, and return its outputs."""

    def refuse(self, what: str, advice: str = "") -> NoReturn:
        """Raise for a step that cannot be recorded."""


class Symbol:
    """A scalar of a program's call, whose value may be another at the next."""

    __slots__ = ()

    def through(self, function: Callable[[Any], Any]) -> Any:
        """Stand for `function(self)`, worked out at every call."""
        raise NotImplementedError


TRACE: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("trace", default=None)
"""Set while a program's function runs."""

TRACES: set[object] = set()
"""Empty unless some thread is tracing. A launch can tell that sooner than it can read `TRACE`."""


@contextlib.contextmanager
def recording(trace: Tracer) -> Iterator[None]:
    """Give this thread's calls of kernels to a trace."""
    TRACES.add(mark := object())
    token = TRACE.set(trace)
    try:
        yield
    finally:
        TRACE.reset(token)
        TRACES.discard(mark)


def refuse_in_program(what: str, advice: str = "") -> None:
    """Call this before device work that is not a kernel's call."""
    if trace := TRACE.get():
        trace.refuse(what, advice)
