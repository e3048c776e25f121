"""The formats whose codes are small floats: MXFP4, NVFP4 and FP8."""

from typing import Any, Literal, Self

import ml_dtypes
import numpy as np

from mirgen.arithmetic import ceil_div
from mirgen.errors import ArgumentError
from mirgen.ops.formats.quantized import Quantized, Shipped
from mirgen.ops.formats.rounding import round_weight
from mirgen.ops.formats.storage import FLOAT_KINDS, positive_integer
from mirgen.ops.references import Array, e4m3
from mirgen.runtime.call import scalars
from mirgen.runtime.device.place import to_host

_E2M1 = np.array([sign * size for sign in (1, -1) for size in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)], "f4")


class Mxfp4(Quantized):
    """E2M1 codes, and a power of two for each 32 columns: `code * 2**(scale - 127)`.

    Args:
        codes: u8 [..., rows, columns / 2], or [..., rows, columns / 32, 16].
        scales: u8 [..., rows, columns / 32]. 255 is NaN.
    """

    _unusual_variant = 1

    def __init__(self, codes: Any, scales: Any) -> None:
        if getattr(codes, "ndim", 0) == getattr(scales, "ndim", 0) + 1 >= 3:
            codes = codes.reshape(*codes.shape[:-2], -1)
        super().__init__(codes)
        self.shape = (*self.codes.shape[:-1], 2 * self.codes.shape[-1])
        self.scales = self._bytes(
            "scales", scales, (*self.shape[:-1], ceil_div(self.shape[-1], 32))
        )

    @classmethod
    def quantize(cls, weight: Any) -> Self:
        """Round a bf16 or f16 weight, under the least scales that clip nothing."""
        fields: dict[str, Any] = {"weight_format": "mxfp4", "weight_bits": 4}
        return cls(*round_weight("Mxfp4.quantize", weight, (1, 32), 2, **fields)[:2])

    def decode(self) -> Array:
        powers = to_host(self.scales).view(ml_dtypes.float8_e8m0fnu)
        with np.errstate(over="ignore"):
            return np.asarray(_E2M1[self._levels(4)] * self._spread(powers, 32))

    def _shipped(self) -> Shipped:
        return Shipped({"weight_format": "mxfp4", "weight_bits": 4, "record_bytes": 32}, 4)


class Nvfp4(Quantized):
    """E2M1 codes, an E4M3 scale for each 16 columns, and a global scale that multiplies them.

    Args:
        codes: u8 [..., rows, columns / 2].
        scales: u8 or E4M3 [..., rows, columns / 16].
        global_scale: A number, or f32 with a value for each matrix or for each row.
        divide: The weights are divided by the global scale.
    """

    def __init__(self, codes: Any, scales: Any, global_scale: Any, *, divide: bool = False) -> None:
        super().__init__(codes)
        self.shape = (*self.codes.shape[:-1], 2 * self.codes.shape[-1])
        self.scales = self._bytes(
            "scales", scales, (*self.shape[:-1], ceil_div(self.shape[-1], 16))
        )
        self.divide: bool = scalars.converter("Nvfp4", "divide", "bool")(divide)
        if scalars.is_real(global_scale):
            self.global_scale = scalars.converter("Nvfp4", "global_scale", "f32")(global_scale)
        else:
            shapes = self.shape[:-2], (*self.shape[:-2], 1), self.shape[:-1]
            self.global_scale = self._take("global_scale", global_scale, ["f32"], *shapes)

    @classmethod
    def quantize(cls, weight: Any) -> Self:
        """Round a bf16 or f16 weight. Each matrix's largest magnitude sets its global scale."""
        fields: dict[str, Any] = {"weight_format": "nvfp4", "weight_bits": 4}
        rounded = round_weight("Nvfp4.quantize", weight, (1, 16), 2, **fields)
        return cls(rounded.codes, rounded.scales, rounded.global_scales)

    def _row_scales(self) -> Array:
        given = self.global_scale
        if scalars.is_real(given):
            return np.full(1, given, np.float32)
        return to_host(given).reshape(*self.shape[:-2], -1)

    def decode(self) -> Array:
        values = _E2M1[self._levels(4)] * self._spread(e4m3(to_host(self.scales)), 16)
        scales = self._row_scales()[..., None]
        return np.asarray(values / scales if self.divide else values * scales)

    def _shipped(self) -> Shipped:
        fields = {
            "weight_format": "nvfp4",
            "weight_bits": 4,
            "record_bytes": 64,
            "factor_bytes": 64,
        }
        scales = self._row_scales()
        return Shipped(fields, 4, factors=1 / scales if self.divide else scales)


class Fp8(Quantized):
    """E4M3 codes, times a scale for each matrix, each row or each block.

    Args:
        codes: u8 or E4M3 [..., rows, columns].
        scales: bf16, f16 or f32. With no `block`, [..., 1, 1] or [..., rows, 1], perhaps without
            the last axis or two.
        block: The rows and columns that share a scale. Blocks at the edges are short.
    """

    def __init__(self, codes: Any, scales: Any, block: tuple[int, int] | None = None) -> None:
        super().__init__(codes)
        *experts, rows, columns = self.shape = tuple(self.codes.shape)
        if block is None:
            tails = (), (1,), (1, 1), (rows,), (rows, 1)
            self._take("scales", scales, FLOAT_KINDS, *[(*experts, *tail) for tail in tails])
            block = 1 if rows in scales.shape[len(experts) :] else rows, columns
        else:
            block = _block("Fp8", block)
            blocks = ceil_div(rows, block[0]), ceil_div(columns, block[1])
            self._take("scales", scales, FLOAT_KINDS, (*experts, *blocks))
        self.block, self.scales = block, scales.reshape(*experts, ceil_div(rows, block[0]), -1)

    @classmethod
    def quantize(
        cls, weight: Any, block: Literal["tensor", "row"] | tuple[int, int] = (128, 128)
    ) -> Self:
        """Round a bf16 or f16 weight. A scale is its block's largest magnitude over 448."""
        owner, named = "Fp8.quantize", {"tensor": (None, None), "row": (1, None)}
        sizes = None if isinstance(block, str) else _block(owner, block)
        shared = sizes or named[scalars.choose(owner, "block", block, named)]
        rounded = round_weight(owner, weight, shared, weight_format="fp8", weight_bits=8)
        return cls(rounded.codes, rounded.scales, sizes)

    def _row_scales(self) -> Array:
        return to_host(self.scales)[..., np.arange(self.shape[-2]) // self.block[0], :]

    def decode(self) -> Array:
        return e4m3(to_host(self.codes)) * self._spread(self._row_scales(), self.block[1])

    def _shipped(self) -> Shipped:
        (rows, columns), fields = self.block, dict[str, Any](weight_format="fp8", weight_bits=8)
        fields["factor_bytes"] = 64
        if columns >= self.shape[-1]:
            return Shipped(fields, 8, rows_per_scale=rows, factors=self._row_scales()[..., 0])
        # Gate and up may be cut apart at the middle row.
        shared = rows % 16 == 0 and (len(self.shape) == 2 or self.shape[-2] % 32 == 0)
        fields["format_variant"], fields["record_bytes"] = (1, 16) if shared else (2, 64)
        return Shipped(fields | {"record_columns": columns}, 8, columns, rows_per_scale=rows)


def _block(owner: str, block: Any) -> tuple[int, int]:
    if not (isinstance(block, tuple | list) and len(block) == 2):
        raise ArgumentError(f"{owner}: block must be (rows, columns), got {block!r}")
    return positive_integer(owner, "block", block[0]), positive_integer(owner, "block", block[1])
