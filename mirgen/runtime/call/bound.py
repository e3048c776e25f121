"""A call whose checks are done."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from mirgen.runtime.call.site import Site
from mirgen.runtime.device.libraries import is_tensor, storage_of, version_raiser
from mirgen.runtime.device.lifetimes import CAPTURES
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.device.tracing import TRACES, refuse_in_program

ResultT_co = TypeVar("ResultT_co", covariant=True)


class Bound(Generic[ResultT_co]):
    """A checked call, ready to launch any number of times. It keeps its arrays alive."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_arguments",
        "_current_stream",
        "_launch",
        "_result",
        "_stream",
        "_tensors",
    )

    def __init__(
        self,
        launch: Callable[[Any, int], None],
        arguments: object,
        result: ResultT_co,
        *,
        site: Site,
        arrays: Sequence[Any],
        written: Sequence[Any],
        stream: Stream | None,
    ) -> None:
        self._launch, self._arguments, self._result = launch, arguments, result
        self._site, self._current_stream, self._stream = site, site.current_stream, stream
        self._storage = [*map(storage_of, arrays)]
        self._tensors = tuple(filter(is_tensor, written))
        if self._tensors:
            self._raise_versions = version_raiser()

    def __call__(self, *, stream: Stream | None = None) -> ResultT_co:
        """Launch on `stream`, else on the one given to `bind`, else on the current one."""
        if TRACES:
            refuse_in_program("a bound call", "Call the kernel or the program itself")
        if stream is None:
            stream = self._stream
        handle = self._current_stream() if stream is None else self._site.given_stream(stream)
        self._launch(self._arguments, handle)
        if self._tensors:
            self._raise_versions(self._tensors)
        if CAPTURES and handle in CAPTURES:
            self._site.keep([self], self._tensors, handle)
        return self._result
