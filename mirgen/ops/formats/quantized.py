"""What all quantized weights share: their checks, and how they are prepared."""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mirgen.arithmetic import ceil_div, round_up
from mirgen.errors import ArgumentError
from mirgen.ops.common import family_of
from mirgen.ops.formats.storage import Matrix, Storage
from mirgen.ops.references import Array
from mirgen.runtime.call.site import common_device
from mirgen.runtime.device import libraries
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.place import Place, place_of, to_host
from mirgen.runtime.jit import cache
from mirgen_kernels._arrange import Arrange

_BYTE_DTYPES = ("u8", "i8", "u32", "i32", "float8_e4m3fn")


class Shipped(NamedTuple):
    """What a format gives `Arrange`, beside its codes and scales.

    Attributes:
        fields: Those of the specs' `Stored`, but for the columns.
        group: The columns that share a scale, if they may have to be brought together.
        factors: On the host, anything that broadcasts to a value for each row.
    """

    fields: dict[str, Any]
    bits: int
    group: int = 0
    group_index: Any = None
    rows_per_scale: int = 1
    added: int = 0
    zeros: Any = None
    offsets: Any = None
    factors: Array | None = None


class Encoded(abc.ABC):
    """A weight that is not a plain array. `codes` is one of its arrays, and says where it is."""

    shape: tuple[int, ...]
    codes: Any

    @abc.abstractmethod
    def decode(self) -> Array:
        """Return the weight as f32 on the host, by the format's formula."""

    @abc.abstractmethod
    def _prepare(self, owner: str, parts: int = 1) -> list[Matrix]:
        """Return the rows as the kernels take them, as that many matrices of the same size."""


