"""Runs a program's function on stand-ins for its arguments."""

import inspect
import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from mirgen.errors import ArgumentError, MirgenError
from mirgen.runtime.call.site import Site, common_device
from mirgen.runtime.device import libraries
from mirgen.runtime.device.place import backend_for
from mirgen.runtime.device.tracing import recording
from mirgen.runtime.program import results, side_effects
from mirgen.runtime.program.held import Held, base_of
from mirgen.runtime.program.numbers import Number, Tape
from mirgen.runtime.program.reader import Role
from mirgen.runtime.program.results import Result, Structure
from mirgen.runtime.program.trace import Trace
from mirgen.runtime.program.watch import Watch


class Arguments(NamedTuple):
    """A call's arguments, taken apart. The last leaf is the workspace, or None.

    Attributes:
        keywords: The names of the last arguments.
        structures: That of each argument, unless they are all leaves.
        read_only: The positions of DLPack arrays that must not be written, if any came that way.
    """

    leaves: Sequence[Any]
    roles: Sequence[Role]
    keywords: tuple[str, ...]
    structures: tuple[Structure, ...] | None
    read_only: frozenset[int] | None


class Function:
    """A program's function, and what messages call it and its arguments."""

    def __init__(self, function: Callable[..., Any], name: str, varying: Collection[str]) -> None:
        self.call, self.name, self.varying = function, name, tuple(varying)
        self.parameters = inspect.signature(function).parameters
        if unknown := [each for each in self.varying if each not in self.parameters]:
            raise ArgumentError(f"{name}: varying names {unknown[0]!r}, which is no parameter")
        self._positional = [
            p.name for p in self.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD
        ]

    def varying_arrays(self, arguments: Arguments) -> list[int]:
        """Return the places, among a call's arrays, of those whose first extent may vary."""
        pairs = zip(self.leaf_names(arguments), arguments.roles, strict=True)
        names = [name.partition("[")[0] for name, role in pairs if not isinstance(role, str)]
        wanted = self.varying and (*self.varying, "workspace")
        return [index for index, name in enumerate(names) if name in wanted]

    def leaf_names(self, arguments: Arguments) -> list[str]:
        structures = arguments.structures
        count = len(structures or arguments.leaves[1:]) - len(arguments.keywords)
        unnamed = (f"argument {n + 1}" for n in range(len(self._positional), count))
        names = [*self._positional[:count], *unnamed, *arguments.keywords]
        if structures:
            names = [*itertools.chain(*map(results.leaf_names, names, structures))]
        return [*names, "workspace"]


def start(
    function: Function, arguments: Arguments, watch: Watch, varying: Sequence[int] = ()
) -> tuple[Trace, Site, list[Any]]:
    """Return a new trace, where it runs, and the stand-in for each leaf."""
    owner, names = function.name, function.leaf_names(arguments)
    leaves, roles = list(arguments.leaves), arguments.roles
    if leaves[-1] is not None:
        libraries.require_library(owner, "workspace", leaves[-1])
    positions = [i for i, role in enumerate(roles) if isinstance(role, libraries.Library)]
    found = {names[i]: libraries.inspect(owner, names[i], leaves[i]) for i in positions}
    if not found and watch.reach.arrays:
        # A small table on the host says nothing of where the kernels run.
        largest = max(watch.reach.arrays, key=lambda array: array.nbytes)
        found["an array that it holds"] = libraries.inspect(owner, "an array", largest)
    device = common_device(owner, {name: view for name, (_, view) in found.items()})
    first, (library, _) = next(iter(found.items()))
    uniform = arguments.read_only is None and all(other is library for other, _ in found.values())
    trace = Trace(owner, first, library, device, backend_for(owner, first, device))
    trace.held, trace.adopted = Held(watch.reach.arrays), arguments.read_only is not None
    numbers = [i for i, role in enumerate(roles) if role == "number"]
    views = [view for _, view in found.values()]
    varying = [index for index in varying if views[index].shape]
    tape = trace.tape = Tape([leaves[i] for i in numbers], [views[i].shape[0] for i in varying])
    for index, i in enumerate(numbers):
        leaves[i] = Number(tape, index)
    extents: dict[int, Any] = {}
    for index, i in enumerate(varying, len(numbers)):
        # Extents that are equal share the steps that follow from them.
        shared = extents.setdefault(views[i].shape[0], own := Number(tape, index))
        if shared is not own:
            tape.decide(operator.eq, shared, own)
        views[i] = views[i]._replace(shape=(shared, *views[i].shape[1:]))
    for i, view in zip(positions, views, strict=False):
        locked = i in (arguments.read_only or ())
        leaves[i] = trace.argument(names[i], view._replace(writable=False) if locked else view)
    return trace, Site(owner, library, device, uniform=uniform), leaves


def run(
    function: Function, arguments: Arguments, leaves: list[Any], trace: Trace, watch: Watch
) -> Result:
    """Run the function on the stand-ins that `start` gave."""
    values = leaves[:-1]
    if arguments.structures:
        each = iter(values)
        values = [results.put_together(structure, each) for structure in arguments.structures]
    count = len(values) - len(arguments.keywords)
    keywords = dict(zip(arguments.keywords, values[count:], strict=True))
    try:
        with recording(trace), side_effects.forbidden(trace, watch.exposed):
            result = Result(trace, function.call(*values[:count], **keywords))
        if name := trace.held.made_inside():
            trace.refuse(f"making the array {name}", side_effects.ADVICE)
    except MirgenError as error:
        if not str(error).startswith(f"{function.name}:"):
            error.args = (f"{function.name}: {error}",)
        raise
    except TypeError as error:
        # How a library says that it does not take a stand-in.
        if "Traced" not in str(error):
            raise
        raise ArgumentError(
            f"{function.name}: an operation of another library cannot be recorded in a program: "
            f"{error}"
        ) from error
    finally:
        watch.after_trace(lambda array: id(base_of(array)) in trace.held.storage)
    return result
