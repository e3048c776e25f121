# _page_writer.py: written by `mirgen build`. Do not edit.
# Its spec is specs/attention/page_writer.py
"""Stores the last tokens of each sequence. One that has no page is left out."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class PageWriter(rt.Family):
    """Stores the last tokens of each sequence. One that has no page is left out."""

    _source = rt.Source.beside(__file__, "_page_writer.cu")
    _fields = ("head_dim", "kv_heads", "page_size")
    _kernel_names = ("append",)

    def __init__(self, *, head_dim: int, kv_heads: int, page_size: int) -> None:
        self.head_dim: Final = self._integer("head_dim", head_dim, "dim")
        self.kv_heads: Final = self._integer("kv_heads", kv_heads, "dim")
        self.page_size: Final = self._integer("page_size", page_size, "dim")
        self._seal()

    @functools.cached_property
    def _padded_dim(self) -> int:
        return 64 if self.head_dim <= 64 else 128 if self.head_dim <= 128 else 256

    @functools.cached_property
    def append(self) -> _PageWriter_append:
        """The kernel `append`."""
        return _PageWriter_append(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "small": cls(head_dim=48, kv_heads=3, page_size=32),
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
        }


class _PageWriter_append(rt.Kernel[PageWriter]):
    """`PageWriter.append`. Call it, or `bind` it."""

    _name = "append"
    _buffers = (
        rt.Buffer(
            "key",
            "in",
            ("bf16", "f16"),
            ("sequences", "queries", "kv_heads", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer(
            "value",
            "in",
            "key",
            ("sequences", "queries", "kv_heads", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer(
            "keys",
            "inout",
            "key",
            ("pages", "kv_heads", "page_size", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer(
            "values",
            "inout",
            "key",
            ("pages", "kv_heads", "page_size", "head_dim"),
            align=16,
            strided=3,
        ),
        rt.Buffer("page_table", "in", ("i32",), ("sequences", "width"), strided=1),
        rt.Buffer("lengths", "in", ("i32",), ("sequences",)),
    )

    def __call__(
        self,
        key: rt.ArrayT,
        value: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        page_table: rt.ArrayT,
        lengths: rt.ArrayT,
        *,
        stream: rt.Stream | None = None,
    ) -> None:
        """Launch `append`.

        Args:
            key: bf16|f16[sequences, queries, kv_heads, head_dim], aligned to 16 bytes, any
                stride on 3 leading axes.
            value: [sequences, queries, kv_heads, head_dim], with the dtype of key, aligned to 16
                bytes, any stride on 3 leading axes.
            keys: [pages, kv_heads, page_size, head_dim], with the dtype of key, aligned to 16
                bytes, any stride on 3 leading axes, changed in place.
            values: [pages, kv_heads, page_size, head_dim], with the dtype of key, aligned to 16
                bytes, any stride on 3 leading axes, changed in place.
            page_table: i32[sequences, width], any stride on 1 leading axis.
            lengths: i32[sequences].
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([key, value, keys, values, page_table, lengths], (), stream)

    def bind(
        self,
        key: rt.ArrayT,
        value: rt.ArrayT,
        keys: rt.ArrayT,
        values: rt.ArrayT,
        page_table: rt.ArrayT,
        lengths: rt.ArrayT,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([key, value, keys, values, page_table, lengths], (), stream)

    def _plan(self, spec: PageWriter, call: rt.Call) -> rt.Launch:
        sequences = call.infer("sequences", "lengths", 0, (None,))
        queries = call.infer("queries", "key", 1, (sequences, None, spec.kv_heads, spec.head_dim))
        pages = call.infer("pages", "keys", 0, (None, spec.kv_heads, spec.page_size, spec.head_dim))
        width = call.infer("width", "page_table", 1, (sequences, None))
        call.expect("key", (sequences, queries, spec.kv_heads, spec.head_dim))
        call.expect("value", (sequences, queries, spec.kv_heads, spec.head_dim))
        call.expect("keys", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("values", (pages, spec.kv_heads, spec.page_size, spec.head_dim))
        call.expect("page_table", (sequences, width))
        call.expect("lengths", (sequences,))
        return rt.Launch(
            grid=(queries, sequences, 1),
            block=(128, 1, 1),
            overlap=True,
            values=(
                ("sequences", "i64", sequences),
                ("queries", "i64", queries),
                ("pages", "i64", pages),
                ("width", "i64", width),
                ("key_stride0", "i64", call.stride("key", 0)),
                ("key_stride1", "i64", call.stride("key", 1)),
                ("key_stride2", "i64", call.stride("key", 2)),
                ("value_stride0", "i64", call.stride("value", 0)),
                ("value_stride1", "i64", call.stride("value", 1)),
                ("value_stride2", "i64", call.stride("value", 2)),
                ("keys_stride0", "i64", call.stride("keys", 0)),
                ("keys_stride1", "i64", call.stride("keys", 1)),
                ("keys_stride2", "i64", call.stride("keys", 2)),
                ("values_stride0", "i64", call.stride("values", 0)),
                ("values_stride1", "i64", call.stride("values", 1)),
                ("values_stride2", "i64", call.stride("values", 2)),
                ("page_table_stride0", "i64", call.stride("page_table", 0)),
            ),
        )

    def _launch_bounds(self, spec: PageWriter) -> rt.Bounds:
        return (128, 1, 1), 0