class Quantized(Encoded):
    """A quantized weight of [rows, columns], or of [experts, rows, columns], as it ships.

    Its arrays are those of one library, and are only read when an op is made from it.

    Attributes:
        shape: That of the weight that it stands for.
        codes: u8 [..., rows, bytes]. Each row is a little-endian stream of bits.
    """

    scales: Any
    _unusual_variant: ClassVar[int | None] = None
    """The variant for scales that `Arrange` finds unusual."""

    def __init__(self, codes: Any) -> None:
        self._views: dict[str, View] = {}
        self.codes = self._bytes("codes", codes)
        if self.codes.ndim not in (2, 3) or 0 in self.codes.shape:
            raise self._refusal(
                f"codes must be [rows, bytes] or [experts, rows, bytes], got {list(codes.shape)}"
            )

    @property
    def nbytes(self) -> int:
        """The memory of its arrays."""
        return sum(view.size * view.itemsize for view in self._views.values())

    @abc.abstractmethod
    def _shipped(self) -> Shipped: ...

    def _refusal(self, message: str) -> ArgumentError:
        return ArgumentError(f"{type(self).__name__}: {message}")

    def _take(self, name: str, array: Any, dtypes: Sequence[str], *shapes: Sequence[int]) -> Any:
        """Check one of its arrays. With no shapes, any will do."""
        owner = type(self).__name__
        view = self._views[name] = libraries.inspect(owner, name, array)[1]
        if view.dtype not in dtypes or (shapes and list(view.shape) not in map(list, shapes)):
            wanted = "|".join(dtypes) + " or ".join(str(list(shape)) for shape in shapes)
            raise self._refusal(f"{name} must be {wanted}, got {view}")
        if not view.dense_from(0):
            raise self._refusal(f"{name} must be contiguous")
        common_device(owner, self._views)
        return array

    def _bytes(self, name: str, array: Any, *shapes: Sequence[int]) -> Any:
        self._take(name, array, _BYTE_DTYPES, *shapes)
        library = libraries.require_library(type(self).__name__, name, array)
        return array.view(library.dtype("u8")) if array.ndim else array

    def _levels(self, bits: int) -> Array:
        """Return the codes on the host, one to a byte."""
        stream, columns = to_host(self.codes), self.shape[-1]
        if 8 % bits == 0:
            parts = [stream >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
            return np.stack(parts, -1).reshape(*self.shape[:-1], -1)[..., :columns]
        first = np.arange(columns) * bits
        low, high = (stream[..., np.minimum(first // 8 + i, stream.shape[-1] - 1)] for i in (0, 1))
        window = low | high.astype(np.uint16) << 8
        return np.asarray(window >> (first % 8).astype(np.uint16) & (1 << bits) - 1, np.uint8)

    def _spread(self, scales: Array, group: int) -> Array:
        """Give each column its group's value."""
        return np.asarray(scales, np.float32)[..., np.arange(self.shape[-1]) // group]

    def _prepare(self, owner: str, parts: int = 1) -> list[Matrix]:
        """Lay the rows out for the kernels, as that many matrices of the same size, and wait."""
        place, shipped = place_of(owner, self.codes), self._shipped()
        if place.backend.capturing(place.stream):
            raise ArgumentError(f"{owner}: this waits for the device, so do it before the capture")
        *experts, all_rows, columns = self.shape
        count, rows = math.prod(experts), all_rows // parts
        fields, order, key = {"input_features": columns, **shipped.fields}, None, ""
        if (found := _column_order(shipped, count, columns)) is not None:
            fields |= {"input_features": found[0].shape[1], "record_columns": found[1]}
            order, key = _uploaded(place, found[0]), cache.digest(found[0].tobytes())
        factors = shipped.factors
        if factors is not None:
            factors = np.broadcast_to(factors, self.shape[:-1]).reshape(count, all_rows)
            factors = _uploaded(place, factors.astype(np.float32))
        scale_rows = ceil_div(all_rows, shipped.rows_per_scale)
        scales: Any
        scales, offsets, zeros = (
            None if array is None else array.reshape(count, scale_rows, -1)
            for array in (self.scales, shipped.offsets, shipped.zeros)
        )
        findings = _uploaded(place, np.zeros(1, np.uint32))
        arranged: list[Any] = [
            family_of(Arrange, **fields).execute(
                self.codes.reshape(count, all_rows, -1),
                scales,
                findings,
                offsets,
                zeros,
                factors,
                order,
                first_row=first,
                rows=rows,
                shipped_bits=shipped.bits,
                shipped_columns=columns,
                rows_per_scale=shipped.rows_per_scale,
                added=shipped.added,
                stream=place.stream,
            )
            for first in range(0, all_rows, rows)
        ]
        if place.download(findings)[0] and self._unusual_variant is not None:
            fields["format_variant"] = self._unusual_variant
        storage = Storage(rows, columns, tuple(fields.items()), key)
        return [Matrix(storage, words if experts else words[0], order) for words in arranged]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} weight of {list(self.shape)}>"


def _uploaded(place: Place, values: Array) -> Any:
    array = place.empty(values.shape, libraries.short_name(values.dtype))
    place.upload(array, np.ascontiguousarray(values))
    return array


def _column_order(shipped: Shipped, count: int, columns: int) -> tuple[Array, int] | None:
    """Bring each group's columns together, padded to whole operands, unless they already are.

    Return the order for each matrix, and the size of a padded group. The last may be shorter.
    """
    if not shipped.group:
        return None
    plain = np.arange(columns) // shipped.group
    index = plain if shipped.group_index is None else to_host(shipped.group_index)
    if (index == plain).all() and (shipped.group % 16 == 0 or shipped.group >= columns):
        return None
    index = np.broadcast_to(index, (count, columns))
    groups = ceil_div(columns, shipped.group)
    sizes = np.stack([np.bincount(own, minlength=groups) for own in index])
    size = round_up(int(sizes.max()), 16)
    order = np.full((count, groups, size), -1, np.int32)
    order[np.arange(size) < sizes[..., None]] = np.argsort(index, kind="stable").ravel()
    width = (groups - 1) * size + round_up(max(1, int(sizes[:, -1].max())), 16)
    return order.reshape(count, -1)[:, :width], size
