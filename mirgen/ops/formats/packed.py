"""bf16 weights in 12 bits, with no bit lost."""

import math
from typing import Any

import numpy as np

from mirgen.errors import ArgumentError
from mirgen.ops.common import bits_of, family_of
from mirgen.ops.formats.quantized import Encoded
from mirgen.ops.formats.storage import Matrix, Storage, in_place
from mirgen.ops.references import Array
from mirgen.runtime.device import libraries
from mirgen.runtime.device.place import Place, place_of, to_host
from mirgen_kernels._pack import Pack


class Packed(Encoded):
    """A bf16 weight of [rows, columns], or [experts, rows, columns], in 76% of the memory.

    It is packed at once, on its device, and ops use the result with no copy. A weight with too
    many exceptions is kept as it is, and ops then use it in place.

    Attributes:
        is_packed: False for such a weight.
        exceptions: How many weights are kept apart.
    """

    def __init__(self, weight: Any) -> None:
        view = libraries.inspect("Packed", "weight", weight)[1]
        if view.dtype != "bf16" or len(view.shape) not in (2, 3) or not view.size:
            raise ArgumentError(
                "Packed: weight must be bf16[rows, columns] or bf16[experts, rows, columns], "
                f"got {view}"
            )
        place = place_of("Packed", weight)
        if place.backend.capturing(place.stream):
            raise ArgumentError("Packed: this waits for the device, so do it before the capture")
        self.shape, self.codes, self.is_packed, self.exceptions = view.shape, weight, False, 0
        if (kernels := family_of(Pack, **packed_fields(self.shape[-1]))).fits:
            self._pack(
                kernels,
                bits_of(weight.detach() if libraries.is_tensor(weight) else weight, "u16"),
                place,
            )

    def _pack(self, kernels: Pack, bits: Any, place: Place) -> None:
        place.upload(counts := place.empty((2,), "u32"), np.zeros(2, np.uint32))
        has_experts = len(self.shape) == 3
        lines: Any = kernels.execute(
            bits if has_experts else bits[None], counts, stream=place.stream
        )
        exceptions, overfull = place.download(counts).tolist()
        if not overfull:
            self.codes = lines if has_experts else lines[0]
            self.is_packed, self.exceptions = True, exceptions

    @property
    def nbytes(self) -> int:
        """Its memory."""
        return int(self.codes.nbytes)

    def decode(self) -> Array:
        """Return the weight as f32 on the host. Each value's high half is its bf16, bit for bit."""
        return np.asarray(self._bits().astype(np.uint32) << 16).view(np.float32)

    def _bits(self) -> Array:
        if not self.is_packed:
            return to_host(self.codes).view(np.uint16)
        *experts, rows, columns = self.shape
        lines = to_host(self.codes).view(np.uint8).reshape(-1, 2 * self.codes.shape[-1])
        return _unpacked(lines, columns).reshape(*experts, -1, columns)[..., :rows, :]

    def _prepare(self, owner: str, parts: int = 1) -> list[Matrix]:
        *_, all_rows, columns = self.shape
        rows, codes = all_rows // parts, self.codes
        if self.is_packed and parts > 1 and rows % 16:
            # A line would have rows of two parts.
            place, halves = place_of(owner, codes), np.split(self._bits(), parts, -2)
            arrays = [place.empty(half.shape, "bf16") for half in halves]
            for array, half in zip(arrays, halves, strict=True):
                place.upload(bits_of(array, "u16"), np.ascontiguousarray(half))
            return [Packed(array)._prepare(owner)[0] for array in arrays]
        if self.is_packed:
            storage = Storage(rows, columns, tuple(packed_fields(columns).items()))
        else:
            view, library = libraries.inspect(owner, "weight", codes)[::-1]
            if not view.dense_from(0) or library.address(codes) % 16:
                raise ArgumentError(
                    f"{owner}: this weight packs badly, so it is used in place, and must be "
                    "contiguous and aligned to 16 bytes"
                )
            storage = in_place("bf16", rows, columns)
        each = math.ceil(rows / 16) if self.is_packed else rows
        return [Matrix(storage, codes[..., n * each : (n + 1) * each, :]) for n in range(parts)]

    def __repr__(self) -> str:
        kept = f"{self.exceptions} exceptions" if self.is_packed else "kept in bf16"
        return f"<Packed weight of {list(self.shape)}, {kept}>"


def packed_fields(columns: int) -> dict[str, Any]:
    """Return the fields of the specs' `Stored`."""
    fields = {"weight_format": "packed", "weight_bits": 8, "record_bytes": 512}
    return {"input_features": columns, **fields}


def _unpacked(lines: Array, columns: int) -> Array:
    """Return the bits of u8 lines, as [lines, 16, columns]."""
    count, units = len(lines), math.ceil(columns / 64)
    lows, nibbles, ends = np.split(lines, [1024 * units, 1536 * units], 1)
    # Both become [line, unit, lane, byte].
    lows = lows.reshape(count, units, 2, 32, 16).swapaxes(2, 3).reshape(count, units, 32, 32)
    words = np.ascontiguousarray(nibbles).view("<u4")
    both = np.stack([words, words >> 4 | words << 28], -1).astype("<u4") & 0x87878787
    rows = np.arange(32)[:, None] // 4 + np.arange(32) // 2 % 2 * 8
    highs = both.view(np.uint8).reshape(lows.shape) + ends[:, None, rows]
    entries = np.ascontiguousarray(ends[:, 16:]).view("<u4")
    line, _ = where = np.nonzero(entries != 2**32 - 1)
    found = entries[where]
    highs[line, found >> 17, found >> 12 & 31, found >> 7 & 31] ^= (found & 127).astype(np.uint8)
    # The axes: line, unit, g, t, which eight columns, which eight rows, which neighbour.
    bits = (highs.astype(np.uint16) << 8 | lows).reshape(count, units, 8, 4, 8, 2, 2)
    bits = bits.transpose(0, 5, 2, 1, 4, 3, 6).reshape(count, 16, -1)[..., :columns]
    return np.asarray(bits)
