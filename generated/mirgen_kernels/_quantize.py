# _quantize.py: written by `mirgen build`. Do not edit.
# Its spec is specs/linear/quantize.py
"""Each block of `block_rows` by `block_columns` weights gets one scale."""

from __future__ import annotations

import functools
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class Quantize(rt.Family):
    """Each block of `block_rows` by `block_columns` weights gets one scale."""

    _source = rt.Source.beside(__file__, "_quantize.cu")
    _fields = ("weight_format", "weight_bits", "has_zeros")
    _kernel_names = ("measure", "encode")

    def __init__(
        self,
        *,
        weight_format: enums.WeightFormat | Literal[
            "row_major", "column_major", "mxfp4", "nvfp4", "fp8", "integers", "packed"
        ],
        weight_bits: int,
        has_zeros: bool = False,
    ) -> None:
        self.weight_format: Final = self._choice("weight_format", weight_format, enums.WeightFormat)
        self.weight_bits: Final = self._integer("weight_bits", weight_bits, "dim")
        self.has_zeros: Final = self._bool("has_zeros", has_zeros)
        self._seal()

    @functools.cached_property
    def measure(self) -> _Quantize_measure:
        """Write the f32 bits of how far each block reaches above zero, and how far below."""
        return _Quantize_measure(self)

    @functools.cached_property
    def encode(self) -> _Quantize_encode:
        """Write the codes and the scales. NVFP4 also needs the reaches of each whole matrix."""
        return _Quantize_encode(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "mxfp4": cls(weight_format=enums.WeightFormat.mxfp4, weight_bits=4, has_zeros=False),
        }

    def _check_rules(self) -> None:
        self._rule(
            not (
                self.weight_format == enums.WeightFormat.row_major
                or self.weight_format == enums.WeightFormat.column_major
            )
            and self.weight_bits <= 8,
            "quantized",
            "The format has codes, of at most a byte.",
            "not (weight_format == row_major or weight_format == column_major) and weight_bits <= "
            "8",
            weight_format=self.weight_format,
            weight_bits=self.weight_bits,
        )

    def _constants(self) -> rt.Constants:
        return {
            "weight_format": self.weight_format,
            "weight_bits": self.weight_bits,
            "has_zeros": self.has_zeros,
        }


