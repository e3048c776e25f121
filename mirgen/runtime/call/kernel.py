"""The base of every generated kernel."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from mirgen.errors import ArgumentError
from mirgen.runtime.call import scalars
from mirgen.runtime.call.checker import Checker, refuse_missing_arguments
from mirgen.runtime.call.family import Family, FamilyT
from mirgen.runtime.call.fast_path import LAUNCH, FastPath
from mirgen.runtime.call.plan import Plan
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device import libraries
from mirgen.runtime.device.arguments import Arguments, Packing, packing_of
from mirgen.runtime.device.backend import Backend, Function, Launcher
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer, Scalar
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.jit.source import Adopted, Unit

ResultT_co = TypeVar("ResultT_co", covariant=True)

Bounds: TypeAlias = tuple[tuple[int, int, int], int]


class _Work(NamedTuple):
    """How to launch once the addresses are known."""

    packing: Packing
    values: list[float]
    launch: Launcher


class Bound(Generic[ResultT_co]):
    """A checked call, ready to launch any number of times. It keeps its arrays alive."""

    def __init__(
        self,
        plan: Plan[_Work],
        values: Sequence[float],
        storage: object,
        result: ResultT_co,
        stream: Stream | None,
    ) -> None:
        self._arguments = Arguments(plan.work.packing)
        plan.work.packing.pack(self._arguments.values, 0, *values)
        self._launch = plan.work.launch
        self._plan, self._storage, self._result, self._stream = plan, storage, result, stream

    def __call__(self, *, stream: Stream | None = None) -> ResultT_co:
        """Launch on `stream`, else on the one given to `bind`, else on the current one."""
        if stream is None:
            stream = self._stream
        plan = self._plan
        handle = plan.current_stream() if stream is None else plan.given_stream(stream)
        self._launch(self._arguments, handle)
        return self._result


class Kernel(Generic[FamilyT]):
    """One kernel of one geometry. It is compiled at its first call, and any thread may call it."""

    _name: ClassVar[str]
    _buffers: ClassVar[tuple[Buffer, ...]]
    _scalars: ClassVar[tuple[Scalar, ...]] = ()
    _adopted: ClassVar[Adopted | None] = None
    _plan: Callable[..., Launch]

    def __init_subclass__(cls) -> None:
        refuse_missing_arguments(cls.__dict__["__call__"])
        refuse_missing_arguments(cls.__dict__["bind"])

    def __init__(self, family: FamilyT) -> None:
        self._family = family
        self._owner = f"{family._name}.{self._name}"
        self._checker = Checker(self._owner, self._buffers, self._scalars, self._work)
        self._run: FastPath = self._checker.dispatcher(LAUNCH, self, "_run")
        self._functions: dict[tuple[Backend, tuple[str, ...]], Function] = {}
        self._tuned: dict[str, FamilyT | None] = {}
        self._choices = [
            b for b in self._buffers if isinstance(b.dtypes, tuple) and len(b.dtypes) > 1
        ]

    def __repr__(self) -> str:
        return f"{self._family!r}.{self._name}"

    def _bind(self, arrays: list[Any], numbers: Sequence[Any], stream: Stream | None) -> Bound[Any]:
        plan, _, values, _ = self._checker.check(arrays, numbers, stream)
        storage = [
            library.storage(array) if (library := libraries.library_of(array)) else array
            for array in arrays
        ]
        outputs = [array for array, b in zip(arrays, self._buffers, strict=True) if b.role == "out"]
        result = tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)
        return Bound(plan, (*values, *plan.work.values), storage, result, stream)

    def _work(self, call: Call, *planned: float | None) -> _Work:
        owner, backend = self._owner, call.backend
        if backend.card not in self._tuned:
            self._tuned[backend.card] = self._family._tuned(owner, backend.card)
        if tuned := self._tuned[backend.card]:
            # A call that the tuned values cannot serve still has the defaults.
            with contextlib.suppress(ArgumentError):
                work: _Work = getattr(tuned, self._name)._work(call, *planned)
                return work
        launch = self._plan(self._family, call, *planned)
        launch.check_geometry(owner)
        values = [scalars.converter(owner, name, kind)(v) for name, kind, v in launch.values]

        dtypes = tuple(call.dtype_of(buffer.name) for buffer in self._choices)
        if (backend, dtypes) not in self._functions:
            self._functions[backend, dtypes] = backend.load(self._unit(dtypes))
        function = self._functions[backend, dtypes]
        launch.check_resources(
            owner, function.static_shared, backend.max_shared, function.max_threads
        )

        buffers = [(buffer, call.checked.get(buffer.name)) for buffer in self._buffers]
        launcher = function.launcher(launch, buffers)
        if zeroed := [(i, view.span) for i, (b, view) in enumerate(buffers) if view and b.zeroed]:
            launcher = _after_zeroing(launcher, zeroed, backend)
        kinds = ["u64"] * len(buffers) + [s.kind for s in self._scalars if not s.optional]
        kinds += [kind for _, kind, _ in launch.values]
        return _Work(
            packing_of(tuple(kinds), self._adopted.order if self._adopted else ()), values, launcher
        )

    def _launch_bounds(self, spec: FamilyT) -> Bounds | None:
        """Return the block and the resident blocks to compile for, unless the call decides."""
        return None

    def _unit(self, dtypes: Sequence[str]) -> Unit:
        """Return the unit for one dtype of each buffer that has a choice."""
        constants = self._family._bound_constants()
        if bounds := self._launch_bounds(self._family):
            constants += (("BLOCK_THREADS", math.prod(bounds[0])), ("RESIDENT_BLOCKS", bounds[1]))
        entry = "_".join([self._owner.replace(".", "_"), *dtypes])
        return Unit(self._owner, self._family._source, entry, constants, self._adopted)

    def _units(self) -> Iterator[Unit]:
        """Yield the unit of every variant."""
        return map(self._unit, itertools.product(*(buffer.dtypes for buffer in self._choices)))


def kernels_of(family: Family) -> list[Kernel[Any]]:
    """Return a geometry's kernels."""
    return [getattr(family, name) for name in family._kernel_names]


def _after_zeroing(launch: Launcher, zeroed: list[tuple[int, int]], backend: Backend) -> Launcher:
    def launcher(arguments: Arguments, stream: int) -> None:
        for index, size in zeroed:
            backend.zero(arguments.values[index], size, stream)
        launch(arguments, stream)

    return launcher
