"""What stands for an array while a program is traced: a layout, and no values."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn, TypeAlias

from mirgen import dtypes
from mirgen.errors import ArgumentError
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.libraries import TORCH, Library, short_name
from mirgen.runtime.device.tracing import TRACE
from mirgen.runtime.program import views
from mirgen.runtime.program.numbers import extent, integer, plain

Chain: TypeAlias = tuple[tuple[str, tuple[Any, ...]], ...]
"""The methods, with their arguments, that make a view from its root's real array."""

_ADVICE = "Do it before or after the program, or write a kernel for it"


class Root:
    """Memory with one address, which may change from call to call.

    All arrays that the function itself holds share one root at address 0.

    Attributes:
        index: Its place among the call's addresses.
        alignment, past: Its address must be `past` bytes after a multiple of `alignment`.
        first, last: The launches that use it. `last` is -1 if none does.
        declared: An op has named it, so like a kernel's buffer it overlaps nothing that is written.
    """

    __slots__ = (
        "alignment",
        "declared",
        "first",
        "index",
        "kind",
        "last",
        "name",
        "past",
        "view",
        "written",
    )

    def __init__(
        self, kind: Literal["argument", "held", "fresh"], index: int, name: str, view: View
    ) -> None:
        self.kind, self.index, self.name, self.view = kind, index, name, view
        self.alignment, self.past, self.first, self.last = 1, 0, 0, -1
        self.written = self.declared = False


class Traced:
    """An array inside a program. It can be sliced and reshaped, and given to kernels."""

    __slots__ = ("chain", "layout", "library", "name", "offset", "root")

    def __init__(
        self,
        root: Root,
        layout: View,
        library: Library,
        name: str,
        offset: int = 0,
        chain: Chain = (),
    ) -> None:
        self.root, self.layout, self.library = root, layout, library
        self.name, self.offset, self.chain = name, offset, chain

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def dtype(self) -> Any:
        return self.library.dtype(self.layout.dtype)

    @property
    def itemsize(self) -> int:
        return self.layout.itemsize

    @property
    def size(self) -> Any:
        if self.library is TORCH:
            return lambda dim=slice(None): self.shape[dim]
        return self.layout.size

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.layout.size

    def __len__(self) -> int:
        return operator.index(self.layout.shape[0])

    def __iter__(self) -> Iterator["Traced"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        items = tuple(map(_index, key if type(key) is tuple else (key,)))
        try:
            offset, layout = views.indexed(self.layout, items)
        except (IndexError, TypeError, ValueError) as error:
            raise ArgumentError(str(error)) from None
        # With `...`, NumPy gives a view of one element, and not its value.
        kept = items if ... in items else (*items, ...)
        return self._viewed(layout, "__getitem__", kept, offset=offset)

    def reshape(self, *shape: Any) -> "Traced":
        wanted = tuple(shape[0]) if shape and isinstance(shape[0], tuple | list) else shape
        try:
            layout = views.reshaped(self.layout, wanted)
        except (TypeError, ValueError) as error:
            raise ArgumentError(str(error)) from None
        return self._viewed(layout, "reshape", layout.shape)

    def ravel(self) -> "Traced":
        return self.reshape(-1)

    flatten = ravel

    def view(self, *dtype_or_shape: Any) -> "Traced":
        """Read the same bytes as another dtype or, as in PyTorch, in another shape."""
        if not dtype_or_shape:
            return self
        if isinstance(dtype_or_shape[0], int | tuple | list):
            return self.reshape(*dtype_or_shape)
        dtype, library = dtype_named(*dtype_or_shape), self.library
        try:
            layout = views.reinterpreted(self.layout, dtype.name, dtype.itemsize)
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        return self._viewed(layout, "view", library.dtype(dtype.name))

    def swapaxes(self, first: int, second: int) -> "Traced":
        shape, strides, axes = [*self.shape], [*self.layout.strides], (int(first), int(second))
        for values in (shape, strides):
            values[axes[0]], values[axes[1]] = values[axes[1]], values[axes[0]]
        layout = self.layout._replace(shape=tuple(shape), strides=tuple(strides))
        return self._viewed(layout, "swapaxes", *axes)

    def unsqueeze(self, dim: int) -> "Traced":
        return self[(*[slice(None)] * (int(dim) % (self.ndim + 1)), None)]

    def squeeze(self, axis: int | None = None) -> "Traced":
        dropped = range(self.ndim) if axis is None else [int(axis) % self.ndim]
        return self.reshape([n for i, n in enumerate(self.shape) if n != 1 or i not in dropped])

    def contiguous(self) -> "Traced":
        return self if self.layout.dense_from(0) else self._refuse("a copy")

    def _viewed(self, layout: View, method: str, *arguments: Any, offset: int = 0) -> "Traced":
        chain = (*self.chain, (method, arguments))
        return Traced(self.root, layout, self.library, self.name, self.offset + offset, chain)

    def __dlpack_device__(self) -> NoReturn:
        self._refuse("handing it to another library")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and "array" not in name and "dlpack" not in name:
            raise AttributeError(name)
        self._refuse("handing it to another library" if name.startswith("_") else f"`.{name}`")

    @classmethod
    def __torch_function__(cls, function: Any, *_: object, **__: object) -> NoReturn:
        refuse(f"PyTorch's `{function.__name__}`")

    def __array_function__(self, function: Any, *_: object) -> NoReturn:
        refuse(f"`{function.__name__}`")

    def __array_ufunc__(self, function: Any, *_: object, **__: object) -> NoReturn:
        refuse(f"`{function.__name__}`")

    def _refuse(self, what: str) -> NoReturn:
        refuse(f"{what}, on {self.name or 'an intermediate'} ({self.layout}),")

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<traced {self.layout}>"


def refuse(what: str) -> NoReturn:
    """Raise for an operation on a traced array, even one that has escaped from its program."""
    if trace := TRACE.get():
        trace.refuse(what, _ADVICE)
    raise ArgumentError(f"{what} is not possible: the array was kept from a program's trace")


def dtype_named(dtype: Any) -> dtypes.DType:
    """Take one of mirgen's names, or a dtype of NumPy or PyTorch."""
    name = dtype if isinstance(dtype, str) else short_name(getattr(dtype, "__name__", dtype))
    if found := dtypes.BY_NAME.get(name) or dtypes.BY_ARRAY_NAME.get(name):
        return found
    raise ArgumentError(f"the dtype must be one of {', '.join(dtypes.BY_NAME)}, got {dtype!r}")


def _index(item: Any) -> Any:
    if type(item) is slice:
        return slice(extent(item.start), extent(item.stop), plain(item.step))
    if item is None or item is ...:
        return item
    if isinstance(item, bool) or hasattr(item, "__len__") or not hasattr(item, "__index__"):
        refuse("indexing by anything but integers and slices")
    return integer(item)


def _refusing(what: str) -> Callable[..., NoReturn]:
    def method(self: Traced, *_: object, **__: object) -> NoReturn:
        self._refuse(what)

    return method


_OPERATORS = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
for _what, _names in {
    "arithmetic": [p + n for n in _OPERATORS.split() for p in ("", "r", "i")],
    "arithmetic ": ["neg", "pos", "abs", "invert"],
    "a comparison": ["eq", "ne", "lt", "le", "gt", "ge", "contains"],
    "reading values on the host": ["bool", "int", "float", "index", "array"],
    "assignment to elements": ["setitem"],
    "a copy": ["copy", "deepcopy", "reduce_ex"],
}.items():
    for _name in _names:
        setattr(Traced, f"__{_name}__", _refusing(_what.strip()))
