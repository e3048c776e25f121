"""The harness and a kernel's library, once they are in the process."""

import contextlib
import ctypes
import functools
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from mirgen.emulator import builds, toolchain
from mirgen.emulator.ptx.emit import Facts, plain_name
from mirgen.emulator.records import Outcome, Region, Request
from mirgen.errors import EmulationError
from mirgen.runtime.jit.source import Unit


class _Turns:
    """The harness keeps the state of one launch, so threads take turns at it."""

    def __init__(self) -> None:
        self.reset()
        # A thread that had the turn does not exist in a child.
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock, self._taken = threading.RLock(), False

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        with self._lock:
            if self._taken:
                raise EmulationError("a kernel cannot start while it interrupts another's launch")
            try:
                self._taken = True
                yield
            finally:
                self._taken = False


_TURNS = _Turns()


def _open(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise EmulationError(
            f"the emulator cannot load its code ({error}). TMPDIR must allow executable files"
        ) from None


_open_harness = functools.cache(_open)


class Library:
    """One build of a kernel.

    Attributes:
        variables: The memory of a translation's `__device__` and `__constant__` variables.
    """

    def __init__(self, unit: Unit, *, translated: bool) -> None:
        self.path = builds.kernel_library(unit, translated=translated)
        self._harness = _open_harness(toolchain.harness_library())
        with _TURNS.take():
            library = _open(self.path)
            self.kernel = ctypes.cast(library.mirgen_kernel, ctypes.c_void_p)
            self.facts = Facts(static_shared=self._harness.mirgen_static_shared(self.kernel))
        self.translated = hasattr(library, "mirgen_facts")
        self.variables: list[Region] = []
        if self.translated:
            text = ctypes.string_at(ctypes.cast(library.mirgen_facts, ctypes.c_void_p))
            self.facts = Facts(**json.loads(text))
            starts = ctypes.cast(library.mirgen_variables, ctypes.POINTER(ctypes.c_size_t))
            self.variables = [
                Region(None, f"the variable {plain_name(name)}".encode(), starts[i], size, writable)
                for i, (name, size, writable) in enumerate(self.facts.variables)
            ]

    def shared(self, dynamic_bytes: int) -> list[Region]:
        """Return the pieces of a block's shared memory, apart from those that the harness finds."""
        base = ctypes.addressof(ctypes.c_char.in_dll(self._harness, "mirgen_shared"))
        dynamic = "dynamic shared memory", self.facts.dynamic_offset, dynamic_bytes
        return [
            Region(None, name.encode(), base + offset, size, True)
            for name, offset, size in [dynamic, *self.facts.shared]
        ]

    def run(self, request: Request, outcome: Outcome) -> None:
        """Run a launch. The harness comes back many times a second, so that Ctrl-C can end it."""
        with _TURNS.take():
            try:
                self._harness.mirgen_begin(ctypes.byref(request), ctypes.byref(outcome))
                while self._harness.mirgen_resume():
                    pass
            finally:
                self._harness.mirgen_end()