class _Quantize_measure(rt.Kernel[Quantize]):
    """`Quantize.measure`. Call it, or `bind` it."""

    _name = "measure"
    _buffers = (
        rt.Buffer("source", "in", ("bf16", "f16"), ("matrices", "rows", "columns")),
        rt.Buffer("reaches", "out", ("u32",), ("matrices", "", "", ""), zeroed=True),
    )
    _scalars = (
        rt.Scalar("block_rows", "u32", planned=True),
        rt.Scalar("block_columns", "u32", planned=True),
    )

    def __call__(
        self,
        source: rt.ArrayT,
        reaches: rt.ArrayT | None = None,
        *,
        block_rows: int,
        block_columns: int,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write the f32 bits of how far each block reaches above zero, and how far below.

        Args:
            source: bf16|f16[matrices, rows, columns].
            reaches: u32[matrices, ceil_div(rows, block_rows), ceil_div(columns, block_columns),
                2], allocated when omitted.
            block_rows: u32.
            block_columns: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            reaches
        """
        result: rt.ArrayT = self._run([source, reaches], (block_rows, block_columns), stream)
        return result

    def bind(
        self,
        source: rt.ArrayT,
        reaches: rt.ArrayT | None = None,
        *,
        block_rows: int,
        block_columns: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([source, reaches], (block_rows, block_columns), stream)

    def _plan(
        self, spec: Quantize, call: rt.Call, block_rows: int, block_columns: int
    ) -> rt.Launch:
        matrices = call.infer("matrices", "source", 0, (None, None, None))
        rows = call.infer("rows", "source", 1, (matrices, None, None))
        columns = call.infer("columns", "source", 2, (matrices, rows, None))
        call.require(
            block_rows > 0 and block_columns > 0,
            "A block has rows and columns.",
            "block_rows > 0 and block_columns > 0",
            block_rows=block_rows,
            block_columns=block_columns,
        )
        call.require(
            block_columns % 8 == 0 or block_columns >= columns,
            "A block has whole eights.",
            "block_columns % 8 == 0 or block_columns >= columns",
            block_columns=block_columns,
            columns=columns,
        )
        call.expect("source", (matrices, rows, columns))
        call.expect(
            "reaches",
            (matrices, rt.ceil_div(rows, block_rows), rt.ceil_div(columns, block_columns), 2),
        )
        return rt.Launch(
            grid=(rt.ceil_div(matrices * rows * rt.ceil_div(columns, 8), 256), 1, 1),
            block=(256, 1, 1),
            values=(
                ("matrices", "i64", matrices), ("rows", "i64", rows), ("columns", "i64", columns)
            ),
        )

    def _launch_bounds(self, spec: Quantize) -> rt.Bounds:
        return (256, 1, 1), 0


class _Quantize_encode(rt.Kernel[Quantize]):
    """`Quantize.encode`. Call it, or `bind` it."""

    _name = "encode"
    _buffers = (
        rt.Buffer("source", "in", ("bf16", "f16"), ("matrices", "rows", "columns")),
        rt.Buffer("reaches", "in", ("u32",), ("matrices", "", "", "")),
        rt.Buffer("scales", "inout", ("u8", "bf16", "f32"), ("matrices", "", "")),
        rt.Buffer("whole", "in", ("u32",), ("matrices", "", "", ""), conditional=True),
        rt.Buffer("codes", "out", ("u8",), ("matrices", "rows", "")),
        rt.Buffer("zeros", "out", ("i16",), ("matrices", "", ""), conditional=True),
        rt.Buffer("global_scales", "out", ("f32",), ("matrices",), conditional=True),
    )
    _scalars = (
        rt.Scalar("block_rows", "u32", planned=True),
        rt.Scalar("block_columns", "u32", planned=True),
    )

    def __call__(
        self,
        source: rt.ArrayT,
        reaches: rt.ArrayT,
        scales: rt.ArrayT,
        whole: rt.ArrayT | None = None,
        codes: rt.ArrayT | None = None,
        zeros: rt.ArrayT | None = None,
        global_scales: rt.ArrayT | None = None,
        *,
        block_rows: int,
        block_columns: int,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None]:
        """Write the codes and the scales. NVFP4 also needs the reaches of each whole matrix.

        Args:
            source: bf16|f16[matrices, rows, columns].
            reaches: u32[matrices, ceil_div(rows, block_rows), ceil_div(columns, block_columns),
                2].
            scales: u8|bf16|f32[matrices, ceil_div(rows, block_rows), ceil_div(columns,
                block_columns)], changed in place.
            whole: u32[matrices, 1, 1, 2], only when weight_format == nvfp4.
            codes: u8[matrices, rows, ceil_div(columns * weight_bits, 8)], allocated when
                omitted.
            zeros: i16[matrices, ceil_div(rows, block_rows), ceil_div(columns, block_columns)],
                only when has_zeros, allocated when omitted.
            global_scales: f32[matrices], only when weight_format == nvfp4, allocated when
                omitted.
            block_rows: u32.
            block_columns: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            codes, zeros, global_scales
        """
        result: tuple[rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None] = self._run(
            [source, reaches, scales, whole, codes, zeros, global_scales],
            (block_rows, block_columns),
            stream,
        )
        return result

    def bind(
        self,
        source: rt.ArrayT,
        reaches: rt.ArrayT,
        scales: rt.ArrayT,
        whole: rt.ArrayT | None = None,
        codes: rt.ArrayT | None = None,
        zeros: rt.ArrayT | None = None,
        global_scales: rt.ArrayT | None = None,
        *,
        block_rows: int,
        block_columns: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [source, reaches, scales, whole, codes, zeros, global_scales],
            (block_rows, block_columns),
            stream,
        )

    def _plan(
        self, spec: Quantize, call: rt.Call, block_rows: int, block_columns: int
    ) -> rt.Launch:
        matrices = call.infer("matrices", "source", 0, (None, None, None))
        rows = call.infer("rows", "source", 1, (matrices, None, None))
        columns = call.infer("columns", "source", 2, (matrices, rows, None))
        call.require(
            block_rows > 0 and block_columns > 0,
            "A block has rows and columns.",
            "block_rows > 0 and block_columns > 0",
            block_rows=block_rows,
            block_columns=block_columns,
        )
        call.require(
            block_columns % 8 == 0 or block_columns >= columns,
            "A block has whole eights.",
            "block_columns % 8 == 0 or block_columns >= columns",
            block_columns=block_columns,
            columns=columns,
        )
        call.expect("source", (matrices, rows, columns))
        call.expect(
            "reaches",
            (matrices, rt.ceil_div(rows, block_rows), rt.ceil_div(columns, block_columns), 2),
        )
        call.expect(
            "scales", (matrices, rt.ceil_div(rows, block_rows), rt.ceil_div(columns, block_columns))
        )
        if call.has(
            "whole", spec.weight_format == enums.WeightFormat.nvfp4, "weight_format == nvfp4"
        ):
            call.expect("whole", (matrices, 1, 1, 2), needed="weight_format == nvfp4")
        call.expect("codes", (matrices, rows, rt.ceil_div(columns * spec.weight_bits, 8)))
        if call.has("zeros", spec.has_zeros, "has_zeros"):
            call.expect(
                "zeros",
                (matrices, rt.ceil_div(rows, block_rows), rt.ceil_div(columns, block_columns)),
            )
        if call.has(
            "global_scales",
            spec.weight_format == enums.WeightFormat.nvfp4,
            "weight_format == nvfp4",
        ):
            call.expect("global_scales", (matrices,))
        return rt.Launch(
            grid=(rt.ceil_div(matrices * rows * rt.ceil_div(columns, 8), 256), 1, 1),
            block=(256, 1, 1),
            values=(
                ("matrices", "i64", matrices), ("rows", "i64", rows), ("columns", "i64", columns)
            ),
        )

    def _launch_bounds(self, spec: Quantize) -> rt.Bounds:
        return (256, 1, 1), 0
