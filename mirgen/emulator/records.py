"""What Python and the harness tell each other. Each record has a twin in harness/records.h."""

import ctypes
from collections.abc import Sequence
from typing import Self

from mirgen.runtime.device.arrays import View, overlaps_itself
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.tensor_maps import TensorMap

_MAX_FRAMES = 16
_MAX_STEPS = 8
_MAX_RANK, _MAP_MARK = 5, 0x70614D54
_Triple = ctypes.c_uint * 3


class Region(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("start", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("writable", ctypes.c_int),
        ("changes", ctypes.c_int),
        ("contested", ctypes.c_int),
        ("steps", ctypes.c_int),
        ("stride", ctypes.c_size_t * _MAX_STEPS),
        ("span", ctypes.c_size_t * _MAX_STEPS),
    )

    @classmethod
    def of(cls, kernel: str, buffer: Buffer, view: View, start: int) -> Self:
        region = cls(kernel.encode(), buffer.name.encode(), start, view.span, buffer.role != "in")
        gaps, span = [], view.itemsize
        for stride, extent in [] if overlaps_itself(view) else view.steps():
            if stride > span:
                gaps.append((stride, span))
            span += (extent - 1) * stride
        region.steps = min(len(gaps), _MAX_STEPS)
        for step in range(region.steps):
            region.stride[step], region.span[step] = gaps[-1 - step]
        return region


class Regions(ctypes.Structure):
    _fields_ = (("first", ctypes.POINTER(Region)), ("count", ctypes.c_size_t))

    @classmethod
    def of(cls, regions: Sequence[Region]) -> Self:
        return cls((Region * len(regions))(*regions), len(regions))


class Map(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_size_t),
        ("mark", ctypes.c_uint),
        ("rank", ctypes.c_uint),
        ("itemsize", ctypes.c_uint),
        ("swizzle", ctypes.c_uint),
        ("box", ctypes.c_uint * _MAX_RANK),
        ("extents", ctypes.c_uint * _MAX_RANK),
        ("strides", ctypes.c_size_t * _MAX_RANK),
    )

    @classmethod
    def of(cls, tensor_map: TensorMap, address: int) -> Self:
        _, itemsize, extents, strides, box, swizzle = tensor_map
        return cls(
            address, _MAP_MARK, len(box), itemsize, swizzle, box, extents, (itemsize, *strides)
        )


class Request(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("buffers", Regions),
        ("shared", Regions),
        ("in_flight", Regions),
        ("grid", _Triple),
        ("block", _Triple),
        ("cluster", _Triple),
        ("dynamic_shared", ctypes.c_size_t),
        ("resident", ctypes.c_size_t),
        ("grid_workspace", ctypes.c_size_t),
        ("check_races", ctypes.c_int),
        ("translated", ctypes.c_int),
        ("hand_written", ctypes.c_int),
    )


class Outcome(ctypes.Structure):
    _fields_ = (
        ("text", ctypes.c_char * 512),
        ("block", ctypes.c_uint64),
        ("other_block", ctypes.c_uint64),
        ("thread", ctypes.c_int),
        ("other_thread", ctypes.c_int),
        ("frames", ctypes.c_size_t * _MAX_FRAMES),
        ("other_frame", ctypes.c_size_t),
        ("deferred", ctypes.c_int),
        ("held_next", ctypes.c_int),
        ("wrote_variables", ctypes.c_int),
    )
