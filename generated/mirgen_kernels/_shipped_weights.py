# _shipped_weights.py: written by `mirgen build`. Do not edit.
# Its spec is specs/checkpoints/shipped_weights.py
"""Transposes and decodes little-endian streams of bits. One compile serves every layer."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class ShippedWeights(rt.Family):
    """Transposes and decodes little-endian streams of bits. One compile serves every layer."""

    _source = rt.Source.beside(__file__, "_shipped_weights.cu")
    _fields = ()
    _kernel_names = ("transpose", "decode")

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def transpose(self) -> _ShippedWeights_transpose:
        """Make value j of line i value i of line j, with `added` added, in `new_bits` bits.

        If `interleaved`, each eight values of a line come in the order 0, 2, 4, 6, 1, 3, 5, 7.
        """
        return _ShippedWeights_transpose(self)

    @functools.cached_property
    def decode(self) -> _ShippedWeights_decode:
        """Write each weight times `output_scale`, worked out in f32 and rounded once.

        Float codes are E2M1 or E4M3. Scales of a byte are E4M3 if there are global scales, and
        else
        powers of two. With `ids`, which need `tokens`, only those rows are written, and zeros
        for
        an id outside them.
        """
        return _ShippedWeights_decode(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }


class _ShippedWeights_transpose(rt.Kernel[ShippedWeights]):
    """`ShippedWeights.transpose`. Call it, or `bind` it."""

    _name = "transpose"
    _buffers = (
        rt.Buffer("input", "in", ("u16",), ("matrices", "lines", "line_words")),
        rt.Buffer("output", "out", ("u16",), ("matrices", "values", "")),
    )
    _scalars = (
        rt.Scalar("values", "u32", planned=True),
        rt.Scalar("bits", "u32", planned=True),
        rt.Scalar("new_bits", "u32", planned=True),
        rt.Scalar("added", "u32"),
        rt.Scalar("interleaved", "bool", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        values: int,
        bits: int,
        new_bits: int,
        added: int = 0,
        interleaved: bool = False,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Make value j of line i value i of line j, with `added` added, in `new_bits` bits.

        If `interleaved`, each eight values of a line come in the order 0, 2, 4, 6, 1, 3, 5, 7.

        Args:
            input: u16[matrices, lines, line_words].
            output: u16[matrices, values, ceil_div(lines * new_bits, 16)], allocated when
                omitted.
            values: u32.
            bits: u32.
            new_bits: u32.
            added: u32. Defaults to 0.
            interleaved: bool. Defaults to False.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, output], (values, bits, new_bits, added, interleaved), stream
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        values: int,
        bits: int,
        new_bits: int,
        added: int = 0,
        interleaved: bool = False,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, output], (values, bits, new_bits, added, interleaved), stream)

    def _plan(
        self,
        spec: ShippedWeights,
        call: rt.Call,
        values: int,
        bits: int,
        new_bits: int,
        interleaved: bool,
    ) -> rt.Launch:
        matrices = call.infer("matrices", "input", 0, (None, None, None))
        lines = call.infer("lines", "input", 1, (matrices, None, None))
        line_words = call.infer("line_words", "input", 2, (matrices, lines, None))
        call.require(
            (new_bits == 4 or new_bits == 16 or new_bits == 32)
            and (bits == 32) == (new_bits == 32)
            and (bits > 0 and bits <= new_bits),
            "The values must fit their new width.",
            "(new_bits == 4 or new_bits == 16 or new_bits == 32) and (bits == 32) == (new_bits == "
            "32) and (bits > 0 and bits <= new_bits)",
            new_bits=new_bits,
            bits=bits,
        )
        call.require(
            values * bits > 0 and values * bits <= 16 * line_words,
            "A line holds all its values.",
            "values * bits > 0 and values * bits <= 16 * line_words",
            values=values,
            bits=bits,
            line_words=line_words,
        )
        call.require(
            not interleaved or values % 8 == 0,
            "Interleaved values come in eights.",
            "not interleaved or values % 8 == 0",
            interleaved=interleaved,
            values=values,
        )
        call.expect("input", (matrices, lines, line_words))
        call.expect("output", (matrices, values, rt.ceil_div(lines * new_bits, 16)))
        return rt.Launch(
            grid=(
                rt.ceil_div(
                    matrices * rt.ceil_div(rt.ceil_div(lines * new_bits, 16), 32) * values, 128
                ),
                1,
                1,
            ),
            block=(128, 1, 1),
            values=(
                ("matrices", "i64", matrices),
                ("lines", "i64", lines),
                ("line_words", "i64", line_words),
            ),
        )

    def _launch_bounds(self, spec: ShippedWeights) -> rt.Bounds:
        return (128, 1, 1), 0


class _ShippedWeights_decode(rt.Kernel[ShippedWeights]):
    """`ShippedWeights.decode`. Call it, or `bind` it."""

    _name = "decode"
    _buffers = (
        rt.Buffer("codes", "in", ("u8",), ("matrices", "rows", "row_bytes")),
        rt.Buffer(
            "scales", "in", ("u8", "bf16", "f16", "f32"), ("matrices", "scale_rows", "groups")
        ),
        rt.Buffer("offsets", "in", "scales", ("matrices", "scale_rows", "groups"), optional=True),
        rt.Buffer("zeros", "in", ("i16",), ("matrices", "scale_rows", "groups"), optional=True),
        rt.Buffer("group_index", "in", ("i32",), ("matrices", "columns"), optional=True),
        rt.Buffer("global_scales", "in", ("f32",), ("matrices",), optional=True),
        rt.Buffer("ids", "in", ("i64",), ("tokens",), optional=True),
        rt.Buffer("output", "out", ("bf16", "f16"), ("tokens", "columns")),
    )
    _scalars = (
        rt.Scalar("columns", "u32", planned=True),
        rt.Scalar("bits", "u32", planned=True),
        rt.Scalar("group_size", "u32", planned=True),
        rt.Scalar("rows_per_scale", "u32", planned=True),
        rt.Scalar("float_codes", "bool"),
        rt.Scalar("divide", "bool"),
        rt.Scalar("output_scale", "f32"),
        rt.Scalar("tokens", "dim", planned=True, optional=True),
    )

    def __call__(
        self,
        codes: rt.ArrayT,
        scales: rt.ArrayT,
        offsets: rt.ArrayT | None = None,
        zeros: rt.ArrayT | None = None,
        group_index: rt.ArrayT | None = None,
        global_scales: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        columns: int,
        bits: int,
        group_size: int,
        rows_per_scale: int = 1,
        tokens: int | None = None,
        float_codes: bool = False,
        divide: bool = False,
        output_scale: float = 1.0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write each weight times `output_scale`, worked out in f32 and rounded once.

        Float codes are E2M1 or E4M3. Scales of a byte are E4M3 if there are global scales, and
        else
        powers of two. With `ids`, which need `tokens`, only those rows are written, and zeros
        for
        an id outside them.

        Args:
            codes: u8[matrices, rows, row_bytes].
            scales: u8|bf16|f16|f32[matrices, scale_rows, groups].
            offsets: [matrices, scale_rows, groups], with the dtype of scales, optional.
            zeros: i16[matrices, scale_rows, groups], optional.
            group_index: i32[matrices, columns], optional.
            global_scales: f32[matrices], optional.
            ids: i64[tokens], optional.
            output: bf16|f16[tokens, columns], allocated when omitted.
            columns: u32.
            bits: u32.
            group_size: u32.
            rows_per_scale: u32. Defaults to 1.
            float_codes: bool. Defaults to False.
            divide: bool. Defaults to False.
            output_scale: f32. Defaults to 1.0.
            tokens: A positive integer. Defaults to matrices * rows.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [codes, scales, offsets, zeros, group_index, global_scales, ids, output],
            (columns, bits, group_size, rows_per_scale, float_codes, divide, output_scale, tokens),
            stream,
        )
        return result

    def bind(
        self,
        codes: rt.ArrayT,
        scales: rt.ArrayT,
        offsets: rt.ArrayT | None = None,
        zeros: rt.ArrayT | None = None,
        group_index: rt.ArrayT | None = None,
        global_scales: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        columns: int,
        bits: int,
        group_size: int,
        rows_per_scale: int = 1,
        tokens: int | None = None,
        float_codes: bool = False,
        divide: bool = False,
        output_scale: float = 1.0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [codes, scales, offsets, zeros, group_index, global_scales, ids, output],
            (columns, bits, group_size, rows_per_scale, float_codes, divide, output_scale, tokens),
            stream,
        )

    def _plan(
        self,
        spec: ShippedWeights,
        call: rt.Call,
        columns: int,
        bits: int,
        group_size: int,
        rows_per_scale: int,
        tokens: int | None,
    ) -> rt.Launch:
        matrices = call.infer("matrices", "codes", 0, (None, None, None))
        rows = call.infer("rows", "codes", 1, (matrices, None, None))
        row_bytes = call.infer("row_bytes", "codes", 2, (matrices, rows, None))
        scale_rows = call.infer("scale_rows", "scales", 1, (matrices, None, None))
        groups = call.infer("groups", "scales", 2, (matrices, scale_rows, None))
        if tokens is None:
            tokens = matrices * rows
        call.require(
            (bits > 0 and bits <= 8) and (columns * bits > 0 and columns * bits <= 8 * row_bytes),
            "A row holds all its codes.",
            "(bits > 0 and bits <= 8) and (columns * bits > 0 and columns * bits <= 8 * row_bytes)",
            bits=bits,
            columns=columns,
            row_bytes=row_bytes,
        )
        call.require(
            rows <= scale_rows * rows_per_scale and columns <= groups * group_size,
            "Every weight has a scale.",
            "rows <= scale_rows * rows_per_scale and columns <= groups * group_size",
            rows=rows,
            scale_rows=scale_rows,
            rows_per_scale=rows_per_scale,
            columns=columns,
            groups=groups,
            group_size=group_size,
        )
        call.expect("codes", (matrices, rows, row_bytes))
        call.expect("scales", (matrices, scale_rows, groups))
        call.expect("offsets", (matrices, scale_rows, groups))
        call.expect("zeros", (matrices, scale_rows, groups))
        call.expect("group_index", (matrices, columns))
        call.expect("global_scales", (matrices,))
        call.expect("ids", (tokens,))
        call.expect("output", (tokens, columns))
        return rt.Launch(
            grid=(rt.ceil_div(32 * tokens * rt.ceil_div(columns, 1024), 128), 1, 1),
            block=(128, 1, 1),
            values=(
                ("matrices", "i64", matrices),
                ("rows", "i64", rows),
                ("row_bytes", "i64", row_bytes),
                ("scale_rows", "i64", scale_rows),
                ("groups", "i64", groups),
                ("tokens", "i64", tokens),
            ),
        )

    def _launch_bounds(self, spec: ShippedWeights) -> rt.Bounds:
        return (128, 1, 1), 0
