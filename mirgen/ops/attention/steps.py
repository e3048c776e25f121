"""Rotation, paging and attention, as steps of a program."""

import functools
from typing import Any, NamedTuple

from mirgen import empty, runs_on
from mirgen.ops.common import bits_of
from mirgen.ops.linear.gates import Fields
from mirgen.ops.norm.steps import NO_NORM, Norm, kind_of
from mirgen_kernels._head_rotation import HeadRotation
from mirgen_kernels._hopper_attention import HopperAttention
from mirgen_kernels._page_writer import PageWriter
from mirgen_kernels._prompt_attention import PromptAttention
from mirgen_kernels._step_attention import StepAttention

# An unsplit block takes this many elements of keys at a time. It can take two lots before a second
# launch could merge parts, if the first is loaded before the wait, and else one.
_PASS_ELEMENTS = 2**14
# This many blocks keep an H100's memory busy without sharing their keys.
_ENOUGH_BLOCKS = 128
# From this many queries on, Hopper's larger tiles are mostly filled.
_MANY_QUERIES = 64


class Looking(NamedTuple):
    """How queries weigh keys. A `window` of 0 is none, and a `scale` of None the usual."""

    scale: float | None
    window: int
    sinks: Any

    def arguments(self, head_dim: int) -> dict[str, Any]:
        scale = head_dim**-0.5 if self.scale is None else self.scale
        return {"scale": scale, "window": self.window, **self.sink_arguments()}

    def sink_arguments(self) -> dict[str, Any]:
        sinks = None if self.sinks is None else bits_of(self.sinks, "u16")
        return {"sinks": sinks, "sink_kind": kind_of(self.sinks)}


class Pages(NamedTuple):
    """A layer's cache, and where some sequences are in it."""

    keys: Any
    values: Any
    page_table: Any
    lengths: Any

    @property
    def fields(self) -> Fields:
        return tuple(zip(("kv_heads", "page_size", "head_dim"), self.keys.shape[1:], strict=True))


@functools.lru_cache(256)
def _kernels(family: type, fields: Fields, **more: Any) -> Any:
    return family(**dict(fields) | more)


def rotate(
    x: Any, positions: Any, rates: Fields, norm: Norm | None, output: Any, *, at_end: bool = False
) -> Any:
    """With `at_end`, the tokens are a sequence's last, and `positions` holds just its length."""
    scalars = norm.scalars() if norm else NO_NORM
    return _kernels(HeadRotation, rates).rotate(
        x, positions, output, norm and norm.words, at_end=at_end, **scalars
    )


def append(key: Any, value: Any, pages: Pages) -> None:
    _kernels(PageWriter, pages.fields).append(key, value, *pages)


def attend(query: Any, pages: Pages, looking: Looking, output: Any) -> None:
    """`query` and `output` are [sequences, queries, heads, head_dim]."""
    _, queries, heads, head_dim = query.shape
    group, arguments = heads // pages.keys.shape[1], looking.arguments(head_dim)
    if queries > 1:
        hopper = runs_on(HopperAttention, query) and queries >= _MANY_QUERIES
        kernels = _kernels(
            HopperAttention if hopper else PromptAttention, pages.fields, group=group
        )
        kernels.attend(query, *pages, output=output, **arguments)
        return
    kernels = _kernels(StepAttention, pages.fields, group=group, **_way(pages, looking, 1))
    split = kernels.split
    _, parts = kernels.attend(
        query[:, 0], *pages, output=None if split else output[:, 0], **arguments
    )
    if split:
        kernels.merge(parts, output.reshape(-1, head_dim), **looking.sink_arguments())


def advance(
    fused: Any, pages: Pages, looking: Looking, rates: Fields, norms: tuple[Norm, Norm] | None
) -> Any:
    """Rotate, append and attend for one token of each sequence, and return [sequences, features].

    Args:
        fused: [sequences, heads + 2 * kv_heads, head_dim]: the queries, the key and the value.
        norms: Of the queries and the key. They differ only in their weights' values.
    """
    sequences, rows, head_dim = fused.shape
    group = rows // pages.keys.shape[1] - 2
    kernels = _kernels(StepAttention, pages.fields + rates, group=group, **_way(pages, looking, 2))
    arguments = looking.arguments(head_dim) | (norms[0].scalars() if norms else NO_NORM)
    if norms:
        arguments |= {"query_norm": norms[0].words, "key_norm": norms[1].words}
    output, parts = kernels.advance(fused, *pages, **arguments)
    if kernels.split:
        output = empty((parts.shape[0], head_dim), fused.dtype)
        kernels.merge(parts, output, **looking.sink_arguments())
    return output.reshape(sequences, -1)


def _way(pages: Pages, looking: Looking, passes: int) -> dict[str, bool]:
    (sequences, width), (_, kv_heads, page_size, dim) = pages.page_table.shape, pages.keys.shape
    most_keys = passes * _PASS_ELEMENTS // max(64, dim)
    few_keys = width * page_size <= most_keys or 0 < looking.window <= most_keys
    few_blocks = sequences * kv_heads < _ENOUGH_BLOCKS
    return {"streams": not few_keys, "split": few_blocks and not few_keys}
