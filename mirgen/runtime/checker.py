"""Checks the arguments of a call, remembering what depends only on their layouts."""

import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic

from mirgen.errors import ArgumentError
from mirgen.runtime import libraries
from mirgen.runtime.arrays import HOST, View
from mirgen.runtime.backend import EMULATOR, backend_for
from mirgen.runtime.call import Call
from mirgen.runtime.cuda import cupy
from mirgen.runtime.libraries import READERS, Library
from mirgen.runtime.plan import Plan, WorkT
from mirgen.runtime.scalars import Converter, converter
from mirgen.runtime.signature import Buffer, Scalar
from mirgen.runtime.streams import Stream, cupy_stream, stream_handle

_MAX_PLANS = 1024
_DLPACK_CUDA = (2, 13)
_active_emulator = EMULATOR.get


class _Missing:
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
        name: _Missing() if parameter.default is parameter.empty else parameter.default
        for name, parameter in list(signature.parameters.items())[1:]
    }
    keywords = [n for n, p in signature.parameters.items() if p.kind is p.KEYWORD_ONLY]
    method.__signature__ = signature
    method.__kwdefaults__ = {name: hidden.pop(name) for name in keywords}
    method.__defaults__ = tuple(hidden.values())


class Checker(Generic[WorkT]):
    """The checks of one kernel or op.

    `describe` takes a `Call` and the planned scalars, states each buffer's shape, and returns the
    work to do. It runs once for each combination of layouts and planned scalars. Addresses and
    scalar ranges are checked at every call.
    """

    def __init__(
        self,
        owner: str,
        buffers: Sequence[Buffer],
        scalars: Sequence[Scalar],
        describe: Callable[..., WorkT],
    ) -> None:
        self._owner, self._buffers, self._describe = owner, buffers, describe
        self._converters = [self._converter(scalar) for scalar in scalars]
        self._planned = [scalar.planned for scalar in scalars]
        self._plans: dict[object, Plan[WorkT]] = {}

    def _converter(self, scalar: Scalar) -> Converter:
        convert = converter(self._owner, scalar.name, scalar.kind)
        if scalar.optional:
            return lambda value: None if value is None else convert(value)
        return convert

    def check(
        self, arrays: list[Any], scalars: Sequence[Any], stream: Stream | None
    ) -> tuple[Plan[WorkT], list[int], list[Any], int]:
        """Check a call, and put what it omits into `arrays`. Every line here costs host time.

        Returns:
            The plan, the arrays' addresses, the scalars as plain numbers, and the stream.
        """
        numbers = [*map(operator.call, self._converters, scalars)]
        pointers = []
        key: list[object] = [_active_emulator(), *itertools.compress(numbers, self._planned)]
        try:
            for array in arrays:
                pointer, layout = READERS[type(array)](array)
                pointers.append(pointer)
                key.append(layout)
            plan = self._plans[tuple(key)]
        except (KeyError, RuntimeError):
            plan = None
        if plan is None:
            plan, pointers = self._first_call(arrays, numbers, stream)
        plan.check_addresses(pointers)
        handle = plan.current_stream() if stream is None else plan.given_stream(stream)
        if plan.omitted:
            plan.allocate(arrays, pointers, handle)
        return plan, pointers, numbers, handle

    def _first_call(
        self, arrays: list[Any], numbers: Sequence[Any], stream: Stream | None
    ) -> tuple[Plan[WorkT], list[int]]:
        """Plan for layouts that are new, or for arrays that come through DLPack."""
        known = [
            self._adopt(buffer, array, stream)
            for buffer, array in zip(self._buffers, arrays, strict=True)
        ]
        foreign = any(new is not old for new, old in zip(known, arrays, strict=True))
        found = {
            buffer.name: libraries.inspect(self._owner, buffer.name, array)
            for buffer, array in zip(self._buffers, known, strict=True)
            if array is not None or buffer.required
        }
        planned = list(itertools.compress(numbers, self._planned))
        read = [READERS[type(array)](array) for array in known]
        key = (_active_emulator(), *planned, *(layout for _, layout in read))
        key += ("foreign",) * foreign
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._make_plan(found, planned, foreign)
        return plan, [pointer for pointer, _ in read]

    def _adopt(self, buffer: Buffer, array: Any, stream: Stream | None) -> Any:
        """View another library's CUDA array through CuPy, ordered after its producer's work."""
        if isinstance(array, _Missing):
            raise ArgumentError(f"{self._owner}: the argument {buffer.name} is missing")
        if type(array) in READERS or libraries.library_of(array):
            return array
        kind, device = getattr(array, "__dlpack_device__", lambda: (None, None))()
        if kind not in _DLPACK_CUDA:
            return array
        if stream is None:
            raise ArgumentError(
                f"{self._owner}: {buffer.name} comes through DLPack, so stream= must be given"
            )
        with cupy_stream(stream_handle(self._owner, stream, device), device):
            return cupy().from_dlpack(array, copy=False)

    def _make_plan(
        self, found: dict[str, tuple[Library, View]], planned: Sequence[Any], foreign: bool
    ) -> Plan[WorkT]:
        owner = self._owner
        if not found:
            raise ArgumentError(f"{owner}: give at least one array, to say where it should run")
        views = {name: view for name, (_, view) in found.items()}
        first, (library, first_view) = next(iter(found.items()))
        device = first_view.device
        for name, view in views.items():
            if view.device != device:
                raise ArgumentError(
                    f"{owner}: {first} is {_place(device)}, but {name} is {_place(view.device)}"
                )
        call = Call(owner, self._buffers, views, device, backend_for(owner, first, device))
        try:
            work = self._describe(call, *planned)
        except ArithmeticError as error:
            raise ArgumentError(f"{owner}: the spec fails on these arguments: {error}") from error
        uniform = not foreign and all(other is library for other, _ in found.values())
        for buffer in self._buffers:
            if not uniform and buffer.role == "out" and buffer.name in call.omitted:
                raise ArgumentError(
                    f"{owner}: {buffer.name} must be given unless the arrays are all of one "
                    "library: CuPy, PyTorch or NumPy"
                )
        return Plan(call, work, library, has_current_stream=uniform or device == HOST)


def _place(device: int) -> str:
    return "in host memory" if device == HOST else f"on GPU {device}"
