# _arrange.py: written by `mirgen build`. Do not edit.
# Its spec is specs/linear/arrange.py
"""Prepares rows whose codes are little-endian streams of bits."""

from __future__ import annotations

import functools
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class Arrange(rt.Family):
    """Prepares rows whose codes are little-endian streams of bits."""

    _source = rt.Source.beside(__file__, "_arrange.cu")
    _fields = (
        "input_features",
        "weight_format",
        "format_variant",
        "weight_bits",
        "record_columns",
        "record_bytes",
        "factor_bytes",
    )
    _kernel_names = ("execute",)

    def __init__(
        self,
        *,
        input_features: int,
        weight_format: enums.WeightFormat | Literal[
            "row_major", "column_major", "mxfp4", "nvfp4", "fp8", "integers", "packed"
        ] = enums.WeightFormat.row_major,
        format_variant: int = 0,
        weight_bits: int = 16,
        record_columns: int = 64,
        record_bytes: int = 0,
        factor_bytes: int = 0,
    ) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.weight_format: Final = self._choice("weight_format", weight_format, enums.WeightFormat)
        self.format_variant: Final = self._integer("format_variant", format_variant, "u32")
        self.weight_bits: Final = self._integer("weight_bits", weight_bits, "dim")
        self.record_columns: Final = self._integer("record_columns", record_columns, "dim")
        self.record_bytes: Final = self._integer("record_bytes", record_bytes, "u32")
        self.factor_bytes: Final = self._integer("factor_bytes", factor_bytes, "u32")
        self._seal()

    @functools.cached_property
    def _in_place(self) -> bool:
        return (
            self.weight_format == enums.WeightFormat.row_major
            or self.weight_format == enums.WeightFormat.column_major
        )

    @functools.cached_property
    def line_words(self) -> int:
        """The length of a prepared line."""
        return (
            rt.round_up(
                2 * rt.round_up(self.input_features, 64) * self.weight_bits
                + rt.ceil_div(rt.round_up(self.input_features, 64), self.record_columns)
                * self.record_bytes
                + (
                    max(64, self.input_features * 320 // 1000 // 64 * 64)
                    if self.weight_format == enums.WeightFormat.packed
                    else self.factor_bytes
                ),
                64,
            )
            // 2
        )

    @functools.cached_property
    def execute(self) -> _Arrange_execute:
        """Prepare `rows` of each matrix from `first_row` on, adding `added` to each code.

        `order` gives the shipped column of each prepared one, or -1 for none. `offsets` and
        `zeros` have the shape of the scales. `findings` collects what `inspect` says of the
        codes.
        """
        return _Arrange_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "nvfp4": cls(
                input_features=80,
                weight_format=enums.WeightFormat.nvfp4,
                format_variant=0,
                weight_bits=4,
                record_columns=64,
                record_bytes=64,
                factor_bytes=64,
            ),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.record_columns % 16 == 0 and self.input_features <= 2 ** 26,
            "whole_operands",
            "A record covers whole operands, and a line's bytes are counted in 32 bits.",
            "record_columns % 16 == 0 and input_features <= 2 ** 26",
            record_columns=self.record_columns,
            input_features=self.input_features,
        )

    def _constants(self) -> rt.Constants:
        return {
            "weight_format": self.weight_format,
            "format_variant": self.format_variant,
            "weight_bits": self.weight_bits,
            "record_columns": self.record_columns,
            "record_bytes": self.record_bytes,
            "factor_bytes": self.factor_bytes,
        }


