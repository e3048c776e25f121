"""Any generated kernel as a PyTorch custom op."""

import inspect
import threading
from pathlib import Path
from typing import Any

import torch

from mirgen import dtypes
from mirgen.emulator.program import Emulator
from mirgen.errors import ArgumentError
from mirgen.integrations.torch.library import define
from mirgen.runtime import Buffer, Call, Family, Kernel, cuda
from mirgen.runtime.call import scalars
from mirgen.runtime.call.site import common_device
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.backend import Backend
from mirgen.runtime.device.libraries import tensor_view
from mirgen.runtime.device.place import backend_for
from mirgen.runtime.jit import cache

# A `SymInt` cannot hold the upper half of u64.
_SCALAR_TYPES = {"bool": "bool", "u64": "Scalar"} | dict.fromkeys(
    ("f16", "bf16", "f32", "f64"), "float"
)

_OPS: dict[str, "KernelOp"] = {}
_REGISTERING = threading.Lock()


def custom_op(kernel: Kernel[Any]) -> "KernelOp":
    """Return a kernel, such as `DenseCast().f32_to_bf16`, as a `torch.library` op.

    Call this outside the code that is compiled. Equal geometries share one op.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(
            "custom_op: kernel must be a kernel of a constructed family, such as "
            f"DenseCast().f32_to_bf16, got {kernel!r}"
        )
    for name in (buffer.name for buffer in kernel._buffers if buffer.table):
        raise ArgumentError(f"custom_op: {name} of {kernel!r} is a table, which an op cannot take")
    # PyTorch's caches know an op by its name, so that must change whenever the op does.
    module = Path(inspect.getfile(type(kernel))).read_bytes()
    digest = cache.digest(
        type(kernel).__module__, repr(kernel), module, kernel._family._source.text
    )
    name = f"{kernel._family._name}_{kernel._name}_{digest[:12]}"
    with _REGISTERING:
        if name not in _OPS:
            _OPS[name] = KernelOp(kernel, name)
        return _OPS[name]


class KernelOp:
    """Takes its kernel's arguments, but for `stream`, and returns what the kernel does.

    Attributes:
        default: The overload that allocates the outputs. One that a call does not have is empty.
        into: The overload that is given the outputs, and returns nothing.
    """

    def __init__(self, kernel: Kernel[Any], name: str) -> None:
        self._kernel, self._owner = kernel, kernel._owner
        self._parameters = inspect.signature(type(kernel).__dict__["__call__"]).parameters
        declared = {buffer.name: buffer for buffer in kernel._buffers}
        buffers = [declared[name] for name in self._parameters if name in declared]
        inputs = [buffer for buffer in buffers if buffer.role in ("in", "inout")]
        self._names, self._inputs = [b.name for b in buffers], [b.name for b in inputs]
        self._omissible = [name for name in self._names if name not in self._inputs]
        outputs = [buffer for buffer in kernel._buffers if buffer.role == "out"]
        self._outputs = [buffer.name for buffer in outputs]
        self._may_lack = [buffer.optional or buffer.conditional for buffer in outputs]
        returns = f"({', '.join(['Tensor'] * len(outputs))})"
        schema = f"{name}({self._schema(inputs)}) -> {returns}"
        self.default = define(self._owner, schema, self._allocate, self._fake_allocate)
        schema = f"{name}.into({self._schema(buffers)}) -> ()"
        self.into = define(self._owner, schema, self._fill, self._fake_fill)

    def __call__(self, *arrays: torch.Tensor | None, **keywords: Any) -> Any:
        given = dict(zip(self._names, arrays, strict=False))
        if len(arrays) > len(self._names) or any(name in given for name in keywords):
            raise ArgumentError(f"{self._owner} takes {', '.join(self._names)}, each once")
        given = {name: value for name, value in {**given, **keywords}.items() if value is not None}
        if any(name in given for name in self._omissible):
            self.into(**given)
            results = [given.get(name) for name in self._outputs]
        else:
            made = self.default(**given)
            pairs = zip(made if len(self._outputs) > 1 else [made], self._may_lack, strict=False)
            results = [None if lacks and not out.numel() else out for out, lacks in pairs]
        return _returned(results)

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self._kernel._family, self._kernel._name)

    def __repr__(self) -> str:
        return f"custom_op({self._kernel!r})"

    def _schema(self, buffers: list[Buffer]) -> str:
        parts = []
        for index, buffer in enumerate(buffers):
            kind = "Tensor" if buffer.role == "in" else f"Tensor(a{index}!)"
            parts.append(_parameter(kind, buffer.name, buffer.required))
        parts += ["*"] * bool(self._kernel._scalars)
        for scalar in self._kernel._scalars:
            required = self._parameters[scalar.name].default is inspect.Parameter.empty
            parts.append(
                _parameter(_SCALAR_TYPES.get(scalar.kind, "SymInt"), scalar.name, required)
            )
        return ", ".join(parts)

    def _launch(self, arrays: dict[str, Any], numbers: dict[str, Any]) -> Any:
        kernel: Any = self._kernel
        return kernel(**arrays, **{name: n for name, n in numbers.items() if n is not None})

    def _allocate(self, *tensors: Any, **numbers: Any) -> Any:
        made = self._launch(dict(zip(self._inputs, tensors, strict=False)), numbers)
        outputs = made if len(self._outputs) > 1 else [made][: len(self._outputs)]
        return _returned([_placeholder(tensors) if out is None else out for out in outputs])

    def _fill(self, *tensors: Any, **numbers: Any) -> None:
        arrays = dict(zip(self._names, tensors, strict=False))
        if any(arrays.get(name) is None for name in self._outputs):
            self._fake_fill(*tensors, **numbers)
        self._launch(arrays, numbers)

    def _fake_allocate(self, *tensors: Any, **numbers: Any) -> Any:
        call = self._plan(dict(zip(self._inputs, tensors, strict=False)), numbers)
        outputs = [_placeholder(tensors) for _ in self._outputs]
        for index, name in enumerate(self._outputs):
            if name in call.omitted:
                dtype = getattr(torch, dtypes.BY_NAME[call.dtype_of(name)].array_name)
                outputs[index] = outputs[index].new_empty(call.omitted[name], dtype=dtype)
        return _returned(outputs)

    def _fake_fill(self, *tensors: Any, **numbers: Any) -> None:
        call = self._plan(dict(zip(self._names, tensors, strict=False)), numbers)
        if lacking := [name for name in self._outputs if name in call.omitted]:
            raise ArgumentError(
                f"{self._owner}: as an op, it takes all of its outputs, or none and no workspace. "
                f"Give {lacking[0]} too"
            )

    def _plan(self, arrays: dict[str, Any], numbers: dict[str, Any]) -> Call:
        """Run the spec's own checks and shapes, on sizes that may be symbolic."""
        kernel, owner = self._kernel, self._owner
        views = {name: tensor_view(array) for name, array in arrays.items() if array is not None}
        device = common_device(owner, views)
        backend: Backend = Emulator(check_races=False)
        if device != HOST and cuda.device_count():
            backend = backend_for(owner, next(iter(views)), device)
        planned = []
        for scalar in kernel._scalars:
            if scalar.planned:
                value = numbers.get(scalar.name)
                value = self._parameters[scalar.name].default if value is None else value
                plain = isinstance(value, int | float)
                convert = scalars.converter(owner, scalar.name, scalar.kind)
                planned.append(convert(value) if plain else value)
        call = Call(owner, kernel._by_name, views, device, backend)
        kernel._plan(kernel._family, call, *planned)
        return call


def _parameter(kind: str, name: str, required: bool) -> str:
    return f"{kind} {name}" if required else f"{kind}? {name}=None"


def _placeholder(tensors: tuple[Any, ...]) -> torch.Tensor:
    return next(tensor for tensor in tensors if tensor is not None).new_empty(0, dtype=torch.uint8)


def _returned(outputs: list[Any]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def _restore(family: Family, name: str) -> KernelOp:
    return custom_op(getattr(family, name))
