"""Notes the launches of a program's function, after each has passed its kernel's checks."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from mirgen import dtypes
from mirgen.errors import ArgumentError
from mirgen.runtime.call.addresses import Access, check_address, check_apart, misaligned
from mirgen.runtime.call.checker import Missing
from mirgen.runtime.call.kernel import Kernel
from mirgen.runtime.call.scalars import converter
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.call.site import on_two_devices
from mirgen.runtime.device import libraries
from mirgen.runtime.device.arrays import View, dense_strides
from mirgen.runtime.device.backend import Backend
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.program.arrays import Root, Traced
from mirgen.runtime.program.held import Held, base_of
from mirgen.runtime.program.numbers import Number, Tape, extent, integer


class Use(NamedTuple):
    """The memory of a launch's buffer, and what messages call it if not by the buffer's name."""

    position: int
    root: Root
    offset: int
    name: str


class Step(NamedTuple):
    """One launch.

    Attributes:
        buffers: Each buffer with the part of it that the kernel may touch, if the call has it.
        values: The packed arguments. Those that change from call to call are 0.
        numbers: An argument's position, and the index of its value on the tape.
    """

    kernel: Kernel[Any]
    dtypes: tuple[str, ...]
    launch: Launch
    buffers: list[tuple[Buffer, View | None]]
    uses: list[Use]
    values: list[Any]
    numbers: list[tuple[int, int]]

    def accesses(self, addresses: Sequence[int] | None = None) -> list[tuple[Root, Access]]:
        """Return what it touches: at these addresses of the roots, or else as offsets."""
        names = {self.buffers[i][0].name: name for i, _, _, name in self.uses if name}
        found = []
        for position, root, offset, _ in self.uses:
            buffer, view = self.buffers[position]
            assert view
            start = addresses[root.index] if addresses and root.kind == "argument" else 0
            name, alias = names.get(buffer.name, buffer.name), buffer.may_alias
            alias = alias and names.get(alias, alias)
            found.append((root, Access(name, start + offset, view, buffer.role != "in", alias)))
        return found


class _PinningCall(Call):
    """A call whose shapes may come from a program's scalars."""

    def expect(self, name: str, shape: tuple[int, ...], *, needed: str = "") -> None:
        super().expect(name, tuple(map(extent, shape)), needed=needed)

    def infer(self, dim: str, name: str, axis: int, shape: Any, *rest: int, offset: int = 0) -> int:
        known = tuple(map(extent, shape))
        return super().infer(dim, name, axis, known, *map(extent, rest), offset=extent(offset))

    def tensor_map(self, name: str, buffer: str, box: tuple[int, ...], swizzle: int) -> Any:
        return super().tensor_map(name, buffer, tuple(map(integer, box)), integer(swizzle))


