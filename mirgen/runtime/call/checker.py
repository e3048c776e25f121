"""Checks the arguments of a kernel's call, remembering what depends only on their layouts."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic

from mirgen.errors import ArgumentError
from mirgen.runtime.call.fast_path import RETURN_CHECKS, FastPath, write_fast_path
from mirgen.runtime.call.plan import Checked, Plan, WorkT
from mirgen.runtime.call.scalars import converter
from mirgen.runtime.call.shapes import Call, read_only
from mirgen.runtime.call.site import Site, common_device
from mirgen.runtime.device import foreign, libraries
from mirgen.runtime.device.place import backend_for
from mirgen.runtime.device.signature import Buffer, Scalar
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.device.tracing import TRACE


class Missing:
    """Stands for a required argument that the caller left out."""

    def __repr__(self) -> str:
        return "nothing"


def refuse_missing_arguments(method: Any) -> None:
    """Make an omitted required argument reach mirgen's checks, where Python would raise first.

    Hidden defaults cost nothing at a call, and `help` and type checkers still see the true
    signature.
    """
    signature = inspect.signature(method)
    hidden = {
        name: Missing() if parameter.default is parameter.empty else parameter.default
        for name, parameter in list(signature.parameters.items())[1:]
    }
    keywords = [n for n, p in signature.parameters.items() if p.kind is p.KEYWORD_ONLY]
    method.__signature__ = signature
    method.__kwdefaults__ = {name: hidden.pop(name) for name in keywords}
    method.__defaults__ = tuple(hidden.values())


class Checker(Generic[WorkT]):
    """The checks of one kernel.

    `describe` takes a `Call` and the planned scalars, states each buffer's shape, and returns the
    work to do. It runs once for each combination of layouts and planned scalars. Addresses and
    scalar ranges are checked at every call. Inside a program, `traced` takes the call instead.
    """

    def __init__(
        self,
        owner: str,
        buffers: Sequence[Buffer],
        scalars: Sequence[Scalar],
        describe: Callable[..., WorkT],
        traced: Callable[..., Any],
    ) -> None:
        self._owner, self._buffers, self._scalars = owner, buffers, scalars
        self._describe, self._traced = describe, traced
        self._by_name = {buffer.name: buffer for buffer in buffers}
        self._paths: dict[tuple[object, ...], FastPath] = {}
        self.check: Callable[[list[Any], Sequence[Any], Stream | None], Checked[WorkT]]
        """Check a call, and put what it omits into the list."""
        self.check = self.dispatcher(RETURN_CHECKS, self, "check")

    def dispatcher(self, ending: str, holder: object, attribute: str) -> FastPath:
        """Return a function that finds the fast path for its arrays' types, and runs it.

        It also stores that path in an attribute, so that the next such call goes straight there.
        """

        def dispatch(arrays: list[Any], numbers: Sequence[Any], stream: Stream | None) -> Any:
            if trace := TRACE.get():
                return self._traced(trace, arrays, numbers, stream)
            views = [self._adopt(*pair, stream) for pair in zip(self._buffers, arrays, strict=True)]
            adopted = any(map(operator.is_not, views, arrays))
            key = (ending, adopted, *map(type, views))
            if key not in self._paths:
                self._paths[key] = self._write_path(views, ending, adopted, dispatch)
            if not adopted:
                setattr(holder, attribute, self._paths[key])
            return self._paths[key](arrays, numbers, stream, views)

        return dispatch

    def _write_path(
        self, arrays: list[Any], ending: str, adopted: bool, dispatch: FastPath
    ) -> FastPath:
        names: dict[str, Any] = {
            f"convert{index}": converter(self._owner, scalar.name, scalar.kind)
            for index, scalar in enumerate(self._scalars)
        }
        names["dispatch"] = dispatch
        names["make_plan"] = functools.partial(self._make_plan, adopted=adopted)
        return write_fast_path(
            buffers=self._buffers,
            types=[type(array) for array in arrays],
            libraries=[
                libraries.require_library(self._owner, buffer.name, array)
                if array is not None or buffer.required
                else None
                for buffer, array in zip(self._buffers, arrays, strict=True)
            ],
            declared=self._scalars,
            ending=ending,
            names=names,
        )

    def _adopt(self, buffer: Buffer, array: Any, stream: Stream | None) -> Any:
        """View another library's CUDA array through CuPy, ordered after its producer's work."""
        if isinstance(array, Missing):
            raise ArgumentError(f"{self._owner}: the argument {buffer.name} is missing")
        if not foreign.is_foreign(array):
            return array
        view, writable = foreign.adopt(self._owner, buffer.name, array, stream)
        if buffer.role != "in" and not writable:
            raise read_only(self._owner, buffer.name)
        return view

    def _make_plan(
        self, arrays: list[Any], planned: Sequence[Any], *, adopted: bool
    ) -> Plan[WorkT]:
        owner = self._owner
        found = {
            buffer.name: libraries.inspect(owner, buffer.name, array)
            for buffer, array in zip(self._buffers, arrays, strict=True)
            if array is not None
        }
        views = {name: view for name, (_, view) in found.items()}
        device = common_device(owner, views)
        first, (library, _) = next(iter(found.items()))
        call = Call(owner, self._by_name, views, device, backend_for(owner, first, device))
        work = self._describe(call, *planned)
        uniform = not adopted and all(other is library for other, _ in found.values())
        site = Site(owner, library, device, uniform=uniform)
        for buffer in self._buffers:
            if buffer.role == "out" and buffer.name in call.omitted:
                site.check_can_allocate(buffer.name)
        return Plan(call, work, site)
