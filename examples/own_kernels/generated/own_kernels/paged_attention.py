# paged_attention.py: written by `mirgen build`. Do not edit.
# Its spec is specs/paged_attention.py
"""Attention for one new token of each sequence, over a KV cache that is kept in pages."""

from __future__ import annotations

import functools
import math
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class PagedAttention(rt.Family):
    """Attention for one new token of each sequence, over a KV cache that is kept in pages."""

    _source = rt.Source.beside(__file__, "paged_attention.cu")
    _fields = ("heads", "kv_heads", "head_size", "page_size")
    _kernel_names = ("decode",)

    def __init__(self, *, heads: int, kv_heads: int, head_size: int, page_size: int) -> None:
        self.heads: Final = self._integer("heads", heads, "dim")
        self.kv_heads: Final = self._integer("kv_heads", kv_heads, "dim")
        self.head_size: Final = self._integer("head_size", head_size, "dim")
        self.page_size: Final = self._integer("page_size", page_size, "dim")
        self._seal()

    @functools.cached_property
    def group(self) -> int:
        """The query heads that share a KV head."""
        return self.heads // self.kv_heads

    @functools.cached_property
    def decode(self) -> _PagedAttention_decode:
        """Attend to the first `lengths[b]` tokens of `page_ids[starts[b] : starts[b + 1]]`.

        A page outside the cache is skipped, and a sequence with no tokens gives zeros.
        """
        return _PagedAttention_decode(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "ragged": cls(heads=6, kv_heads=2, head_size=80, page_size=4),
            "llama": cls(heads=32, kv_heads=8, head_size=128, page_size=16),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.heads % self.kv_heads == 0 and self.group <= 32,
            "whole_groups",
            "A block has a warp for each head of a group.",
            "heads % kv_heads == 0 and group <= 32",
            heads=self.heads,
            kv_heads=self.kv_heads,
            group=self.group,
        )

    def _constants(self) -> rt.Constants:
        return {
            "heads": self.heads,
            "head_size": self.head_size,
            "page_size": self.page_size,
            "group": self.group,
        }


class _PagedAttention_decode(rt.Kernel[PagedAttention]):
    """`PagedAttention.decode`. Call it, or `bind` it."""

    _name = "decode"
    _buffers = (
        rt.Buffer("starts", "in", ("i32",), ("",)),
        rt.Buffer("lengths", "in", ("i32",), ("batch",)),
        rt.Buffer("page_ids", "in", ("i32",), ("listed",)),
        rt.Buffer("queries", "in", ("bf16", "f16"), ("batch", "heads", "head_size"), strided=2),
        rt.Buffer(
            "keys", "in", "queries", ("pages", "page_size", "kv_heads", "head_size"), strided=3
        ),
        rt.Buffer(
            "values", "in", "queries", ("pages", "page_size", "kv_heads", "head_size"), strided=3
        ),
        rt.Buffer("output", "out", "queries", ("batch", "heads", "head_size")),
    )
    _scalars = (
        rt.Scalar("scale", "f32", planned=True, optional=True),
    )

    def __call__(
        self,
        starts: rt.ArrayT,
        lengths: rt.ArrayT,
        page_ids: rt.ArrayT,
        queries: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        scale: float | None = None,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Attend to the first `lengths[b]` tokens of `page_ids[starts[b] : starts[b + 1]]`.

        A page outside the cache is skipped, and a sequence with no tokens gives zeros.

        Args:
            starts: i32[batch + 1].
            lengths: i32[batch].
            page_ids: i32[listed].
            queries: bf16|f16[batch, heads, head_size], any stride on 2 leading axes.
            keys: [pages, page_size, kv_heads, head_size], with the dtype of queries, any stride
                on 3 leading axes.
            values: [pages, page_size, kv_heads, head_size], with the dtype of queries, any
                stride on 3 leading axes.
            output: [batch, heads, head_size], with the dtype of queries, allocated when omitted.
            scale: f32. Defaults to pow(head_size, -0.5).
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [starts, lengths, page_ids, queries, keys, values, output], (scale,), stream
        )
        return result

    def bind(
        self,
        starts: rt.ArrayT,
        lengths: rt.ArrayT,
        page_ids: rt.ArrayT,
        queries: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        scale: float | None = None,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [starts, lengths, page_ids, queries, keys, values, output], (scale,), stream
        )

    def _plan(self, spec: PagedAttention, call: rt.Call, scale: float | None) -> rt.Launch:
        batch = call.infer("batch", "starts", 0, (None,), offset=1)
        pages = call.infer(
            "pages", "keys", 0, (None, spec.page_size, spec.kv_heads, spec.head_size)
        )
        listed = call.infer("listed", "page_ids", 0, (None,))
        if scale is None:
            scale = math.pow(spec.head_size, -0.5)
        call.expect("starts", (batch + 1,))
        call.expect("lengths", (batch,))
        call.expect("page_ids", (listed,))
        call.expect("queries", (batch, spec.heads, spec.head_size))
        call.expect("keys", (pages, spec.page_size, spec.kv_heads, spec.head_size))
        call.expect("values", (pages, spec.page_size, spec.kv_heads, spec.head_size))
        call.expect("output", (batch, spec.heads, spec.head_size))
        return rt.Launch(
            grid=(batch, spec.kv_heads, 1),
            block=(32 * spec.group, 1, 1),
            values=(
                ("batch", "i64", batch),
                ("pages", "i64", pages),
                ("listed", "i64", listed),
                ("scale", "f32", scale),
                ("queries_stride0", "i64", call.stride("queries", 0)),
                ("queries_stride1", "i64", call.stride("queries", 1)),
                ("keys_stride0", "i64", call.stride("keys", 0)),
                ("keys_stride1", "i64", call.stride("keys", 1)),
                ("keys_stride2", "i64", call.stride("keys", 2)),
                ("values_stride0", "i64", call.stride("values", 0)),
                ("values_stride1", "i64", call.stride("values", 1)),
                ("values_stride2", "i64", call.stride("values", 2)),
            ),
        )

    def _launch_bounds(self, spec: PagedAttention) -> rt.Bounds:
        return (32 * spec.group, 1, 1), 0
