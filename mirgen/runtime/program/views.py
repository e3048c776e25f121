"""The layouts that slicing and reshaping give, as NumPy would make them with no copy."""

import math
from typing import Any

from mirgen.runtime.device.arrays import View, dense_strides
from mirgen.runtime.program.numbers import integer


def indexed(view: View, key: tuple[Any, ...]) -> tuple[int, View]:
    """Return the byte offset and layout of `array[key]`, for integers, slices, None and `...`."""
    used = len(key) - key.count(None) - key.count(...)
    if used > len(view.shape) or key.count(...) > 1:
        raise IndexError(f"too many indices for {view}")
    offset, axis, shape, strides = 0, 0, list[int](), list[int]()
    for item in key:
        if item is None:
            shape.append(1)
            strides.append(view.itemsize)
        elif item is ...:
            end = axis + len(view.shape) - used
            shape += view.shape[axis:end]
            strides += view.strides[axis:end]
            axis = end
        else:
            extent, stride = view.shape[axis], view.strides[axis]
            if type(item) is slice:
                start, length, step = _sliced(extent, item)
                offset += start * stride
                shape.append(length)
                strides.append(step * stride)
            elif -extent <= item < extent:
                offset += item % extent * stride
            else:
                raise IndexError(f"the index {item} is outside axis {axis} of {view}")
            axis += 1
    whole = (*shape, *view.shape[axis:]), (*strides, *view.strides[axis:])
    return offset, View(view.dtype, view.itemsize, *whole, view.device, view.writable)


def _sliced(extent: int, item: slice) -> tuple[int, int, int]:
    """Return the start, the length and the step. `range` would need the extent's plain value."""
    if item.step is not None:
        chosen = range(extent)[item]
        return chosen.start, len(chosen), chosen.step

    def clipped(end: Any, default: int) -> int:
        if end is None:
            return default
        return max(0, extent + integer(end)) if end < 0 else min(extent, integer(end))

    start = clipped(item.start, 0)
    return start, max(0, clipped(item.stop, extent) - start), 1


def reshaped(view: View, wanted: tuple[Any, ...]) -> View:
    """Return the layout in another shape, in which one extent may be -1."""
    shape, size = tuple(map(integer, wanted)), view.size
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape = tuple([size // rest if extent == -1 else extent for extent in shape])
    if math.prod(shape) != size or min(shape, default=0) < 0:
        raise ValueError(f"{view} cannot have the shape {list(wanted)}")
    dense = not size or view.dense_from(0)
    strides = dense_strides(shape, view.itemsize) if dense else _strides_for(view, shape)
    return View(view.dtype, view.itemsize, shape, strides, view.device, view.writable)


def _strides_for(view: View, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Cut the new axes, from the last, out of runs of old axes that have one even stride."""
    runs: list[tuple[int, int]] = []
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if extent > 1:
            joins = runs and runs[-1][1] == extent * stride
            runs.append((extent * (runs.pop()[0] if joins else 1), stride))
    strides, left, stride = list[int](), 1, view.itemsize
    for extent in reversed(shape):
        if left == 1 and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            raise ValueError(f"{view} has gaps, so the shape {list(shape)} would need a copy")
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return tuple(strides[::-1])


def reinterpreted(view: View, dtype: str, itemsize: int) -> View:
    """Return the layout of the same bytes as another dtype."""
    shape, strides = view.shape, view.strides
    if itemsize != view.itemsize:
        if not shape or strides[-1] != view.itemsize or shape[-1] * view.itemsize % itemsize:
            raise ValueError(f"the last axis of {view} cannot be read as {dtype}")
        shape = (*shape[:-1], shape[-1] * view.itemsize // itemsize)
        strides = (*strides[:-1], itemsize)
    return View(dtype, itemsize, shape, strides, view.device, view.writable)
