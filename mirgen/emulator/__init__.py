"""Runs a kernel's own CUDA text on the CPU, checking every memory access and barrier."""

import contextlib
from collections.abc import Iterator

from mirgen.emulator.program import Emulator
from mirgen.runtime.device.backend import EMULATOR

__all__ = ["emulate"]


@contextlib.contextmanager
def emulate(*, check_races: bool = True) -> Iterator[None]:
    """Run kernels on NumPy arrays and CPU tensors inside a `with` block, in this thread.

    Args:
        check_races: Report shared-memory accesses that no barrier orders, races between blocks, and
            an adopted kernel's threads that write and then leave before a barrier.
    """
    token = EMULATOR.set(Emulator(check_races))
    try:
        yield
    finally:
        EMULATOR.reset(token)
