"""The one decoder that serves every architecture."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from mirgen import Program, program
from mirgen.models.block import Block
from mirgen.models.network import Network
from mirgen.ops.attention.steps import Pages
from mirgen.ops.norm import steps as norms
from mirgen.runtime.device.libraries import library_of
from mirgen.runtime.device.place import place_of

PAGE = 16

# With more tokens, each block would read more sums of squares than a norm's own launch costs.
_MOST_DEFERRED_TOKENS = 16


class Decoder:
    """Gives final-normed hidden states. Calls must follow each other on the device.

    A cache has one array for each layer, [2, pages, kv_heads, PAGE, head_dim] of `dtype`, and all
    layers share the page tables. An id outside the vocabulary embeds as zeros.
    """

    def __init__(self, network: Network) -> None:
        import numpy as np

        layers = network.layers
        self.dtype, self.layers = network.dtype, len(layers)
        self.hidden: int = network.embedding.shape[1]
        self.head_dim = layers[0].rotary.head_dim
        self.kv_heads = layers[0].key.output_features // self.head_dim
        self._start = network.embedding, network.embedding_scale, layers[0].attention_norm._norm
        next_norms = [*(layer.attention_norm for layer in layers[1:]), network.final_norm]
        self._blocks = tuple(map(Block.of, layers, next_norms))
        # Layers that are stored alike share one program for prompts, whose trace is then short.
        self._prompts = tuple(
            (_prompt_for(_emptied(block, arrays)), tuple(arrays))
            for block in self._blocks
            for arrays in [list[Any]()]
        )
        place = place_of("Decoder", network.embedding)
        self._arrivals = place.empty((1,), "u32")
        place.upload(self._arrivals, np.zeros(1, np.uint32))

    def prompt(self, ids: Any, cache: Sequence[Any], page_table: Any, length: Any) -> Any:
        """Outside any program, run a chunk of one sequence, and return [tokens, hidden].

        Args:
            ids: i64[tokens].
            page_table: i32[1, width].
            length: i32[1], the sequence's with this chunk.
        """
        table, scale, norm = self._start
        residual, x = _embed(ids, table, scale, *norm, self.dtype)
        for (run, arrays), own in zip(self._prompts, cache, strict=True):
            x = run(residual, x, own, page_table, length, *arrays)
        return x

    def step(self, ids: Any, cache: Sequence[Any], page_tables: Any, lengths: Any) -> Any:
        """Inside a program, run one more token of each sequence, and return [batch, hidden].

        Args:
            ids: i64[batch].
            page_tables: i32[batch, width]. The narrower, the fewer blocks share a sequence.
            lengths: i32[batch], before this token. Each grows by 1, but a negative one is idle.
        """
        residual, x = norms.embed(ids, *self._start, self.dtype, lengths)
        # A stream that is not yet normalized would overflow f16.
        defers = (
            self.dtype == "bf16" and self.hidden % 64 == 0 and len(ids) <= _MOST_DEFERRED_TOKENS
        )
        for index, block in enumerate(self._blocks):
            pages = Pages(cache[index][0], cache[index][1], page_tables, lengths)
            arrivals = self._arrivals if defers else None
            x = block.step(residual, x, pages, arrivals, index + 1 < self.layers)
        return x


def _emptied(item: Any, arrays: list[Any]) -> Any:
    """Move the arrays of nested tuples into a list, leaving `...` for each."""
    if library_of(item):
        arrays.append(item)
        return ...
    if not isinstance(item, tuple):
        return item
    return tuple.__new__(type(item), [_emptied(each, arrays) for each in item])


def _filled(item: Any, arrays: Iterator[Any]) -> Any:
    if not isinstance(item, tuple):
        return next(arrays) if item is ... else item
    return tuple.__new__(type(item), [_filled(each, arrays) for each in item])


def _prompt(
    block: Block, residual: Any, x: Any, cache: Any, page_table: Any, length: Any, *arrays: Any
) -> Any:
    pages = Pages(cache[0], cache[1], page_table, length)
    return _filled(block, iter(arrays)).prompt(residual, x, pages)


@functools.lru_cache(64)
def _prompt_for(block: Block) -> Program[..., Any]:
    return program(functools.partial(_prompt, block), name="Decoder", varying=("residual", "x"))


def _start(
    ids: Any, table: Any, scale: float, weight: Any, eps: float, offset: float, dtype: str
) -> Any:
    return norms.embed(ids, table, scale, norms.Norm(weight, eps, offset), dtype)


_embed = program(_start, name="Decoder", varying="ids")
