"""Integer codes in groups, as AWQ, GPTQ, compressed-tensors and MLX have them."""

from typing import Any, Self

import numpy as np

from mirgen.arithmetic import ceil_div, round_up
from mirgen.ops.formats.quantized import Quantized, Shipped
from mirgen.ops.formats.rounding import round_weight
from mirgen.ops.formats.storage import FLOAT_KINDS, dtype_of, positive_integer
from mirgen.ops.references import Array
from mirgen.runtime.call import scalars
from mirgen.runtime.device.place import to_host


class Integers(Quantized):
    """Unsigned codes of 2 to 8 bits: `(code - zero) * scale`, or `code * scale + offset`.

    The kernels take 4 or 8 bits, so other widths are widened.

    Args:
        codes: u8, u32 or i32 [..., rows, words].
        scales: bf16, f16 or f32 [..., rows, groups].
        group_size: The columns that share a scale. The last group may be short. None is all.
        zeros: i16 like the scales, from 0 to `2**bits`. Without these or offsets, the zero is
            `2**(bits - 1)`.
        offsets: Like the scales, in their dtype.
        group_index: i32 [..., columns], each column's group, if that is not `column // group_size`.
        columns: Needed only if a row's stream ends in padding.
    """

    def __init__(
        self,
        codes: Any,
        scales: Any,
        *,
        bits: int,
        group_size: int | None = None,
        zeros: Any = None,
        offsets: Any = None,
        group_index: Any = None,
        columns: int | None = None,
    ) -> None:
        super().__init__(codes)
        self.bits: int = scalars.choose("Integers", "bits", bits, range(2, 9))
        most = 8 * self.codes.shape[-1] // self.bits
        columns = most if columns is None else positive_integer("Integers", "columns", columns)
        if columns > most:
            raise self._refusal(f"a row of codes holds {most} columns, but columns is {columns}")
        size = (
            columns
            if group_size is None
            else positive_integer("Integers", "group_size", group_size)
        )
        self.shape, self.group_size = (*self.codes.shape[:-1], columns), min(size, columns)
        groups = (*self.shape[:-1], ceil_div(columns, size))
        self.scales = self._take("scales", scales, FLOAT_KINDS, groups)
        self.zeros, self.offsets, self.group_index = zeros, offsets, group_index
        if zeros is not None and offsets is not None:
            raise self._refusal("give zeros or offsets, and not both")
        if offsets is not None:
            self._take("offsets", offsets, [dtype_of(scales)], groups)
        if zeros is not None:
            self._check_range("zeros", self._take("zeros", zeros, ["i16"], groups), 2**self.bits)
        if group_index is not None:
            self._take("group_index", group_index, ["i32"], (*self.shape[:-2], columns))
            self._check_range("group_index", group_index, groups[-1] - 1)

    def _check_range(self, name: str, array: Any, most: int) -> None:
        values = to_host(array)
        if values.min() < 0 or values.max() > most:
            raise self._refusal(
                f"{name} must be from 0 to {most}, got {values.min()} to {values.max()}"
            )

    @classmethod
    def quantize(
        cls, weight: Any, *, bits: int = 4, group_size: int | None = 128, symmetric: bool = True
    ) -> Self:
        """Round a bf16 or f16 weight, under the least bf16 scales that span each group and zero."""
        owner = "Integers.quantize"
        bits = scalars.choose(owner, "bits", bits, range(2, 9))
        size = None if group_size is None else positive_integer(owner, "group_size", group_size)
        has_zeros = not scalars.converter(owner, "symmetric", "bool")(symmetric)
        codes, scales, zeros, _ = round_weight(
            owner,
            weight,
            (1, size),
            weight_format="integers",
            weight_bits=bits,
            has_zeros=has_zeros,
        )
        return cls(codes, scales, bits=bits, group_size=size, zeros=zeros, columns=weight.shape[-1])

    def decode(self) -> Array:
        def by_column(array: Any) -> Array:
            if self.group_index is None:
                return self._spread(to_host(array), self.group_size)
            index = to_host(self.group_index)[..., None, :]
            return np.take_along_axis(to_host(array).astype(np.float32), index, -1)

        levels = self._levels(self.bits).astype(np.float32)
        if self.offsets is not None:
            return np.asarray(levels * by_column(self.scales) + by_column(self.offsets))
        levels -= 2 ** (self.bits - 1) if self.zeros is None else by_column(self.zeros)
        return np.asarray(levels * by_column(self.scales))

    def _shipped(self) -> Shipped:
        bits, scale = 4 if self.bits <= 4 else 8, FLOAT_KINDS.index(dtype_of(self.scales))
        zeros = self.zeros
        # Symmetric GPTQ ships its zeros, which would only cost time.
        if zeros is not None and (to_host(zeros) == 2 ** (self.bits - 1)).all():
            zeros = None
        second = 1 if zeros is not None else 2 if self.offsets is not None else 0
        scale_bytes = 64 if scale == 2 else 32
        whole = self.group_size == self.shape[-1]
        fields = {
            "weight_format": "integers",
            "weight_bits": bits,
            "format_variant": scale + 4 * second,
            "record_columns": round_up(self.group_size, 64) if whole else self.group_size,
            "record_bytes": scale_bytes + (0, 32, scale_bytes)[second],
        }
        added = 0 if second else 2 ** (bits - 1) - 2 ** (self.bits - 1)
        return Shipped(
            fields, self.bits, self.group_size, self.group_index, 1, added, zeros, self.offsets
        )