class _Arrange_execute(rt.Kernel[Arrange]):
    """`Arrange.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("codes", "in", ("u8",), ("matrices", "all_rows", "row_bytes")),
        rt.Buffer(
            "scales", "in", ("u8", "bf16", "f16", "f32"), ("matrices", "scale_rows", "groups")
        ),
        rt.Buffer("findings", "inout", ("u32",), ("",)),
        rt.Buffer("offsets", "in", "scales", ("matrices", "scale_rows", "groups"), optional=True),
        rt.Buffer("zeros", "in", ("i16",), ("matrices", "scale_rows", "groups"), optional=True),
        rt.Buffer("factors", "in", ("f32",), ("matrices", "all_rows"), optional=True),
        rt.Buffer("order", "in", ("i32",), ("matrices", "input_features"), optional=True),
        rt.Buffer("prepared", "out", ("u16",), ("matrices", "", ""), align=16),
    )
    _scalars = (
        rt.Scalar("first_row", "u32", planned=True),
        rt.Scalar("rows", "u32", planned=True),
        rt.Scalar("shipped_bits", "u32", planned=True),
        rt.Scalar("shipped_columns", "u32", planned=True),
        rt.Scalar("rows_per_scale", "u32", planned=True),
        rt.Scalar("added", "u32"),
    )

    def __call__(
        self,
        codes: rt.ArrayT,
        scales: rt.ArrayT,
        findings: rt.ArrayT,
        offsets: rt.ArrayT | None = None,
        zeros: rt.ArrayT | None = None,
        factors: rt.ArrayT | None = None,
        order: rt.ArrayT | None = None,
        prepared: rt.ArrayT | None = None,
        *,
        first_row: int,
        rows: int,
        shipped_bits: int,
        shipped_columns: int,
        rows_per_scale: int,
        added: int,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Prepare `rows` of each matrix from `first_row` on, adding `added` to each code.

        `order` gives the shipped column of each prepared one, or -1 for none. `offsets` and
        `zeros` have the shape of the scales. `findings` collects what `inspect` says of the
        codes.

        Args:
            codes: u8[matrices, all_rows, row_bytes].
            scales: u8|bf16|f16|f32[matrices, scale_rows, groups].
            findings: u32[1], changed in place.
            offsets: [matrices, scale_rows, groups], with the dtype of scales, optional.
            zeros: i16[matrices, scale_rows, groups], optional.
            factors: f32[matrices, all_rows], optional.
            order: i32[matrices, input_features], optional.
            prepared: u16[matrices, rows if weight_format == row_major else input_features if
                weight_format == column_major else ceil_div(rows, 16), input_features if
                weight_format == row_major else rows if weight_format == column_major else
                line_words], aligned to 16 bytes, allocated when omitted.
            first_row: u32.
            rows: u32.
            shipped_bits: u32.
            shipped_columns: u32.
            rows_per_scale: u32.
            added: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            prepared
        """
        result: rt.ArrayT = self._run(
            [codes, scales, findings, offsets, zeros, factors, order, prepared],
            (first_row, rows, shipped_bits, shipped_columns, rows_per_scale, added),
            stream,
        )
        return result

    def bind(
        self,
        codes: rt.ArrayT,
        scales: rt.ArrayT,
        findings: rt.ArrayT,
        offsets: rt.ArrayT | None = None,
        zeros: rt.ArrayT | None = None,
        factors: rt.ArrayT | None = None,
        order: rt.ArrayT | None = None,
        prepared: rt.ArrayT | None = None,
        *,
        first_row: int,
        rows: int,
        shipped_bits: int,
        shipped_columns: int,
        rows_per_scale: int,
        added: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [codes, scales, findings, offsets, zeros, factors, order, prepared],
            (first_row, rows, shipped_bits, shipped_columns, rows_per_scale, added),
            stream,
        )

    def _plan(
        self,
        spec: Arrange,
        call: rt.Call,
        first_row: int,
        rows: int,
        shipped_bits: int,
        shipped_columns: int,
        rows_per_scale: int,
    ) -> rt.Launch:
        matrices = call.infer("matrices", "codes", 0, (None, None, None))
        all_rows = call.infer("all_rows", "codes", 1, (matrices, None, None))
        row_bytes = call.infer("row_bytes", "codes", 2, (matrices, all_rows, None))
        scale_rows = call.infer("scale_rows", "scales", 1, (matrices, None, None))
        groups = call.infer("groups", "scales", 2, (matrices, scale_rows, None))
        call.require(
            first_row + rows <= all_rows,
            "The rows must lie inside the matrix.",
            "first_row + rows <= all_rows",
            first_row=first_row,
            rows=rows,
            all_rows=all_rows,
        )
        call.require(
            shipped_columns * shipped_bits <= 8 * row_bytes,
            "A row holds all its codes.",
            "shipped_columns * shipped_bits <= 8 * row_bytes",
            shipped_columns=shipped_columns,
            shipped_bits=shipped_bits,
            row_bytes=row_bytes,
        )
        call.require(
            all_rows <= scale_rows * rows_per_scale,
            "Every row has scales.",
            "all_rows <= scale_rows * rows_per_scale",
            all_rows=all_rows,
            scale_rows=scale_rows,
            rows_per_scale=rows_per_scale,
        )
        call.expect("codes", (matrices, all_rows, row_bytes))
        call.expect("scales", (matrices, scale_rows, groups))
        call.expect("findings", (1,))
        call.expect("offsets", (matrices, scale_rows, groups))
        call.expect("zeros", (matrices, scale_rows, groups))
        call.expect("factors", (matrices, all_rows))
        call.expect("order", (matrices, spec.input_features))
        call.expect(
            "prepared",
            (
                matrices,
                rows
                if spec.weight_format == enums.WeightFormat.row_major
                else spec.input_features
                if spec.weight_format == enums.WeightFormat.column_major
                else rt.ceil_div(rows, 16),
                spec.input_features
                if spec.weight_format == enums.WeightFormat.row_major
                else rows
                if spec.weight_format == enums.WeightFormat.column_major
                else spec.line_words,
            ),
        )
        return rt.Launch(
            grid=(matrices * rt.ceil_div(rows, 16), 1, 1),
            block=(256, 1, 1),
            values=(
                ("columns", "i32", spec.input_features),
                ("words", "u32", spec.line_words),
                ("matrices", "i64", matrices),
                ("all_rows", "i64", all_rows),
                ("row_bytes", "i64", row_bytes),
                ("scale_rows", "i64", scale_rows),
                ("groups", "i64", groups),
            ),
        )

    def _launch_bounds(self, spec: Arrange) -> rt.Bounds:
        return (256, 1, 1), 0
