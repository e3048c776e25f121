# _hopper_attention.py: written by `mirgen build`. Do not edit.
# Its spec is specs/attention/hopper_attention.py
"""The queries are each sequence's last tokens. A `window` of 0 is none."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(2, __name__)


class HopperAttention(rt.Family):
    """The queries are each sequence's last tokens. A `window` of 0 is none."""

    _source = rt.Source.beside(__file__, "_hopper_attention.cu", architectures=("sm_90a",))
    _fields = ("head_dim", "kv_heads", "page_size", "group")
    _kernel_names = ("attend",)

    def __init__(self, *, head_dim: int, kv_heads: int, page_size: int, group: int) -> None:
        self.head_dim: Final = self._integer("head_dim", head_dim, "dim")
        self.kv_heads: Final = self._integer("kv_heads", kv_heads, "dim")
        self.page_size: Final = self._integer("page_size", page_size, "dim")
        self.group: Final = self._integer("group", group, "dim")
        self._seal()

    @functools.cached_property
    def _padded_dim(self) -> int:
        return 64 if self.head_dim <= 64 else 128 if self.head_dim <= 128 else 256

    @functools.cached_property
    def _consumers(self) -> int:
        """The warpgroups that multiply. Narrow heads leave registers for a third."""
        return 3 if self._padded_dim == 64 else 2

    @functools.cached_property
    def _step_keys(self) -> int:
        return 64 if self._padded_dim == 256 else 128

    @functools.cached_property
    def _key_stages(self) -> int:
        return 3 if self._padded_dim == 64 else 2

    @functools.cached_property
    def _query_stages(self) -> int:
        return 1 if self._padded_dim == 256 else 2

    @functools.cached_property
    def _shared_bytes(self) -> int:
        return (
            2
            * self._padded_dim
            * (self._query_stages * 64 * self._consumers + 2 * self._key_stages * self._step_keys)
            + 8 * (2 * (self._query_stages + 2 * self._key_stages))
        )

    @functools.cached_property
    def attend(self) -> _HopperAttention_attend:
        """The kernel `attend`."""
        return _HopperAttention_attend(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "narrow": cls(head_dim=48, kv_heads=2, page_size=16, group=3),
            "wide": cls(head_dim=256, kv_heads=1, page_size=32, group=2),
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
            "padded_dim": self._padded_dim,
            "consumers": self._consumers,
            "step_keys": self._step_keys,
            "key_stages": self._key_stages,
            "query_stages": self._query_stages,
        }


class _HopperAttention_attend(rt.Kernel[HopperAttention]):
    """`HopperAttention.attend`. Call it, or `bind` it."""

    _name = "attend"
    _buffers = (
        rt.Buffer(
            "query",
            "in",
            ("bf16", "f16"),
            ("sequences", "queries", "", "head_dim"),
            align=16,
            strided=3,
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
        rt.Buffer("output", "out", "query", ("sequences", "queries", "", "head_dim"), align=16),
    )
    _scalars = (
        rt.Scalar("scale", "f32"),
        rt.Scalar("window", "u32"),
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
        *,
        scale: float,
        window: int,
        sink_kind: int,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Launch `attend`.

        Args:
            query: bf16|f16[sequences, queries, kv_heads * group, head_dim], aligned to 16 bytes,
                any stride on 3 leading axes.
            keys: [pages, kv_heads, page_size, head_dim], with the dtype of query, aligned to 16
                bytes, any stride on 3 leading axes.
            values: [pages, kv_heads, page_size, head_dim], with the dtype of query, aligned to
                16 bytes, any stride on 3 leading axes.
            page_table: i32[sequences, width], any stride on 1 leading axis.
            lengths: i32[sequences].
            sinks: u16[2 * (kv_heads * group) if sink_kind == 2 else kv_heads * group], optional.
            output: [sequences, queries, kv_heads * group, head_dim], with the dtype of query,
                aligned to 16 bytes, allocated when omitted.
            scale: f32.
            window: u32.
            sink_kind: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [query, keys, values, page_table, lengths, sinks, output],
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
        *,
        scale: float,
        window: int,
        sink_kind: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [query, keys, values, page_table, lengths, sinks, output],
            (scale, window, sink_kind),
            stream,
        )

    def _plan(self, spec: HopperAttention, call: rt.Call, sink_kind: int) -> rt.Launch:
        multiprocessors = call.multiprocessors
        sequences = call.infer("sequences", "lengths", 0, (None,))
        queries = call.infer(
            "queries", "query", 1, (sequences, None, spec.kv_heads * spec.group, spec.head_dim)
        )
        pages = call.infer("pages", "keys", 0, (None, spec.kv_heads, spec.page_size, spec.head_dim))
        width = call.infer("width", "page_table", 1, (sequences, None))
        call.expect("query", (sequences, queries, spec.kv_heads * spec.group, spec.head_dim))
        call.expect("keys", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("values", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("page_table", (sequences, width))
        call.expect("lengths", (sequences,))
        call.expect(
            "sinks",
            (2 * (spec.kv_heads * spec.group) if sink_kind == 2 else spec.kv_heads * spec.group,),
        )
        call.expect("output", (sequences, queries, spec.kv_heads * spec.group, spec.head_dim))
        return rt.Launch(
            grid=(
                min(
                    multiprocessors,
                    sequences
                    * spec.kv_heads
                    * rt.ceil_div(queries * spec.group, 64 * spec._consumers),
                ),
                1,
                1,
            ),
            block=(128 * (1 + spec._consumers), 1, 1),
            shared=spec._shared_bytes,
            overlap=True,
            values=(
                ("sequences", "i64", sequences),
                ("queries", "i64", queries),
                ("pages", "i64", pages),
                ("width", "i64", width),
                ("multiprocessors", "i64", multiprocessors),
                ("query_stride0", "i64", call.stride("query", 0)),
                ("query_stride1", "i64", call.stride("query", 1)),
                ("query_stride2", "i64", call.stride("query", 2)),
                ("keys_stride0", "i64", call.stride("keys", 0)),
                ("keys_stride1", "i64", call.stride("keys", 1)),
                ("keys_stride2", "i64", call.stride("keys", 2)),
                ("values_stride0", "i64", call.stride("values", 0)),
                ("values_stride1", "i64", call.stride("values", 1)),
                ("values_stride2", "i64", call.stride("values", 2)),
                ("page_table_stride0", "i64", call.stride("page_table", 0)),
            ),
        )

    def _launch_bounds(self, spec: HopperAttention) -> rt.Bounds:
        return (128 * (1 + spec._consumers), 1, 1), 1
