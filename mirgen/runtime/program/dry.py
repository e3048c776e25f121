"""Traces with no arrays and no device, to learn what a call would need."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mirgen.runtime.call.family import Family
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.libraries import NUMPY
from mirgen.runtime.device.tracing import recording
from mirgen.runtime.program import scratch
from mirgen.runtime.program.results import Result
from mirgen.runtime.program.trace import Trace


class DryRun:
    """The trace of a function that makes its own inputs, by `mirgen.empty`, and returns them."""

    def __init__(
        self, owner: str, function: Callable[[], Any], capability: tuple[int, int] = (8, 0)
    ) -> None:
        # All that a spec or an op can ask of a device.
        device: Any = SimpleNamespace(card="", multiprocessors=1, compute_capability=capability)
        self._trace = Trace(owner, "", NUMPY, HOST, device)
        with recording(self._trace):
            self._result = Result(self._trace, function())

    @property
    def workspace_elements(self) -> int:
        """Enough u32 for all that it does not return, and for the same steps on smaller arrays."""
        return scratch.most_bytes(self._result.scratch) // 4

    @property
    def families(self) -> list[Family]:
        """The geometries that it launches: what there is to compile, and to tune."""
        return list(dict.fromkeys(step.kernel._family for step in self._trace.steps))
