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
        check_races: Report shared-memory accesses that no barrier orders. Turn it off for a kernel
            that orders them some other way, such as by a lock.
    """
    token = EMULATOR.set(Emulator(check_races))
    try:
        yield
    finally:
        EMULATOR.reset(token)
