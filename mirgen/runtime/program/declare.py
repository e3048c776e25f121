"""What a program's function can say about arrays: that it needs a new one, or expects a shape."""

from collections.abc import Mapping, Sequence
from typing import Any

from mirgen.errors import ArgumentError
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.tracing import TRACE
from mirgen.runtime.program.arrays import Traced, dtype_named
from mirgen.runtime.program.numbers import extent, integer
from mirgen.runtime.program.trace import Trace


def empty(shape: int | Sequence[int], dtype: Any) -> Any:
    """Inside a program, return a new array. It is an output if it is returned, and else scratch.

    Args:
        dtype: One of mirgen's names, such as "bf16", or a dtype of NumPy or PyTorch.
    """
    trace = _running("empty")
    try:
        extents = tuple(map(integer, shape if isinstance(shape, Sequence) else (shape,)))
    except TypeError:
        extents = (0,)
    if min(extents, default=1) < 1:
        raise ArgumentError(f"mirgen.empty: the shape must be of positive integers, got {shape!r}")
    return trace.fresh(extents, dtype_named(dtype).name)


def expect(
    name: str,
    array: Any,
    dtypes: str,
    axes: Mapping[str, int | None],
    *,
    strided: int = 0,
    align: int = 1,
) -> Any:
    """Inside a program, check an array as a kernel checks a buffer, and return it in that shape.

    A refusal names the program, and `name`. The array may overlap none that the program writes.

    Args:
        dtypes: Those that fit, as in "bf16|f32".
        axes: The name and the extent of each axis. One that is None is inferred.
        strided: How many leading axes may have any stride.
        align: The bytes that its address must be a multiple of.
    """
    trace = _running("expect")
    traced = trace.adopt(trace.owner, name, array)
    layout, allowed = traced.layout, dtypes.split("|")
    wanted = [*map(extent, axes.values())]
    fits = len(wanted) == len(layout.shape) and layout.dtype in allowed and layout.dense_from(0)
    if not (fits and all(map(_fits, layout.shape, wanted))):
        kinds = tuple(dtype_named(each).name for each in allowed)
        buffer = Buffer(name, "in", kinds, tuple(axes), strided=strided, align=align)
        call = Call(trace.owner, {name: buffer}, {name: layout}, trace.device, trace.backend)
        for axis, label in enumerate(axes):
            if wanted[axis] is None:
                wanted[axis] = call.infer(label, name, axis, tuple(wanted))
        call.expect(name, tuple(wanted))
        traced = traced.reshape(wanted)
    if align > 1:
        trace.align(trace.owner, name, traced, align)
    traced.root.declared = True
    return Traced(traced.root, traced.layout, traced.library, name, traced.offset, traced.chain)


def _fits(length: int, wanted: int | None) -> bool:
    return length > 0 and (wanted is None or length == wanted)


def _running(name: str) -> Trace:
    trace = TRACE.get()
    if not isinstance(trace, Trace):
        raise ArgumentError(f"mirgen.{name} works only inside a function under @mirgen.program")
    return trace
