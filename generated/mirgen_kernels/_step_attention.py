# _step_attention.py: written by `mirgen build`. Do not edit.
# Its spec is specs/attention/step_attention.py
"""A block takes up to eight of the `group` heads that share a KV head."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class StepAttention(rt.Family):
    """A block takes up to eight of the `group` heads that share a KV head.

    With `split`, several blocks share the keys, and leave their parts for `merge`. With
    `streams`,
    the keys are many, and pass through shared memory. A `window` of 0 is none.
    """

    _source = rt.Source.beside(__file__, "_step_attention.cu")
    _fields = (
        "head_dim",
        "decay",
        "slowed",
        "kept_base",
        "kept_by_pair",
        "kept_by_rate",
        "magnitude",
        "kv_heads",
        "page_size",
        "group",
        "split",
        "streams",
    )
    _kernel_names = ("attend", "advance", "merge")

    def __init__(
        self,
        *,
        head_dim: int,
        decay: float = 0.0,
        slowed: float = 1.0,
        kept_base: float = 0.0,
        kept_by_pair: float = 0.0,
        kept_by_rate: float = 0.0,
        magnitude: float = 1.0,
        kv_heads: int,
        page_size: int,
        group: int,
        split: bool = False,
        streams: bool = False,
    ) -> None:
        self.head_dim: Final = self._integer("head_dim", head_dim, "dim")
        self.decay: Final = self._float("decay", decay, "f64")
        self.slowed: Final = self._float("slowed", slowed, "f64")
        self.kept_base: Final = self._float("kept_base", kept_base, "f64")
        self.kept_by_pair: Final = self._float("kept_by_pair", kept_by_pair, "f64")
        self.kept_by_rate: Final = self._float("kept_by_rate", kept_by_rate, "f64")
        self.magnitude: Final = self._float("magnitude", magnitude, "f32")
        self.kv_heads: Final = self._integer("kv_heads", kv_heads, "dim")
        self.page_size: Final = self._integer("page_size", page_size, "dim")
        self.group: Final = self._integer("group", group, "dim")
        self.split: Final = self._bool("split", split)
        self.streams: Final = self._bool("streams", streams)
        self._seal()

    @functools.cached_property
    def _padded_dim(self) -> int:
        return 64 if self.head_dim <= 64 else 128 if self.head_dim <= 128 else 256

    @functools.cached_property
    def _warps(self) -> int:
        return 4 if self.split else 1024 // self._padded_dim

    @functools.cached_property
    def _resident(self) -> int:
        """A streaming warp with heads of 128 would spill from 128 registers."""
        return (
            (4 if self._padded_dim == 64 else 2)
            if self.split
            else 1
            if self._warps > (4 if self.streams else 8)
            else 2
        )

    @functools.cached_property
    def _warp_bytes(self) -> int:
        """A tile of keys and values or, in the end, a part for each head."""
        return (
            4 * 16 * self._padded_dim
            if self.streams
            else 4 * min(self.group, 8) * (self.head_dim + 4)
        )

    @functools.cached_property
    def _blocks_each(self) -> int:
        return self.kv_heads * rt.ceil_div(self.group, 8)

    @functools.cached_property
    def attend(self) -> _StepAttention_attend:
        """The kernel `attend`."""
        return _StepAttention_attend(self)

    @functools.cached_property
    def advance(self) -> _StepAttention_advance:
        """Normalize and rotate the query and the key, append the key and the value, and attend.

        `query` has all three side by side, and is all that the kernel just ahead may have
        written.
        """
        return _StepAttention_advance(self)

    @functools.cached_property
    def merge(self) -> _StepAttention_merge:
        """The kernel `merge`."""
        return _StepAttention_merge(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "whole": cls(
                head_dim=48,
                decay=0.0,
                slowed=1.0,
                kept_base=0.0,
                kept_by_pair=0.0,
                kept_by_rate=0.0,
                magnitude=1.0,
                kv_heads=2,
                page_size=16,
                group=3,
                split=False,
                streams=False,
            ),
            "split": cls(
                head_dim=256,
                decay=0.0,
                slowed=1.0,
                kept_base=0.0,
                kept_by_pair=0.0,
                kept_by_rate=0.0,
                magnitude=1.0,
                kv_heads=1,
                page_size=32,
                group=12,
                split=True,
                streams=True,
            ),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.head_dim % 16 == 0 and self.head_dim <= 256,
            "known_head_dim",
            "The head_dim must be a multiple of 16, up to 256.",
            "head_dim % 16 == 0 and head_dim <= 256",
            head_dim=self.head_dim,
        )
        self._rule(
            self.page_size % 16 == 0,
            "whole_tiles",
            "The page_size must be a multiple of 16.",
            "page_size % 16 == 0",
            page_size=self.page_size,
        )

    def _constants(self) -> rt.Constants:
        return {
            "head_dim": self.head_dim,
            "kv_heads": self.kv_heads,
            "page_size": self.page_size,
            "group": self.group,
            "split": self.split,
            "streams": self.streams,
            "padded_dim": self._padded_dim,
            "warps": self._warps,
            "warp_bytes": self._warp_bytes,
        }


class _StepAttention_attend(rt.Kernel[StepAttention]):
    """`StepAttention.attend`. Call it, or `bind` it."""

    _name = "attend"
    _buffers = (
        rt.Buffer(
            "query", "in", ("bf16", "f16"), ("sequences", "", "head_dim"), align=16, strided=2
        ),
        rt.Buffer(
            "keys",
            "in",
            "query",
            ("pages", "kv_heads", "page_size", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer(
            "values",
            "in",
            "query",
            ("pages", "kv_heads", "page_size", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer("page_table", "in", ("i32",), ("sequences", "width"), strided=1),
        rt.Buffer("lengths", "in", ("i32",), ("sequences",)),
        rt.Buffer("sinks", "in", ("u16",), ("",), optional=True),
        rt.Buffer("output", "out", "query", ("sequences", "", "head_dim"), conditional=True),
        rt.Buffer("parts", "out", ("f32",), ("", "", ""), align=16, conditional=True),
    )
    _scalars = (
        rt.Scalar("scale", "f32"),
        rt.Scalar("window", "u32", planned=True),
        rt.Scalar("sink_kind", "u32", planned=True),
    )

    def __call__(
        self,
        query: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        page_table: rt.ArrayT,
        lengths: rt.ArrayT,
        sinks: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        parts: rt.ArrayT | None = None,
        *,
        scale: float,
        window: int,
        sink_kind: int,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT | None, rt.ArrayT | None]:
        """Launch `attend`.

        Args:
            query: bf16|f16[sequences, kv_heads * group, head_dim], aligned to 16 bytes, any
                stride on 2 leading axes.
            keys: [pages, kv_heads, page_size, head_dim], with the dtype of query, aligned to 16
                bytes, any stride on 3 leading axes.
            values: [pages, kv_heads, page_size, head_dim], with the dtype of query, aligned to
                16 bytes, any stride on 3 leading axes.
            page_table: i32[sequences, width], any stride on 1 leading axis.
            lengths: i32[sequences].
            sinks: u16[2 * (kv_heads * group) if sink_kind == 2 else kv_heads * group], optional.
            output: [sequences, kv_heads * group, head_dim], with the dtype of query, only when
                not split, allocated when omitted.
            parts: f32[sequences * (kv_heads * group), ceil_div(ceil_div(min(width * page_size,
                window + 16) if window > 0 else width * page_size, 16 * _warps),
                ceil_div(ceil_div(min(width * page_size, window + 16) if window > 0 else width *
                page_size, 16 * _warps), max(1, _resident * multiprocessors // (sequences *
                _blocks_each)))) if split else 1, head_dim + 4], aligned to 16 bytes, only when
                split, allocated when omitted.
            scale: f32.
            window: u32.
            sink_kind: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output, parts
        """
        result: tuple[rt.ArrayT | None, rt.ArrayT | None] = self._run(
            [query, keys, values, page_table, lengths, sinks, output, parts],
            (scale, window, sink_kind),
            stream,
        )
        return result

    def bind(
        self,
        query: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        page_table: rt.ArrayT,
        lengths: rt.ArrayT,
        sinks: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        parts: rt.ArrayT | None = None,
        *,
        scale: float,
        window: int,
        sink_kind: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT | None, rt.ArrayT | None]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [query, keys, values, page_table, lengths, sinks, output, parts],
            (scale, window, sink_kind),
            stream,
        )

    def _plan(self, spec: StepAttention, call: rt.Call, window: int, sink_kind: int) -> rt.Launch:
        multiprocessors = call.multiprocessors
        sequences = call.infer(
            "sequences", "query", 0, (None, spec.kv_heads * spec.group, spec.head_dim)
        )
        pages = call.infer("pages", "keys", 0, (None, spec.kv_heads, spec.page_size, spec.head_dim))
        width = call.infer("width", "page_table", 1, (sequences, None))
        call.expect("query", (sequences, spec.kv_heads * spec.group, spec.head_dim))
        call.expect("keys", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("values", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("page_table", (sequences, width))
        call.expect("lengths", (sequences,))
        call.expect(
            "sinks",
            (2 * (spec.kv_heads * spec.group) if sink_kind == 2 else spec.kv_heads * spec.group,),
        )
        if call.has("output", not spec.split, "not split"):
            call.expect("output", (sequences, spec.kv_heads * spec.group, spec.head_dim))
        if call.has("parts", spec.split, "split"):
            call.expect(
                "parts",
                (
                    sequences * (spec.kv_heads * spec.group),
                    rt.ceil_div(
                        rt.ceil_div(
                            min(width * spec.page_size, window + 16)
                            if window > 0
                            else width * spec.page_size,
                            16 * spec._warps,
                        ),
                        rt.ceil_div(
                            rt.ceil_div(
                                min(width * spec.page_size, window + 16)
                                if window > 0
                                else width * spec.page_size,
                                16 * spec._warps,
                            ),
                            max(
                                1,
                                spec._resident * multiprocessors // (sequences * spec._blocks_each),
                            ),
                        ),
                    )
                    if spec.split
                    else 1,
                    spec.head_dim + 4,
                ),
            )
        return rt.Launch(
            grid=(
                sequences * spec._blocks_each,
                rt.ceil_div(
                    rt.ceil_div(
                        min(width * spec.page_size, window + 16)
                        if window > 0
                        else width * spec.page_size,
                        16 * spec._warps,
                    ),
                    rt.ceil_div(
                        rt.ceil_div(
                            min(width * spec.page_size, window + 16)
                            if window > 0
                            else width * spec.page_size,
                            16 * spec._warps,
                        ),
                        max(1, spec._resident * multiprocessors // (sequences * spec._blocks_each)),
                    ),
                )
                if spec.split
                else 1,
                1,
            ),
            block=(32 * spec._warps, 1, 1),
            shared=spec._warps * spec._warp_bytes,
            overlap=True,
            values=(
                ("sequences", "i64", sequences),
                ("pages", "i64", pages),
                ("width", "i64", width),
                ("multiprocessors", "i64", multiprocessors),
                ("query_stride0", "i64", call.stride("query", 0)),
                ("query_stride1", "i64", call.stride("query", 1)),
                ("keys_stride0", "i64", call.stride("keys", 0)),
                ("keys_stride1", "i64", call.stride("keys", 1)),
                ("keys_stride2", "i64", call.stride("keys", 2)),
                ("values_stride0", "i64", call.stride("values", 0)),
                ("values_stride1", "i64", call.stride("values", 1)),
                ("values_stride2", "i64", call.stride("values", 2)),
                ("page_table_stride0", "i64", call.stride("page_table", 0)),
                ("decay", "f64", spec.decay),
                ("slowed", "f64", spec.slowed),
                ("kept_base", "f64", spec.kept_base),
                ("kept_by_pair", "f64", spec.kept_by_pair),
                ("kept_by_rate", "f64", spec.kept_by_rate),
                ("magnitude", "f32", spec.magnitude),
            ),
        )

    def _launch_bounds(self, spec: StepAttention) -> rt.Bounds:
        return (32 * spec._warps, 1, 1), spec._resident


class _StepAttention_advance(rt.Kernel[StepAttention]):
    """`StepAttention.advance`. Call it, or `bind` it."""

    _name = "advance"
    _buffers = (
        rt.Buffer("query", "in", ("bf16", "f16"), ("sequences", "", "head_dim"), align=16),
        rt.Buffer(
            "keys",
            "inout",
            "query",
            ("pages", "kv_heads", "page_size", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer(
            "values",
            "inout",
            "query",
            ("pages", "kv_heads", "page_size", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer("page_table", "in", ("i32",), ("sequences", "width"), strided=1),
        rt.Buffer("lengths", "in", ("i32",), ("sequences",)),
        rt.Buffer("sinks", "in", ("u16",), ("",), optional=True),
        rt.Buffer("query_norm", "in", ("u16",), ("",), optional=True),
        rt.Buffer("key_norm", "in", ("u16",), ("",), optional=True),
        rt.Buffer("output", "out", "query", ("sequences", "", "head_dim"), conditional=True),
        rt.Buffer("parts", "out", ("f32",), ("", "", ""), align=16, conditional=True),
    )
    _scalars = (
        rt.Scalar("scale", "f32"),
        rt.Scalar("window", "u32", planned=True),
        rt.Scalar("sink_kind", "u32", planned=True),
        rt.Scalar("kind", "u32", planned=True),
        rt.Scalar("eps", "f32"),
        rt.Scalar("offset", "f32"),
    )

    def __call__(
        self,
        query: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        page_table: rt.ArrayT,
        lengths: rt.ArrayT,
        sinks: rt.ArrayT | None = None,
        query_norm: rt.ArrayT | None = None,
        key_norm: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        parts: rt.ArrayT | None = None,
        *,
        scale: float,
        window: int,
        sink_kind: int,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT | None, rt.ArrayT | None]:
        """Normalize and rotate the query and the key, append the key and the value, and attend.

        `query` has all three side by side, and is all that the kernel just ahead may have
        written.

        Args:
            query: bf16|f16[sequences, kv_heads * group + 2 * kv_heads, head_dim], aligned to 16
                bytes.
            keys: [pages, kv_heads, page_size, head_dim], with the dtype of query, aligned to 16
                bytes, any stride on 3 leading axes, changed in place.
            values: [pages, kv_heads, page_size, head_dim], with the dtype of query, aligned to
                16 bytes, any stride on 3 leading axes, changed in place.
            page_table: i32[sequences, width], any stride on 1 leading axis.
            lengths: i32[sequences].
            sinks: u16[2 * (kv_heads * group) if sink_kind == 2 else kv_heads * group], optional.
            query_norm: u16[2 * head_dim if kind == 2 else head_dim], optional.
            key_norm: u16[2 * head_dim if kind == 2 else head_dim], optional.
            output: [sequences, kv_heads * group, head_dim], with the dtype of query, only when
                not split, allocated when omitted.
            parts: f32[sequences * (kv_heads * group), ceil_div(ceil_div(min(width * page_size,
                window + 16) if window > 0 else width * page_size, 16 * _warps),
                ceil_div(ceil_div(min(width * page_size, window + 16) if window > 0 else width *
                page_size, 16 * _warps), max(1, _resident * multiprocessors // (sequences *
                _blocks_each)))) if split else 1, head_dim + 4], aligned to 16 bytes, only when
                split, allocated when omitted.
            scale: f32.
            window: u32.
            sink_kind: u32.
            kind: u32.
            eps: f32.
            offset: f32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output, parts
        """
        result: tuple[rt.ArrayT | None, rt.ArrayT | None] = self._run(
            [query, keys, values, page_table, lengths, sinks, query_norm, key_norm, output, parts],
            (scale, window, sink_kind, kind, eps, offset),
            stream,
        )
        return result

    def bind(
        self,
        query: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        page_table: rt.ArrayT,
        lengths: rt.ArrayT,
        sinks: rt.ArrayT | None = None,
        query_norm: rt.ArrayT | None = None,
        key_norm: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        parts: rt.ArrayT | None = None,
        *,
        scale: float,
        window: int,
        sink_kind: int,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT | None, rt.ArrayT | None]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [query, keys, values, page_table, lengths, sinks, query_norm, key_norm, output, parts],
            (scale, window, sink_kind, kind, eps, offset),
            stream,
        )

    def _plan(
        self, spec: StepAttention, call: rt.Call, window: int, sink_kind: int, kind: int
    ) -> rt.Launch:
        multiprocessors = call.multiprocessors
        sequences = call.infer(
            "sequences",
            "query",
            0,
            (None, spec.kv_heads * spec.group + 2 * spec.kv_heads, spec.head_dim),
        )
        pages = call.infer("pages", "keys", 0, (None, spec.kv_heads, spec.page_size, spec.head_dim))
        width = call.infer("width", "page_table", 1, (sequences, None))
        call.expect(
            "query", (sequences, spec.kv_heads * spec.group + 2 * spec.kv_heads, spec.head_dim)
        )
        call.expect("keys", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("values", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("page_table", (sequences, width))
        call.expect("lengths", (sequences,))
        call.expect(
            "sinks",
            (2 * (spec.kv_heads * spec.group) if sink_kind == 2 else spec.kv_heads * spec.group,),
        )
        call.expect("query_norm", (2 * spec.head_dim if kind == 2 else spec.head_dim,))
        call.expect("key_norm", (2 * spec.head_dim if kind == 2 else spec.head_dim,))
        if call.has("output", not spec.split, "not split"):
            call.expect("output", (sequences, spec.kv_heads * spec.group, spec.head_dim))
        if call.has("parts", spec.split, "split"):
            call.expect(
                "parts",
                (
                    sequences * (spec.kv_heads * spec.group),
                    rt.ceil_div(
                        rt.ceil_div(
                            min(width * spec.page_size, window + 16)
                            if window > 0
                            else width * spec.page_size,
                            16 * spec._warps,
                        ),
                        rt.ceil_div(
                            rt.ceil_div(
                                min(width * spec.page_size, window + 16)
                                if window > 0
                                else width * spec.page_size,
                                16 * spec._warps,
                            ),
                            max(
                                1,
                                spec._resident * multiprocessors // (sequences * spec._blocks_each),
                            ),
                        ),
                    )
                    if spec.split
                    else 1,
                    spec.head_dim + 4,
                ),
            )
        return rt.Launch(
            grid=(
                sequences * spec._blocks_each,
                rt.ceil_div(
                    rt.ceil_div(
                        min(width * spec.page_size, window + 16)
                        if window > 0
                        else width * spec.page_size,
                        16 * spec._warps,
                    ),
                    rt.ceil_div(
                        rt.ceil_div(
                            min(width * spec.page_size, window + 16)
                            if window > 0
                            else width * spec.page_size,
                            16 * spec._warps,
                        ),
                        max(1, spec._resident * multiprocessors // (sequences * spec._blocks_each)),
                    ),
                )
                if spec.split
                else 1,
                1,
            ),
            block=(32 * spec._warps, 1, 1),
            shared=spec._warps * spec._warp_bytes,
            overlap=True,
            values=(
                ("sequences", "i64", sequences),
                ("pages", "i64", pages),
                ("width", "i64", width),
                ("multiprocessors", "i64", multiprocessors),
                ("keys_stride0", "i64", call.stride("keys", 0)),
                ("keys_stride1", "i64", call.stride("keys", 1)),
                ("keys_stride2", "i64", call.stride("keys", 2)),
                ("values_stride0", "i64", call.stride("values", 0)),
                ("values_stride1", "i64", call.stride("values", 1)),
                ("values_stride2", "i64", call.stride("values", 2)),
                ("page_table_stride0", "i64", call.stride("page_table", 0)),
                ("decay", "f64", spec.decay),
                ("slowed", "f64", spec.slowed),
                ("kept_base", "f64", spec.kept_base),
                ("kept_by_pair", "f64", spec.kept_by_pair),
                ("kept_by_rate", "f64", spec.kept_by_rate),
                ("magnitude", "f32", spec.magnitude),
            ),
        )

    def _launch_bounds(self, spec: StepAttention) -> rt.Bounds:
        return (32 * spec._warps, 1, 1), spec._resident


class _StepAttention_merge(rt.Kernel[StepAttention]):
    """`StepAttention.merge`. Call it, or `bind` it."""

    _name = "merge"
    _buffers = (
        rt.Buffer("parts", "in", ("f32",), ("rows", "splits", "")),
        rt.Buffer("output", "out", ("bf16", "f16"), ("rows", "head_dim")),
        rt.Buffer("sinks", "in", ("u16",), ("",), optional=True),
    )
    _scalars = (
        rt.Scalar("sink_kind", "u32", planned=True),
    )

    def __call__(
        self,
        parts: rt.ArrayT,
        output: rt.ArrayT | None = None,
        sinks: rt.ArrayT | None = None,
        *,
        sink_kind: int,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Launch `merge`.

        Args:
            parts: f32[rows, splits, head_dim + 4].
            output: bf16|f16[rows, head_dim], allocated when omitted.
            sinks: u16[2 * (kv_heads * group) if sink_kind == 2 else kv_heads * group], optional.
            sink_kind: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([parts, output, sinks], (sink_kind,), stream)
        return result

    def bind(
        self,
        parts: rt.ArrayT,
        output: rt.ArrayT | None = None,
        sinks: rt.ArrayT | None = None,
        *,
        sink_kind: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([parts, output, sinks], (sink_kind,), stream)

    def _plan(self, spec: StepAttention, call: rt.Call, sink_kind: int) -> rt.Launch:
        rows = call.infer("rows", "parts", 0, (None, None, spec.head_dim + 4))
        splits = call.infer("splits", "parts", 1, (rows, None, spec.head_dim + 4))
        call.expect("parts", (rows, splits, spec.head_dim + 4))
        call.expect("output", (rows, spec.head_dim))
        call.expect(
            "sinks",
            (2 * (spec.kv_heads * spec.group) if sink_kind == 2 else spec.kv_heads * spec.group,),
        )
        return rt.Launch(
            grid=(rows, 1, 1),
            block=(rt.round_up(spec.head_dim, 32), 1, 1),
            overlap=True,
            values=(
                ("heads", "i32", spec.kv_heads * spec.group),
                ("rows", "i64", rows),
                ("splits", "i64", splits),
                ("decay", "f64", spec.decay),
                ("slowed", "f64", spec.slowed),
                ("kept_base", "f64", spec.kept_base),
                ("kept_by_pair", "f64", spec.kept_by_pair),
                ("kept_by_rate", "f64", spec.kept_by_rate),
                ("magnitude", "f32", spec.magnitude),
            ),
        )

    def _launch_bounds(self, spec: StepAttention) -> rt.Bounds:
        return (rt.round_up(spec.head_dim, 32), 1, 1), 0
