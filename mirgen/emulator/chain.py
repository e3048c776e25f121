"""Remembers which launches of a chain may still be running when the next one starts."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

from mirgen.emulator.records import Region


class _Chain(threading.local):
    in_flight: list[Region] | None = None
    """The buffers of those launches. None outside a chain."""


_CHAIN = _Chain()


@contextlib.contextmanager
def chain() -> Iterator[None]:
    """Make this thread's launches a chain. One inside another goes on with the outer."""
    if _CHAIN.in_flight is not None:
        yield
        return
    _CHAIN.in_flight = []
    try:
        yield
    finally:
        _CHAIN.in_flight = None


def in_flight() -> list[Region]:
    """Return the buffers of the launches that an overlapping one would run beside."""
    return _CHAIN.in_flight or []


def leave_in_flight(regions: Sequence[Region]) -> None:
    """Say what may still be in use when the next launch starts."""
    if _CHAIN.in_flight is not None:
        _CHAIN.in_flight = list(regions)