class Trace:
    """One run of a program's function.

    Attributes:
        owner: The innermost program that is running.
        first: The name of the array that says where the program runs.
        adopted: Some arguments came through DLPack.
    """

    def __init__(
        self, owner: str, first: str, library: libraries.Library, device: int, backend: Backend
    ) -> None:
        self.owner, self.first = owner, first
        self.library, self.device, self.backend = library, device, backend
        self.tape = Tape()
        self.roots: list[Root] = []
        self.steps: list[Step] = []
        self.held, self.adopted = Held(), False
        self._memory = Root("held", -1, "", View("u8", 1, (), (), device))

    def argument(self, name: str, view: View) -> Traced:
        """Stand for the call's next array."""
        root = Root("argument", len(self.roots), name, view)
        self.roots.append(root)
        return Traced(root, view, self.library, name)

    def fresh(self, shape: tuple[int, ...], dtype: str, name: str = "") -> Traced:
        """Stand for an array that is an output if the program returns it, and else scratch."""
        itemsize = dtypes.BY_NAME[dtype].itemsize
        view = View(dtype, itemsize, shape, dense_strides(shape, itemsize), self.device)
        root = Root("fresh", len(self.roots), name, view)
        self.roots.append(root)
        return Traced(root, view, self.library, "")

    def adopt(self, owner: str, name: str, array: Any) -> Traced:
        """Return what stands for an array of this trace, or for one that the function holds."""
        if type(array) is Traced:
            index = array.root.index
            if array.root is self._memory or self.roots[index : index + 1] == [array.root]:
                return array
            raise ArgumentError(f"{owner}: {name} was kept from another trace of a program")
        if isinstance(array, Missing):
            raise ArgumentError(f"{owner}: the argument {name} is missing")
        library, view = libraries.inspect(owner, name, array)
        if view.device != self.device:
            raise on_two_devices(owner, self.first, self.device, name, view.device)
        if id(base_of(array)) in self.held.unlocked:
            view = view._replace(writable=True)
        address = library.address(array)
        check_address(owner, name, address if view.size else 1, 1)
        chain = (("held", (array,)),) if self.held.note(name, array) else ()
        return Traced(self._memory, view, library, "", address, chain)

    def record(
        self, kernel: Kernel[Any], arrays: list[Any], numbers: Sequence[Any], stream: Any
    ) -> Any:
        owner, declared = kernel._owner, kernel._buffers
        if stream is not None:
            self.refuse(f"stream= of {owner}", "Give the stream to the program")
        traced, views = [], {}
        for buffer, array in zip(declared, arrays, strict=True):
            if array is not None or buffer.required:
                array = self.adopt(owner, buffer.name, array)
                views[buffer.name] = array.layout
            traced.append(array)
        passed, planned = [], []
        for scalar, value in zip(kernel._scalars, numbers, strict=True):
            if value is not None or not scalar.optional:
                value = converter(owner, scalar.name, scalar.kind)(value)
            if not scalar.optional:
                passed.append(value)
            if scalar.planned:
                planned.append(value)
        kernel, call, launch = self._describe(kernel, views, planned)
        passed += [converter(owner, name, kind)(value) for name, kind, value in launch.values]

        buffers = [(buffer, call.checked.get(buffer.name)) for buffer in declared]
        step = Step(kernel, kernel._dtypes(call), launch, buffers, [], [0] * len(declared), [])
        for position, (buffer, view) in enumerate(buffers):
            if view:
                if traced[position] is None:
                    made = self.fresh(call.omitted[buffer.name], view.dtype, buffer.name)
                    traced[position] = arrays[position] = made
                self._use(step, position, traced[position], max(buffer.align, view.itemsize))
        for value in passed:
            if (
                type(value) is Number
                and value.tape is self.tape
                and self.tape.follows_scalars(value.index)
            ):
                step.numbers.append((len(step.values), value.index))
                value = 0
            step.values.append(self._own(value))
        if len({use.root for use in step.uses}) < len(step.uses):
            self._check_apart(step)
        self.steps.append(step)
        return kernel._result(arrays)

    def _own(self, value: Any) -> Any:
        return value.plain() if type(value) is Number and value.tape is not self.tape else value

    def _describe(
        self, kernel: Kernel[Any], views: dict[str, View], planned: list[Any]
    ) -> tuple[Kernel[Any], Call, Launch]:
        symbolic = Number in map(type, planned) or self.tape.given > self.tape.numbers
        for variant in kernel._variants(self.backend.card):
            kind = _PinningCall if symbolic else Call
            call = kind(kernel._owner, kernel._by_name, views, self.device, self.backend)
            try:
                launch = variant._describe(call, planned)
                break
            except ArgumentError:
                if variant is kernel:
                    raise
        if symbolic:
            grid, block = (tuple(map(integer, each)) for each in launch[:2])
            launch = launch._replace(grid=grid, block=block, shared=extent(launch.shared))  # type: ignore[arg-type]
        return variant, call, launch

    def _use(self, step: Step, position: int, array: Traced, alignment: int) -> None:
        root, buffer = array.root, step.buffers[position][0]
        step.uses.append(Use(position, root, array.offset, array.name))
        if alignment > root.alignment or array.offset:
            self.align(step.kernel._owner, buffer.name, array, alignment)
        if root is self._memory:
            step.values[position] = array.offset
            if buffer.role != "in" and array.library is libraries.TORCH:
                tensor = array.chain[0][1][0]
                self.held.written_tensors[id(tensor)] = tensor
            return
        if root.last < 0:
            root.first = len(self.steps)
        root.last = len(self.steps)
        if buffer.role != "in":
            root.written = True

    def align(self, owner: str, name: str, array: Traced, alignment: int) -> None:
        """Refuse an array that cannot be aligned, or note what that asks of its root."""
        root, name = array.root, array.name or name
        if array.offset < 0:
            raise ArgumentError(f"{owner}: {name} must have no negative stride")
        if root.kind == "argument" and alignment > root.alignment:
            if past := (root.past + array.offset) % root.alignment:
                raise misaligned(owner, name, alignment, past)
            root.alignment, root.past = alignment, int(-array.offset % alignment)
        elif past := (root.past + array.offset) % alignment:
            raise misaligned(owner, name, alignment, past)
        elif root.kind == "fresh":
            root.alignment = max(root.alignment, alignment)

    def _check_apart(self, step: Step) -> None:
        """Check the arrays that have one root. The others' distances are known only at a call."""
        roots = [use.root for use in step.uses]
        written = (root for i, root, _, _ in step.uses if step.buffers[i][0].role != "in")
        if any(roots.count(root) > 1 for root in written):
            for (root, first), (other, second) in itertools.combinations(step.accesses(), 2):
                if root is other:
                    check_apart(step.kernel._owner, first, second)

    def refuse(self, what: str, advice: str = "") -> NoReturn:
        text = f"{self.owner}: {what} cannot be recorded in a program"
        raise ArgumentError(text + f". {advice}" * bool(advice))
