"""The base of every generated kernel."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias

from mirgen.architectures import name_of, needs
from mirgen.arithmetic import round_up
from mirgen.errors import ArgumentError
from mirgen.runtime.call import scalars
from mirgen.runtime.call.assembly import after_assembly
from mirgen.runtime.call.bound import Bound
from mirgen.runtime.call.checker import Checker, refuse_missing_arguments
from mirgen.runtime.call.family import Family, FamilyT
from mirgen.runtime.call.fast_path import LAUNCH, FastPath
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device import tensor_maps
from mirgen.runtime.device.arguments import Arguments, Blob, Kind, Packing, packing_of
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.backend import Backend, Function, Launcher
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer, Scalar, zeroed_spans
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.device.tracing import Tracer, refuse_in_program
from mirgen.runtime.jit.source import Adopted, Unit

Bounds: TypeAlias = tuple[tuple[int, int, int], int]
_Work: TypeAlias = tuple[Packing, list[float], Launcher]
"""How to launch once the addresses are known. A named tuple would be slower to unpack."""


class Kernel(Generic[FamilyT]):
    """One kernel of one geometry. It is compiled at its first call, and any thread may call it."""

    _name: ClassVar[str]
    _buffers: ClassVar[tuple[Buffer, ...]]
    _scalars: ClassVar[tuple[Scalar, ...]] = ()
    _adopted: ClassVar[Adopted | None] = None
    _plan: Callable[..., Launch]

    def __init_subclass__(cls) -> None:
        for name in {"__call__", "bind"} & set(vars(cls)):
            refuse_missing_arguments(vars(cls)[name])

    def __init__(self, family: FamilyT) -> None:
        self._family = family
        self._owner = f"{family._name}.{self._name}"
        self._checker = Checker(self._owner, self._buffers, self._scalars, self._work, self._traced)
        self._by_name = {buffer.name: buffer for buffer in self._buffers}
        self._packing: Packing | None = None
        self._run: FastPath = self._checker.dispatcher(LAUNCH, self, "_run")
        self._functions: dict[tuple[Backend, tuple[str, ...]], Function] = {}
        self._tuned: dict[str, tuple[Any, ...]] = {}
        adopted = self._adopted
        self._is_assembled = adopted and (adopted.structs or adopted.constants or adopted.tables)
        self._zeroes = any(buffer.zeroed for buffer in self._buffers)
        self._choices = [
            b for b in self._buffers if isinstance(b.dtypes, tuple) and len(b.dtypes) > 1
        ]

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (self._family, self._name)

    def __repr__(self) -> str:
        return f"{self._family!r}.{self._name}"

    def _traced(self, trace: Tracer, *call: Any) -> Any:
        return trace.record(self, *call)

    def _bind(self, arrays: list[Any], numbers: Sequence[Any], stream: Stream | None) -> Bound[Any]:
        refuse_in_program("`bind`", "Call the kernel itself")
        plan, usable, values = self._checker.check(arrays, numbers, stream)
        packing, derived, launch = plan.work
        arguments = Arguments(packing)
        packing.pack(arguments.values, 0, *values, *derived)
        written = [a for a, b in zip(usable, self._buffers, strict=True) if b.role != "in"]
        return Bound(
            launch,
            arguments,
            self._result(arrays),
            site=plan.site,
            arrays=usable,
            written=written,
            stream=stream,
        )

    def _result(self, arrays: Sequence[Any]) -> Any:
        outputs = [array for array, b in zip(arrays, self._buffers, strict=True) if b.role == "out"]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def _variants(self, card: str) -> tuple[Self, ...]:
        """Return the kernels to try in turn: a call that the tuned one refuses has the default."""
        if card not in self._tuned:
            tuned = self._family._tuned(self._owner, card)
            self._tuned[card] = (getattr(tuned, self._name), self) if tuned else (self,)
        return self._tuned[card]

    def _work(self, call: Call, *planned: float | None) -> _Work:
        def work_of(kernel: Self) -> _Work:
            launch = kernel._describe(call, planned)
            values = [scalars.converter(self._owner, n, kind)(v) for n, kind, v in launch.values]
            function = kernel._function(call.backend, kernel._dtypes(call))
            buffers = [(buffer, call.checked.get(buffer.name)) for buffer in self._buffers]
            launcher = kernel._launcher(function, call.backend, launch, buffers)
            return kernel._packing_of(launch), values, launcher

        *tuned, default = self._variants(call.backend.card)
        for kernel in tuned:
            with contextlib.suppress(ArgumentError):
                return work_of(kernel)
        return work_of(default)

    def _describe(self, call: Call, planned: Sequence[Any]) -> Launch:
        """Run the spec's rules, shapes and launch."""
        try:
            launch = self._plan(self._family, call, *planned)
        except ArithmeticError as error:
            raise ArgumentError(
                f"{self._owner}: the spec fails on these arguments: {error}"
            ) from error
        launch.check_geometry(self._owner)
        return launch

    def _dtypes(self, call: Call) -> tuple[str, ...]:
        return tuple([call.dtype_of(buffer.name) for buffer in self._choices])

    def _function(self, backend: Backend, dtypes: tuple[str, ...]) -> Function:
        """Compile and load one variant, once."""
        if (function := self._functions.get((backend, dtypes))) is None:
            self._check_architecture(backend)
            function = self._functions[backend, dtypes] = backend.load(self._unit(dtypes))
        return function

    def _check_architecture(self, backend: Backend) -> None:
        source = self._family._source
        if source.architectures and not source.target(arch := name_of(backend.compute_capability)):
            raise ArgumentError(
                f"{self._owner} needs {needs(source.architectures)}, but this device "
                f"({backend.card}) is {arch}. Ask `mirgen.runs_on`, and pick another kernel"
            )

    def _launcher(
        self,
        function: Function,
        backend: Backend,
        launch: Launch,
        buffers: Sequence[tuple[Buffer, View | None]],
    ) -> Launcher:
        launch.check_resources(
            self._owner, function.static_shared, backend.max_shared, function.max_threads
        )
        launcher = function.launcher(launch, buffers)
        if any(launch.maps):
            packing = self._packing_of(launch)
            launcher = tensor_maps.after_encoding(launcher, launch.maps, packing, backend.encode)
        if self._is_assembled and (adopted := self._adopted):
            packing = self._packing_of(launch)
            launcher = after_assembly(
                launcher, self._owner, adopted, packing, function, backend, buffers
            )
        if self._zeroes and (zeroed := zeroed_spans(buffers)):
            return _after_zeroing(launcher, zeroed, backend)
        return launcher

    def _packing_of(self, launch: Launch) -> Packing:
        if self._packing is None:
            kinds: list[Kind] = ["u64"] * len(self._buffers)
            kinds += [scalar.kind for scalar in self._scalars if not scalar.optional]
            kinds += [kind for _, kind, _ in launch.values]
            kinds += [tensor_maps.ARGUMENT] * len(launch.maps)
            adopted = self._adopted or Adopted("", ())
            # A struct's own alignment may pad it past its last member.
            kinds += [Blob(round_up(size, 128), 128, False) for size, _ in adopted.structs]
            self._packing = packing_of(tuple(kinds), adopted.order)
        return self._packing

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
