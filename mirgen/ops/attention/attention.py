"""Causal attention over a paged KV cache."""

import math
from typing import Any, Generic

from mirgen import empty, expect, program
from mirgen.errors import ArgumentError
from mirgen.ops.attention import steps
from mirgen.ops.common import refusing_as
from mirgen.ops.formats.storage import dtype_of, own_dtype, positive_integer
from mirgen.runtime import ArrayT, Stream
from mirgen.runtime.call import scalars
from mirgen_kernels._page_writer import PageWriter


class Attention(Generic[ArrayT]):
    """Lets the last tokens of each sequence attend to those up to themselves.

    Both methods take the same cache:

    - `keys`, `values`: bf16|f16[pages, kv_heads, page_size, head_dim], with any strides for the
      first three axes. `page_size` and `head_dim` are multiples of 16, the second at most 256.
    - `page_table`: i32[sequences, width], each sequence's pages in order.
    - `lengths`: i32[sequences], with the call's own tokens.

    Args:
        scale: Of the scores. By default, `head_dim ** -0.5`.
        window: A query sees only this many keys, its own included.
        sinks: bf16|f16|f32[heads], used in place: one more score for each head, with no value.
    """

    def __init__(
        self, *, scale: float | None = None, window: int | None = None, sinks: ArrayT | None = None
    ) -> None:
        if scale is not None:
            scale = scalars.converter("Attention", "scale", "f32")(scale)
            if not math.isfinite(scale):
                raise ArgumentError(f"Attention: scale must be finite, got {scale}")
        keys = 0 if window is None else positive_integer("Attention", "window", window)
        if sinks is not None:
            _check_sinks(sinks, None)
        self._looking = steps.Looking(scale, min(keys, 2**31 - 1), sinks)

    def __call__(
        self,
        query: ArrayT,
        keys: ArrayT,
        values: ArrayT,
        page_table: ArrayT,
        lengths: ArrayT,
        output: ArrayT | None = None,
        *,
        stream: Stream | None = None,
    ) -> ArrayT:
        """Return each query's weighted values, or zeros if it sees no key.

        Args:
            query: [sequences, queries, heads, head_dim] in the cache's dtype, or without the axis
                of queries for one. `heads` is a multiple of `kv_heads`.
            output: Like `query`, and allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        cache = keys, values, page_table, lengths
        result: ArrayT = _attend(query, output, *cache, *self._looking, stream=stream)
        return result

    @staticmethod
    def append(
        key: ArrayT,
        value: ArrayT,
        keys: ArrayT,
        values: ArrayT,
        page_table: ArrayT,
        lengths: ArrayT,
        *,
        stream: Stream | None = None,
    ) -> None:
        """Put each sequence's last tokens into the cache. One that has no page is left out.

        Args:
            key, value: [sequences, queries, kv_heads, head_dim], or without the axis of queries.
        """
        _append(key, value, keys, values, page_table, lengths, stream=stream)

    def __repr__(self) -> str:
        scale, window, sinks = self._looking
        return f"<Attention scale={scale} window={window or None} sinks={sinks is not None}>"


def _declare_sinks(sinks: Any, heads: int | None) -> None:
    expect("sinks", sinks, own_dtype(sinks, "bf16|f16|f32"), {"heads": heads})


def _declare_pages(
    owner: str, keys: Any, values: Any, page_table: Any, lengths: Any
) -> steps.Pages:
    axes = dict.fromkeys(("pages", "kv_heads", "page_size", "head_dim"))
    keys = expect("keys", keys, "bf16|f16", axes, strided=3, align=16)
    sizes = dict(zip(axes, keys.shape, strict=True))
    values = expect("values", values, dtype_of(keys), sizes, strided=3, align=16)
    lengths = expect("lengths", lengths, "i32", {"sequences": None})
    table = {"sequences": lengths.shape[0], "width": None}
    pages = steps.Pages(
        keys, values, expect("page_table", page_table, "i32", table, strided=1), lengths
    )
    with refusing_as(owner, PageWriter):
        PageWriter(**dict(pages.fields))
    return pages


def _declare_heads(
    name: str, array: Any, pages: steps.Pages, queries: int | None, **heads: int | None
) -> Any:
    """Return an array with an axis of queries."""
    axes = {"sequences": pages.lengths.shape[0], "queries": queries, **heads}
    axes["head_dim"] = pages.keys.shape[3]
    if single := getattr(array, "ndim", 0) == 3 and queries in (None, 1):
        del axes["queries"]
    array = expect(name, array, dtype_of(pages.keys), axes, strided=len(axes) - 1, align=16)
    return array[:, None] if single else array


def _run(
    query: Any, output: Any, keys: Any, values: Any, page_table: Any, lengths: Any, *rest: Any
) -> Any:
    pages = _declare_pages("Attention", keys, values, page_table, lengths)
    looking, queries = steps.Looking(*rest), _declare_heads("query", query, pages, None, heads=None)
    heads, kv_heads = queries.shape[2], pages.keys.shape[1]
    if heads % kv_heads:
        raise ArgumentError(
            f"Attention: the heads of query must be a multiple of kv_heads={kv_heads}, got {heads}"
        )
    if looking.sinks is not None:
        _declare_sinks(looking.sinks, heads)
    result = empty(query.shape, query.dtype) if output is None else output
    output = _declare_heads("output", result, pages, queries.shape[1], heads=heads)
    steps.attend(queries, pages, looking, output)
    return result


def _store(key: Any, value: Any, keys: Any, values: Any, page_table: Any, lengths: Any) -> None:
    pages = _declare_pages("Attention.append", keys, values, page_table, lengths)
    kv_heads = pages.keys.shape[1]
    key = _declare_heads("key", key, pages, None, kv_heads=kv_heads)
    steps.append(key, _declare_heads("value", value, pages, key.shape[1], kv_heads=kv_heads), pages)


_check_sinks = program(_declare_sinks, name="Attention")
_VARYING = "page_table", "lengths"
_attend = program(_run, name="Attention", varying=("query", "output", *_VARYING))
_append = program(_store, name="Attention.append", varying=("key", "value", *_VARYING))
