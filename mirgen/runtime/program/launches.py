"""A trace's launches, ready to be made with any addresses and scalars."""

import contextvars
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mirgen.runtime.device.backend import Backend
from mirgen.runtime.program.trace import Step


class Launches:
    """Makes them one by one. Its construction compiles the kernels, several at once."""

    def __init__(self, steps: Sequence[Step], backend: Backend) -> None:
        self.steps, self.backend = steps, backend
        _load(steps, backend)
        self._each = [
            (
                kernel._launcher(kernel._function(backend, dtypes), backend, launch, buffers),
                kernel._packing_of(launch),
                values,
                moves,
                numbers,
            )
            for kernel, dtypes, launch, buffers, _, values, moves, numbers in steps
        ]

    def run(self, addresses: Sequence[int], scalars: Sequence[Any], stream: int) -> None:
        """`addresses` are those of the roots, and `scalars` the values of the tape."""
        with self.backend.chain():
            for launch, packing, fixed, moves, numbers in self._each:
                values = fixed.copy()
                for position, index, offset in moves:
                    values[position] = addresses[index] + offset
                for position, index in numbers:
                    values[position] = scalars[index]
                arguments = packing.own.arguments
                packing.pack(arguments.values, 0, *values)
                launch(arguments, stream)


def _load(steps: Sequence[Step], backend: Backend) -> None:
    wanted = {(step.kernel, step.dtypes) for step in steps}
    missing = [(k, dtypes) for k, dtypes in wanted if (backend, dtypes) not in k._functions]
    if len(missing) > 1:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for kernel, dtypes in missing:
                # A failure is raised when the kernel is next asked for, in the order of the steps.
                pool.submit(contextvars.copy_context().run, kernel._function, backend, dtypes)
