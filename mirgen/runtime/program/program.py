"""`@mirgen.program`."""

import functools
import sys
from collections.abc import Callable, Collection, Sequence
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from mirgen.errors import ArgumentError
from mirgen.runtime.call.bound import Bound
from mirgen.runtime.device import foreign, libraries
from mirgen.runtime.device.arrays import Array
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.device.tracing import TRACE, refuse_in_program
from mirgen.runtime.program import results, scratch, tracer
from mirgen.runtime.program.fitting import write_fit
from mirgen.runtime.program.numbers import Recipe
from mirgen.runtime.program.reader import Reading, reader_for
from mirgen.runtime.program.replay import Replay, Setting
from mirgen.runtime.program.scope import Scope
from mirgen.runtime.program.script import script_of
from mirgen.runtime.program.shortcut import MISS, Shortcut, missing, write_shortcut
from mirgen.runtime.program.tracer import Arguments
from mirgen.runtime.program.watch import Watch

P = ParamSpec("P")
Q = ParamSpec("Q")
R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

MAX_TRACES = 1024
_MAX_LAUNCHES = 2**15

_tracing = TRACE.get


class Program(Generic[P, R_co]):
    """A function of kernels, ops and other programs, as one checked call.

    Beside the function's own arguments, a call takes `stream=` and `workspace=`.
    """

    def __init__(
        self, function: Callable[P, R_co], name: str | None = None, varying: Collection[str] = ()
    ) -> None:
        if not callable(function):
            raise ArgumentError(f"mirgen.program takes a function, got {function!r}")
        functools.update_wrapper(self, function, updated=())
        label = name or getattr(function, "__qualname__", "program").rpartition("<locals>.")[2]
        self._function = tracer.Function(
            function, label, [varying] if isinstance(varying, str) else varying
        )
        self._takes_workspace = "workspace" in self._function.parameters
        self._takes_stream = "stream" in self._function.parameters
        self._reader = reader_for([None])
        self._forget()

    def _forget(self) -> None:
        self._scopes: dict[object, Scope] = {}
        self._traces = self._launches = 0
        self._shortcut: Shortcut = missing

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, stream: Stream | None, **kwargs: Any) -> R_co: ...
    @overload
    def __call__(self, *args: Any, workspace: Array | None, **kwargs: Any) -> R_co: ...
    def __call__(self, *args: Any, stream: Any = None, workspace: Any = None, **kwargs: Any) -> Any:
        if self._takes_workspace or self._takes_stream:
            workspace = self._hand_over(args, kwargs, workspace)
        if trace := _tracing():
            return self._inline(trace, args, kwargs, stream)
        if stream is None is workspace and (result := self._shortcut(args, kwargs)) is not MISS:
            return result
        replay, arrays, addresses, scalars = self._find(args, kwargs, stream, workspace)
        return replay(arrays, addresses, scalars, stream)

    @overload
    def bind(self, *args: P.args, **kwargs: P.kwargs) -> Bound[R_co]: ...
    @overload
    def bind(self, *args: Any, stream: Stream | None, **kwargs: Any) -> Bound[R_co]: ...
    @overload
    def bind(self, *args: Any, workspace: Array | None, **kwargs: Any) -> Bound[R_co]: ...
    def bind(self, *args: Any, stream: Any = None, workspace: Any = None, **kwargs: Any) -> Any:
        """Check these arguments once, and return a cheap callable that launches on them."""
        refuse_in_program("`bind`", "Call the program itself")
        workspace = self._hand_over(args, kwargs, workspace)
        replay, arrays, addresses, scalars = self._find(args, kwargs, stream, workspace)
        return replay.bind(arrays, addresses, scalars, stream)

    def workspace_elements(self, *args: P.args, **kwargs: P.kwargs) -> int:
        """Return the u32 elements of workspace that such a call needs. Nothing is compiled."""
        self._hand_over(args, kwargs, None)
        arguments, _ = self._take_apart((*args, *kwargs.values(), None), tuple(kwargs), 0)
        watch = self._watch(arguments)
        trace, _, leaves = tracer.start(self._function, arguments, watch)
        result = tracer.run(self._function, arguments, leaves, trace, watch)
        return scratch.lay_out(scratch.needs(result.scratch, trace.steps), len(trace.steps))[1]

    def _hand_over(self, args: Sequence[Any], kwargs: dict[str, Any], workspace: Any) -> Any:
        """A function's own `workspace` is an argument like any other. Its `stream` is None."""
        if self._takes_stream and list(self._function.parameters).index("stream") >= len(args):
            kwargs["stream"] = None
        if self._takes_workspace and workspace is not None:
            kwargs["workspace"] = workspace
            return None
        return workspace

    def _inline(self, trace: Any, args: Any, kwargs: Any, stream: Stream | None) -> Any:
        """Inside another program, the steps are simply that one's."""
        if stream is not None:
            trace.refuse(f"stream= of {self._function.name}", "Give it to the outermost program")
        outer, trace.owner = trace.owner, self._function.name
        try:
            return self._function.call(*args, **kwargs)
        finally:
            trace.owner = outer

    def _find(
        self, args: Sequence[Any], kwargs: dict[str, Any], stream: Stream | None, workspace: Any
    ) -> tuple[Replay, list[Any], tuple[int, ...], list[Any]]:
        leaves, keywords, reader = (*args, *kwargs.values(), workspace), tuple(kwargs), self._reader
        arguments = None
        try:
            reading = reader.read(leaves)
        except RuntimeError:
            reading = None
        if reading is None:
            arguments, reading = self._take_apart(leaves, keywords, stream)
        others, layouts, arrays, addresses, numbers = reading
        try:
            scope = self._scopes.get((others, keywords))
        except TypeError as error:
            raise ArgumentError(
                f"{self._function.name}: an argument must be an array, a number, or something that "
                f"can be a dict's key ({error})"
            ) from None
        if scope and not scope.watch.is_unchanged():
            scope = None
        for recipe, replays in scope.replays.get(layouts, ()) if scope else ():
            scalars, decisions = recipe.follow(numbers)
            if replay := replays.get(decisions):
                if not (replay.setting.tensors and replay.setting.has_moved()):
                    if replay.launches.graphs and scope and not arguments and workspace is None:
                        self._take_shortcut(scope, recipe, replay, leaves, reader.roles, keywords)
                    return replay, arrays, addresses, scalars
                scope = None

        if self._traces >= MAX_TRACES or self._launches >= _MAX_LAUNCHES:
            self._forget()
            scope = None
        self._traces, self._shortcut = self._traces + 1, missing
        if not (scope and scope.varying and (found := scope.fitted(layouts, numbers))):
            arguments = arguments or Arguments(leaves, reader.roles, keywords, None, None)
            scope = self._scopes[others, keywords] = scope or Scope(self._watch(arguments))
            found = self._trace(scope, arguments, layouts)
        replay, recipe = found
        scalars, decisions = recipe.follow(numbers)
        scope.add(layouts, recipe, decisions, replay)
        self._launches += replay.length
        return replay, arrays, addresses, scalars

    def _take_shortcut(self, scope: Scope, recipe: Recipe, replay: Replay, *call: Any) -> None:
        if replay.keeps_scratch:
            if replay not in scope.shortcuts:
                leaves, roles, keywords = call
                scope.shortcuts[replay] = write_shortcut(
                    leaves[:-1], roles[:-1], keywords, scope.watch, recipe, replay
                )
            self._shortcut = scope.shortcuts[replay]

    def _trace(
        self, scope: Scope, arguments: Arguments, layouts: tuple[Any, ...]
    ) -> tuple[Replay, Recipe]:
        scope.varying = self._function.varying_arrays(arguments)
        trace, site, stand_ins = tracer.start(self._function, arguments, scope.watch, scope.varying)
        result = tracer.run(self._function, arguments, stand_ins, trace, scope.watch)
        script, tape = script_of(trace, result), trace.tape
        usable = [leaf for leaf in arguments.leaves if libraries.library_of(leaf)]
        given = stand_ins[-1].root if stand_ins[-1] is not None else None
        setting = Setting(trace, result, site, usable, given)
        if tape.given == tape.numbers:
            return Replay(setting, script), tape.recipe()
        scope.add_fit(layouts, fit := write_fit(tape, script), setting)
        found = fit(*tape.values[: tape.given])
        assert found
        return Replay(setting, found[0]), found[1]

    def _watch(self, arguments: Arguments) -> Watch:
        pairs = zip(arguments.leaves, arguments.roles, strict=True)
        return Watch([self._function.call, *(leaf for leaf, role in pairs if role == "other")])

    def _take_apart(
        self, given: Sequence[Any], keywords: tuple[str, ...], stream: Stream | None
    ) -> tuple[Arguments, Reading]:
        """Read arguments that are of new types, or nested, or that come through DLPack."""
        leaves: list[Any] = []
        structures = tuple([results.take_apart(value, leaves) for value in given[:-1]])
        leaves.append(given[-1])
        arguments = Arguments(leaves, (), keywords, structures if any(structures) else None, None)
        owner, originals = self._function.name, list(leaves)
        if adopted := [i for i, leaf in enumerate(leaves) if foreign.is_foreign(leaf)]:
            names, writable = self._function.leaf_names(arguments), {}
            for i in adopted:
                leaves[i], writable[i] = foreign.adopt(owner, names[i], leaves[i], stream)
            arguments = arguments._replace(
                read_only=frozenset(i for i in adopted if not writable[i])
            )
        reader = reader_for(leaves)
        arguments = arguments._replace(roles=reader.roles)
        try:
            reading = reader.read(leaves)
        except RuntimeError:
            for name, leaf in zip(self._function.leaf_names(arguments), leaves, strict=True):
                if libraries.library_of(leaf):
                    libraries.inspect(owner, name, leaf)
            raise
        assert reading
        if not adopted and not arguments.structures:
            self._reader = reader
            return arguments, reading
        arrays = [
            a for a, role in zip(originals, reader.roles, strict=True) if not isinstance(role, str)
        ]
        others = (*reading[0], arguments.structures, arguments.read_only)
        return arguments, (others, reading[1], arrays, *reading[3:])

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute: Any = f"_program_{owner.__name__}_{name}"
        self._of_slotted: dict[Any, Any] = {}

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Program[Concatenate[Any, Q], T]", instance: object, owner: type | None = None
    ) -> "Program[Q, T]": ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, it is a program for each instance. One with only slots is kept alive."""
        if instance is None or not hasattr(self, "_attribute"):
            return self
        if hasattr(instance, "__dict__"):
            programs, key = vars(instance), self._attribute
        else:
            programs, key = self._of_slotted, id(instance)
            if len(programs) >= MAX_TRACES:
                programs.clear()
        own = programs.get(key)
        # A shallow copy of an instance has the original's.
        if own is None or own._function.call.__self__ is not instance:
            method = MethodType(self._function.call, instance)
            own = programs[key] = Program(method, self._function.name, self._function.varying)
        return own

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy has no traces, since those hold addresses."""
        call = self._function.call
        if isinstance(call, MethodType):
            if isinstance(getattr(type(call.__self__), call.__name__, None), Program):
                return getattr, (call.__self__, call.__name__)
        elif (
            getattr(sys.modules.get(self.__module__), getattr(call, "__qualname__", ""), None)
            is self
        ):
            return call.__qualname__
        return Program, (call, self._function.name, self._function.varying)

    def __repr__(self) -> str:
        return f"<program {self._function.name}>"


def program(
    function: Callable[P, T], *, name: str | None = None, varying: Collection[str] = ()
) -> Program[P, T]:
    """Turn a function that calls kernels, ops and other programs into one checked call.

    It is traced once for each combination of layouts, and later calls repeat its launches.

    Args:
        name: What refusals call it, in place of the function's name.
        varying: The arguments whose first extent is traced as a number is, so that one trace
            serves many batch sizes.
    """
    return Program(function, name, varying)
