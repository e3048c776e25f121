"""Checks the arrays of one call against a kernel's declaration."""

import math
from collections.abc import Mapping

from mirgen import dtypes
from mirgen.errors import ArgumentError
from mirgen.runtime.device import tensor_maps
from mirgen.runtime.device.arrays import View, dense_strides, overlaps_itself
from mirgen.runtime.device.backend import Backend
from mirgen.runtime.device.signature import Buffer


def broken_rule(owner: str, rule: str, expected: str, values: Mapping[str, object]) -> Exception:
    """Build the refusal for a rule that does not hold."""
    actual = ", ".join(f"{name}={value}" for name, value in values.items())
    got = f", got {actual}" if actual else ""
    return ArgumentError(f"{owner}: {rule} Expected {expected}{got}")


def read_only(owner: str, name: str) -> Exception:
    """Build the refusal of an array that must not be written."""
    return ArgumentError(f"{owner}: {name} is written by the kernel, but is read-only")


class Call:
    """One call's arrays. Generated code infers its dimensions, then states each buffer's shape.

    Attributes:
        checked: For each buffer that the kernel gets, the part of the array that it may touch,
            in the declared shape.
        omitted: The shape to allocate for each output or workspace that the caller left out.
    """

    def __init__(
        self,
        owner: str,
        buffers: Mapping[str, Buffer],
        views: Mapping[str, View],
        device: int,
        backend: Backend,
    ) -> None:
        self.backend = backend
        self.multiprocessors = backend.multiprocessors
        self.checked: dict[str, View] = {}
        self.omitted: dict[str, tuple[int, ...]] = {}
        self.owner = owner
        self.buffers = buffers
        self._views = views
        self.device = device
        self._unbatched: set[str] = set()

    def dtype_of(self, name: str) -> str:
        """Return the dtype that a buffer has in this call."""
        allowed, view = self.buffers[name].dtypes, self._views.get(name)
        if isinstance(allowed, str):
            return self.dtype_of(allowed)
        return view.dtype if view and view.dtype in allowed else allowed[0]

    def itemsize(self, name: str) -> int:
        """Return the bytes of one of a buffer's elements in this call."""
        return dtypes.BY_NAME[self.dtype_of(name)].itemsize

    def infer(
        self,
        dim: str,
        name: str,
        axis: int,
        shape: tuple[int | None, ...],
        factor: int = 1,
        *,
        offset: int = 0,
    ) -> int:
        """Return `dim`, given that `axis` of the buffer `name` is `dim * factor + offset` long.

        `shape` is the declared shape, with None for the extents that are not known yet.
        """
        buffer, view = self.buffers[name], self._views[name]
        plain = factor == 1 and not offset and len(view.shape) == len(shape) > 1
        if plain and view.shape[axis] > 0 and not buffer.any_shape:
            return view.shape[axis]
        others = [extent for index, extent in enumerate(shape) if index != axis]
        known = [extent for extent in others if extent is not None]
        flat = self._is_flat(buffer, view)
        if flat and len(known) == len(others):
            length, unit = view.size - offset * math.prod(known), factor * math.prod(known)
        elif len(view.shape) == len(shape):
            length, unit = view.shape[axis] - offset, factor
        else:
            raise self._mismatch(buffer, shape)
        if length <= 0:
            raise self._mismatch(buffer, shape, f"{dim} must be at least 1")
        if unit < 1 or length % unit:
            raise self._mismatch(buffer, shape, f"{length} is not a multiple of {unit}")
        if flat and others and axis == 0 and not offset and length == unit:
            self._unbatched.add(dim)
        return length // unit

    def require(self, holds: bool, message: str, expected: str, /, **values: object) -> None:
        """Refuse the call unless a rule holds."""
        if not holds:
            raise broken_rule(self.owner, message, expected, values)

    def has(self, name: str, exists: bool, condition: str) -> bool:
        """Return whether a conditional buffer exists, refusing one that was given in vain."""
        if not exists and name in self._views:
            raise self._refusal(f"{name} must be omitted: it is used only when {condition}")
        return exists

    def expect(self, name: str, shape: tuple[int, ...], *, needed: str = "") -> None:
        """Check a buffer's dtype, shape and strides. `needed` says why it cannot be omitted."""
        buffer, view = self.buffers[name], self._views.get(name)
        if view is None and buffer.optional and not needed:
            return
        if min(shape, default=1) < 1:
            raise self._refusal(f"{name} would be {self._describe(buffer, shape)}, which is empty")
        dtype = self.dtype_of(name)
        itemsize = dtypes.BY_NAME[dtype].itemsize
        strides = dense_strides(shape, itemsize)
        if view is None:
            if needed:
                wanted = self._describe(buffer, shape)
                raise self._refusal(f"{name} ({wanted}) must be given when {needed}")
            self.omitted[name] = self._shape_to_allocate(buffer, shape)
        elif view[:4] != (dtype, itemsize, shape, strides) or not view.writable or buffer.strided:
            self._check_shape(buffer, view, shape)
            strides = self._check_strides(buffer, view, shape, strides)
        self.checked[name] = View(dtype, itemsize, shape, strides, self.device)

    def stride(self, name: str, axis: int) -> int:
        """Return the stride, in elements, of a checked buffer: 0 if the call does not have it."""
        view = self.checked.get(name)
        return view.strides[axis] // view.itemsize if view else 0

    def tensor_map(
        self, name: str, buffer: str, box: tuple[int, ...], swizzle: int
    ) -> tensor_maps.TensorMap | None:
        """Return the map of a checked buffer, if the call has it."""
        if not (view := self.checked.get(buffer)):
            return None
        what = f"{self.owner}: the tensor map {name} of {buffer}"
        position = [*self.buffers].index(buffer)
        written = self.buffers[buffer].role != "in"
        return tensor_maps.checked(what, position, view, box, swizzle, written=written)

    def _check_shape(self, buffer: Buffer, view: View, shape: tuple[int, ...]) -> None:
        if view.dtype != self.dtype_of(buffer.name):
            if not isinstance(buffer.dtypes, str):
                raise self._mismatch(buffer, shape)
            # The buffer that it follows may come later, and be the one at fault.
            leader = self.buffers[buffer.dtypes]
            if leader.name in self._views and self._views[leader.name].dtype not in leader.dtypes:
                raise self._mismatch(leader, (None,) * len(leader.axes))
            raise self._mismatch(buffer, shape, f"its dtype follows {leader.name}")
        if view.shape == shape:
            return
        size = math.prod(shape)
        if self._is_flat(buffer, view):
            if view.size < size or (view.size > size and not buffer.at_least):
                least = "at least " * buffer.at_least
                raise self._mismatch(buffer, shape, f"it needs {least}{size} elements")
        else:
            swapped = len(shape) > 1 and view.shape == (*shape[:-2], shape[-1], shape[-2])
            raise self._mismatch(buffer, shape, "its last two axes are swapped" * swapped)

    def _check_strides(
        self, buffer: Buffer, view: View, shape: tuple[int, ...], dense: tuple[int, ...]
    ) -> tuple[int, ...]:
        """Return the strides of the declared axes."""
        free = buffer.strided if view.shape == shape else 0
        if view.strides != dense and not view.dense_from(free):
            where = {0: "", 1: " after its first axis"}.get(free, f" after its first {free} axes")
            raise self._bad_strides(buffer, view, f"be contiguous{where}")
        if buffer.role != "in" and not view.writable:
            raise read_only(self.owner, buffer.name)
        alignment = max(buffer.align, view.itemsize)
        strides = list(dense)
        for axis in range(buffer.strided):
            if shape[axis] > 1:
                strides[axis] = view.strides[axis] if free else dense[axis]
                if strides[axis] < 0:
                    raise self._bad_strides(buffer, view, "have no negative stride")
                if strides[axis] % alignment:
                    wanted = f"have strides that are multiples of {alignment} bytes"
                    raise self._bad_strides(buffer, view, wanted)
        if free and buffer.role != "in" and view.strides != dense and overlaps_itself(view):
            raise self._bad_strides(buffer, view, "not overlap itself, since it is written")
        return tuple(strides)

    def _shape_to_allocate(self, buffer: Buffer, shape: tuple[int, ...]) -> tuple[int, ...]:
        if buffer.any_shape:
            for name, view in self._views.items():
                if self.buffers[name].any_shape and view.size == shape[0]:
                    return view.shape
        if buffer.role == "out" and len(shape) > 1 and buffer.axes[0] in self._unbatched:
            return shape[1:]
        return shape

    def _is_flat(self, buffer: Buffer, view: View) -> bool:
        return buffer.any_shape or len(view.shape) == 1

    def _allowed(self, buffer: Buffer) -> tuple[str, ...]:
        return (self.dtype_of(buffer.dtypes),) if isinstance(buffer.dtypes, str) else buffer.dtypes

    def _describe(self, buffer: Buffer, shape: tuple[int | None, ...]) -> str:
        axes = [
            (label or "...") if extent is None else f"{label}={extent}".removeprefix("=")
            for label, extent in zip(buffer.axes, shape, strict=True)
        ]
        return f"{'|'.join(self._allowed(buffer))}[{', '.join(axes)}]"

    def _mismatch(self, buffer: Buffer, shape: tuple[int | None, ...], why: str = "") -> Exception:
        wanted, view = self._describe(buffer, shape), self._views[buffer.name]
        return self._refusal(f"{buffer.name} must be {wanted}, got {view}" + f": {why}" * bool(why))

    def _bad_strides(self, buffer: Buffer, view: View, wanted: str) -> Exception:
        strides = ", ".join(f"{stride / view.itemsize:.15g}" for stride in view.strides)
        return self._refusal(
            f"{buffer.name} must {wanted}, got {view} with strides of ({strides}) elements"
        )

    def _refusal(self, message: str) -> Exception:
        return ArgumentError(f"{self.owner}: {message}")
