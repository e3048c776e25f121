# _pack.py: written by `mirgen build`. Do not edit.
# Its spec is specs/linear/pack.py
"""Makes the lines of the packed format. Each row gets the base that codes most of it."""

from __future__ import annotations

import functools
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class Pack(rt.Family):
    """Makes the lines of the packed format. Each row gets the base that codes most of it."""

    _source = rt.Source.beside(__file__, "_pack.cu")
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
    def fits(self) -> bool:
        """A line's exceptions are sorted in shared memory."""
        return self.input_features <= 65536

    @functools.cached_property
    def execute(self) -> _Pack_execute:
        """`counts` gains the exceptions, and the lines that have no room for theirs."""
        return _Pack_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "ragged": cls(
                input_features=333,
                weight_format=enums.WeightFormat.packed,
                format_variant=0,
                weight_bits=8,
                record_columns=64,
                record_bytes=512,
                factor_bytes=0,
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


class _Pack_execute(rt.Kernel[Pack]):
    """`Pack.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("weight", "in", ("u16",), ("matrices", "rows", "input_features"), strided=3),
        rt.Buffer("counts", "inout", ("u32",), ("",)),
        rt.Buffer("output", "out", ("u16",), ("matrices", "", "line_words"), align=16),
    )

    def __call__(
        self,
        weight: rt.ArrayT,
        counts: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """`counts` gains the exceptions, and the lines that have no room for theirs.

        Args:
            weight: u16[matrices, rows, input_features], any stride on 3 leading axes.
            counts: u32[2], changed in place.
            output: u16[matrices, ceil_div(rows, 16), line_words], aligned to 16 bytes, allocated
                when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([weight, counts, output], (), stream)
        return result

    def bind(
        self,
        weight: rt.ArrayT,
        counts: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([weight, counts, output], (), stream)

    def _plan(self, spec: Pack, call: rt.Call) -> rt.Launch:
        matrices = call.infer("matrices", "weight", 0, (None, None, spec.input_features))
        rows = call.infer("rows", "weight", 1, (matrices, None, spec.input_features))
        call.require(spec.fits, "The rows are too long.", "fits", fits=spec.fits)
        call.expect("weight", (matrices, rows, spec.input_features))
        call.expect("counts", (2,))
        call.expect("output", (matrices, rt.ceil_div(rows, 16), spec.line_words))
        return rt.Launch(
            grid=(matrices * rt.ceil_div(rows, 16), 1, 1),
            block=(512, 1, 1),
            values=(
                ("columns", "i32", spec.input_features),
                ("words", "i32", spec.line_words),
                ("lines", "i32", rt.ceil_div(rows, 16)),
                ("matrices", "i64", matrices),
                ("rows", "i64", rows),
                ("weight_stride0", "i64", call.stride("weight", 0)),
                ("weight_stride1", "i64", call.stride("weight", 1)),
                ("weight_stride2", "i64", call.stride("weight", 2)),
            ),
        )

    def _launch_bounds(self, spec: Pack) -> rt.Bounds:
        return (512, 1, 1), 0
