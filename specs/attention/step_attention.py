"""Attention for one query of each sequence."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Multiprocessors,
    Out,
    SameAs,
    Scalar,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i32,
    kernel,
    round_up,
)

from ..norm._norm import optional_numbers
from ._heads import TILE_KEYS, Paged, Rotating

TILE_HEADS = 8


@family(template="attention/step_attention.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class StepAttention(Paged, Rotating):
    """A block takes up to eight of the `group` heads that share a KV head.

    With `split`, several blocks share the keys, and leave their parts for `merge`. With `streams`,
    the keys are many, and pass through shared memory. A `window` of 0 is none.
    """

    group: Dim
    split: bool = False
    streams: bool = False

    @property
    def _warps(self) -> int:
        return 4 if self.split else 1024 // self._padded_dim

    @property
    def _resident(self) -> int:
        """A streaming warp with heads of 128 would spill from 128 registers."""
        if self.split:
            return 4 if self._padded_dim == 64 else 2
        return 1 if self._warps > (4 if self.streams else 8) else 2

    @property
    def _warp_bytes(self) -> int:
        """A tile of keys and values or, in the end, a part for each head."""
        if self.streams:
            return 4 * TILE_KEYS * self._padded_dim
        return 4 * min(self.group, TILE_HEADS) * (self.head_dim + 4)

    @property
    def _blocks_each(self) -> int:
        return self.kv_heads * ceil_div(self.group, TILE_HEADS)

    def _splits(self, sequences: int, width: int, window: int, multiprocessors: int) -> int:
        """As many as fill the card, if each has a tile for each warp."""
        keys = width * self.page_size
        keys = min(keys, window + TILE_KEYS) if window > 0 else keys
        most = max(1, self._resident * multiprocessors // (sequences * self._blocks_each))
        passes = ceil_div(keys, TILE_KEYS * self._warps)
        return ceil_div(passes, ceil_div(passes, most)) if self.split else 1

    def _parts(self, sequences: int, splits: int) -> Out:
        """A part is a head's weighted values, its largest score, its total weight and padding."""
        heads = self.kv_heads * self.group
        return Out(f32, sequences * heads, splits, self.head_dim + 4, align=16, when=self.split)

    def _output(self, sequences: int) -> Out:
        shape = sequences, self.kv_heads * self.group, self.head_dim
        return Out(SameAs("query"), *shape, when=not self.split)

    def _launch(self, sequences: int, splits: int) -> Launch:
        return Launch(
            grid=(sequences * self._blocks_each, splits),
            block=32 * self._warps,
            resident=self._resident,
            shared=self._warps * self._warp_bytes,
            overlap=True,
        )

    @kernel
    def attend(
        self,
        sequences: Dim,
        pages: Dim,
        width: Dim,
        scale: float,
        window: U32,
        sink_kind: U32,
        multiprocessors: Multiprocessors,
    ) -> Kernel:
        heads = self.kv_heads * self.group
        splits = self._splits(sequences, width, window, multiprocessors)
        return Kernel(
            query=In(bf16 | f16, sequences, heads, self.head_dim, strided=2, align=16),
            keys=self._read("query", pages),
            values=self._read("query", pages),
            page_table=self._table(sequences, width),
            lengths=In(i32, sequences),
            sinks=optional_numbers(heads, sink_kind),
            output=self._output(sequences),
            parts=self._parts(sequences, splits),
            launch=self._launch(sequences, splits),
        )

    @kernel
    def advance(
        self,
        sequences: Dim,
        pages: Dim,
        width: Dim,
        scale: float,
        window: U32,
        sink_kind: U32,
        kind: U32,
        eps: float,
        offset: float,
        multiprocessors: Multiprocessors,
    ) -> Kernel:
        """Normalize and rotate the query and the key, append the key and the value, and attend.

        `query` has all three side by side, and is all that the kernel just ahead may have written.
        """
        heads = self.kv_heads * self.group
        splits = self._splits(sequences, width, window, multiprocessors)
        return Kernel(
            query=In(bf16 | f16, sequences, heads + 2 * self.kv_heads, self.head_dim, align=16),
            keys=self._written("query", pages),
            values=self._written("query", pages),
            page_table=self._table(sequences, width),
            lengths=In(i32, sequences),
            sinks=optional_numbers(heads, sink_kind),
            query_norm=optional_numbers(self.head_dim, kind),
            key_norm=optional_numbers(self.head_dim, kind),
            output=self._output(sequences),
            parts=self._parts(sequences, splits),
            launch=self._launch(sequences, splits),
        )

    @kernel
    def merge(self, rows: Dim, splits: Dim, sink_kind: U32) -> Kernel:
        heads = self.kv_heads * self.group
        return Kernel(
            parts=In(f32, rows, splits, self.head_dim + 4),
            output=Out(bf16 | f16, rows, self.head_dim),
            sinks=optional_numbers(heads, sink_kind),
            heads=Scalar(i32, heads),
            launch=Launch(grid=rows, block=round_up(self.head_dim, 32), overlap=True),
        )


EXAMPLES = {
    "whole": StepAttention(head_dim=48, kv_heads=2, group=3, page_size=16),
    "split": StepAttention(
        head_dim=256, kv_heads=1, group=12, page_size=32, split=True, streams=True
    ),
}
