# _bounded_head.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/bounded_head.py
"""Finds the top k of up to 16 tokens with `encode`, `scan`, `seed`, `sift` and `rank`."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class BoundedHead(rt.Family):
    """Finds the top k of up to 16 tokens with `encode`, `scan`, `seed`, `sift` and `rank`.

    They overlap, so they must run in that order, with nothing between them. They share a record
    for each token: a header, the input's codes, the seeds, each row's ceiling, and the
    candidates.

    `balance` holds the mean row and each column's scale. `rotation` holds, for each round and
    column, the column that it is gathered from, plus 2**15 if it changes sign. `codes` holds
    tiles
    of 16 rows: for each 32 bytes of a row, each of rows 0 to 7 and each 8 bytes of the 32, those
    8
    bytes and then the same of the row 8 below. `row_facts` holds each row's scale, the norm of
    its
    error, and its own norm.
    """

    _source = rt.Source.beside(__file__, "_bounded_head.cu")
    _fields = ("input_features", "output_features", "bits", "_tile_rows", "_scan_warps", "_batch")
    _kernel_names = ("quantize", "encode", "scan", "seed", "sift", "rank")
    _tunables = (
        ("_tile_rows", (16, 32)),
        ("_scan_warps", (4, 8, 2, 1)),
        ("_batch", (12, 8, 6, 4, 2, 16)),
    )
    _trials = "mirgen.ops.head.trials:bounded"

    def __init__(self, *, input_features: int, output_features: int, bits: Literal[4, 8]) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self.bits: Final = self._choice("bits", bits, (4, 8))
        self._tile_rows: Final = self._tunable("_tile_rows")
        self._scan_warps: Final = self._tunable("_scan_warps")
        self._batch: Final = self._tunable("_batch")
        self._seal()

    @functools.cached_property
    def _row_bytes(self) -> int:
        return 2 * self.input_features

    @functools.cached_property
    def _warps(self) -> int:
        """The warps that share a tile. They take turns at 128-byte pieces of its rows.

        This fixes the order of every sum, so it is not tunable.
        """
        return min(8, rt.ceil_div(self._row_bytes, 2 * 128))

    @functools.cached_property
    def _turns(self) -> int:
        return rt.ceil_div(self._row_bytes, 128 * self._warps)

    @functools.cached_property
    def pass_tokens(self) -> int:
        return 16

    @functools.cached_property
    def rounds(self) -> int:
        """The rounds of the rotation."""
        return 3

    @functools.cached_property
    def header_words(self) -> int:
        return 32

    @functools.cached_property
    def padded_rows(self) -> int:
        return rt.round_up(self.output_features, 16)

    @functools.cached_property
    def code_bytes(self) -> int:
        """The bytes of one row's codes."""
        return self.input_features * self.bits // 8

    @functools.cached_property
    def _steps(self) -> int:
        return self.code_bytes // 32

    @functools.cached_property
    def _seeds_start(self) -> int:
        return 32 + rt.round_up(16 * self._steps, 32)

    @functools.cached_property
    def _ceilings_start(self) -> int:
        return self._seeds_start + 2 * 4 * 1024

    @functools.cached_property
    def _candidates_start(self) -> int:
        return self._ceilings_start + rt.round_up(self.output_features, 32)

    @functools.cached_property
    def record_words(self) -> int:
        return self._candidates_start + 2 * rt.round_up(self.output_features, 32)

    @functools.cached_property
    def _row_threads(self) -> int:
        """The threads that share a row or a token, eight columns at a time."""
        return min(512, rt.round_up(self.input_features // 8, 32))

    @functools.cached_property
    def _sifted(self) -> int:
        """The rows that a thread of `sift` owns, so that its blocks fill an H100 once."""
        return min(4, rt.ceil_div(self.output_features, 256 * 256))

    @functools.cached_property
    def quantize(self) -> _BoundedHead_quantize:
        """Centre, scale, rotate and round each row, and measure what the rounding changed."""
        return _BoundedHead_quantize(self)

    @functools.cached_property
    def encode(self) -> _BoundedHead_encode:
        """Start each token's record. A rounding error counts as `spread` times two norms."""
        return _BoundedHead_encode(self)

    @functools.cached_property
    def scan(self) -> _BoundedHead_scan:
        """Write each row's ceiling: its estimate plus its bound, plus its bias."""
        return _BoundedHead_scan(self)

    @functools.cached_property
    def seed(self) -> _BoundedHead_seed:
        """Compute some promising rows exactly. The k-th best is the token's threshold."""
        return _BoundedHead_seed(self)

    @functools.cached_property
    def sift(self) -> _BoundedHead_sift:
        """Compute each row whose ceiling reaches the threshold, and keep it if its logit does."""
        return _BoundedHead_sift(self)

    @functools.cached_property
    def rank(self) -> _BoundedHead_rank:
        """Write the k best candidates, descending, and how many rows `sift` computed."""
        return _BoundedHead_rank(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "few_rows": cls(input_features=64, output_features=50, bits=4),
            "eight_bits": cls(input_features=320, output_features=1100, bits=8),
            "gpt_oss": cls(input_features=2880, output_features=201088, bits=4),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.input_features <= 2 ** 30 and self.output_features <= 2 ** 30,
            "indexable",
            "Rows and columns are counted in 32 bits.",
            "input_features <= 2 ** 30 and output_features <= 2 ** 30",
            input_features=self.input_features,
            output_features=self.output_features,
        )
        self._rule(
            self.input_features % 64 == 0 and self.input_features <= 2 ** 15,
            "whole_rotation_blocks",
            "A row is rotated 64 columns at a time, in shared memory, through 15-bit indices.",
            "input_features % 64 == 0 and input_features <= 2 ** 15",
            input_features=self.input_features,
        )
        self._rule(
            (self._scan_warps == 1 or rt.ceil_div(self._steps, self._scan_warps) >= 4)
            and self._batch <= rt.ceil_div(self._steps, self._scan_warps) + 1
            and (self._batch * self._tile_rows <= 384),
            "sound_tiles",
            "Every warp needs work, and the loads in flight must fit the registers.",
            "(_scan_warps == 1 or ceil_div(_steps, _scan_warps) >= 4) and _batch <= "
            "ceil_div(_steps, _scan_warps) + 1 and (_batch * _tile_rows <= 384)",
            _scan_warps=self._scan_warps,
            _steps=self._steps,
            _batch=self._batch,
            _tile_rows=self._tile_rows,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "bits": self.bits,
            "tile_rows": self._tile_rows,
            "scan_warps": self._scan_warps,
            "batch": self._batch,
            "warps": self._warps,
            "turns": self._turns,
            "padded_rows": self.padded_rows,
            "code_bytes": self.code_bytes,
            "steps": self._steps,
            "seeds_start": self._seeds_start,
            "ceilings_start": self._ceilings_start,
            "candidates_start": self._candidates_start,
            "record_words": self.record_words,
            "row_threads": self._row_threads,
            "sifted": self._sifted,
        }


class _BoundedHead_quantize(rt.Kernel[BoundedHead]):
    """`BoundedHead.quantize`. Call it, or `bind` it."""

    _name = "quantize"
    _buffers = (
        rt.Buffer("source", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("balance", "in", ("f32",), ("", "input_features"), align=16),
        rt.Buffer("rotation", "in", ("u16",), ("", "input_features"), align=16, conditional=True),
        rt.Buffer("codes", "out", ("u8",), ("",), align=16),
        rt.Buffer("row_facts", "out", ("f32",), ("padded_rows", "")),
    )

    def __call__(
        self,
        source: rt.ArrayT,
        balance: rt.ArrayT,
        rotation: rt.ArrayT | None = None,
        codes: rt.ArrayT | None = None,
        row_facts: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """Centre, scale, rotate and round each row, and measure what the rounding changed.

        Args:
            source: bf16[output_features, input_features], aligned to 16 bytes.
            balance: f32[2, input_features], aligned to 16 bytes.
            rotation: u16[3, input_features], aligned to 16 bytes, only when bits == 4.
            codes: u8[padded_rows * code_bytes], aligned to 16 bytes, allocated when omitted.
            row_facts: f32[padded_rows, 3], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            codes, row_facts
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run(
            [source, balance, rotation, codes, row_facts], (), stream
        )
        return result

    def bind(
        self,
        source: rt.ArrayT,
        balance: rt.ArrayT,
        rotation: rt.ArrayT | None = None,
        codes: rt.ArrayT | None = None,
        row_facts: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([source, balance, rotation, codes, row_facts], (), stream)

    def _plan(self, spec: BoundedHead, call: rt.Call) -> rt.Launch:
        call.expect("source", (spec.output_features, spec.input_features))
        call.expect("balance", (2, spec.input_features))
        if call.has("rotation", spec.bits == 4, "bits == 4"):
            call.expect("rotation", (3, spec.input_features), needed="bits == 4")
        call.expect("codes", (spec.padded_rows * spec.code_bytes,))
        call.expect("row_facts", (spec.padded_rows, 3))
        return rt.Launch(
            grid=(spec.padded_rows, 1, 1),
            block=(spec._row_threads, 1, 1),
            shared=4 * spec.input_features if spec.bits == 4 else 0,
        )

    def _launch_bounds(self, spec: BoundedHead) -> rt.Bounds:
        return (spec._row_threads, 1, 1), 0


class _BoundedHead_encode(rt.Kernel[BoundedHead]):
    """`BoundedHead.encode`. Call it, or `bind` it."""

    _name = "encode"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("balance", "in", ("f32",), ("", "input_features"), align=16),
        rt.Buffer("records", "inout", ("u32",), ("",), align=16, at_least=True),
        rt.Buffer("rotation", "in", ("u16",), ("", "input_features"), align=16, conditional=True),
    )
    _scalars = (
        rt.Scalar("spread", "f32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        balance: rt.ArrayT,
        records: rt.ArrayT,
        rotation: rt.ArrayT | None = None,
        *,
        spread: float,
        stream: rt.Stream | None = None,
    ) -> None:
        """Start each token's record. A rounding error counts as `spread` times two norms.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            balance: f32[2, input_features], aligned to 16 bytes.
            records: u32[tokens * record_words], or longer, aligned to 16 bytes, changed in
                place.
            rotation: u16[3, input_features], aligned to 16 bytes, only when bits == 4.
            spread: f32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([input, balance, records, rotation], (spread,), stream)

    def bind(
        self,
        input: rt.ArrayT,
        balance: rt.ArrayT,
        records: rt.ArrayT,
        rotation: rt.ArrayT | None = None,
        *,
        spread: float,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, balance, records, rotation], (spread,), stream)

    def _plan(self, spec: BoundedHead, call: rt.Call, spread: float) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.require(
            math.isfinite(spread) and spread > 0,
            "The spread is finite and positive.",
            "isfinite(spread) and spread > 0",
            spread=spread,
        )
        call.expect("input", (tokens, spec.input_features))
        call.expect("balance", (2, spec.input_features))
        call.expect("records", (tokens * spec.record_words,))
        if call.has("rotation", spec.bits == 4, "bits == 4"):
            call.expect("rotation", (3, spec.input_features), needed="bits == 4")
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(spec._row_threads, 1, 1),
            shared=4 * spec.input_features if spec.bits == 4 else 0,
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: BoundedHead) -> rt.Bounds:
        return (spec._row_threads, 1, 1), 0


class _BoundedHead_scan(rt.Kernel[BoundedHead]):
    """`BoundedHead.scan`. Call it, or `bind` it."""

    _name = "scan"
    _buffers = (
        rt.Buffer("codes", "in", ("u8",), ("",), align=16),
        rt.Buffer("row_facts", "in", ("f32",), ("padded_rows", "")),
        rt.Buffer("records", "inout", ("u32",), ("",), align=16, at_least=True),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
        rt.Buffer("mask", "in", ("bool",), ("tokens", "output_features"), strided=1, optional=True),
    )
    _scalars = (
        rt.Scalar("tokens", "u32", planned=True),
    )

    def __call__(
        self,
        codes: rt.ArrayT,
        row_facts: rt.ArrayT,
        records: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        mask: rt.ArrayT | None = None,
        *,
        tokens: int,
        stream: rt.Stream | None = None,
    ) -> None:
        """Write each row's ceiling: its estimate plus its bound, plus its bias.

        Args:
            codes: u8[padded_rows * code_bytes], aligned to 16 bytes.
            row_facts: f32[padded_rows, 3].
            records: u32[tokens * record_words], or longer, aligned to 16 bytes, changed in
                place.
            bias: bf16[output_features], optional.
            mask: bool[tokens, output_features], any stride on 1 leading axis, optional.
            tokens: u32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([codes, row_facts, records, bias, mask], (tokens,), stream)

    def bind(
        self,
        codes: rt.ArrayT,
        row_facts: rt.ArrayT,
        records: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        mask: rt.ArrayT | None = None,
        *,
        tokens: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([codes, row_facts, records, bias, mask], (tokens,), stream)

    def _plan(self, spec: BoundedHead, call: rt.Call, tokens: int) -> rt.Launch:
        call.require(
            tokens >= 1 and tokens <= 16,
            "A pass takes 1 to 16 tokens.",
            "tokens >= 1 and tokens <= 16",
            tokens=tokens,
        )
        call.expect("codes", (spec.padded_rows * spec.code_bytes,))
        call.expect("row_facts", (spec.padded_rows, 3))
        call.expect("records", (tokens * spec.record_words,))
        call.expect("bias", (spec.output_features,))
        call.expect("mask", (tokens, spec.output_features))
        return rt.Launch(
            grid=(rt.ceil_div(spec.output_features, spec._tile_rows), 1, 1),
            block=(32 * spec._scan_warps, 1, 1),
            overlap=True,
            values=(("mask_stride0", "i64", call.stride("mask", 0)),),
        )

    def _launch_bounds(self, spec: BoundedHead) -> rt.Bounds:
        return (32 * spec._scan_warps, 1, 1), min(
            16,
            2048 // (spec._batch * spec._tile_rows // 4 + spec._tile_rows + 24) // spec._scan_warps,
        )


class _BoundedHead_seed(rt.Kernel[BoundedHead]):
    """`BoundedHead.seed`. Call it, or `bind` it."""

    _name = "seed"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("records", "inout", ("u32",), ("",), align=16, at_least=True),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
    )
    _scalars = (
        rt.Scalar("k", "u32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        *,
        k: int,
        stream: rt.Stream | None = None,
    ) -> None:
        """Compute some promising rows exactly. The k-th best is the token's threshold.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            exact_weight: bf16[output_features, input_features], aligned to 16 bytes.
            records: u32[tokens * record_words], or longer, aligned to 16 bytes, changed in
                place.
            bias: bf16[output_features], optional.
            k: u32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([input, exact_weight, records, bias], (k,), stream)

    def bind(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        *,
        k: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, exact_weight, records, bias], (k,), stream)

    def _plan(self, spec: BoundedHead, call: rt.Call, k: int) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.require(
            k >= 1 and k <= min(1024, spec.output_features),
            "k is out of range.",
            "k >= 1 and k <= min(1024, output_features)",
            k=k,
            output_features=spec.output_features,
        )
        call.require(
            tokens >= 1 and tokens <= 16,
            "A pass takes 1 to 16 tokens.",
            "tokens >= 1 and tokens <= 16",
            tokens=tokens,
        )
        call.expect("input", (tokens, spec.input_features))
        call.expect("exact_weight", (spec.output_features, spec.input_features))
        call.expect("records", (tokens * spec.record_words,))
        call.expect("bias", (spec.output_features,))
        return rt.Launch(
            grid=(rt.round_up(4 * k, 256) // 8, tokens, 1),
            block=(256, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: BoundedHead) -> rt.Bounds:
        return (256, 1, 1), 2


class _BoundedHead_sift(rt.Kernel[BoundedHead]):
    """`BoundedHead.sift`. Call it, or `bind` it."""

    _name = "sift"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("records", "inout", ("u32",), ("",), align=16, at_least=True),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
    )
    _scalars = (
        rt.Scalar("k", "u32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        *,
        k: int,
        stream: rt.Stream | None = None,
    ) -> None:
        """Compute each row whose ceiling reaches the threshold, and keep it if its logit does.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            exact_weight: bf16[output_features, input_features], aligned to 16 bytes.
            records: u32[tokens * record_words], or longer, aligned to 16 bytes, changed in
                place.
            bias: bf16[output_features], optional.
            k: u32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([input, exact_weight, records, bias], (k,), stream)

    def bind(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        *,
        k: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, exact_weight, records, bias], (k,), stream)

    def _plan(self, spec: BoundedHead, call: rt.Call, k: int) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.require(
            k >= 1 and k <= min(1024, spec.output_features),
            "k is out of range.",
            "k >= 1 and k <= min(1024, output_features)",
            k=k,
            output_features=spec.output_features,
        )
        call.require(
            tokens >= 1 and tokens <= 16,
            "A pass takes 1 to 16 tokens.",
            "tokens >= 1 and tokens <= 16",
            tokens=tokens,
        )
        call.expect("input", (tokens, spec.input_features))
        call.expect("exact_weight", (spec.output_features, spec.input_features))
        call.expect("records", (tokens * spec.record_words,))
        call.expect("bias", (spec.output_features,))
        return rt.Launch(
            grid=(rt.ceil_div(spec.output_features, spec._sifted * 256), 1, 1),
            block=(256, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: BoundedHead) -> rt.Bounds:
        return (256, 1, 1), 2


class _BoundedHead_rank(rt.Kernel[BoundedHead]):
    """`BoundedHead.rank`. Call it, or `bind` it."""

    _name = "rank"
    _buffers = (
        rt.Buffer("records", "inout", ("u32",), ("",), align=16, at_least=True),
        rt.Buffer("values", "out", ("f32",), ("tokens", "k")),
        rt.Buffer("ids", "out", ("i64", "i32", "u32"), ("tokens", "k")),
        rt.Buffer("recomputed", "out", ("i32",), ("tokens",), optional=True),
    )
    _scalars = (
        rt.Scalar("tokens", "u32", planned=True),
        rt.Scalar("k", "u32", planned=True),
    )

    def __call__(
        self,
        records: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        recomputed: rt.ArrayT | None = None,
        *,
        tokens: int,
        k: int,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None]:
        """Write the k best candidates, descending, and how many rows `sift` computed.

        Args:
            records: u32[tokens * record_words], or longer, aligned to 16 bytes, changed in
                place.
            values: f32[tokens, k], allocated when omitted.
            ids: i64|i32|u32[tokens, k], allocated when omitted.
            recomputed: i32[tokens], optional.
            tokens: u32.
            k: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            values, ids, recomputed
        """
        result: tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None] = self._run(
            [records, values, ids, recomputed], (tokens, k), stream
        )
        return result

    def bind(
        self,
        records: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        recomputed: rt.ArrayT | None = None,
        *,
        tokens: int,
        k: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([records, values, ids, recomputed], (tokens, k), stream)

    def _plan(self, spec: BoundedHead, call: rt.Call, tokens: int, k: int) -> rt.Launch:
        call.require(
            k >= 1 and k <= min(1024, spec.output_features),
            "k is out of range.",
            "k >= 1 and k <= min(1024, output_features)",
            k=k,
            output_features=spec.output_features,
        )
        call.require(
            tokens >= 1 and tokens <= 16,
            "A pass takes 1 to 16 tokens.",
            "tokens >= 1 and tokens <= 16",
            tokens=tokens,
        )
        call.expect("records", (tokens * spec.record_words,))
        call.expect("values", (tokens, k))
        call.expect("ids", (tokens, k))
        call.expect("recomputed", (tokens,))
        return rt.Launch(grid=(tokens, 1, 1), block=(256, 1, 1), overlap=True)

    def _launch_bounds(self, spec: BoundedHead) -> rt.Bounds:
        return (256, 1, 1), 1
