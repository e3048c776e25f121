"""Causal attention for many queries of each sequence."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    bf16,
    ceil_div,
    f16,
    family,
    i32,
    kernel,
)

from ..norm._norm import optional_numbers
from ._heads import Paged

PROMPT_WARPS = 4


@family(template="attention/prompt_attention.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class PromptAttention(Paged):
    """The queries are each sequence's last tokens. A `window` of 0 is none."""

    group: Dim

    @property
    def _block_queries(self) -> int:
        return PROMPT_WARPS * (16 if self._padded_dim > 128 else 32)

    @property
    def _step_keys(self) -> int:
        return 32 if self._padded_dim > 128 else 64

    @kernel
    def attend(
        self,
        sequences: Dim,
        queries: Dim,
        pages: Dim,
        width: Dim,
        scale: float,
        window: U32,
        sink_kind: U32,
    ) -> Kernel:
        heads = self.kv_heads * self.group
        shape = sequences, queries, heads, self.head_dim
        return Kernel(
            query=In(bf16 | f16, *shape, strided=3, align=16),
            keys=self._read("query", pages),
            values=self._read("query", pages),
            page_table=self._table(sequences, width),
            lengths=In(i32, sequences),
            sinks=optional_numbers(heads, sink_kind),
            output=Out(SameAs("query"), *shape, align=16),
            launch=Launch(
                grid=(sequences * heads, ceil_div(queries, self._block_queries)),
                block=32 * PROMPT_WARPS,
                shared=2 * self._padded_dim * (self._block_queries + 2 * self._step_keys),
                resident=2,
                overlap=True,
            ),
        )


EXAMPLES = {
    "narrow": PromptAttention(head_dim=48, kv_heads=2, group=3, page_size=16),
    "wide": PromptAttention(head_dim=256, kv_heads=1, group=2, page_size=32),
}
